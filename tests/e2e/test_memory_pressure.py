"""A host short of memory refuses creates first, and then suspends the idlest that it can."""

import contextlib

import pytest
from contract import SEED, attempt_create, host_memory_mib
from lifecycle_support import Keeper, await_state, failure, operations

from harness import Client, can, host, new_key, scaled, wait_until
from harness.server import NO_BOOT

MIB = 1 << 20
RESERVE_MIB = 1024
LEGACY = ("memory.usage_in_bytes", "memory.limit_in_bytes", "total_")
UNIFIED = ("memory.current", "memory.max", "")


class MemoryCgroup:
    def __init__(self, path):
        self.path = path
        self.wrapper = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(path / "cgroup.procs")]

    def leave_free(self, mib):
        """Sets the limit so far above what cannot be reclaimed."""
        lines = (self.path / "memory.stat").read_text().splitlines()
        counts = {name: int(count) for name, count in map(str.split, lines)}
        usage, limit, prefix = UNIFIED if (self.path / "memory.max").exists() else LEGACY
        used = int((self.path / usage).read_text())
        used -= counts[f"{prefix}active_file"] + counts[f"{prefix}inactive_file"]
        (self.path / limit).write_text(str(used + mib * MIB))


@pytest.fixture
def cgroup(reconfigure, poolless_server):
    # On cgroup v2, ours hands its controllers down only while some server has a jail in it.
    with poolless_server.create():
        path = poolless_server.jails()[0].cgroups["memory"].parent / f"berth-test-{new_key()}"
        path.mkdir()
        yield MemoryCgroup(path)
        reconfigure()
        wait_until(lambda: host.remove_cgroup(path), "the launcher to end")


def evicted_at(sandbox):
    (eviction,) = (each for each in operations(sandbox) if each["origin"] == "pressure")
    return eviction["id"]


def test_creates_are_refused_and_only_as_many_are_suspended_as_it_takes(reconfigure, cgroup):
    server = reconfigure("--memory-reserve-mib", str(RESERVE_MIB), wrapper=cgroup.wrapper)
    with server.create() as older, server.create() as idlest, server.create() as newer:
        keeper = Keeper(idlest)
        idlest.output("dd if=/dev/zero of=/dev/shm/data bs=1M count=200")
        for busy in (older, newer):
            busy.output(["true"])

        cgroup.leave_free(RESERVE_MIB * 3 // 4)
        refused = wait_until(
            lambda: attempt_create(server.api, SEED)["terminal_error"], "creates to be refused"
        )
        assert refused["reason"] == "node_memory_capacity"
        assert [each.state for each in (older, idlest, newer)] == ["running"] * 3

        cgroup.leave_free(RESERVE_MIB // 2 - 64)
        await_state(idlest, "suspended" if can("saved_memory") else "running")
        for busy in (older, newer):
            assert busy.output(["echo", "spared"]) == "spared"

        cgroup.leave_free(2 * RESERVE_MIB)
        wait_until(lambda: attempt_create(server.api, SEED)["result"], "creates to work again")
        keeper.assert_lives_in(idlest)
        assert ("pressure" in {each["origin"] for each in operations(idlest)}) == can(
            "saved_memory"
        )
        assert {each["origin"] for each in operations(older) + operations(newer)} == {"request"}


@pytest.mark.needs("saved_memory")
def test_idlest_goes_first_and_wakes_on_access_once(reconfigure):
    server = reconfigure()
    with server.create() as older, server.create() as newer:
        keepers = {each: Keeper(each) for each in (older, newer)}
        # Any change of the record stores the time of the last access with it.
        for each in (newer, older):
            each.output(["true"])
            each.action("disable_snapshots")

        reconfigure("--memory-reserve-mib", str(4 * host_memory_mib()))
        for each in (older, newer):
            await_state(each, "suspended")
        assert evicted_at(newer) < evicted_at(older)
        error = failure(older.try_action("wake"), "capacity_unavailable")
        assert (error["reason"], older.state) == ("node_memory_capacity", "suspended")
        error = server.api.get(f"{older.path}/processes").error(503, "capacity_unavailable")
        assert error["details"]["reason"] == "node_memory_capacity"

        # Its owner's suspend needs no memory, and counts as if it had come first.
        newer.action("suspend")
        server.api.get(f"{newer.path}/processes").error(409, "conflict")

        reconfigure()
        newer.action("wake")
        for each, keeper in keepers.items():
            keeper.assert_lives_in(each)
        older.action("suspend")
        server.api.get(f"{older.path}/processes").error(409, "conflict")


@pytest.mark.lacks("saved_memory")
def test_a_sandbox_that_cannot_be_suspended_keeps_its_processes(reconfigure):
    server = reconfigure()
    with server.create() as sandbox, server.create() as clock:
        keeper = Keeper(sandbox)
        reconfigure("--memory-reserve-mib", str(4 * host_memory_mib()))
        # Whatever would evict has had its turns once an idle timeout has run out.
        clock.api.post(f"{clock.path}:set_timeout", {"timeout": "2s"}, key=True).expect(200)
        await_state(clock, "paused")
        assert [each["kind"] for each in operations(sandbox)] == ["create_sandbox"]
        keeper.assert_lives_in(sandbox)


@pytest.mark.runtime_independent
@pytest.mark.unsanitized("a sanitizer's own memory counts as the server's")
def test_the_server_returns_the_memory_of_a_burst(start_server):
    server = start_server(*NO_BOOT)

    def held_mib() -> int:
        return int(host.status(server.pid)["RssAnon"].split()[0]) >> 10

    ceiling = held_mib() + 20
    with contextlib.ExitStack() as lasting:
        with contextlib.ExitStack() as burst:
            for _ in range(600):
                connection = burst.enter_context(server.api.connect())
                connection.sendall(b"GET /healthz HTTP/1.1\r\nFiller: " + b"x" * 60_000)
            wait_until(lambda: held_mib() > ceiling + 10, "the server to hold the heads")
            # What these take lies beyond the burst in each heap, which so cannot just shrink.
            for _ in range(32):
                client = lasting.enter_context(contextlib.closing(Client(server.api.url)))
                assert client.get("/healthz").status == 200
        wait_until(lambda: held_mib() < ceiling, "the memory to return", scaled(60))

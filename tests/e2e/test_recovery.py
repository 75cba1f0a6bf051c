"""Sandboxes and their commands outlive the server."""

import http.client
import os
import random
import shutil
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from crash_support import (
    SMALL,
    Shim,
    Witness,
    assert_holds_only,
    await_exit,
    delete_everything,
    launcher_pid,
)
from lifecycle_support import MOVES, shelved_state, shelving

from harness import (
    Command,
    Sandbox,
    Server,
    berth_binary,
    host,
    new_key,
    scaled,
    scaled_duration,
    wait_until,
)
from harness.sandbox import TEMPLATE, command_body, succeeded


@pytest.fixture(scope="module")
def shim(tmp_path_factory) -> Shim:
    return Shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture(scope="module")
def mortal_server(shim) -> Iterator[Server]:
    with Server(*SMALL, env=shim.env) as server:
        yield server


@pytest.fixture
def server(mortal_server) -> Iterator[Server]:
    yield mortal_server
    delete_everything(mortal_server)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "upgrade"])
def test_sandboxes_in_each_state_go_on(server, how, tmp_path, monkeypatch):
    running, paused, shelved = (Witness.start(server.create()) for _ in range(3))
    for witness in (running, paused, shelved):
        witness.check()
    paused.sandbox.action("pause")
    shelved.shelve()
    machines = sorted(server.vmm_pids())

    status = server.stop(signal.SIGKILL if how == "SIGKILL" else signal.SIGTERM)
    assert status == (-signal.SIGKILL if how == "SIGKILL" else 0)
    if how == "upgrade":
        monkeypatch.setenv("BERTH_BINARY", str(shutil.copy(berth_binary(), tmp_path)))
    server.start()

    assert os.readlink(f"/proc/{server.pid}/exe") == str(berth_binary())
    assert sorted(server.vmm_pids()) == machines
    found = [witness.sandbox.state for witness in (running, paused, shelved)]
    assert found == ["running", "paused", shelved_state()]
    paused.sandbox.action("resume")
    shelved.unshelve()
    running.check()
    # An adopted machine can be saved like any other.
    running.shelve()
    running.unshelve()
    for witness in (running, paused, shelved):
        witness.check()
    assert_holds_only(server, machines=3)


def test_a_paused_sandbox_stands_still_through_a_restart(server):
    sandbox = server.create()
    command, stream = sandbox.start("echo busy; while :; do :; done")
    with stream:
        stream.read_until_output(b"busy")
    sandbox.action("pause")
    server.restart(signal.SIGKILL)

    before = cpu_usage(sandbox)
    server.create().run("sleep 1").check()
    assert cpu_usage(sandbox) - before < 100_000
    sandbox.action("resume")
    wait_until(lambda: cpu_usage(sandbox) - before > 500_000, "the process to go on")
    assert command.history()["state"] == "open"


def cpu_usage(sandbox: Sandbox) -> int:
    return sandbox.api.get(f"{sandbox.path}/stats").expect(200)["cpu_usage_usec"]


def test_a_stream_resumed_across_crashes_has_no_gap_and_no_repeat(server):
    rounds, lines = 6, 400_000
    sandbox = server.create()
    # Each part is several times what the guest may hold back, and waits for its own signal.
    script = f"""
        seq {lines} > /tmp/part; mkfifo /tmp/go; exec 3<> /tmp/go; echo ready >&2
        for round in $(seq {rounds}); do read _ <&3; cat /tmp/part; echo $round >&2; done
    """
    part = "".join(f"{number}\n" for number in range(1, lines + 1)).encode()
    command, stream = sandbox.start(script)
    stream.read_until("stderr")
    chance = random.Random(1)
    results = [stream.result]

    for done in range(rounds):
        go = sandbox.start("echo > /tmp/go")[1]
        cut_at = done * len(part) + chance.randrange(1, len(part) // 2)
        have = sum(len(result.stdout) for result in results)
        while have < cut_at:
            have += len(stream.read_until("stdout").payload)
        server.stop(signal.SIGTERM if done == 2 else signal.SIGKILL)
        go.close()
        with stream, suppress(OSError, http.client.HTTPException):
            while done % 2 and stream.read():
                pass
        server.start()
        stream = command.attach(next(r.last_event_id for r in results[::-1] if r.last_event_id))
        results.append(stream.result)
    assert not stream.finish().check().exit["output_truncated"]

    assert not any(result.of_type("resync_required") for result in results)
    numbers = [event.data["seq"] for r in results for event in r.of_type("stdout", "stderr")]
    assert numbers == list(range(1, len(numbers) + 1))
    is_whole = b"".join(result.stdout for result in results) == part * rounds == command.output()
    assert is_whole
    assert b"".join(result.stderr for result in results).split() == b"ready 1 2 3 4 5 6".split()


def guest_has_written(server: Server, text: bytes) -> bool:
    """Looks into the only machine's disk, as nothing else can while the server is down."""
    (jail,) = server.jails()
    with (server.state_dir / "disks" / jail.id).open("rb", buffering=0) as disk:
        end = 0
        with suppress(OSError):  # past the last data
            while True:
                start = disk.seek(end, os.SEEK_DATA)
                end = disk.seek(start, os.SEEK_HOLE)
                if text in os.pread(disk.fileno(), end - start, start):
                    return True
    return False


def test_commands_end_and_time_out_while_the_server_is_down(server):
    sandbox = server.create()
    # The second ends only when the first has been killed, and a third says so on the disk.
    sandbox.output("mkfifo /tmp/first /tmp/second")
    watch = "cat /tmp/second; cd; echo both-$((6 * 7))-ended > note; sync note"
    _, watching = sandbox.start(watch)
    ends = "exec 3> /tmp/second; echo up; cat /tmp/first; echo late; echo complaint >&2; exit 7"
    ending, second = sandbox.start(ends)
    second.read_until_output(b"up")
    timed, first = sandbox.start(
        "exec 3> /tmp/first; echo early; exec sleep 1000", timeout=scaled_duration(5)
    )
    server.kill()
    for stream in (first, second, watching):
        stream.close()
    wait_until(lambda: guest_has_written(server, b"both-42-ended"), "the commands to end")
    server.start()

    result = ending.attach().finish()
    assert (result.stdout, result.stderr, result.exit_code) == (b"up\nlate\n", b"complaint\n", 7)
    result = timed.attach().finish()
    assert (result.stdout, result.exit_code, result.exit["cause"]) == (b"early\n", 124, "timeout")
    assert ending.history()["exit_code"] == 7


def test_tokens_and_idempotency_keys_survive(server):
    admin, stranger = server.log_in(), server.new_organization()
    create = {"body": {"template": TEMPLATE}, "key": new_key()}
    accepted = server.api.post("/v1/sandboxes", **create).expect(202)
    sandbox = server.sandbox(succeeded(server.api.finish(accepted))["result"]["sandbox_id"])
    once = {"body": command_body("cd; echo >> runs; wc -l < runs"), "key": new_key()}
    command = Command(sandbox, server.api.post(f"{sandbox.path}/commands", **once).expect(201))
    server.restart(signal.SIGKILL)

    again = server.api.post("/v1/sandboxes", **create).expect(202)
    assert again["operation_id"] == accepted["operation_id"]
    other = {"template": TEMPLATE, "name": "other"}
    assert server.api.post("/v1/sandboxes", other, key=create["key"]).status == 409
    replayed = Command(sandbox, server.api.post(f"{sandbox.path}/commands", **once).expect(201))
    assert replayed.id == command.id
    assert [each.attach().finish().stdout for each in (command, replayed)] == [b"1\n", b"1\n"]
    admin.get("/admin/api/v1/orgs").expect(200)
    assert list(stranger.items("/v1/sandboxes")) == []


def test_queued_operations_keep_their_order(server):
    witness = Witness.start(server.create())
    path = witness.sandbox.path
    actions = (*shelving(), "pause", *shelving(), "pause")
    accepted = [server.api.post(f"{path}:{action}", key=True).expect(202) for action in actions]
    server.restart(signal.SIGKILL)

    outcomes = [succeeded(server.api.finish(each))["result"]["state"] for each in accepted]
    assert outcomes == [MOVES[action][1] for action in actions]
    witness.note_shelved()
    witness.sandbox.action("resume")
    witness.check()


def test_the_launchers_death_ends_the_server_and_no_sandbox(server):
    witness = Witness.start(server.create())
    os.kill(launcher_pid(server), signal.SIGKILL)

    assert server.process.wait(scaled(60)) == 1
    assert "the launcher has gone" in server.log
    server.start()
    witness.check()


def test_a_deletion_that_failed_halfway_is_finished(server):
    sandbox = server.create()
    (jail,) = server.jails()
    record = server.state_dir / "jails" / jail.id
    original = record.rename(server.scratch / "record")
    record.write_text('{"format": 99}')
    try:
        assert server.api.operate("DELETE", sandbox.path)["state"] == "failed"
        assert sandbox.state == "deleting"
    finally:
        original.replace(record)

    wait_until(lambda: server.api.get(sandbox.path).status == 404, "another try")
    assert not jail.pids
    assert_holds_only(server, machines=0)


def test_a_server_waits_for_the_launcher_of_the_last_one(server):
    launcher = launcher_pid(server)
    os.kill(launcher, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            server.kill()
            seen = len(server.log)
            starting = threads.submit(server.start)
            wait_until(lambda: starting.done() or "waiting" in server.log[seen:], "the server")
            assert not starting.done()
        finally:
            with suppress(ProcessLookupError):
                os.kill(launcher, signal.SIGCONT)
        starting.result()
    await_exit([launcher])


def test_a_create_is_not_accepted_before_its_record_is_synced(server, shim):
    shim.fail_next_sync()
    with pytest.raises(ConnectionError):
        server.api.post("/v1/sandboxes", {"template": "seed:latest"}, key=True)
    assert server.process.wait(scaled(120)) == 1
    server.start()


def test_a_failed_sync_of_the_records_ends_the_server_and_loses_nothing(server, shim):
    witness = Witness.start(server.create())
    (machine,) = server.vmm_pids()
    # Held here, so that the failure meets the operation's commit and not its acceptance.
    os.kill(machine, signal.SIGSTOP)
    accepted = server.api.post(f"{witness.sandbox.path}:{shelving()[0]}", key=True).expect(202)
    shim.fail_next_sync()
    os.kill(machine, signal.SIGCONT)

    assert server.process.wait(scaled(120)) == 1
    assert "sync the records: Input/output error" in server.log
    server.start()
    succeeded(server.api.finish(accepted))
    witness.note_shelved()
    witness.unshelve()
    witness.check()


def test_a_machine_that_died_meanwhile_leaves_its_sandbox_stopped_and_others_alone(server):
    lost = server.create()
    (machine,) = server.vmm_pids()
    other = Witness.start(server.create())
    server.kill()
    os.kill(machine, signal.SIGKILL)
    await_exit([machine])
    server.start()

    assert lost.state == "stopped"
    assert_holds_only(server, machines=1, resting=1)
    other.check()


@pytest.mark.parametrize("damage", ["missing", "empty"])
def test_lost_records_do_not_cost_the_disks(server, damage):
    witness = Witness.start(server.create())
    server.stop()
    stored = host.stored(server.state_dir)
    records = server.state_dir / "data/records.db"
    aside = records.rename(records.with_name("aside"))
    try:
        if damage == "empty":
            records.touch()
        with pytest.raises(AssertionError, match=r"records\.db is missing or empty"):
            server.start()
    finally:
        server.stop()
        aside.replace(records)

    assert host.stored(server.state_dir) == stored
    server.start()
    witness.check()


def test_the_pool_of_a_killed_server_is_reaped(server):
    witness = Witness.start(server.create())
    (own,) = server.vmm_pids()
    server.flags += ["--pool", "2"]
    try:
        server.restart()
        wait_until(lambda: len(server.vmm_pids()) == 3, "the pool to fill")
        jails, pooled = server.jails(), [pid for pid in server.vmm_pids() if pid != own]
        server.kill()
    finally:
        del server.flags[-2:]
    assert all(map(host.is_alive, pooled))
    server.start()

    assert not any(map(host.is_alive, pooled))
    assert [jail.leader for jail in jails if jail.cgroups["pids"].exists()] == [own]
    assert_holds_only(server, machines=1)
    witness.check()

"""Many sandboxes from one instant of another."""

import os
import stat
from pathlib import Path

import pytest
from contract import host_memory_mib, until_file
from lifecycle_support import (
    MEMORY_OR_DISK,
    SUSPENDED,
    Keeper,
    bring_back,
    failure,
    fall_behind,
    first_look,
    forked,
    from_disk,
    fullest,
    heir_of,
    output_of,
    processes,
    put_into,
    shelving,
    sleep_action,
    start_witness,
)

from harness import can, host, new_key, wait_until


def guest_memory(vmm):
    """The permissions and the file of a guest's memory, whose mapping a balloon may have split."""
    for line in Path(f"/proc/{vmm}/maps").read_text().splitlines():
        span, permissions, *_, path = line.split()
        if path == "/memory":
            return permissions, Path(f"/proc/{vmm}/map_files/{span}").stat()
    raise AssertionError(f"process {vmm} maps no memory file")


def identity(status):
    return status.st_dev, status.st_ino


@pytest.mark.parametrize("memory", MEMORY_OR_DISK)
@pytest.mark.parametrize("state", ["running", "paused", SUSPENDED])
def test_children_start_from_the_parent_and_go_their_own_ways(sandbox, state, memory):
    keeper = Keeper(sandbox)
    sandbox.output("echo inherited > /tmp/file")
    put_into(sandbox, state)

    with forked(sandbox, count=2, memory=memory) as children:
        assert sandbox.state == state
        bring_back(sandbox)
        keeper.assert_lives_in(sandbox)
        for child in children:
            assert (child.state, child.get()["parent_id"]) == ("running", sandbox.id)
            (keeper.assert_lives_in if memory else keeper.assert_gone_from)(child)

        family = [sandbox, *children]
        for each in family:
            each.output(f"echo {each.id} | tee -a /tmp/file >> /dev/shm/file; sync")
        for each in family:
            seen = from_disk(each, "cat /tmp/file /dev/shm/file")
            assert seen.split() == ["inherited", each.id, each.id]
        assert len({each.output("cat /etc/machine-id") for each in family}) == 3


def test_defaults_and_replay(server, api, sandbox):
    key = new_key()
    body = fullest() or None
    first, again = (api.post(f"{sandbox.path}:fork", body, key=key).expect(202) for _ in range(2))
    operation = api.finish(first)
    (result,) = operation["result"]["results"]
    with server.sandbox(result["sandbox_id"]) as child:
        assert (operation["kind"], operation["target_id"]) == ("fork_sandbox", sandbox.id)
        assert operation["result"] == {"type": "fork", "results": [{"sandbox_id": child.id}]}
        assert again["operation_id"] == operation["id"]
        other = api.post(f"{sandbox.path}:fork", {"count": 2}, key=key)
        other.error(409, "idempotency_conflict")


def test_children_inherit_settings_unless_the_request_has_others(server):
    settings = {"metadata": {"from": "parent"}, "idle_timeout": "1h", "resources": {"disk_mib": 64}}
    overrides = {"metadata": {"own": 1}, "idle_timeout": "2h", "idle_action": "delete"}
    with (
        server.create(name="parent", env={"WORD": "inherited"}, **settings) as parent,
        forked(parent) as (alike,),
        forked(parent, memory=False, **overrides) as (different,),
    ):
        for child in (alike, different):
            assert child.output("echo $WORD") == "inherited"
            for key in ("template", "template_digest", "effective_resources", "isolation"):
                assert child.get()[key] == parent.get()[key]
        shown = [[child.get()[key] for key in overrides] for child in (alike, different)]
        assert shown == [
            [{"from": "parent"}, "3600s", sleep_action()],
            [{"own": 1}, "7200s", "delete"],
        ]


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"count": 0}, 400, "count"),
        ({"count": -1}, 400, "count"),
        ({"count": 1001}, 400, "count"),
        ({"count": "2"}, 422, "count"),
        ({"memory": 0}, 422, "memory"),
        ({"idle_action": "delete"}, 400, "idle_action"),
    ],
    ids=str,
)
def test_bad_requests(api, shared_sandbox, body, status, field):
    reply = api.post(f"{shared_sandbox.path}:fork", body, key=True)
    assert reply.error(status, "invalid_request")["details"]["field"] == field


def test_stopped_sandbox_does_not_fork(sandbox):
    sandbox.action("stop")
    assert failure(sandbox.try_action("fork", fullest()), "conflict")["state"] == "stopped"


def test_each_of_a_thousand_children_has_a_result(reconfigure):
    server = reconfigure("--overcommit", f"{3.5 * 1024 / host_memory_mib():.4f}")
    with server.create() as parent:
        keeper = Keeper(parent)
        results = parent.action("fork", fullest(count=1000))["result"]["results"]
        children = [server.sandbox(each["sandbox_id"]) for each in results if "error" not in each]
        listed = {each["id"] for each in server.api.items("/v1/sandboxes")}
        for child in children:
            with child:
                keeper.assert_copied_to(child)

        assert (len(results), len(children)) == (1000, 2)
        assert listed == {parent.id, *(child.id for child in children)}
        for error in (each["error"] for each in results if "error" in each):
            assert (error["code"], error["retryable"]) == ("capacity_unavailable", True)
            assert "--overcommit" in error["message"]
        with forked(parent, count=2):
            keeper.assert_lives_in(parent)
    assert server.jails() == []


@pytest.mark.needs("saved_memory")
@pytest.mark.parametrize("state", ["paused", "suspended"])
def test_clock_randomness_and_identity_are_fresh_before_user_code_goes_on(sandbox, state):
    witness = start_witness(sandbox)
    before = first_look(sandbox, witness.created, 0)
    put_into(sandbox, state)
    forked_at = fall_behind()

    with forked(sandbox, count=3) as children:
        sandbox.action("wake")
        parents = first_look(sandbox, witness.created, forked_at)
        looks = [parents]
        looks += [first_look(child, heir_of(witness, child), forked_at) for child in children]

    # A process that ran before its clock was set would have counted on, in each by its own amount.
    assert {look.turn for look in looks} == {parents.turn}
    for name in ("host_name", "machine_id", "boot_id"):
        assert getattr(parents, name) == getattr(before, name)
        assert len({getattr(look, name) for look in looks}) == 4, looks
    assert len({look.random for look in looks}) == 4, looks


@pytest.mark.needs("saved_memory")
def test_children_share_one_memory_file_that_no_vmm_can_write(poolless_server):
    server = poolless_server
    before = host.stored(server.state_dir)
    with server.create() as parent:
        digest = parent.output("head -c 8M /dev/urandom | tee /dev/shm/data | md5sum")
        others = set(server.vmm_pids())
        with forked(parent, count=3) as children:
            vmms = set(server.vmm_pids()) - others
            mappings = [guest_memory(vmm) for vmm in vmms]
            shared = mappings[0][1]
            assert [(how, identity(file)) for how, file in mappings] == [
                ("rw-p", identity(shared))
            ] * 3
            assert shared.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IRWXO) == 0
            for vmm in vmms:
                assert str(shared.st_uid) not in host.status(vmm)["Uid"].split()
                for link in Path(f"/proc/{vmm}/fd").iterdir():
                    if identity(link.stat()) == identity(shared):
                        assert not link.lstat().st_mode & stat.S_IWUSR, os.readlink(link)

            children[0].output("dd if=/dev/zero of=/dev/shm/data bs=1M count=8 conv=notrunc")
            children[0].action("suspend")
            for each in (parent, *children[1:]):
                assert each.output("md5sum < /dev/shm/data") == digest
            survivor = next(vmm for vmm in vmms if host.is_alive(vmm))
            assert guest_memory(survivor)[1].st_mtime_ns == shared.st_mtime_ns
    assert host.stored(server.state_dir) == before


def test_children_of_the_disk_have_an_identity_of_their_own(sandbox):
    script = "hostname; cd /proc/sys/kernel/random; cat /etc/machine-id boot_id"
    before = sandbox.output(script)
    with forked(sandbox, count=2, memory=False) as children:
        seen = [word for each in (sandbox, *children) for word in each.output(script).split()]
    assert (seen[:3], len(set(seen))) == (before.split(), 9)


def test_children_keep_their_address_each_in_a_network_of_its_own(poolless_server):
    with poolless_server.create() as parent, forked(parent, count=2) as children:
        assert len({each.output(["hostname", "-I"]) for each in (parent, *children)}) == 1
        holders = [poolless_server.pid, *poolless_server.vmm_pids()]
        assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in holders}) == len(holders) >= 4


@pytest.mark.needs("saved_memory")
def test_children_run_inherited_commands_under_new_sessions(sandbox):
    command, stream = sandbox.start(f"echo before; {until_file('word')}; cat word; exit 3")
    stream.read_until_output(b"before\n")
    sandbox.command(["echo", "never started"])

    with forked(sandbox, count=2) as (finisher, victim):
        heirs = [heir_of(command, child) for child in (finisher, victim)]
        assert len({command.id, *(heir["session_id"] for heir in heirs)}) == 3
        for child, heir in zip((finisher, victim), heirs, strict=True):
            assert [each["process_id"] for each in processes(child)] == [heir["session_id"]]
            child.api.get(f"{child.path}/processes/{command.id}").error(404, "not_found")

        finisher.output("echo child > draft; mv draft word")
        victim.api.post(f"{victim.path}/processes/{heirs[1]['session_id']}:kill").expect(200)
        wait_until(lambda: not processes(finisher) and not processes(victim), "both to end")
        assert heir_of(command, finisher)["exit_code"] == 3
        assert output_of(finisher, heirs[0]) == b"child\n"
        assert heir_of(command, victim)["cause"] == "killed"

    sandbox.output("echo parent > draft; mv draft word")
    result = stream.finish()
    assert (result.stdout, result.exit_code) == (b"before\nparent\n", 3)


def test_forks_of_forks_end_and_come_back_when_their_ancestors_are_gone(poolless_server):
    server = poolless_server
    before = host.stored(server.state_dir)
    current = server.create()
    try:
        keeper = Keeper(current)
        for generation, count in enumerate((2, 1, 2)):
            if can("saved_memory"):
                keeper.ask(current, f'line="$line {generation}"')
            current.output(f"echo {generation} >> /tmp/line")
            results = current.action("fork", fullest(count=count))["result"]["results"]
            *gone, current = current, *(server.sandbox(each["sandbox_id"]) for each in results)
            for relative in gone:
                relative.delete()
            for action in shelving():
                current.action(action)
        if can("saved_memory"):
            assert keeper.ask(current, "echo $secret $line") == f"{keeper.secret} 0 1 2"
        assert from_disk(current, "cat /tmp/line").split() == ["0", "1", "2"]
    finally:
        current.delete()
    assert host.stored(server.state_dir) == before

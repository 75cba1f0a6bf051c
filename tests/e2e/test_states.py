"""The state machine, and what each move does to the VMM, the disk and the commands."""

import contextlib
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import FOREVER, assert_same_bytes, moment, numbers, until_file
from lifecycle_support import (
    MOVES,
    SUSPEND,
    SUSPENDED,
    Keeper,
    assert_cut_short,
    await_state,
    failure,
    fall_behind,
    first_look,
    from_disk,
    fullest,
    put_into,
    shelving,
    sleep_action,
    start_witness,
    submit,
    with_kernel,
)

from harness import can, host, scaled, scaled_duration, wait_until
from harness.client import Refused

REMEDIES = {"paused": "wake", "suspended": "wake", "stopped": "start"}


def assert_other_actions_change_nothing(sandbox, state):
    for action, (sources, target) in MOVES.items():
        if state in sources:
            continue
        operation = sandbox.try_action(action)
        if state == target:
            assert operation["result"]["controller_response"]["already_completed"] is True
        else:
            error = failure(operation, "conflict")
            remedy = f"POST {sandbox.path}:{REMEDIES[state]}" if state in REMEDIES else None
            assert (error["reason"], error["state"]) == ("sandbox_not_running", state)
            assert error.get("wake") == remedy
        assert sandbox.state == state


@pytest.fixture
def watched(poolless_server):
    """A sandbox and the pid of its VMM, or whatever else leads its jail."""
    before = set(poolless_server.vmm_pids())
    with poolless_server.create() as sandbox:
        (vmm,) = set(poolless_server.vmm_pids()) - before
        yield sandbox, vmm


def cpu_usec(sandbox):
    return sandbox.api.get(f"{sandbox.path}/stats").expect(200)["cpu_usage_usec"]


def test_every_move_of_the_contract(sandbox):
    out_of_reach = {"failed"} if can("saved_memory") else {"failed", "suspended"}
    for action, (sources, target) in MOVES.items():
        for source in [] if target in out_of_reach else sorted(sources - out_of_reach):
            put_into(sandbox, source)
            operation = sandbox.action(action)
            result = operation["result"]
            assert operation["kind"] == f"{action}_sandbox"
            assert (result["action"], result["state"], sandbox.state) == (action, target, target)
            assert "already_completed" not in result["controller_response"]
            if target != "running":
                sandbox.action(REMEDIES[target])
            assert sandbox.output(["echo", "up"]) == "up"


@pytest.mark.parametrize("state", ["running", "paused", SUSPENDED, "stopped"])
def test_wrong_and_needless_moves(sandbox, state):
    put_into(sandbox, state)
    assert_other_actions_change_nothing(sandbox, state)


def test_requests_with_no_gap_run_one_after_another(api, sandbox):
    suspension = [("suspend", "suspended"), ("resume", None), ("restore", "running")]
    plan = [
        ("pause", "paused"),
        ("resume", "running"),
        *(suspension if can("saved_memory") else [("suspend", None)]),
        ("stop", "stopped"),
        ("wake", None),
        ("start", "running"),
        ("pause", "paused"),
    ]
    accepted = [submit(sandbox, action) for action, _ in plan]
    accepted.append(api.delete(sandbox.path, key=True).expect(202))
    ended = [api.finish(each) for each in accepted]

    states = [each["result"] and each["result"]["state"] for each in ended]
    assert states == [state for _, state in plan] + ["deleted"]
    times = [moment(each[key]) for each in ended for key in ("started_at", "completed_at")]
    assert times == sorted(times)


def test_pause_keeps_the_machine_and_suspend_or_stop_ends_it(watched):
    sandbox, vmm = watched
    sandbox.start("while :; do :; done")[1].close()
    sandbox.action("pause")
    used = cpu_usec(sandbox)
    time.sleep(1)
    assert cpu_usec(sandbox) - used < 100_000
    sandbox.action("resume")
    wait_until(lambda: cpu_usec(sandbox) - used > 200_000, "the guest to spin again")
    assert host.is_alive(vmm)

    sandbox.action(shelving()[0])
    assert not host.is_alive(vmm)


@pytest.mark.parametrize("state", ["running", "paused"])
def test_stop_flushes_the_disk_and_ends_the_rest(watched, state):
    sandbox, vmm = watched
    keeper = Keeper(sandbox)
    stream = keeper.command.attach()
    name = sandbox.output("seq 200000 > unsynced; hostname")
    put_into(sandbox, state)
    sandbox.action("stop")

    assert not host.is_alive(vmm)
    assert_cut_short(stream.finish(), "stopped")
    refused = sandbox.api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True)
    assert refused.error(409, "conflict")["details"]["wake"] == f"POST {sandbox.path}:start"

    sandbox.action("start")
    assert_same_bytes(sandbox.run("cat unsynced").check().stdout, numbers(200_000))
    assert sandbox.output(["hostname"]) == name
    keeper.assert_gone_from(sandbox)
    assert keeper.command.attach().finish().stdout.decode().strip() == keeper.secret


def test_kill_keeps_what_was_synced(watched):
    sandbox, vmm = watched
    _, stream = sandbox.start("echo kept > file; sync; echo synced; sleep infinity")
    stream.read_until_output(b"synced\n")
    never_attached = sandbox.command(["touch", "late"])
    sandbox.action("kill")

    assert not host.is_alive(vmm)
    assert_cut_short(stream.finish(), "killed")
    sandbox.action("start")
    with pytest.raises(Refused) as refusal:
        never_attached.attach()
    refusal.value.response.data_plane_error(409, "conflict")
    assert sandbox.output("cat file; ls") == "kept\nfile"


def test_guest_cannot_halt_and_leave_its_vmm_running(sandbox):
    halt = 'syscall(169, 0xfee1dead, 0x28121969, 0xcdef0123); print "$!"'
    assert sandbox.output(["perl", "-e", halt], user="root") == "Operation not permitted"


@pytest.mark.needs("own_kernel")
def test_guest_cannot_power_off_either(sandbox):
    script = "echo o > /proc/sysrq-trigger; dmesg | grep -i sysrq"
    assert "HELP" in sandbox.output(script, user="root")


ENDINGS = {
    "reboot": "echo b > /proc/sysrq-trigger",
    "panic": "echo c > /proc/sysrq-trigger",
}


@pytest.mark.parametrize("ending", [*map(with_kernel, ENDINGS), "killed", "killed while paused"])
def test_lost_machine_fails_the_sandbox_and_start_brings_the_disk_back(watched, ending):
    sandbox, vmm = watched
    sandbox.output("echo kept > file; sync")
    _, stream = sandbox.start(FOREVER)
    if ending in ENDINGS:
        # The guest may be gone before it has reported the start.
        command = sandbox.command(ENDINGS[ending], user="root")
        with contextlib.suppress(Refused):
            command.attach().close()
    else:
        put_into(sandbox, "paused" if "paused" in ending else "running")
        os.kill(vmm, signal.SIGKILL)

    await_state(sandbox, "failed")
    shown = sandbox.get()
    assert shown["failure_code"] == "runtime_failure"
    assert "halted or crashed" in shown["failure_reason"]
    assert_cut_short(stream.finish(), "halted or crashed")
    assert_other_actions_change_nothing(sandbox, "failed")

    sandbox.action("start")
    assert (sandbox.get()["failure_code"], sandbox.get()["failure_reason"]) == (None, None)
    assert from_disk(sandbox, "cat /home/user/file") == "kept"


@pytest.mark.parametrize("action", ["pause", SUSPEND])
def test_commands_that_race_a_sleep_run_once_or_are_refused(sandbox, action):
    ran, done = [], False

    def run_commands(name):
        for turn in itertools.count():
            if done:
                return
            word = f"{name}{turn}"
            body = {"command": ["sh", "-c", f"echo {word} | tee -a runs"]}
            try:
                stream = sandbox.api.stream("POST", f"{sandbox.path}/commands", body, key=True)
            except Refused as refusal:
                details = refusal.response.error(409, "conflict")["details"]
                assert details["reason"] == "sandbox_not_running"
                time.sleep(0.01)
                continue
            assert stream.finish().check().stdout.decode().strip() == word
            ran.append(word)

    with ThreadPoolExecutor() as pool:
        runners = [pool.submit(run_commands, name) for name in "abc"]
        try:
            for _ in range(5):
                goal = len(ran) + 3
                wait_until(
                    lambda goal=goal: len(ran) >= goal or any(each.done() for each in runners),
                    "the commands to flow",
                )
                sandbox.action(action)
                sandbox.action("wake")
                assert sandbox.output(["echo", "at once"]) == "at once"
        finally:
            done = True
    for runner in runners:
        runner.result()
    assert sorted(sandbox.output("cat runs").split()) == sorted(ran)


def test_attached_streams_go_on_with_no_gap_or_repeat(sandbox):
    script = "i=0; until [ -e enough ]; do seq $((i + 1)) $((i += 5000)); done"
    command, stream = sandbox.start(["bash", "-c", script])
    stalled, sleep = command.attach(), sleep_action()

    def await_more_output():
        seen = len(stream.result.events)
        wait_until(lambda: len(stream.result.events) > seen or reader.done(), "more output")

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(stream.finish)
        try:
            for actions in ("pause resume", f"{sleep} wake", "checkpoint", "pause checkpoint wake"):
                await_more_output()
                for action in actions.split():
                    sandbox.action(action, fullest() if action == "checkpoint" else None)
            sandbox.action(sleep)
            latecomer = command.attach()
            latecomer.read_until("stdout")
            sandbox.action("wake")
            sandbox.output(["touch", "enough"])
        except BaseException:
            sandbox.delete()
            raise

    whole = reader.result().check().stdout
    assert_same_bytes(whole, numbers(int(whole.rsplit(maxsplit=1)[-1])))
    for other in (stalled, latecomer):
        assert_same_bytes(other.finish().check().stdout, whole)


def test_timeouts_hold_across_a_sleep(sandbox):
    _, patient = sandbox.start(until_file("go"), timeout="1h")
    _, doomed = sandbox.start(FOREVER, timeout="2s")
    sandbox.action(sleep_action())
    sandbox.action("wake")
    assert doomed.finish().exit["status"] == "timed_out"
    sandbox.output(["touch", "go"])
    patient.finish().check()


@pytest.mark.parametrize("action", ["pause", SUSPEND])
def test_a_timeout_does_not_count_the_time_asleep(sandbox, action):
    _, stream = sandbox.start(f"echo up; {until_file('go')}", timeout=scaled_duration(5))
    stream.read_until_output(b"up")
    sandbox.action(action)
    time.sleep(scaled(5))
    sandbox.action("wake")
    sandbox.output(["touch", "go"])
    stream.finish().check()


@pytest.mark.parametrize("action", ["pause", SUSPEND])
def test_clock_is_right_after_wake(sandbox, action):
    witness = start_witness(sandbox)
    sandbox.action(action)
    woken_at = fall_behind()
    sandbox.action("wake")
    assert woken_at < float(sandbox.output(["date", "+%s.%N"])) < time.time() + 0.5
    assert first_look(sandbox, witness.created, woken_at).turn > 0

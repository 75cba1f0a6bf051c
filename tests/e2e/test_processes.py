"""Listing, signalling and ending processes, with all that they started."""

import pytest
from contract import FOREVER, moment, unknown_id, until_file

from harness import scaled_duration, wait_until
from harness.client import Refused

# A child, a child in a session of its own, and an orphan in one that ignores SIGTERM.
TREE = """
sleep 1001 &
setsid sleep 1002 &
(trap '' TERM; setsid sleep 1003 &)
until [ $(grep -lsx sleep /proc/[0-9]*/comm | wc -l) = 3 ]; do :; done
echo grown
wait
"""
LISTEN = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", 8000))
if os.fork() == 0:
    os.setsid()
    print("listening", flush=True)
time.sleep(1000)
"""


def sleepers(sandbox):
    return sandbox.output("cat /proc/[0-9]*/comm 2>/dev/null || true").split().count("sleep")


def test_process_object(api, sandbox):
    argv = ["sh", "-c", "echo $$; exec sleep infinity"]
    command, stream = sandbox.start(argv, cwd="/tmp", user="root")
    pid = int(stream.read_until_output(b"\n").stdout)
    running = {
        "process_id": command.id,
        "pid": pid,
        "command": argv,
        "cwd": "/tmp",
        "user": "root",
        "tag": None,
    }
    assert stream.result.of_type("process_started")[0].data["pid"] == pid
    assert api.get(command.process_path).expect(200) == running
    assert list(api.items(f"{sandbox.path}/processes")) == [running]

    command.signal(15)
    stream.finish()
    ended = api.get(command.process_path).expect(200)
    assert ended.items() > running.items()
    assert (ended["state"], ended["exit_code"], ended["signal"]) == ("exited", 143, 15)
    assert ended["exit_status"] == "signaled"
    assert moment(ended["ended_at"]) > moment(command.created["created_at"])
    assert list(api.items(f"{sandbox.path}/processes")) == []


def test_process_that_exited_names_no_signal(api, shared_sandbox):
    command, stream = shared_sandbox.start("exit 7")
    stream.finish()
    ended = api.get(command.process_path).expect(200)
    assert (ended["exit_code"], ended["exit_status"]) == (7, "exited")
    assert "signal" not in ended


def test_unknown_process(api, shared_sandbox, sandbox):
    elsewhere, stream = sandbox.start(FOREVER)
    stream.close()
    unstarted = shared_sandbox.command(FOREVER)

    for process_id in (unknown_id("proc_"), "1", "p" * 128, elsewhere.id, unstarted.id):
        path = f"{shared_sandbox.path}/processes/{process_id}"
        api.get(path).error(404, "not_found")
        api.post(f"{path}:kill").error(404, "not_found")
        api.post(f"{path}:signal", {"signal": 9}).error(404, "not_found")
    api.get(f"{shared_sandbox.path}/processes/{'p' * 129}").error(400, "invalid_request")
    api.post(f"{elsewhere.process_path}:explode").error(400, "invalid_request")
    assert "state" not in api.get(elsewhere.process_path).expect(200)


@pytest.mark.parametrize("number", [1, 9, 64])
def test_signal_ends_a_process(shared_sandbox, number):
    command, stream = shared_sandbox.start(FOREVER)
    command.signal(number)
    ended = stream.finish().exit
    assert (ended["status"], ended["exit_code"]) == ("signaled", 128 + number)


def test_bad_signal(api, shared_sandbox):
    command, stream = shared_sandbox.start(FOREVER)
    for number, status in [(0, 400), (65, 400), (-9, 400), ("TERM", 422), (None, 422)]:
        reply = api.post(f"{command.process_path}:signal", {"signal": number})
        reply.error(status, "invalid_request")
    command.signal(2)
    assert stream.finish().exit_code == 130


def test_signal_can_be_handled(shared_sandbox):
    script = "trap 'echo caught; exit 5' USR1; echo ready; while :; do sleep 0.1; done"
    command, stream = shared_sandbox.start(script)
    stream.read_until_output(b"ready\n")
    command.signal(10)
    result = stream.finish()
    assert (result.stdout, result.exit_code, result.exit["cause"]) == (b"ready\ncaught\n", 5, None)


def test_kill_ends_the_whole_tree_and_nothing_else(api, sandbox):
    command, stream = sandbox.start(TREE)
    stream.read_until_output(b"grown\n")
    bystander, other = sandbox.start(FOREVER)
    other.close()
    assert sleepers(sandbox) == 4

    command.kill()
    ended = stream.finish().exit
    assert (ended["exit_code"], ended["status"], ended["cause"]) == (137, "signaled", "killed")
    wait_until(lambda: sleepers(sandbox) == 1, "the tree to go")
    assert "state" not in api.get(bystander.process_path).expect(200)
    assert command.history()["cause"] == "killed"


def test_signal_reaches_the_whole_tree(sandbox):
    command, stream = sandbox.start(TREE)
    stream.read_until_output(b"grown\n")
    command.signal(15)
    assert stream.finish().exit_code == 143
    wait_until(lambda: sleepers(sandbox) == 1, "all to go but the one that ignores the signal")


def test_kill_frees_the_trees_ports(sandbox):
    command, stream = sandbox.start(["python3", "-c", LISTEN])
    stream.read_until_output(b"listening\n")
    assert ":1F40 " in sandbox.output(["cat", "/proc/net/tcp"])
    command.kill()
    stream.finish()
    assert ":1F40 " not in sandbox.output(["cat", "/proc/net/tcp"])


def test_timeout_ends_the_whole_tree(api, sandbox):
    # On a busy host the deadline can come before there is a tree to end.
    for timeout in ("2s", "8s", "32s", "128s"):
        command, stream = sandbox.start(TREE, timeout=timeout)
        if stream.finish().stdout:
            break
    ended = stream.result.exit
    assert stream.result.stdout == b"grown\n"
    assert (ended["exit_code"], ended["status"], ended["cause"]) == (124, "timed_out", "timeout")
    wait_until(lambda: sleepers(sandbox) == 0, "the tree to go")
    process = api.get(command.process_path).expect(200)
    assert (process["exit_status"], process["signal"]) == ("timed_out", 9)


def test_timeout_needs_no_client(shared_sandbox):
    command, stream = shared_sandbox.start(FOREVER, timeout="1s")
    stream.close()
    wait_until(lambda: command.history()["ended_at"], "the deadline")
    entry = command.history()
    assert (entry["status"], entry["cause"]) == ("timed_out", "timeout")
    assert (moment(entry["ended_at"]) - moment(entry["created_at"])).total_seconds() >= 0.9


def test_background_child_outlives_its_command(sandbox):
    # It inherits the pipes, and writes more than they hold once the command has ended.
    child = f"{until_file('go')}; seq 100000 && seq 100000 >&2 && touch survived"
    assert sandbox.output(f"({child}) & printf unfinished") == "unfinished"
    sandbox.output(["touch", "go"])
    sandbox.output(until_file("survived"), timeout=scaled_duration(120))


def test_background_child_that_never_stops_writing(sandbox):
    result = sandbox.run("yes >&2 & echo last")
    assert result.check().stdout == b"last\n"


def test_a_sandbox_runs_at_most_256_commands(sandbox):
    for _ in range(256):
        last, stream = sandbox.start(FOREVER)
        stream.close()
    waiting = sandbox.command(["echo", "my turn"])
    with pytest.raises(Refused) as refusal:
        waiting.attach()
    assert refusal.value.response.data_plane_error(429, "rate_limited")["retryable"] is True
    assert int(refusal.value.response.headers["Retry-After"]) >= 1

    last.kill()
    last.attach().finish()
    assert waiting.attach().finish().check().stdout == b"my turn\n"

"""A command's events: their order, their bytes, and replay."""

import contextlib
import http.client
import random
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import FOREVER, assert_same_bytes, numbers, until_file

from harness import TIMEOUT, wait_until
from harness.client import Refused


def output_of(result):
    return result.of_type("stdout", "stderr")


@pytest.fixture(scope="module")
def finished(shared_sandbox):
    """A command that wrote to both streams in turn, and all its events."""
    script = "for i in 1 2 3 4 5; do seq 20000; echo $i >&2; sleep 0.05; done; exit 3"
    command, stream = shared_sandbox.start(script)
    return command, stream.finish()


def test_frames(shared_sandbox):
    command = shared_sandbox.command(["echo", "hello"])
    stream = command.attach()
    attached, started, output, exited, closed = (event.data for event in stream.finish().events)

    assert (stream.status, stream.headers["Cache-Control"]) == (200, "no-cache")
    assert attached["session_id"] == started["process_id"] == exited["process_id"] == command.id
    assert isinstance(attached["route_generation"], int)
    assert isinstance(attached["current_node_id"], str)
    assert output == {"type": "stdout", "seq": 1, "data_base64": "aGVsbG8K"}
    assert closed == {"type": "closed", "reason": "backend_closed"}


def test_create_and_attach(api, shared_sandbox):
    path, body = f"{shared_sandbox.path}/commands", {"command": ["echo", "hello"]}
    headers = {"Accept": "application/json, text/event-stream;q=0.5"}
    stream = api.stream("POST", path, body, key=True, headers=headers)
    result = stream.finish().check()
    assert (stream.status, result.events[0].type, result.stdout) == (201, "command", b"hello\n")
    assert stream.headers["x-request-id"]

    for accept in ("text/event-stream;q=0", "*/*"):
        reply = api.post(path, body, key=True, headers={"Accept": accept})
        assert reply.expect(201)["state"] == "pending"


def test_output_arrives_while_the_process_runs_and_outlasts_the_reader(sandbox):
    command, stream = sandbox.start(f"printf early; {until_file('go')}; printf ' late'")
    last_seen = stream.read_until_output(b"early").last_event_id
    stream.close()
    assert command.output() == b"early"

    resumed = command.attach(last_seen)
    sandbox.output(["touch", "go"])
    assert resumed.finish().check().stdout == b" late"


def test_attaches_during_the_start_share_one_run(sandbox):
    command = sandbox.command("echo $$ | tee -a runs")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: command.attach().finish().check(), range(8)))
    assert {result.stdout.decode().strip() for result in results} == {sandbox.output("cat runs")}


def test_much_output_comes_before_the_exit(shared_sandbox):
    script = "seq 1000000 & seq 500000 >&2; wait; printf unfinished"
    command, stream = shared_sandbox.start(script)
    result = stream.finish().check()
    assert_same_bytes(result.stdout, numbers(1_000_000) + b"unfinished")
    assert_same_bytes(result.stderr, numbers(500_000))
    assert_same_bytes(command.output("stdout"), result.stdout)


def test_many_commands_keep_their_output_apart(shared_sandbox):
    sizes = range(10_000, 10_024)
    with ThreadPoolExecutor(len(sizes)) as pool:
        results = pool.map(lambda last: shared_sandbox.run(["seq", str(last)]), sizes)
    for last, result in zip(sizes, results, strict=True):
        assert_same_bytes(result.check().stdout, numbers(last))


def test_no_frame_cuts_a_character(shared_sandbox):
    # Eleven bytes a line, so that reads of any round size end inside characters.
    result = shared_sandbox.run("yes aé日🙂 | head -c 1100000").check()
    assert "".join(event.payload.decode() for event in output_of(result)) == "aé日🙂\n" * 100_000


def test_character_written_in_two_halves(shared_sandbox):
    result = shared_sandbox.run(r"printf 'a\360\237'; sleep 0.3; printf '\231\202b\360\237'")
    assert result.check().stdout == "a🙂b".encode() + b"\xf0\x9f"


def test_bytes_that_are_not_text_pass_unchanged(shared_sandbox):
    data = bytes(range(256)) + random.Random(1).randbytes(8000)
    escaped = "".join(f"\\{byte:03o}" for byte in data)
    assert_same_bytes(shared_sandbox.run(["printf", escaped]).check().stdout, data)


def test_replay_after_exit_is_exact_from_every_id(finished):
    command, whole = finished
    output = output_of(whole)
    assert len(output) >= 10

    for start in (None, 0):
        assert output_of(command.attach(start).finish()) == output
    for index, event in enumerate(output):
        rest = command.attach(event.id).finish()
        assert output_of(rest) == output[index + 1 :]
        assert (rest.of_type("resync_required"), rest.exit) == ([], whole.exit)


def test_reconnecting_again_and_again_loses_and_repeats_nothing(shared_sandbox):
    command = shared_sandbox.command(["seq", "1000000"])
    chance, seen, last_id = random.Random(1), [], None
    while True:
        with command.attach(last_id) as stream:
            for _ in range(chance.randrange(3, 20)):
                stream.read()
        seen += output_of(stream.result)
        last_id = stream.result.last_event_id
        if stream.result.of_type("process_exited"):
            break
    assert [event.data["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert_same_bytes(b"".join(event.payload for event in seen), numbers(1_000_000))


def test_id_that_was_never_issued(finished):
    command, whole = finished
    for unknown in (1, int(whole.last_event_id) + 1000, 2**63 - 1):
        result = command.attach(unknown).finish()
        assert result.events[2].data["reason"] == "cursor_replay_unavailable"
        assert output_of(result) == output_of(whole)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("bad", ["-1", "+1", "1.0", "0x1", "one", "1 2", str(2**63)])
def test_malformed_last_event_id(finished, bad):
    with pytest.raises(Refused) as refusal:
        finished[0].attach(bad)
    refusal.value.response.data_plane_error(400, "invalid_request")


def test_reader_that_stops_holds_up_neither_process_nor_others(sandbox):
    command, stalled = sandbox.start(["seq", "2000000"])
    wanted = numbers(2_000_000)

    assert_same_bytes(command.attach().finish().check().stdout, wanted)
    wait_until(lambda: command.history()["ended_at"], "the exit to be recorded")
    assert_same_bytes(stalled.finish().check().stdout, wanted)


@pytest.mark.runtime_independent
def test_a_sandbox_has_at_most_1024_streams(sandbox):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    command = sandbox.command(FOREVER)

    def attach():
        with contextlib.suppress(Refused):
            return stack.enter_context(command.attach())

    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(command.attach()) for _ in range(1024)]
        with pytest.raises(Refused) as refusal:
            command.attach()
        assert refusal.value.response.data_plane_error(429, "rate_limited")["retryable"] is True
        streams[0].close()
        wait_until(attach, "the server to notice that a reader has gone")


@pytest.mark.runtime_independent
def test_quiet_stream_is_kept_alive(sandbox):
    command = sandbox.command(FOREVER)
    headers = {"Authorization": f"Bearer {command.token}"}
    connection = http.client.HTTPConnection(*sandbox.data_plane.address, timeout=TIMEOUT)
    with contextlib.closing(connection):
        connection.request("GET", command.events_path, headers=headers)
        assert any(line.startswith(b":") for line in connection.getresponse())

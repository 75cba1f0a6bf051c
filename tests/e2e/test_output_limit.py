"""At the journal's limit the process waits for its reader, or else the oldest output goes."""

import contextlib
import http.client

import pytest
from contract import assert_same_bytes, numbers
from link_support import shut_link

from harness import Server, can, scaled, wait_until

LIMIT = 1 << 20
# Far more than the journal and the sockets hold together.
LAST = 3_000_000
FLOOD = ["seq", str(LAST)]


@pytest.fixture(scope="module")
def cramped():
    with Server("--pool", "0", "--output-limit-mib", "1") as server:
        yield server


@pytest.fixture
def impatient(cramped):
    flags = cramped.flags
    cramped.flags = [*flags, "--stream-stall", "2s"]
    cramped.restart()
    yield cramped
    cramped.flags = flags
    cramped.restart()


@pytest.fixture(scope="module")
def flood():
    return numbers(LAST)


def wait_until_held(sandbox, stream):
    pid = stream.result.of_type("process_started")[0].data["pid"]
    script = f"grep wchar /proc/{pid}/io; sleep 1; grep wchar /proc/{pid}/io"

    def is_held():
        before, after = sandbox.output(script).splitlines()
        return before == after and int(after.split()[1]) > LIMIT

    wait_until(is_held, "the process to wait for its reader")


def assert_only_the_end_is_left(result, flood):
    assert result.events[2].data["reason"] == "cursor_out_of_window"
    assert LIMIT / 4 < len(result.stdout) < LIMIT * 2
    assert_same_bytes(result.stdout, flood[-len(result.stdout) :])
    assert (result.exit_code, result.exit["output_truncated"]) == (0, True)


def test_slow_reader_makes_the_process_wait_and_loses_nothing(cramped, flood):
    with cramped.create() as sandbox:
        command, slow = sandbox.start(FLOOD)
        wait_until_held(sandbox, slow)

        with command.attach() as newcomer:
            assert newcomer.read_until("stdout").payload in flood
        result = slow.finish().check()
        assert_same_bytes(result.stdout, flood)
        assert result.exit["output_truncated"] is False


def test_unacknowledged_output_that_comes_again_on_a_new_link_is_not_repeated(cramped, flood):
    with cramped.create() as sandbox:
        _, slow = sandbox.start(FLOOD)
        wait_until_held(sandbox, slow)
        if can("saved_memory"):
            sandbox.action("checkpoint")  # which ends the link
        else:
            shut_link(cramped.pid)
        assert_same_bytes(slow.finish().check().stdout, flood)


def test_held_process_can_be_killed(cramped, flood):
    with cramped.create() as sandbox:
        command, slow = sandbox.start(FLOOD)
        wait_until_held(sandbox, slow)
        command.kill()
        result = slow.finish()
        assert result.exit["cause"] == "killed"
        assert_same_bytes(result.stdout, flood[: len(result.stdout)])


def test_without_a_reader_the_oldest_output_goes(cramped, flood):
    with cramped.create() as sandbox:
        command, stream = sandbox.start(FLOOD)
        evicted = stream.read_until("stdout").id
        stream.close()
        wait_until(lambda: command.history()["ended_at"], "the process to end")

        for start in (evicted, None):
            result = command.attach(start).finish()
            assert_only_the_end_is_left(result, flood)
        resync, *output = result.of_type("resync_required", "stdout")
        assert command.attach(resync.id).finish().check().of_type("stdout") == output
        files = [path.stat() for path in (cramped.state_dir / "data/journals").rglob("*")]
        assert 0 < sum(file.st_blocks * 512 for file in files) < LIMIT * 2


def test_stalled_reader_is_dropped_and_told_of_the_gap_on_return(impatient, flood):
    with impatient.create() as sandbox:
        command, stalled = sandbox.start(FLOOD)
        wait_until(lambda: command.history()["ended_at"], "the reader to be dropped", scaled(50))

        with stalled, contextlib.suppress(ConnectionError, http.client.IncompleteRead):
            while stalled.read():
                pass
        received = stalled.result
        assert received.of_type("process_exited") == []
        assert_same_bytes(received.stdout, flood[: len(received.stdout)])
        assert_only_the_end_is_left(command.attach(received.last_event_id).finish(), flood)

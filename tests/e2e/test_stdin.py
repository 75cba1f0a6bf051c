"""Input, signals and reconnects on a process's WebSocket."""

import hashlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from socket import SO_SNDBUF, SOL_SOCKET

import pytest
from attach_support import (
    attach,
    dial,
    exit_code,
    last_event_id,
    process,
    refusal,
    session_path,
    terminal,
    types,
)
from contract import FOREVER

from harness import SessionSocket, can, host, new_key, runtime, wait_until

MIB = 1 << 20
PIECE = 48 << 10


def digest_line(data: bytes) -> bytes:
    return f"{hashlib.md5(data).hexdigest()}  -\n".encode()


def write_all(socket: SessionSocket, data: bytes, piece: int = PIECE) -> None:
    for start in range(0, len(data), piece):
        socket.write(data[start : start + piece])


def gated(name: str, then: str) -> str:
    """A script that reads nothing until the file exists."""
    return f"until [ -e /tmp/{name} ]; do sleep 0.1; done; {then}"


def test_frames_come_in_the_order_of_the_contract(shared_sandbox):
    session = process(shared_sandbox, "cat /dev/stdin; echo done >&2; exit 5", stdin=True)
    with dial(shared_sandbox, session) as socket:
        socket.write(bytes(range(128)))
        socket.write(b"")
        socket.send_numbered("close_stdin")
        assert exit_code(socket) == 5
    assert (socket.stdout, socket.stderr) == (bytes(range(128)), b"done\n")
    attached, started, *between, exited, _ = socket.frames
    assert attached == {
        "type": "attached",
        "session_id": session["id"],
        "route_generation": 1,
        "current_node_id": "local",
        "input_bytes": 0,
    }
    assert started["process_id"] == exited["process_id"] == session["id"]
    assert (exited["status"], exited["output_truncated"]) == ("exited", False)
    numbered = [(frame["type"], frame["seq"]) for frame in between]
    assert [each for each in numbered if "std" in each[0]] == [("stdout", 1), ("stderr", 2)]
    accepted = [("input_accepted", 1), ("input_accepted", 2), ("control_accepted", 3)]
    assert [each for each in numbered if "std" not in each[0]] == accepted


def test_frames_that_do_not_apply_are_refused_and_the_stream_goes_on(shared_sandbox):
    with attach(shared_sandbox, process(shared_sandbox, FOREVER)) as socket:
        socket.read_until("error", code="input_not_supported", seq=socket.write(b"a"))
        socket.send("resize", cols=80, rows=24)
        socket.read_until("error", code="resize_not_supported")
        socket.send("attach", token="again")
        socket.read_until("error", code="already_attached")
        socket.read_until("control_accepted", seq=socket.send_numbered("close_stdin"))
        socket.read_until("control_accepted", seq=socket.send_numbered("heartbeat"))
        socket.read_until("control_accepted", seq=socket.send_numbered("signal", signal=15))
        assert exit_code(socket) == 143


def test_input_after_the_end_is_refused_and_unread_input_is_dropped(shared_sandbox):
    session = process(shared_sandbox, "exec sleep 999 <&-", stdin=True)
    with attach(shared_sandbox, session) as socket:
        write_all(socket, bytes(5 * PIECE))
        socket.read_until("control_accepted", seq=socket.send_numbered("close_stdin"))
        socket.read_until("error", code="input_not_supported", seq=socket.write(b"late"))
        socket.send_numbered("signal", signal=9)
        assert exit_code(socket) == 137


def test_a_command_that_an_event_stream_started_takes_no_input(shared_sandbox):
    command, events = shared_sandbox.start("wc -c; exec sleep 999", stdin=True)
    with events, attach(shared_sandbox, command.created, after=0) as socket:
        socket.read_text(b"0\n")
        socket.read_until("error", code="input_not_supported", seq=socket.write(b"a"))
        command.kill()
        assert exit_code(socket) == 137


def test_a_command_that_cannot_start_gives_the_cause(shared_sandbox):
    for create in (process, terminal):
        error = refusal(dial(shared_sandbox, create(shared_sandbox, ["no-such-program"])))
        assert error["code"] == "backend_stream_error" and "no-such-program" in error["message"]


def test_a_process_that_never_reads_holds_back_only_its_own_input(shared_sandbox):
    script = "trap 'echo signaled' USR1; echo ready; while :; do sleep 9 & wait; done"
    with attach(shared_sandbox, process(shared_sandbox, script, stdin=True)) as socket:
        socket.read_text(b"ready\n")
        write_all(socket, bytes(16 * PIECE))
        closing = socket.send_numbered("close_stdin")
        socket.send_numbered("signal", signal=signal.SIGUSR1)
        socket.read_text(b"signaled\n")
        assert shared_sandbox.output("echo other") == "other"
        socket.read_until("control_accepted", seq=socket.send_numbered("heartbeat"))
        # A pipe holds 64 KiB, which is one piece and a third.
        accepted = [frame for frame in socket.frames if frame["type"].endswith("_accepted")]
        assert sorted(frame["seq"] for frame in accepted) == [1, closing + 1, closing + 2]
        socket.send_numbered("signal", signal=9)
        assert exit_code(socket) == 137


@pytest.mark.unsanitized("a sanitizer's own memory counts as the server's")
def test_large_input_waits_in_the_client_and_arrives_whole(server, shared_sandbox):
    data = random.Random(1).randbytes((10 if runtime().is_emulated else 48) * MIB)
    gate = new_key()
    session = process(shared_sandbox, gated(gate, "md5sum"), stdin=True)

    def anonymous_memory() -> int:
        return int(host.status(server.pid)["RssAnon"].split()[0]) << 10

    with attach(shared_sandbox, session) as socket, ThreadPoolExecutor() as pool:
        socket.connection.socket.setsockopt(SOL_SOCKET, SO_SNDBUF, PIECE)
        before = anonymous_memory()
        writing = pool.submit(write_all, socket, data, MIB // 4)
        wait_until(lambda: unread_by(server) > 0 and socket.seq > 5, "the server to stop reading")
        shared_sandbox.output(["true"])
        assert not writing.done()
        shared_sandbox.output(["touch", f"/tmp/{gate}"])
        growth = 0
        for seq in range(1, len(data) // (MIB // 4) + 1):
            assert socket.read() == {"type": "input_accepted", "seq": seq}
            growth = max(growth, anonymous_memory() - before)
        writing.result()
        socket.send_numbered("close_stdin")
        assert (exit_code(socket), socket.stdout) == (0, digest_line(data))
    assert growth < 8 * MIB


def unread_by(server) -> int:
    """The bytes that wait in the server's sockets."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    port = f":{server.api.address[1]:04X}"
    return sum(int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(port))


def test_a_reattach_gets_new_output_or_resumes_where_it_asks(shared_sandbox):
    session = process(shared_sandbox, ["cat"], stdin=True)
    with attach(shared_sandbox, session) as first:
        first.write(b"one\n")
        first.read_text(b"one\n")
        first.send("close")
        assert first.finish()[-1] == {"type": "closed", "reason": "client_closed"}
    with attach(shared_sandbox, session) as second:
        assert second.frames[0]["input_bytes"] == 4
        second.write(b"two\n")
        assert (second.read_until("stdout")["seq"], second.stdout) == (1, b"two\n")
    with attach(shared_sandbox, session, after=last_event_id(first)) as third:
        assert (third.read_until("stdout")["seq"], third.stdout) == (2, b"two\n")
        third.send_numbered("close_stdin")
        assert exit_code(third) == 0
    shown = shared_sandbox.api.get(session_path(shared_sandbox, session)).expect(200)
    assert (shown["state"], shown["reconnect_count"]) == ("closed", 2)

    for after, output in {None: b"", 0: b"one\ntwo\n", 7: b"one\ntwo\n"}.items():
        with attach(shared_sandbox, session, after) as late:
            assert (exit_code(late), late.stdout) == (0, output)
            assert ("resync_required" in types(late.frames)) == (after == 7)
            assert late.frames[-2]["output_truncated"] == (after is None)
    assert "last_event_id" in refusal(dial(shared_sandbox, session, -1))["message"]


def test_input_survives_cuts_sleep_and_restarts_exactly(reconfigure):
    server = reconfigure()
    data = random.Random(2).randbytes(20 * PIECE)
    gate = new_key()

    def resume() -> SessionSocket:
        """Leaves more input on its way than the process has taken."""
        socket = attach(sandbox, session)
        write_all(socket, data[socket.frames[0]["input_bytes"] :])
        socket.read_until("control_accepted", seq=socket.send_numbered("heartbeat"))
        return socket

    with server.create() as sandbox:
        session = process(sandbox, gated(gate, "md5sum"), stdin=True)
        resume().connection.close_socket()

        with resume() as socket:
            server.restart()
            assert socket.finish()[-1] == {"type": "closed", "reason": "backend_reconnecting"}
            assert socket.close_code == 1012
        with resume() as socket:
            server.restart(signal.SIGKILL)
            socket.finish()

        with resume() as socket:
            assert 0 < socket.frames[0]["input_bytes"] < len(data)
            for action in ("pause", "suspend") if can("saved_memory") else ("pause",):
                sandbox.action(action)
                sandbox.action("wake")
            sandbox.output(["touch", f"/tmp/{gate}"])
            socket.send_numbered("close_stdin")
            assert (exit_code(socket), socket.stdout) == (0, digest_line(data))


def test_a_sleeping_sandbox_keeps_input_and_a_stop_ends_the_stream(sandbox):
    session = terminal(sandbox, "while read line; do echo $line $(stty size); done")
    waiting = process(sandbox, ["true"])
    with attach(sandbox, session) as socket:
        sandbox.action("pause")
        socket.send("resize", cols=50, rows=10)
        seq = socket.write(b"size\n")
        socket.read_until("control_accepted", seq=socket.send_numbered("heartbeat"))
        error = refusal(dial(sandbox, waiting))
        assert error["code"] == "backend_stream_error"
        assert {"key": "state", "value": "paused"} in error["details"]

        sandbox.action("wake")
        socket.read_text(b"size 10 50\r\n")
        assert {"type": "input_accepted", "seq": seq} in socket.frames
        sandbox.action("stop")
        assert exit_code(socket) == 1
        assert socket.frames[-2]["cause"] == "sandbox_stopped"


@pytest.mark.needs("saved_memory")
def test_a_fork_has_its_own_copy_of_a_terminal(server, sandbox):
    session = terminal(sandbox, "read a; read b; echo got $a $b")
    with attach(sandbox, session) as socket:
        socket.read_until("input_accepted", seq=socket.write(b"shared\n"))
        (result,) = sandbox.action("fork", {"count": 1})["result"]["results"]
        with server.sandbox(result["sandbox_id"]) as child:
            (inherited,) = child.api.items(f"{child.path}/commands")
            with attach(child, inherited) as copy:
                copy.write(b"child\n")
                copy.read_text(b"got shared child")
        socket.write(b"parent\n")
        socket.read_text(b"got shared parent")

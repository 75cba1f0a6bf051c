"""Commands on a pseudo-terminal."""

import socket as sockets

import pytest
from attach_support import attach, create, exit_code, process, session_path, terminal, types

from harness import SessionSocket, scaled_duration, wait_until

SHELL = ["bash", "--norc"]
PROMPT = {"PS1": "ready> "}


def test_the_default_is_a_shell_that_owns_its_terminal(shared_sandbox):
    session = create(shared_sandbox, "terminal", {})
    assert session["id"].startswith("term_") and session["attach"]["events_url"] is None
    with attach(shared_sandbox, session) as socket:
        socket.write(b'echo "$0 $TERM $(stty size) $(stat -c %U:%G:%a $(tty))" >/dev/tty\n')
        socket.read_text(b"/bin/sh xterm-256color 24 80 user:tty:620\r\n")
        socket.write(b"echo $((6 * 7)) >&2; exit 3\n")
        assert exit_code(socket) == 3
        assert b"42\r\n" in socket.stdout and "stderr" not in types(socket.frames)


def test_the_size_is_set_before_the_start_and_follows_resizes(shared_sandbox):
    script = "trap 'stty size' WINCH; echo $TERM $(stty size); while :; do sleep 9 & wait; done"
    fields = {"pty": {"cols": 132, "rows": 43}, "env": {"TERM": "vt100"}}
    session = process(shared_sandbox, script, **fields)
    with attach(shared_sandbox, session) as socket:
        socket.read_text(b"vt100 43 132\r\n")
        for wrong in ({"cols": 0, "rows": 1}, {"cols": 1, "rows": 65536}, {"cols": "1"}):
            socket.send("resize", **wrong)
            socket.read_until("error", code="invalid_resize")
        socket.send("resize", cols=65535, rows=1)
        socket.read_text(b"1 65535\r\n")
        for cols in range(1, 1001):
            socket.send("resize", cols=cols, rows=7)
        socket.read_text(b"7 1000\r\n")
        socket.send_numbered("signal", signal=9)
        assert exit_code(socket) == 137


def test_keys_interrupt_stop_and_end(shared_sandbox):
    with attach(shared_sandbox, terminal(shared_sandbox, SHELL, env=PROMPT)) as socket:
        socket.read_text(b"ready> ")
        socket.write(b"sh -c 'echo $((40 + 2)); exec tr a-z A-Z'\n")
        socket.read_text(b"42\r\n")
        socket.write(b"\x1a")
        socket.read_text(b"Stopped")
        socket.read_text(b"ready> ")
        socket.write(b"fg\n")
        socket.read_text(b"A-Z'\r\n")
        socket.write(b"back\n")
        socket.read_text(b"BACK\r\n")
        socket.write(b"\x03")
        socket.read_text(b"ready> ")
        socket.write(b"\x04")
        assert exit_code(socket) == 130


def test_closing_stdin_types_the_end_even_inside_a_line(shared_sandbox):
    with attach(shared_sandbox, terminal(shared_sandbox, ["wc", "-c"])) as socket:
        socket.write("one\ntwé\x7fo".encode())
        socket.send_numbered("close_stdin")
        assert exit_code(socket) == 0
        assert socket.stdout.endswith(b"o7\r\n")


def test_all_output_comes_before_the_exit(shared_sandbox):
    for count in (1, 1500, 100_000):
        script = f"seq {count}; printf 'unfinished \\342\\202'"
        with attach(shared_sandbox, terminal(shared_sandbox, script)) as socket:
            assert exit_code(socket) == 0
            lines = b"".join(b"%d\r\n" % number for number in range(1, count + 1))
            assert socket.stdout == lines + b"unfinished \xe2\x82"


def test_a_background_writer_does_not_hold_up_the_exit(shared_sandbox):
    script = "trap '' HUP; yes & read line; exit 4"
    with attach(shared_sandbox, terminal(shared_sandbox, script)) as socket:
        socket.read_text(b"y\r\n")
        socket.write(b"\n")
        assert exit_code(socket) == 4


def test_closing_its_descriptors_does_not_hang_a_process_up(shared_sandbox):
    script = "exec <&- >&- 2>&-; sleep 0.2; echo still here >/dev/tty"
    with attach(shared_sandbox, terminal(shared_sandbox, script)) as socket:
        assert (exit_code(socket), socket.stdout) == (0, b"still here\r\n")


def test_a_shell_outlives_its_socket_and_is_hung_up_by_revocation(shared_sandbox):
    api = shared_sandbox.api
    session = terminal(shared_sandbox, SHELL, env=PROMPT)
    with attach(shared_sandbox, session) as socket:
        process_path = f"{shared_sandbox.path}/processes/{socket.frames[1]['process_id']}"
        socket.read_until("input_accepted", seq=socket.write(b"kept=$((6 * 7))\n"))
    with attach(shared_sandbox, session) as socket:
        socket.write(b"echo $kept\n")
        socket.read_text(b"42\r\n")
        api.request("DELETE", session_path(shared_sandbox, session)).expect(200)
        assert socket.finish()[-1] == {"type": "closed", "reason": "revoked"}
    wait_until(lambda: api.get(process_path).expect(200).get("state"), "the shell to end")


@pytest.mark.lacks("own_kernel")  # the host sets the pace, and a VM's terminal is slow to fill
def test_a_terminal_waits_for_its_viewer_until_that_has_stalled(reconfigure):
    server = reconfigure("--stream-stall", scaled_duration(2))
    with server.create() as sandbox:
        session = terminal(sandbox, "stty raw; head -c 7000000 /dev/zero; exit 6")
        narrow = server.data_plane.connect()
        narrow.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 64 << 10)
        viewer = SessionSocket.attach(server.data_plane, session, sock=narrow, max_queue=1)

        def has_ended() -> bool:
            return sandbox.api.get(session_path(sandbox, session)).json["state"] == "closed"

        # It can only end once the viewer is gone, and so its place is free.
        wait_until(has_ended, "the command to end")
        with attach(sandbox, session, after=0) as again:
            assert (exit_code(again), len(again.stdout)) == (6, 7_000_000)
        assert "process_exited" not in types(viewer.finish())

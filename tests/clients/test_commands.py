import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)
from support import new_only, on_vms, output, wait_until


def read_until(handle, wanted):
    seen = ""
    for stdout, _, pty in handle:
        seen += stdout or (pty or b"").decode()
        if wanted in seen:
            return seen
    raise AssertionError(f"{wanted!r} is not in {seen!r}")


def test_streams_and_the_exit_code(sandbox):
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("echo out; printf err >&2; exit 3")
    assert (caught.value.stdout, caught.value.stderr, caught.value.exit_code) == ("out\n", "err", 3)
    assert output(sandbox, "seq 300000").split() == [str(n) for n in range(1, 300001)]


def test_a_character_is_never_cut_between_events(sandbox):
    assert output(sandbox, r"printf 'a\342\202'; sleep 0.3; printf '\254b\342'") == "a€b\ufffd"


def test_users_directories_and_variables(sandbox):
    sandbox.files.make_dir("sub")
    assert output(sandbox, "id -un; pwd; echo $AT_CREATE") == "user\n/home/user\nyes"
    assert output(sandbox, "id -un; pwd", user="root") == "root\n/root"
    assert {output(sandbox, "pwd", cwd=cwd) for cwd in ("sub", "~/sub")} == {"/home/user/sub"}
    assert output(sandbox, "echo $AT_CREATE", envs={"AT_CREATE": "no"}) == "no"
    assert output(sandbox, "echo $PATH", envs={"PATH": "/opt/bin"}).startswith("/opt/bin:")
    with pytest.raises(InvalidArgumentException, match="missing"):
        sandbox.commands.run("true", cwd="missing")
    with pytest.raises(AuthenticationException, match="stranger"):
        sandbox.commands.run("true", user="stranger")


def test_a_timeout_and_a_kill_end_the_whole_tree(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("setsid sleep 901 & sleep 901", timeout=1)
    handle = sandbox.commands.run("setsid sleep 902 & echo up; sleep 902", background=True)
    read_until(handle, "up")
    (listed,) = (each for each in sandbox.commands.list() if each.pid == handle.pid)
    assert (listed.cmd, listed.args[:2]) == ("/bin/bash", ["-l", "-c"])
    assert sandbox.commands.kill(handle.pid) and not sandbox.commands.kill(handle.pid)
    with pytest.raises(CommandExitException, match="-1"):
        sandbox.commands.connect(handle.pid).wait()
    wait_until(lambda: output(sandbox, "pgrep -c -x sleep; true") == "0")
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(999999)


def test_input_reaches_a_process_through_another_client(sandbox):
    handle = sandbox.commands.run("head -c 3000001 | wc -c", background=True, stdin=True)
    other = Sandbox.connect(sandbox.sandbox_id)
    other.commands.send_stdin(handle.pid, "x" * 3000000)
    other.commands.send_stdin(handle.pid, "y")
    assert handle.wait().stdout == "3000001\n"
    deaf = sandbox.commands.run("sleep 900", background=True)
    with pytest.raises(SandboxException, match="without stdin"):
        sandbox.commands.send_stdin(deaf.pid, "x")
    deaf.kill()


@new_only
def test_input_as_a_stream_with_an_end(sandbox):
    handle = sandbox.commands.run("cat", background=True, stdin=True)
    sandbox.commands.stream_input(handle.pid, (f"{number}\n" for number in range(200)))
    sandbox.commands.close_stdin(handle.pid)
    assert handle.wait().stdout.split() == [str(number) for number in range(200)]


def test_a_terminal(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=20, cols=70))
    sandbox.pty.resize(terminal.pid, PtySize(rows=33, cols=111))
    terminal.disconnect()
    again = sandbox.pty.connect(terminal.pid)
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    seen = []
    assert again.wait(on_pty=seen.append).exit_code == 0
    assert b"33 111" in b"".join(seen)


@on_vms
def test_clients_that_are_attached_at_a_pause_hold_up_nobody(create):
    sandbox = create()
    script = "while read -r word; do echo got $word; head -c 4000000 /dev/zero >&2; done"
    stalled = sandbox.commands.run(script, background=True, stdin=True, timeout=0)
    reading = sandbox.commands.connect(stalled.pid, timeout=0)
    sandbox.commands.send_stdin(stalled.pid, "one\n")
    read_until(reading, "got one")
    sandbox.pause()
    with pytest.raises(SandboxException, match="paused"):
        reading.wait()

    fresh = Sandbox.connect(sandbox.sandbox_id).commands.connect(stalled.pid, timeout=0)
    sandbox.commands.send_stdin(stalled.pid, "two\n")
    assert read_until(fresh, "got two") == "got two\n"

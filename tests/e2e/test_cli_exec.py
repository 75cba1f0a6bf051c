"""Input, signals and terminals in `berth exec`, `shell` and `run`."""

import hashlib
import random
import signal

import pytest
from cli_support import relay
from everyday_support import Berth, client_logic

from harness import TIMEOUT, berth_binary, wait_until

CTRL_C, CTRL_O, CTRL_P, CTRL_Q, CTRL_X = (chr(ord(key) - 64) for key in "COPQX")
LEFT = "\x1bOD"
BLOB = random.Random(1).randbytes(1 << 20)


@pytest.fixture(scope="module")
def berth(server):
    return Berth(server.variables)


@pytest.fixture(scope="module")
def box(server):
    with server.create() as sandbox:
        yield sandbox


def running(box):
    return list(box.api.items(f"{box.path}/processes"))


def await_idle(box):
    wait_until(lambda: not running(box), "the command to end")


@client_logic
def test_options_streams_and_status(berth, box):
    script = r'printf "%s\0\377" "$A $(id -u) $PWD $1"; cat; printf late >&2; exit 9'
    done = berth("exec", "-eA=b", "-u", "root", "-w=/etc", box.id, "sh", "-c", script, "sh", "-t")
    assert (done.returncode, done.stdout, done.stderr) == (9, b"b 0 /etc -t\0\xff", b"late")
    assert berth.ok("exec", box.id, "--", "cat", stdin=b"not passed on") == ""
    assert "there is no sandbox" in berth.fails("exec", "nobody", "true", status=125)
    for flags in ([], ["-t"]):
        berth.fails("exec", *flags, box.id, "no-such-program", status=127)
        berth.fails("exec", *flags, box.id, "/etc/passwd", status=126)
        berth.fails("exec", *flags, "--timeout=0.1s", box.id, "sleep", "1000", status=124)


def test_input_passes_exactly(berth, box):
    assert berth("exec", "-i", box.id, "cat", stdin=BLOB).stdout == BLOB
    assert berth.ok("exec", "-i", box.id, "wc", "-c", stdin=b"") == "0"
    assert berth.ok("shell", box.id, stdin=b"echo ${BASH:+bash}") == "bash"


@client_logic
def test_run_passes_input_on_unless_told_not_to(berth, tmp_path):
    assert berth.ok("run", "tr", "a-z", "A-Z", stdin=b"loud") == "LOUD"
    (tmp_path / "lines").write_text("for the next command")
    with (tmp_path / "lines").open() as lines:
        with berth.start("run", "-i=false", "cat", stdin=lines) as run:
            assert run.communicate() == (b"", b"")
        assert lines.read() == "for the next command"


def test_it_ends_with_the_command_whatever_its_input_does(berth, box):
    wanted = "".join(f"{number}\n" for number in range(1, 50001)).encode()
    with berth.start("exec", "-i", box.id, "seq", "50000") as silent:
        assert (silent.stdout.read(), silent.wait(TIMEOUT)) == (wanted, 0)
    with (
        open("/dev/zero") as zeros,
        berth.start("exec", "-i", box.id, "seq", "50000", stdin=zeros) as endless,
    ):
        assert (endless.communicate(), endless.returncode) == ((wanted, b""), 0)
    on_terminal = berth("exec", "-t", box.id, "sh", "-c", "seq 50000; printf last")
    assert on_terminal.stdout == wanted.replace(b"\n", b"\r\n") + b"last"


def test_cut_connections_lose_and_repeat_no_input(server, box):
    chance = random.Random(2)
    connections = []

    def allowance():
        connections.append(None)
        return chance.randrange(2000, 300_000)

    with relay(server, allowance) as variables:
        done = Berth(variables)("exec", "-i", box.id, "cat", stdin=BLOB)
    assert (done.returncode, done.stderr) == (0, b"")
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(BLOB).digest()
    assert len(connections) > 8


@pytest.mark.parametrize("how", ["run", "exec"])
def test_ctrl_c_reaches_the_command(how, berth, box):
    script = "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.1; done"
    target = [box.id] if how == "exec" else []
    with berth.on_terminal(how, *target, "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.type(CTRL_C)
        terminal.expect("caught")
        assert terminal.finish() == 5


@client_logic
def test_another_ctrl_c_kills_a_command_that_stays(berth, box):
    script = "trap '' INT; echo ready; exec sleep 1000"
    with berth.start("exec", box.id, "sh", "-c", script) as stubborn:
        assert stubborn.stdout.readline() == b"ready\n"

        def has_given_up():
            stubborn.send_signal(signal.SIGINT)
            return stubborn.poll() is not None

        wait_until(has_given_up, "berth to go")
        assert stubborn.returncode == -signal.SIGINT
    await_idle(box)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
@client_logic
def test_nothing_is_left_running(number, berth, box):
    with berth.start("exec", box.id, "sh", "-c", "while echo y; do sleep 0.05; done") as process:
        assert process.stdout.readline() == b"y\n"
        if number == signal.SIGPIPE:
            process.stdout.close()
        else:
            process.send_signal(number)
        assert process.wait(TIMEOUT) == (128 + number if number == signal.SIGPIPE else -number)
    await_idle(box)


def test_an_editor_works_in_the_shell(berth, box):
    with berth.on_terminal("shell", box.id) as terminal:
        terminal.expect("$ ")
        assert terminal.is_raw
        terminal.type("stty size\r")
        terminal.expect("30 100")
        terminal.resize(rows=25, columns=90)
        terminal.type("until stty size | grep 90; do sleep 0.1; done\r")
        terminal.expect("25 90")

        terminal.type("echo $((6 * 7)); nano note\r")
        terminal.expect("GNU nano")
        terminal.type(f"hllo wörld{LEFT * 9}e{CTRL_O}")
        terminal.expect("Write")
        terminal.type("\r")
        terminal.expect("Wrote 1 line")
        terminal.type(CTRL_X)
        terminal.expect("$ ")

        terminal.type("sh -c 'echo $((111 * 3)); exec sleep 1000'\r")
        terminal.expect("333")
        terminal.type(CTRL_C)
        terminal.expect("$ ")
        terminal.type("exit 4\r")
        assert terminal.finish() == 4
        assert terminal.is_restored
    assert box.output("cat note") == "hello wörld"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@client_logic
def test_a_signal_restores_the_terminal(number, berth, box):
    with berth.on_terminal("exec", "-it", box.id, "sh", "-c", "echo ready; cat") as terminal:
        terminal.expect("ready")
        assert terminal.is_raw
        terminal.process.send_signal(number)
        assert terminal.finish() == -number
        assert terminal.is_restored
    if number == signal.SIGUSR1:
        box.api.post(f"{box.path}/processes/{running(box)[0]['process_id']}:kill").expect(200)
    await_idle(box)


def test_a_lost_server_restores_the_terminal_until_it_is_back(reconfigure):
    server = reconfigure()
    script = "echo ready; read -r word; echo got $word; cat"
    with (
        server.create() as sandbox,
        Berth(server.variables).on_terminal("exec", "-it", sandbox.id, "sh", "-c", script) as tty,
    ):
        tty.expect("ready")
        server.kill()
        tty.expect("lost the server")
        assert tty.is_restored
        server.start()
        wait_until(lambda: tty.is_raw, "the terminal to be raw again")
        tty.type("back\r")
        tty.expect("got back")
        sandbox.action("kill")
        tty.expect("berth: ")
        assert tty.finish() == 125
        assert tty.is_restored


@client_logic
def test_ctrl_p_ctrl_q_leaves_it_running(berth, box):
    with berth.on_terminal("exec", "-it", box.id, "sh", "-c", "echo ready; cat") as terminal:
        terminal.expect("ready")
        terminal.type(CTRL_P + CTRL_Q)
        assert terminal.finish() == 0
        assert terminal.is_restored
    (process,) = running(box)
    assert process["process_id"].encode() in terminal.screen
    box.api.post(f"{box.path}/processes/{process['process_id']}:kill").expect(200)
    await_idle(box)


@client_logic
def test_a_background_job_leaves_the_keyboard_alone(berth, box):
    script = (
        '"$0" exec -i "$1" sh -c \'echo ready; read -r line; echo "guest: $line"\' & '
        'read -r line; echo "shell: $line"; fg'
    )
    with berth.on_terminal(berth_binary(), box.id, program=["bash", "-mc", script]) as terminal:
        terminal.expect("ready\r\n")
        terminal.type("one\n")
        terminal.expect("shell: one")
        terminal.type("two\n")
        terminal.expect("guest: two")
        assert terminal.finish() == 0

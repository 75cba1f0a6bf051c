"""`berth run`, against a running server and with one of its own."""

import contextlib
import os
import pty
import random
import signal
import socket
import subprocess
import threading

import pytest
from cli_support import (
    GROUP_ID,
    PASSWORD,
    USER_ID,
    account,
    announced_pid,
    background,
    finish,
    relay,
    state_directory,
)

from harness import TIMEOUT, berth_binary, clean_environment, host, run_berth, wait_until

WAITING = ("sh", "-c", "echo started; exec sleep 1000")


def sandboxes_of_runs(server):
    return list(server.api.items("/v1/sandboxes", **{"metadata.created_by": "berth-run"}))


@pytest.fixture
def remote(server):
    """The shared server's variables, with a proxy that loopback must not use."""
    yield {**server.variables, "http_proxy": "http://127.0.0.1:9"}
    assert sandboxes_of_runs(server) == []


@pytest.fixture(scope="module")
def own_state():
    with state_directory() as state:
        yield state


def assert_gone(state):
    assert not host.is_alive(announced_pid(state))
    assert host.jails(state) == []
    assert host.processes_using(state) == []


def test_streams_and_exit_code_pass_exactly(remote):
    script = r"""printf 'a\0\377%s' "$1"; printf 'b\r\n\303' >&2; cat; exit 42"""
    with background("run", "--", "sh", "-c", script, "sh", "é $x", env=remote) as run:
        assert run.communicate() == (b"a\0\xff" + "é $x".encode(), b"b\r\n\xc3")
    assert run.returncode == 42


def test_options_reach_the_command(remote):
    options = ("--env", "A=b=c", "--env=B=", "--user", "root", "--cwd", "/etc", "--disk-mib=200")
    script = 'echo "$A|${B-unset}|$(id -u)|$PWD"; df -m --output=size / | tail -1'
    facts, disk = run_berth("run", *options, "sh", "-c", script, env=remote).stdout.split()
    assert facts == "b=c||0|/etc"
    assert 100 < int(disk) <= 200


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["/etc/passwd"], 126, "/etc/passwd"),
        (["--cwd", "/nowhere", "true"], 125, "/nowhere"),
        (["--template", "weed", "true"], 125, "weed"),
        (["--memory-mib", "1000000", "true"], 125, "memory_mib"),
        (["--timeout", "0.2s", "sleep", "1000"], 124, "killed at its timeout"),
    ],
)
def test_failures_have_their_status(arguments, status, words, remote):
    failed = run_berth("run", *arguments, env=remote)
    assert (failed.returncode, failed.stdout) == (status, "")
    assert words in failed.stderr


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"SPACE_API_TOKEN": ""}, "SPACE_API_TOKEN is not"),
        ({"SPACE_API_TOKEN": "0" * 64}, "(unauthorized)"),
        ({"SPACE_API_TOKEN": "a\r\nX: y"}, "control character"),
        ({"SPACE_API_URL": "127.0.0.1"}, "not an http:// or https:// URL"),
    ],
)
def test_bad_variables_are_named(changes, words, remote):
    failed = run_berth("run", "true", env={**remote, **changes})
    assert failed.returncode == 125
    assert words in failed.stderr


@pytest.mark.runtime_independent
def test_an_address_with_no_server_fails(remote):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        failed = run_berth("run", "true", env={**remote, "SPACE_API_URL": url})
    assert failed.returncode == 125
    assert url in failed.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_deletes_the_sandbox(number, server, remote):
    with background("run", *WAITING, env=remote) as run:
        assert run.stdout.readline() == b"started\n"
        (sandbox,) = sandboxes_of_runs(server)
        assert (sandbox["idle_timeout"], sandbox["idle_action"]) == ("300s", "delete")
        run.send_signal(number)
        assert run.wait(TIMEOUT) == -number


def test_a_signal_ends_a_blocked_write(remote):
    with background("run", "yes", env=remote) as run:
        wait_until(lambda: is_writing(run.pid), "a full pipe")
        run.terminate()
        assert run.wait(TIMEOUT) == -signal.SIGTERM


def is_writing(pid):
    with open(f"/proc/{pid}/syscall") as call:
        return call.read().startswith("1 0x1 ")


def test_a_closed_output_deletes_the_sandbox(remote):
    with background("run", "yes", env=remote) as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()
        assert (run.wait(TIMEOUT), run.stderr.read()) == (128 + signal.SIGPIPE, b"")
    closed = finish(["sh", "-c", '"$@" >&-', "sh", berth_binary()], "run", "yes", env=remote)
    assert closed.returncode == 125
    assert "write to standard output" in closed.stderr


def test_cut_connections_lose_and_repeat_nothing(server, remote):
    chance = random.Random(1)
    connections = []

    def allowance():
        connections.append(None)
        return 10 if len(connections) in (1, 3) else chance.randrange(100, 600_000)

    with relay(server, allowance) as env:
        run = run_berth("run", "sh", "-c", "mkdir /tmp/once && seq 400000; exit 3", env=env)
    assert (run.returncode, run.stderr) == (3, "")
    assert run.stdout == "".join(f"{number}\n" for number in range(1, 400001))
    assert len(connections) > 10


def test_a_signal_during_the_create_still_deletes(server, remote):
    created, interrupted = threading.Event(), threading.Event()

    def allowance():
        created.set()
        interrupted.wait(TIMEOUT)
        return 1 << 30

    with relay(server, allowance) as env, background("run", "true", env=env) as run:
        assert created.wait(TIMEOUT)
        assert len(sandboxes_of_runs(server)) == 1
        run.terminate()
        interrupted.set()
        assert run.wait(TIMEOUT) == -signal.SIGTERM


def test_concurrent_runs_share_one_server(own_state):
    with contextlib.ExitStack() as stack:
        runs = [
            stack.enter_context(background("run", "--state-dir", own_state, "echo", str(number)))
            for number in range(4)
        ]
        outcomes = [(run.communicate(), run.returncode) for run in runs]
    assert [(out, status) for (out, _), status in outcomes] == [
        (b"%d\n" % n, 0) for n in range(4)
    ], outcomes
    assert_gone(own_state)


def test_the_own_server_is_quiet(own_state):
    run = run_berth("run", "--state-dir", own_state, "echo", "hello")
    assert (run.returncode, run.stdout) == (0, "hello\n")
    expected = ("guests are emulated", "booting a guest", "checking whether")
    assert [line for line in run.stderr.splitlines() if not any(e in line for e in expected)] == []
    assert_gone(own_state)


def test_the_server_outlives_its_starter_but_not_a_killed_run(own_state):
    place = ("--state-dir", own_state)
    with background("run", *place, *WAITING) as starter:
        assert starter.stdout.readline() == b"started\n"
        pid = announced_pid(own_state)
        with background("run", *place, *WAITING) as second:
            assert second.stdout.readline() == b"started\n"
            starter.terminate()
            starter.communicate()
            assert host.is_alive(pid)
            assert len(host.jails(own_state)) == 1
            second.kill()
    wait_until(lambda: not host.is_alive(pid), "the server to go")
    assert_gone(own_state)


def test_a_run_survives_its_servers_crash(own_state):
    script = "echo before; sleep 1; echo after"
    with background("run", "--state-dir", own_state, "sh", "-c", script) as run:
        assert run.stdout.readline() == b"before\n"
        os.kill(announced_pid(own_state), signal.SIGKILL)
        assert (run.stdout.read(), run.wait(TIMEOUT)) == (b"after\n", 0)
    assert_gone(own_state)


def test_root_and_a_user_take_turns(own_state):
    place = ("--state-dir", own_state)
    with account() as user:
        for _ in range(2):
            assert run_berth("run", *place, "echo", "root").stdout == "root\n"
            by_user = finish(user.berth, "run", *place, "sh", "-c", "echo user; exit 7")
            assert (by_user.returncode, by_user.stdout) == (7, "user\n"), by_user.stderr
            assert by_user.stderr.count("using sudo") == 1
            assert_gone(own_state)
        assert (own_state / "credentials.json").stat().st_uid == USER_ID

        with background("run", *place, *WAITING, program=user.berth) as sudo:
            assert sudo.stdout.readline() == b"started\n"
            sudo.kill()
    wait_until(lambda: not host.processes_using(own_state), "the run and its server to go")
    assert_gone(own_state)


def test_a_password_and_ctrl_c_on_a_terminal(own_state):
    keyboard, terminal = pty.openpty()
    screen = bytearray()

    def read_until(text):
        while text not in screen:
            screen.extend(os.read(keyboard, 4096))

    with account(sudo_rule="ALL") as user:
        command = ["setsid", "--ctty", *user.berth, "run", "--state-dir", own_state, *WAITING]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(command, env=clean_environment(), **streams) as run:
            os.close(terminal)
            try:
                read_until(b"password for")
                os.write(keyboard, f"{PASSWORD}\n".encode())
                read_until(b"started")
                os.write(keyboard, b"\x03")
                assert run.wait(TIMEOUT) == -signal.SIGINT
            finally:
                run.kill()
                os.close(keyboard)
    assert screen.count(b"password for") == 1
    assert_gone(own_state)


def test_running_out_of_memory_is_said(own_state):
    options = ("--state-dir", own_state, "--vcpu", "1", "--memory-mib", "128")
    killed = run_berth("run", *options, "sh", "-c", "nproc; exec tail /dev/zero")
    assert (killed.returncode, killed.stdout) == (137, "1\n")
    assert "ran out of memory" in killed.stderr


def test_clients_of_a_users_server_need_no_sudo(own_state):
    place = ("--state-dir", own_state)
    serve = ("serve", *place, "--listen=127.0.0.1:0", "--pool=0")
    with account(group=True) as user, background(*serve, program=user.berth) as serving:
        assert finish(user.berth, "env", *place, "--wait").returncode == 0
        credentials = (own_state / "credentials.json").stat()
        assert (credentials.st_uid, credentials.st_gid) == (USER_ID, GROUP_ID)
        assert credentials.st_mode & 0o777 == 0o640
        run = finish(user.berth, "run", *place, "echo", "client")
        assert (run.stdout, run.stderr) == ("client\n", "")

        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", user.binary]
        refused = finish(nobody, "env", *place)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "use sudo" in refused.stderr

        assert finish(user.berth, "destroy", *place, "--yes").returncode == 0
        assert serving.wait(TIMEOUT) == 0
    assert not own_state.exists()

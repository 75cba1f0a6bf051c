"""`berth serve` and `berth destroy`: whose a state directory is, and how a server ends."""

import json
import os
import pty
import shlex
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from cli_support import (
    USER_ID,
    announced_pid,
    background,
    state_directory,
)

from harness import (
    TIMEOUT,
    Client,
    Server,
    berth_binary,
    can,
    clean_environment,
    host,
    run_berth,
    runtime,
    wait_until,
)

ANY_PORT = ("--listen", "127.0.0.1:0")


def ownership(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def variables(exports: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")


def test_the_server_keeps_nothing_of_root(server):
    for task in Path(f"/proc/{server.pid}/task").iterdir():
        if not host.is_alive(int(task.name)):
            continue
        status = host.status(int(task.name))
        assert status["Uid"].split() == status["Gid"].split() == [str(host.SERVICE_ID)] * 4
        assert (status["Groups"], status["NoNewPrivs"]) == ("", "1")
        assert {int(value, 16) for name, value in status.items() if name.startswith("Cap")} == {0}
    assert Path(f"/proc/{server.pid}/cwd").readlink() == Path("/")
    assert ownership(server.state_dir / "credentials.json")[2] & 0o137 == 0
    for private in ("data", "disks"):
        assert ownership(server.state_dir / private) == (host.SERVICE_ID, host.SERVICE_ID, 0o700)


def test_the_log_says_where_and_how_but_no_secret(server):
    assert f"listening on {server.api.url}" in server.log
    assert f"berth env --state-dir {server.state_dir}" in server.log
    assert server.credentials["api_key"] not in server.log
    assert server.credentials["password"] not in server.log
    with server.create():
        if can("own_kernel"):  # otherwise it depends on whether another test has asked for a VM
            assert server.log.count("the second wall") == runtime().is_emulated


@pytest.mark.runtime_independent
def test_a_second_server_is_refused(server):
    refused = run_berth("serve", "--state-dir", server.state_dir, *ANY_PORT)
    assert refused.returncode == 1
    assert f"already in use by another server (pid {server.pid})" in refused.stderr
    assert announced_pid(server.state_dir) == server.pid


@pytest.mark.runtime_independent
def test_a_taken_port_is_named(server):
    address = f"127.0.0.1:{server.api.address[1]}"
    with state_directory() as state:
        refused = run_berth("serve", "--state-dir", state, "--listen", address)
    assert refused.returncode == 1
    assert f"listen on {address}: Address already in use" in refused.stderr


@pytest.mark.runtime_independent
@pytest.mark.parametrize("command", [("serve", *ANY_PORT), ("destroy", "--yes")])
@pytest.mark.parametrize(
    ("marker", "words"),
    [
        (None, 'is not empty (it holds "data")'),
        ('{"format": 2}', "has format 2, and this Berth reads up to 1"),
        ('{"format": 1, "steps": []}', "is another program's"),
        ("{", "is damaged"),
    ],
)
def test_a_directory_that_is_not_ours_is_left_alone(command, marker, words, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/thesis").write_text("precious")
    if marker:
        (tmp_path / "state.json").write_text(marker)
    os.chown(tmp_path, USER_ID, USER_ID)
    before = sorted(tmp_path.rglob("*")), ownership(tmp_path)

    refused = run_berth(*command, "--state-dir", tmp_path)
    assert refused.returncode == 1
    assert words in refused.stderr
    assert (sorted(tmp_path.rglob("*")), ownership(tmp_path)) == before


@pytest.mark.runtime_independent
@pytest.mark.parametrize("command", [("serve",), ("destroy", "--yes")])
@pytest.mark.parametrize("planted", ["state.json", "data"])
def test_root_follows_nothing_that_a_user_planted(command, planted, tmp_path):
    state, victim = tmp_path / "state", tmp_path / "victim"
    state.mkdir()
    victim.mkdir()
    (state / "state.json").write_text('{"format": 1}')
    (state / "data").symlink_to(victim)
    os.lchown(state / planted, USER_ID, USER_ID)
    before = ownership(victim)

    refused = run_berth(*command, "--state-dir", state)
    assert refused.returncode == 1
    assert f"{planted} belongs to uid {USER_ID}" in refused.stderr
    assert ownership(victim) == before


def test_a_users_server_in_an_awkward_directory(tmp_path):
    state = tmp_path / "private/it's here"
    (state / "lost+found").mkdir(parents=True)
    (state / "settings").write_text(
        "state-dir = .\npool = 0\nlisten = 0.0.0.0:0, 127.0.0.1:0\nallow-plain-http = yes\n"
    )
    os.chown(state, USER_ID, USER_ID)
    state.chmod(0o500)
    state.parent.chmod(0o700)
    config = ("--config", state / "settings")
    hostile_umask = ["sh", "-c", 'umask 777; exec "$@"', "sh", berth_binary()]

    with background(
        "serve", *config, env={"SUDO_UID": str(USER_ID)}, program=hostile_umask
    ) as serving:
        try:
            exports = variables(run_berth("env", *config, "--wait").stdout)
            urls = json.loads((state / "server.json").read_text())["urls"]
            assert [exports["SPACE_API_URL"], exports["SPACE_DATA_PLANE_URL"]] == urls
            assert all(url.startswith("http://127.0.0.1:") for url in urls)
            assert [Client(url).get("/readyz").status for url in urls] == [200, 200]
            assert ownership(state) == (0, 0, 0o755)
            assert ownership(state / "credentials.json")[0] == USER_ID
            assert run_berth("run", *config, "echo", "works").stdout == "works\n"
        finally:
            destroyed = run_berth("destroy", *config, "--yes")
        assert serving.wait(TIMEOUT) == 0
        assert serving.stderr.read().count(b"takes plain HTTP") == 1
    assert "holds others" in destroyed.stderr
    assert sorted(path.name for path in state.iterdir()) == ["lost+found", "settings"]
    assert run_berth("destroy", *config, "--yes").returncode == 0


def test_a_full_disk_of_its_own(tmp_path):
    image, state = tmp_path / "disk", tmp_path / "state"
    state.mkdir()
    subprocess.run(
        ["mkfs.ext4", "-q", "-m0", "-b4096", image, "2g"], check=True, capture_output=True
    )
    subprocess.run(["mount", "-o", "loop", image, state], check=True)
    try:
        with Server("--pool", "0", state_dir=state) as server:
            sandbox = server.create()
            sandbox.output("echo kept >/dev/shm/note")
            server.stop()
            with (state / "lost+found/filler").open("wb") as filler:
                for size in (1 << 26, 1 << 20, 1 << 12):
                    with pytest.raises(OSError, match="No space left"):
                        while True:
                            os.posix_fallocate(
                                filler.fileno(), os.fstat(filler.fileno()).st_size, size
                            )
            server.start()
            assert announced_pid(state) == server.pid
            assert server.sandbox(sandbox.id).state == "running"
            (state / "lost+found/filler").unlink()
            assert server.sandbox(sandbox.id).output("cat /dev/shm/note") == "kept"

            (state / "lost+found").rmdir()
            assert "mount point" in run_berth("destroy", "--state-dir", state, "--yes").stderr
            subprocess.run(["umount", state], check=True)
    finally:
        subprocess.run(["umount", "--lazy", state], capture_output=True)
        image.unlink()


def test_every_way_to_end_keeps_the_sandboxes_until_destroy(start_server):
    server = start_server("--pool", "1")
    sandbox = server.create()
    sandbox.output("echo kept >/dev/shm/note")
    credentials = server.credentials

    assert server.stop(signal.SIGINT) == 0
    assert len(server.vmm_pids()) == 1
    # The record is stale now, and its port is another's.
    with socket.create_server(server.api.address) as squatter:
        squatter.setblocking(False)
        for command in (["env"], ["env", "--wait", "--timeout=0.1s"], ["record", sandbox.id]):
            stale = run_berth(*command, "--state-dir", server.state_dir)
            assert "no server is running" in stale.stderr
        with pytest.raises(BlockingIOError):
            squatter.accept()

    server.start()
    (launcher,) = (
        pid for pid in host.children(server.pid) if host.status(pid)["Name"] == "berth-launcher"
    )
    os.kill(launcher, signal.SIGKILL)
    assert server.process.wait(TIMEOUT) == 1
    assert "the launcher has gone" in server.log

    server.start()
    server.restart(signal.SIGKILL)
    assert server.credentials == credentials
    assert server.sandbox(sandbox.id).output("cat /dev/shm/note") == "kept"

    # A server that does not heed SIGTERM.
    os.kill(server.pid, signal.SIGSTOP)
    vmms, jails = server.vmm_pids(), server.jails()
    destroying = ("destroy", "--state-dir", server.state_dir, "--yes")
    with background(*destroying) as first, background(*destroying) as second:
        assert (first.wait(TIMEOUT), second.wait(TIMEOUT)) == (0, 0)
    assert server.process.wait(TIMEOUT) == -signal.SIGKILL
    assert not any(host.is_alive(pid) for pid in vmms)
    assert not host.leaks(server.state_dir, jails)
    assert not server.state_dir.exists()
    assert run_berth(*destroying).returncode == 0


@pytest.mark.needs("own_kernel")
def test_a_signal_during_start_up_leaves_no_guest():
    with (
        state_directory() as state,
        background("serve", "--state-dir", state, *ANY_PORT) as serving,
    ):
        wait_until(lambda: host.vmm_pids(state), "the first guest")
        serving.terminate()
        assert serving.wait(TIMEOUT) == 0
        assert b"listening on" not in serving.stderr.read()
        assert not host.jails(state)


def test_require_kvm_refuses_to_emulate(server):
    if not runtime().is_emulated:
        pytest.skip("nothing is emulated here")
    with state_directory() as state:
        refused = run_berth("serve", "--state-dir", state, *ANY_PORT, "--require-kvm")
    assert refused.returncode == 1
    assert "--require-kvm is set, but" in refused.stderr
    client = run_berth("run", "--require-kvm", "echo", "ran", env=server.variables)
    assert (client.returncode, client.stdout) == (125, "")


@pytest.mark.runtime_independent
def test_destroy_asks_first(tmp_path):
    state = tmp_path / "state"
    (state / "data").mkdir(parents=True)
    (state / "state.json").write_text('{"format": 1}')
    refused = run_berth("destroy", "--state-dir", state)
    assert refused.returncode == 2
    assert "--yes" in refused.stderr

    for answer, status in ((b"\n", 1), (b"y\n", 0)):
        assert (state / "data").exists()
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [berth_binary(), "destroy", "--state-dir", state]
        asked = subprocess.run(
            command, env=clean_environment(), stdin=terminal, capture_output=True
        )
        os.close(keyboard)
        os.close(terminal)
        assert (asked.returncode, b"[y/N]" in asked.stderr) == (status, True)
    assert not state.exists()

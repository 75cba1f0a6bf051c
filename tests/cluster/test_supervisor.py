"""The image's first process, with a real server in PID and mount namespaces like a container's."""

import json
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from kubernetes_support import free_ports

from harness import (
    TIMEOUT,
    Client,
    Sandbox,
    berth_binary,
    clean_environment,
    host,
    run_berth,
    wait_until,
)
from harness.server import NO_BOOT, REPOSITORY

pytestmark = pytest.mark.runtime_independent

SUPERVISOR = REPOSITORY / "deploy/image/berth-supervisor"
RESTARTED = "and is started again"


class Pod:
    def __init__(self, scratch: Path) -> None:
        self.state_dir = scratch / "state"
        self.log_path = scratch / "log"
        (self.port,) = free_ports(1)
        (scratch / "berth").symlink_to(berth_binary())
        self.env = clean_environment(
            {
                "PATH": f"{scratch}:{os.environ['PATH']}",
                "BERTH_STATE_DIR": str(self.state_dir),
                "BERTH_LISTEN": f"127.0.0.1:{self.port}",
                "BERTH_POOL": "0",
                "KUBERNETES_SERVICE_HOST": "",
            }
        )
        self.process: subprocess.Popen[bytes]

    def launch(self, *flags: str) -> None:
        unshare = ["unshare", "--pid", "--mount-proc", "--kill-child"]
        script = 'mount -t tmpfs run /run && exec "$@"'
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*unshare, "sh", "-c", script, "sh", SUPERVISOR, "serve", *flags],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def await_server(self, number: int = 1) -> Client:
        """Returns once that many servers have been ready, and the supervisor has seen the last."""

        def is_ready() -> bool:
            assert self.process.poll() is None, self.log
            return self.log.count("ready; ") >= number

        wait_until(is_ready, "the server")
        self.await_rounds(2)
        key = json.loads((self.state_dir / "credentials.json").read_text())["api_key"]
        return Client(f"http://127.0.0.1:{self.port}", key)

    def await_rounds(self, count: int) -> None:
        for _ in range(count):
            before = self.heartbeat.read_text()
            wait_until(lambda: self.heartbeat.read_text() != before, "a heartbeat")  # noqa: B023

    @property
    def first_process(self) -> int:
        (pid,) = host.children(self.process.pid)
        return pid

    @property
    def heartbeat(self) -> Path:
        return Path(f"/proc/{self.first_process}/root/run/berth-supervisor")

    @property
    def log(self) -> str:
        return self.log_path.read_text()

    def inside(self, *words: str | Path) -> int:
        enter = ["nsenter", "--target", str(self.first_process), "--pid", "--mount"]
        return subprocess.run([*enter, *words], env=self.env, timeout=TIMEOUT).returncode

    def signal_server(self, name: str) -> None:
        pid = json.loads((self.state_dir / "server.json").read_text())["pid"]
        assert self.inside("sh", "-c", f"kill -{name} {pid}") == 0

    def stop(self, number: int) -> int:
        os.kill(self.first_process, number)
        return self.process.wait(TIMEOUT)

    def remove(self) -> None:
        """As a container's runtime does, with the cgroups."""
        if self.process.poll() is None:
            self.stop(signal.SIGKILL)
        for jail in host.jails(self.state_dir):
            for path in jail.cgroups.values():
                wait_until(lambda: host.remove_cgroup(path), "an empty cgroup")  # noqa: B023


@pytest.fixture
def pod(tmp_path: Path) -> Iterator[Pod]:
    made = Pod(tmp_path)
    yield made
    made.remove()
    if made.state_dir.exists():
        done = run_berth("destroy", "--state-dir", made.state_dir, "--yes")
        assert done.returncode == 0, done.stderr


def write_certificate(directory: Path) -> bytes:
    """Swaps both files at once, as the kubelet does."""
    version = directory / f"version-{len(list(directory.glob('version-*')))}"
    version.mkdir()
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=example.com -out crt -keyout key"
    subprocess.run(request.split(), cwd=version, check=True, capture_output=True)
    (directory / "next").symlink_to(version)
    (directory / "next").rename(directory / "tls")
    return ssl.PEM_cert_to_DER_cert((version / "crt").read_text())


def test_sandboxes_outlive_a_server_that_crashes_hangs_or_leaves(pod: Pod) -> None:
    pod.env["SUPERVISOR_HANG_SECONDS"] = "15"
    pod.launch()
    api = pod.await_server()
    sandbox = Sandbox.create(api, api)
    sandbox.output("echo remembered >/dev/shm/file")

    for name in ("KILL", "STOP", "TERM"):
        servers = pod.log.count("ready; ")
        pod.signal_server(name)
        api = pod.await_server(servers + 1)
        sandbox = Sandbox(api, api, sandbox.id)
        assert sandbox.output("cat /dev/shm/file") == "remembered"
    assert "has not answered for 15 seconds" in pod.log

    jailed = {pid for jail in host.jails(pod.state_dir) for pid in jail.pids}
    orphans = jailed & set(host.children(pod.first_process))
    assert orphans
    sandbox.delete()
    wait_until(lambda: not orphans & set(host.children(pod.first_process)), "the reaping")
    assert pod.stop(signal.SIGTERM) == 0
    assert "stopping" in pod.log.rsplit("ready; ")[-1]


def test_the_next_pod_reports_the_sandboxes_of_a_killed_one_and_has_their_disks(pod: Pod) -> None:
    pod.launch()
    api = pod.await_server()
    sandbox = Sandbox.create(api, api)
    sandbox.output("echo kept >~/file && sync")
    pod.remove()

    pod.launch()
    api = pod.await_server()
    sandbox = Sandbox(api, api, sandbox.id)
    found = sandbox.get()
    assert found["state"] == "stopped"
    assert "its machine ended" in found["failure_reason"]
    sandbox.action("start")
    assert sandbox.output("cat ~/file") == "kept"


def test_the_probe_holds_while_no_server_can_start_and_fails_with_the_supervisor(pod: Pod) -> None:
    with socket.create_server(("127.0.0.1", pod.port)):
        pod.launch(*NO_BOOT)
        wait_until(lambda: pod.log.count(f"status 1, {RESTARTED}") >= 2, "two failed starts")
        assert pod.inside(SUPERVISOR, "alive") == 0
    pod.await_server()

    def has_failed() -> bool:
        pod.heartbeat.write_text("-1000\n")
        return pod.inside(SUPERVISOR, "alive") == 1

    os.kill(pod.first_process, signal.SIGSTOP)
    wait_until(has_failed, "the probe to fail")


def test_a_stop_between_two_servers_goes_to_the_next_so_that_it_can_drain(pod: Pod) -> None:
    pod.launch(*NO_BOOT)
    pod.await_server()
    obstacle = pod.state_dir / "state.json"
    marker = obstacle.read_text()
    obstacle.write_text("damaged")
    pod.signal_server("KILL")
    wait_until(lambda: f"status 1, {RESTARTED}" in pod.log, "a failed start")

    os.kill(pod.first_process, signal.SIGTERM)
    pod.await_rounds(2)
    obstacle.write_text(marker)
    assert pod.process.wait(TIMEOUT) == 0
    _, _, after_the_second = pod.log.split("ready; ")
    assert "stopping" in after_the_second


def test_a_mistake_in_the_settings_ends_the_container(pod: Pod) -> None:
    pod.launch("--pool", "many")
    assert pod.process.wait(TIMEOUT) == 2
    assert "--pool" in pod.log


def test_a_renewed_certificate_is_served_by_the_same_server(pod: Pod, tmp_path: Path) -> None:
    def served() -> bytes:
        return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", pod.port)))

    first = write_certificate(tmp_path)
    pod.env |= {"BERTH_TLS_CERT": f"{tmp_path}/tls/crt", "BERTH_TLS_KEY": f"{tmp_path}/tls/key"}
    pod.launch(*NO_BOOT)
    pod.await_server()
    assert served() == first

    second = write_certificate(tmp_path)
    wait_until(lambda: served() == second, "the new certificate")
    assert RESTARTED not in pod.log

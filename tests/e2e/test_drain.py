"""What SIGTERM lets finish, and what systemd is told."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from datetime import UTC, datetime

import pytest
from crash_support import SMALL, launcher_pid
from lifecycle_support import submit

from harness import TIMEOUT, Server, new_key, wait_until
from harness.sandbox import succeeded

pytestmark = pytest.mark.runtime_independent

# A test that ends has not waited for it.
PATIENT = (*SMALL, "--drain-timeout", "1h")


@pytest.fixture(scope="module")
def shared() -> Iterator[Server]:
    with Server(*PATIENT) as server:
        yield server


@pytest.fixture
def server(shared) -> Iterator[Server]:
    yield shared if shared.is_running else shared.start()
    shared.kill()
    shared.flags, shared.env = list(PATIENT), {}


def begin_drain(server: Server) -> None:
    os.kill(server.pid, signal.SIGTERM)
    wait_until(lambda: server.data_plane.get("/readyz").status == 503, "the drain")


@contextlib.contextmanager
def unfinished_request(server: Server) -> Iterator[socket.socket]:
    """A create whose handler waits for the body, which is two bytes."""
    with server.api.connect() as connection:
        connection.sendall(
            f"POST /v1/sandboxes HTTP/1.1\r\nHost: berth\r\nIdempotency-Key: {new_key()}\r\n"
            f"Authorization: Bearer {server.api.token}\r\nContent-Type: application/json\r\n"
            "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        yield connection


@contextlib.contextmanager
def stuck_operations(server: Server) -> Iterator[None]:
    launcher = launcher_pid(server)
    os.kill(launcher, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(launcher, signal.SIGCONT)


def test_work_in_flight_ends_new_work_is_refused_and_streams_resume(server):
    talker, mover = server.create(), server.create()
    command, stream = talker.start("echo one; until [ -e ~/go ]; do sleep 0.1; done; echo two")
    seen = stream.read_until_output(b"one\n")
    with stuck_operations(server):
        running, queued = submit(mover, "stop"), submit(mover, "start")
        begin_drain(server)
        refused = server.api.post(
            f"{talker.path}:pause", key=True, headers={"X-Request-Id": "late"}
        )
        assert refused.error(503, "service_unavailable")["retryable"]
        assert refused.headers["Retry-After"] == "1"
        assert "the server is stopping; try again shortly request_id=late" in server.log
        assert server.data_plane.get("/healthz").status == 200
        assert server.api.get(f"/v1/operations/{queued['operation_id']}").status == 200
    assert server.process.wait(TIMEOUT) == 0
    with stream:
        assert list(stream)[-1].data == {"type": "closed", "reason": "backend_reconnecting"}
    stopped_at = datetime.now(UTC)

    server.start()
    assert mover.state == "running"
    for accepted in (running, queued):
        ended_at = succeeded(server.api.finish(accepted))["completed_at"]
        assert datetime.fromisoformat(ended_at) < stopped_at
    talker.output("touch ~/go")
    assert command.attach(seen.last_event_id).finish().check().stdout == b"two\n"
    for sandbox in (talker, mover):
        sandbox.delete()


def test_a_request_in_flight_gets_its_reply(server):
    with unfinished_request(server) as connection:
        begin_drain(server)
        connection.sendall(b"[]")
        assert connection.recv(4096).startswith(b"HTTP/1.1 422")
    assert server.process.wait(TIMEOUT) == 0


def test_a_second_signal_stops_at_once(server):
    sandbox = server.create()

    def has_stopped() -> bool:
        server.process.send_signal(signal.SIGTERM)  # a quick repeat counts as the same one
        return not server.is_running

    with stuck_operations(server):
        accepted = submit(sandbox, "stop")
        begin_drain(server)
        wait_until(has_stopped, "the server to stop")
    assert "stopping at once" in server.log
    server.start()
    succeeded(server.api.finish(accepted))
    sandbox.delete()


def test_the_timeout_ends_a_drain_and_systemd_is_told(server, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(TIMEOUT)
        assert server.stop() == 0
        server.flags = [*SMALL, "--drain-timeout", "0.1s"]
        server.env = {"NOTIFY_SOCKET": str(tmp_path / "notify")}
        server.start()
        assert systemd.recv(100) == b"READY=1"
        with unfinished_request(server):
            assert server.stop() == 0
        assert systemd.recv(100) == b"STOPPING=1"
    assert "the drain's time is over" in server.log

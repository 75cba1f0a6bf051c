"""Traffic to a guest's ports."""

import hashlib
import http.client
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from lifecycle_support import (
    checkpoint,
    forked,
    fullest,
    put_into,
    sleep_action,
    sleep_state,
    with_kernel,
)
from port_support import BLOCK, CHROME, ECHO, ETH0_ONLY, SILENT, SIX_ONLY, WEB, Site, seen

from harness import TIMEOUT, SessionSocket, can, host, wait_until


def test_methods_paths_and_bodies_reach_the_guest(site):
    door = site.proxy()
    for path, target in {"": "/", "/": "/", "?a": "/?a", "/a%2Fb//" + "c/" * 30: None}.items():
        assert door.get(path).expect(200)["target"] == (target or path)
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"):
        got = door.request(method, "/x?token=own&b=%20+", b"body").expect(200)
        assert (got["method"], got["target"]) == (method, "/x?token=own&b=%20+")
        assert got["sha256"] == hashlib.sha256(b"body").hexdigest()

    forged = {"X-Forwarded-For": "192.0.2.1", "Forwarded": "for=x", "Connection": "a", "A": "b"}
    assert seen(door.get("/", {**forged, "Accept-Encoding": "br"}).json) == {
        "host": f"localhost:{WEB}",
        "x-forwarded-prefix": door.prefix,
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": door.host,
        "x-forwarded-proto": "http",
        "accept-encoding": "br",
        "connection": "close",
    }


def test_the_clients_connection_outlasts_each_reply(site):
    door = site.proxy()
    with door.begin("HEAD", "/blocks/1") as connection:
        reply, socket = connection.getresponse(), connection.sock
        assert (reply.headers["Content-Length"], reply.read()) == (str(len(BLOCK)), b"")
        connection.request("GET", f"{door.prefix}/blocks/1", headers=door.headers())
        assert connection.getresponse().read() == BLOCK and connection.sock is socket


@pytest.mark.parametrize("port", [SIX_ONLY, with_kernel(ETH0_ONLY)])
def test_a_service_on_one_address_is_reached(site, port):
    site.proxy(port).get().expect(200)


def test_nothing_listening_is_a_clear_refusal(site):
    error = site.proxy(SILENT).get().data_plane_error(502, "service_unavailable")
    assert error["details"] == {"reason": "port_not_listening"}
    assert f"port {SILENT}" in error["message"]
    frames = SessionSocket.attach(site.server.api, site.session(SILENT, "tcp")).finish()
    assert [frame["type"] for frame in frames] == ["error", "closed"]
    assert frames[0]["message"] == error["message"]


def test_bodies_stream_both_ways_at_once(site):
    door = site.proxy()
    with door.begin("POST", "/mirror", headers={"Transfer-Encoding": "chunked"}) as connection:
        socket, reply = connection.sock.dup(), connection.getresponse()
        with socket, reply:
            for word in (b"one", b"two"):
                socket.sendall(b"3;note\r\n%b\r\n" % word)
                assert reply.read(3) == word
            socket.sendall(b"0\r\nTrailer: x\r\n\r\n")
            assert reply.read() == b""


def test_a_cut_upload_reaches_the_guest_as_a_reset(site):
    door = site.proxy()
    with (
        door.begin("POST", "/mirror", b"half", {"Content-Length": "8"}) as connection,
        connection.getresponse() as reply,
    ):
        assert reply.read(4) == b"half"
    assert wait_until(lambda: door.get("/resets").json, "the upload's end") == ["/mirror"]


@pytest.mark.unsanitized("a sanitizer's own memory counts as the server's")
def test_large_bodies_pass_in_bounded_memory(site, tmp_path):
    count = 256 if can("own_kernel") else 2048
    size, door, file = count * len(BLOCK), site.proxy(), tmp_path / "blocks"
    samples, done = [], threading.Event()

    def memory() -> int:
        return int(host.status(site.server.pid)["RssAnon"].split()[0]) << 10

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(memory())

    before = memory()
    with ThreadPoolExecutor() as pool:
        pool.submit(watch)
        try:
            door.curl(f"/blocks/{count}", "-o", file).check_returncode()
            answer = door.curl("/upload", "-T", file, "--expect100-timeout", str(TIMEOUT * 2))
        finally:
            done.set()
    assert json.loads(answer.stdout)["sha256"] == hashlib.sha256(BLOCK * count).hexdigest()
    assert max(samples) - before < min(size // 2, 16 << 20)
    file.unlink()


def test_many_requests_at_once(site):
    door = site.proxy()
    with ThreadPoolExecutor(16) as pool:
        targets = pool.map(lambda number: door.get(f"/{number}").json["target"], range(16))
        assert list(targets) == [f"/{number}" for number in range(16)]


def test_a_websocket_passes_with_its_token_as_a_protocol(site):
    door, data = site.proxy(), os.urandom(200_000)
    for offered, passed in {(door.token, "chat"): "chat", (door.token,): None}.items():
        with door.websocket("/a", {"Authorization": None}, subprotocols=offered) as (socket, saw):
            assert seen(saw).get("sec-websocket-protocol") == passed
            assert socket.subprotocol == offered[-1]
            socket.send(data)
            assert socket.recv(TIMEOUT) == data
        assert socket.close_code == 1000


def test_tcp_carries_each_half_to_its_end(site):
    session, data = site.session(ECHO, "tcp"), os.urandom(1_500_000)
    assert session["attach"]["url"].endswith("/attach")
    api = site.server.api
    with SessionSocket.attach(api, session) as first, SessionSocket.attach(api, session) as second:
        assert first.read()["type"] == second.read()["type"] == "attached"
        second.connection.send(b"apart")
        first.connection.send(data)
        first.send_numbered("close_stdin")
        messages = list(first.connection)
        assert b"".join(each for each in messages if isinstance(each, bytes)) == data + b"bye"
        assert json.loads(messages[-1]) == {"type": "closed", "reason": "backend_closed"}
        assert second.connection.recv(TIMEOUT) == b"apart"


def test_a_browsers_targets_lead_through_the_proxy(site):
    door = site.proxy(CHROME, "cdp")
    (page,) = door.get("/json/list").expect(200)
    assert page == {
        "url": f"http://localhost:{CHROME}/json",
        "webSocketDebuggerUrl": f"ws://{door.host}{door.prefix}/devtools/page/1",
        "devtoolsFrontendUrl": f"/devtools/inspector.html?ws={door.host}{door.prefix}"
        "/devtools/page/1",
    }
    with door.websocket("/devtools/page/1", origin="https://example.com") as (socket, _):
        socket.send('{"id":1}')
        assert socket.recv(TIMEOUT) == '{"id":1}'


def test_connections_outlast_a_checkpoint_and_traffic_wakes(site):
    sandbox, door = site.sandbox, site.open("public")
    with door.websocket() as (socket, _):
        checkpoint(sandbox)
        socket.send("saved")
        assert socket.recv(TIMEOUT) == "saved"

        put_into(sandbox, "paused")
        assert door.get().data_plane_error(409, "conflict")["details"]["wake"]
        stage = {"condition_set": "idle", "at": "6h", "action": sleep_action()}
        policy = {
            "wake": {"on": ["access"]},
            "condition_sets": {"idle": {"kind": "inactivity", "activity_source": "access"}},
            "stages": [stage],
        }
        sandbox.action("wake")
        change = {"auto_lifecycle": {"mode": "set", "policy": policy}}
        assert sandbox.api.operate("PATCH", sandbox.path, change)["state"] == "succeeded"
        put_into(sandbox, sleep_state())
        socket.send("awake")
        assert socket.recv(TIMEOUT) == "awake"

    put_into(sandbox, sleep_state())
    site.open("private", ECHO).get().data_plane_error(401, "unauthorized")
    assert sandbox.state == sleep_state()
    deadline = sandbox.get()["expires_at"]
    door.get().expect(200)
    assert sandbox.state == "running" and sandbox.get()["expires_at"] != deadline


def test_a_fork_has_no_open_port(site):
    door = site.open("public")
    with forked(site.sandbox, **fullest(count=1)) as (child,):
        heir = Site(site.server, child)
        assert heir.ports() == []
        heir.by_name().get().data_plane_error(404, "not_found")
        heir.open("public")
    heir.by_name().get().data_plane_error(404, "not_found")
    door.get().expect(200)


@pytest.mark.single_host
def test_ports_and_sessions_outlast_the_server(site):
    public, proxy = site.open("public"), site.proxy()
    ports = site.ports()
    with public.events() as events:
        site.server.restart()
        with pytest.raises(http.client.IncompleteRead):
            events.read()
    assert site.ports() == ports
    public.get().expect(200)
    proxy.get().expect(200)

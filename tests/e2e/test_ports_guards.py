"""Who reaches a port, and what crosses the proxy."""

import base64
import contextlib
import http.client
import json
import selectors

import pytest
from port_support import BLOCK, DEAF, DOMAIN, ECHO, OTHER_WEB, WEB, Door, seen
from websockets.exceptions import ConnectionClosedError

from harness import TIMEOUT, SessionSocket, new_key, run_berth, wait_until

pytestmark = pytest.mark.runtime_independent

OK = b"HTTP/1.1 200 OK\r\n"


def bearer(token: str | None) -> dict[str, str | None]:
    return {"Authorization": token and f"Bearer {token}"}


@pytest.fixture(scope="module")
def outsider(site):
    return site.server.new_organization()


@pytest.mark.single_host
def test_opening_and_closing(site, outsider):
    key = new_key()
    opened = site.change(4000, "open", key=key).expect(200)["exposure"]
    assert opened["url"] == f"http://{site.by_name(4000).host}"
    assert (opened["visibility"], opened["desired_state"]) == ("private", "open")
    assert opened in site.ports()
    closed = site.change(4000, "close").expect(200)["exposure"]
    assert (closed["desired_state"], closed["url"]) == ("closed", None)
    assert site.change(4000, "open", key=key).expect(200)["exposure"] == opened
    assert closed in site.ports()

    site.change(4000, "open", {"visibility": "public"}, key).error(409, "idempotency_conflict")
    site.change(4000, "open", {"visibility": "all"}).error(422, "invalid_request")
    site.change(4000, "open", {"protocol": "udp"}).error(422, "invalid_request")
    for port in ("0", "65536", "-1", "http"):
        assert site.change(port, "open").error(400, "invalid_request")["details"]["field"] == "port"
    outsider.get(f"{site.sandbox.path}/ports").error(404, "not_found")
    outsider.post(f"{site.sandbox.path}/ports/80/open", key=True).error(404, "not_found")


def test_open_ports_are_limited(site):
    room = 256 - sum(each["desired_state"] == "open" for each in site.ports())
    ports = range(20000, 20000 + room)
    for port in ports:
        site.change(port, "open").expect(200)
    site.change(ports.stop, "open").error(409, "conflict")
    site.change(ports.start, "open", {"visibility": "public"}).expect(200)
    for port in ports[:8]:  # room for the other tests
        site.change(port, "close").expect(200)


def test_strangers_leave_room_for_the_owner(site):
    door = site.open("public", DEAF)
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as answered:
        for _ in range(385):
            connection = stack.enter_context(door.begin("GET", "/"))
            answered.register(connection.sock, selectors.EVENT_READ, connection)
        ((key, _),) = answered.select(TIMEOUT)
        assert key.data.getresponse().status == 429
        site.server.api.post(f"{site.sandbox.path}/files:stat", {"path": "/"}).expect(200)
    wait_until(lambda: site.proxy().get().status == 200, "the connections' end")


@pytest.mark.single_host
def test_tls_reaches_a_host_name(site, tmp_path):
    door, file = site.open("private"), tmp_path / "body"
    entry = f"/?berth_token={site.proxy().token}"
    options = ["--cacert", site.server.variables["SSL_CERT_FILE"], "-b", tmp_path / "jar"]
    first = door.curl(entry, *options, "-L", "-c", tmp_path / "jar", scheme="https")
    assert seen(json.loads(first.stdout))["x-forwarded-proto"] == "https"
    assert "__Host-berth_port" in (tmp_path / "jar").read_text()
    file.write_bytes(BLOCK * 32)
    assert door.curl("/mirror", *options, "-T", file, scheme="https").stdout == BLOCK * 32


def test_a_proxy_takes_only_its_own_token(site):
    door, tcp = site.proxy(), site.session(ECHO, "tcp")
    door.get("/", bearer(None)).data_plane_error(401, "unauthorized")
    door.get("/", bearer("dpt_" + "0" * 64)).data_plane_error(401, "unauthorized")
    door.get("/", bearer(site.proxy().token)).data_plane_error(403, "forbidden")
    door.get("/", bearer(site.server.api.token)).data_plane_error(400, "invalid_request")
    door.get(f"/?token={door.token}").data_plane_error(400, "invalid_request")
    door.get(f"/{door.token}").data_plane_error(400, "invalid_request")
    wrong = Door(site.server, door.host, f"/v1/sessions/{tcp['id']}/proxy", tcp["attach"]["token"])
    wrong.get().data_plane_error(400, "invalid_request")


def test_a_private_port_refuses_a_missing_or_foreign_token(site, outsider):
    door, key = site.open("private"), site.server.api.token
    for token in (None, "its-own", "dpt_" + "0" * 64):
        door.get("/", bearer(token)).data_plane_error(401, "unauthorized")
    for token in (outsider.token, site.proxy(OTHER_WEB).token, site.sandbox.command("true").token):
        door.get("/", bearer(token)).data_plane_error(403, "forbidden")
    door.get(f"/?berth_token={key}").data_plane_error(400, "invalid_request")

    for token in (key, site.proxy().token):
        assert "authorization" not in seen(door.get("/", bearer(token)).expect(200))
    got = seen(door.get("/", {"Berth-Token": key, **bearer("its-own")}).expect(200))
    assert (got["authorization"], got["host"]) == ("Bearer its-own", door.host)
    site.change(WEB, "close").expect(200)
    door.get("/", bearer(key)).data_plane_error(404, "not_found")


def test_a_browser_swaps_its_token_for_a_cookie(site, tmp_path):
    door, other, session = site.open("private"), site.open("private", OTHER_WEB), site.session()
    entry = f"//example.com/?a=1&berth_token={session['attach']['token']}"
    got = json.loads(door.curl(entry, "-L", "-c", tmp_path / "jar").stdout)
    assert got["target"] == "//example.com/?a=1" and "cookie" not in seen(got)

    cookie, *attributes = door.get(entry).headers["Set-Cookie"].split("; ")
    assert {each.split("=")[0] for each in attributes} == {
        "Path",
        "Max-Age",
        "HttpOnly",
        "SameSite",
    }
    own = {"Cookie": f"berth_port=tossed; {cookie}"}
    with door.websocket("/", own, origin=f"http://{door.host}"):
        pass
    door.get("/", {**own, "Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}).expect(200)
    for foreign in (
        {"Origin": f"http://{other.host}"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ):
        door.get("/", {**own, **foreign}).data_plane_error(403, "forbidden")

    forged = cookie[:-1] + ("0" if cookie[-1] != "0" else "1")
    door.get("/", {"Cookie": forged}).data_plane_error(401, "unauthorized")
    other.get("/", own).data_plane_error(401, "unauthorized")
    site.revoke(session)
    door.get("/", own).data_plane_error(401, "unauthorized")


def test_no_token_reaches_the_guest(site, outsider):
    public, proxy, digest = site.open("public"), site.proxy(), "ab" * 32
    for token in (proxy.token, site.server.api.token, site.server.log_in().token, outsider.token):
        basic = base64.b64encode(f"user:{token}".encode()).decode()
        headers = {
            "Berth-Token": proxy.token,
            "X-Api-Key": token,
            "Referer": f"http://example.com/?a=%20{token}",
            "Cookie": f"own=1; berth_console=x; other={token}",
            "Sec-WebSocket-Protocol": f"{token}, chat",
        }
        for door, authorization in ((proxy, f"Basic {basic}"), (public, f"Bearer {token}")):
            path = f"/?k={token}&sum={digest}"
            reply = door.get(path, {**headers, "Authorization": authorization})
            assert token not in reply.body.decode() and proxy.token not in reply.body.decode()
            got = seen(reply.expect(200))
            assert reply.json["target"] == f"/?sum={digest}" and "authorization" not in got
            assert (got["cookie"], got["sec-websocket-protocol"]) == ("own=1", "chat")
    assert seen(public.get("/", bearer(digest)).json)["authorization"] == f"Bearer {digest}"


def test_a_guests_host_name_never_reaches_the_api(site):
    door, key = site.open("public"), bearer(site.server.api.token)
    for path in ("/v1/sandboxes", "/healthz", site.proxy().prefix):
        assert door.get(path, key).expect(200)["target"] == path
    for name in (DOMAIN, f"www.{DOMAIN.upper()}.", site.by_name(1).host):
        Door(site.server, name).get("/v1/sandboxes", key).data_plane_error(404, "not_found")


@pytest.mark.parametrize("domain", ["example.com", "run.api.example.com", "localhost"])
def test_a_domain_on_the_apis_name_is_refused(tmp_path, domain):
    state = ["--state-dir", tmp_path / "state"]
    flags = ["--listen", "127.0.0.1:0", "--public-url", "https://api.example.com"]
    outcome = run_berth("serve", *state, *flags, "--domain", domain)
    run_berth("destroy", *state, "--yes")
    assert outcome.returncode != 0 and "--domain" in outcome.stderr


def test_a_page_cannot_speak_for_more_than_itself(site):
    wide = ["Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "X-Accel-Redirect"]
    lines = [f"{name}: x" for name in (*wide, "Service-Worker-Allowed", "X-Kept")]
    lines += [f"Set-Cookie: a=1; Domain={DOMAIN}", "Set-Cookie: berth_port=x", "Location: /next"]
    lines += ["Connection: Content-Security-Policy", "", ""]
    raw, proxy = OK + "\r\n".join(lines).encode(), site.proxy()

    shared = proxy.request("POST", "/raw/close", raw).headers
    policy = shared["Content-Security-Policy"].split()
    assert policy[0] == "sandbox" and "allow-same-origin" not in policy
    assert (shared["X-Content-Type-Options"], shared["X-Kept"]) == ("nosniff", "x")
    assert shared["Location"] == f"{proxy.prefix}/next"
    assert not any(shared[name] for name in (*wide, "Service-Worker-Allowed", "Set-Cookie"))

    own = site.open("public").request("POST", "/raw/close", raw).headers
    assert own.get_all("Set-Cookie") == ["a=1"] and not any(own[name] for name in wide)


@pytest.mark.parametrize("how", ["revoke", "close", "hide"])
def test_open_streams_end(site, how):
    session, tcp = site.session(), site.session(WEB, "tcp")
    public, proxy = site.open("public"), site.through(session)
    doors = {"revoke": [proxy], "close": [proxy, public], "hide": [public]}[how]
    with contextlib.ExitStack() as stack:
        replies = [stack.enter_context(door.events()) for door in doors]
        sockets = [stack.enter_context(door.websocket())[0] for door in doors]
        bystander, _ = stack.enter_context(site.proxy(OTHER_WEB).websocket())
        raw = stack.enter_context(SessionSocket.attach(site.server.api, tcp))
        raw.read_until("attached")

        if how == "revoke":
            site.revoke(session)
            site.revoke(tcp)
        else:
            site.change(WEB, "close" if how == "close" else "open").expect(200)
        for reply, socket in zip(replies, sockets, strict=True):
            with pytest.raises(http.client.IncompleteRead):
                reply.read()
            with pytest.raises(ConnectionClosedError):
                socket.recv(TIMEOUT)
        assert raw.finish()[-1]["reason"] == ("error" if how == "hide" else "revoked")
        bystander.send("still here")
        assert bystander.recv(TIMEOUT) == "still here"
    assert doors[0].get().status == (401 if how == "hide" else 409)


BAD_HEADS = {
    "silence": b"",
    "not HTTP": b"SSH-2.0-server\r\n",
    "split header": OK + b"A: b\nSet-Cookie: c\r\n\r\n",
    "two framings": OK + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "huge head": OK + b"A: " + b"b" * 70_000 + b"\r\n\r\n",
    "endless interim": b"HTTP/1.1 102 Wait\r\n\r\n" * 17 + OK + b"\r\n",
    "unasked upgrade": b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
}


@pytest.mark.parametrize("name", BAD_HEADS)
def test_a_bad_head_is_a_502(site, name):
    reply = site.proxy().request("POST", "/raw/close", BAD_HEADS[name])
    assert reply.data_plane_error(502, "service_unavailable")["details"] == {"reason": "bad_reply"}


@pytest.mark.parametrize(
    ("rest", "end"),
    [
        (b"Content-Length: 9\r\n\r\npart", "close"),
        (b"Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", "close"),
        (b"Transfer-Encoding: chunked\r\n\r\n4\r\npartly", "hold"),
        (b"\r\npart", "reset"),
    ],
)
def test_a_cut_body_arrives_as_cut(site, rest, end):
    with pytest.raises(http.client.IncompleteRead) as cut:
        site.proxy().request("POST", f"/raw/{end}", OK + rest)
    assert cut.value.partial == b"part"


def test_one_request_gets_one_reply(site):
    door, extra = site.proxy(), OK + b"Content-Length: 4\r\n\r\nevil"
    replies = {
        b"HTTP/1.1 103 Hints\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\nhi" + extra: (200, b"hi"),
        b"HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\n" + extra: (204, b""),
        b"HTTP/1.0 404 Gone\r\n\r\n" + extra: (404, extra),
    }
    with door.begin("GET", "/") as connection:
        connection.getresponse().read()
        socket = connection.sock
        for raw, wanted in replies.items():
            connection.request("POST", f"{door.prefix}/raw/close", raw, door.headers())
            reply = connection.getresponse()
            assert (reply.status, reply.read()) == wanted
        assert connection.sock is socket


def test_a_head_that_never_ends_is_a_504(site):
    site.server.flags += ["--stream-stall", "0.3s"]
    site.server.restart()
    try:
        reply = site.proxy().request("POST", "/raw/hold", OK + b"A: b")
        assert reply.data_plane_error(504, "service_unavailable")["details"] == {
            "reason": "reply_timeout"
        }
    finally:
        del site.server.flags[-2:]
        site.server.restart()

"""Malformed, oversized, deeply nested and slow requests get their error, and the server lives."""

import contextlib
import http.client
import json
import random
import select

import pytest
from contract import NO_SUCH_TEMPLATE, SEED, discard, unknown_id

from harness import Response, new_key, scaled, wait_until

BODY_MAX = 2 << 20

pytestmark = pytest.mark.runtime_independent


@pytest.fixture(autouse=True)
def _server_lives(server):
    yield
    server.api.get("/v1/sandboxes?limit=1").expect(200)


@pytest.fixture(params=["create", "command", "signal"])
def route_with_body(request, shared_sandbox):
    return {
        "create": "/v1/sandboxes",
        "command": f"{shared_sandbox.path}/commands",
        "signal": f"{shared_sandbox.path}/processes/{unknown_id('proc_')}:signal",
    }[request.param]


def create_head(api, *lines):
    head = [
        "POST /v1/sandboxes HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {api.token}",
        f"Idempotency-Key: {new_key()}",
        "Content-Type: application/json",
        *lines,
    ]
    return ("\r\n".join(head) + "\r\n\r\n").encode()


def read_reply(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return Response(reply.status, reply.headers, reply.read())


def exchange(api, request):
    with api.connect() as connection:
        connection.sendall(request)
        return read_reply(connection)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b'{"a":1,}', b"{} {}", b"{'a':1}", b'{"a":"\xff"}', b'{"a":"\\ud800"}', b"\0"],
)
def test_broken_json(api, route_with_body, body):
    api.post(route_with_body, body, key=True).error(400, "invalid_request")


@pytest.mark.parametrize("body", [b"[]", b'"text"', b"null", b"1", b"{}"])
def test_json_of_the_wrong_shape(api, route_with_body, body):
    api.post(route_with_body, body, key=True).error(422, "invalid_request")


@pytest.mark.parametrize("media_type", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_wrong_media_type(api, route_with_body, media_type):
    reply = api.post(route_with_body, SEED, key=True, headers={"Content-Type": media_type})
    reply.error(415, "invalid_request")


@pytest.mark.parametrize("opening", [b"[", b'{"a":'])
def test_deep_nesting(api, route_with_body, opening):
    error = api.post(route_with_body, opening * 300_000, key=True).error(400, "invalid_request")
    assert "deep" in error["message"]


def test_body_past_the_limit(api, route_with_body):
    api.post(route_with_body, b"{}".ljust(BODY_MAX + 1), key=True).error(413, "invalid_request")


def test_body_at_the_limit(api):
    body = json.dumps(NO_SUCH_TEMPLATE).encode().ljust(BODY_MAX)
    headers = {"Content-Type": "application/json; charset=utf-8"}
    discard(api, api.post("/v1/sandboxes", body, key=True, headers=headers).expect(202))


def test_huge_body_is_refused_before_it_is_sent(api):
    exchange(api, create_head(api, f"Content-Length: {1 << 40}")).error(413, "invalid_request")


def test_chunked_body_has_the_same_limit(api):
    def chunked(body):
        pieces = [body[at : at + 50_000] for at in range(0, len(body), 50_000)]
        framed = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
        return exchange(api, create_head(api, "Transfer-Encoding: chunked") + framed)

    body = json.dumps(NO_SUCH_TEMPLATE).encode()
    discard(api, chunked(body.ljust(BODY_MAX)).expect(202))
    chunked(body.ljust(BODY_MAX + 1)).error(413, "invalid_request")


@pytest.mark.parametrize(
    ("head", "status"),
    [
        pytest.param(b"nonsense", 400, id="no request line"),
        pytest.param(b"\x05\x01\x00", 400, id="SOCKS"),
        pytest.param(b"GET /healthz HTTP/1.1\r\nHost: a\r\nno colon", 400, id="no colon"),
        pytest.param(b"GET /healthz HTTP/1.1\r\nHost: a\r\nA: b\rc", 400, id="bare CR"),
        pytest.param(b"GET /healthz HTTP/1.1\r\nHost: a\r\nA: b\0c", 400, id="NUL"),
        pytest.param(b"GET /v1/sandboxes/%zz HTTP/1.1\r\nHost: a", 400, id="bad escape"),
        pytest.param(b"GET /v1/sandboxes/%00 HTTP/1.1\r\nHost: a", 400, id="escaped NUL"),
        pytest.param(b"GET /" + b"a" * 20_000 + b" HTTP/1.1\r\nHost: a", 414, id="long target"),
        pytest.param(b"GET / HTTP/1.1\r\nHost: a\r\nA: " + b"a" * 70_000, 431, id="long header"),
        pytest.param(b"GET / HTTP/1.1\r\nHost: a" + b"\r\nA: b" * 200, 431, id="many headers"),
    ],
)
def test_malformed_head(api, head, status):
    exchange(api, head + b"\r\n\r\n").error(status, "invalid_request")


@pytest.mark.parametrize(
    ("lines", "body"),
    [
        (["Content-Length: -1"], b"{}"),
        (["Content-Length: 2", "Content-Length: 3"], b"{} "),
        (["Content-Length: 2", "Transfer-Encoding: chunked"], b"2\r\n{}\r\n0\r\n\r\n"),
        (["Transfer-Encoding: chunked"], b"zz\r\n{}\r\n0\r\n\r\n"),
        (["Transfer-Encoding: chunked"], b"2\r\n{}junk\r\n0\r\n\r\n"),
    ],
)
def test_ambiguous_framing_ends_the_connection(api, lines, body):
    with api.connect() as connection:
        connection.sendall(create_head(api, *lines) + body)
        read_reply(connection).error(400, "invalid_request")
        assert connection.recv(1) == b""


def test_slow_requests_time_out_and_hold_up_nobody(api):
    with contextlib.ExitStack() as stack:
        silent_head, silent_body, dripping_head, dripping_body, *idle = (
            stack.enter_context(api.connect()) for _ in range(200)
        )
        silent_head.sendall(b"GET /healthz HT")
        silent_body.sendall(create_head(api, "Content-Length: 10") + b"{")
        dripping_head.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\nA: ")
        dripping_body.sendall(create_head(api, "Content-Length: 100000"))

        def drip_until_answered():
            api.get("/v1/sandboxes?limit=1").expect(200)
            answered = select.select([dripping_head, dripping_body], [], [], 0)[0]
            for connection in {dripping_head, dripping_body} - set(answered):
                connection.sendall(b" ")
            return len(answered) == 2

        wait_until(drip_until_answered, "the slow requests to be refused", scaled(60))
        for connection in (silent_head, silent_body, dripping_head, dripping_body):
            assert read_reply(connection).status == 408
        idle[0].sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
        assert read_reply(idle[0]).status == 200


def test_damaged_bodies_never_fail_the_server(api, shared_sandbox):
    chance = random.Random(1)
    request = {"command": ["true", "é"], "env": {"A": "b"}, "timeout": "1.5m", "cwd": "/tmp"}
    seen = set()
    for _ in range(300):
        body = bytearray(json.dumps(request).encode())
        at = chance.randrange(len(body))
        body[at : at + chance.randrange(3)] = chance.choice(
            [b"", b"null", b'"', b"[", b"}", b"\\u0000", b"1e999", chance.randbytes(1)]
        )
        seen.add(api.post(f"{shared_sandbox.path}/commands", bytes(body), key=True).status)
    assert seen == {201, 400, 422}


@pytest.mark.parametrize("target", ["sandboxes?limit=%00", "orgs/%00"])
def test_a_refusal_before_routing_has_the_admin_shape(api, target):
    assert api.get(f"/admin/api/v1/{target}").expect(400) == {"error": "the URL holds a NUL"}

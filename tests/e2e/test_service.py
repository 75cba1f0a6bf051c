"""What all routes share: health, documents, prefixes, request ids and error shapes."""

import re

import pytest
from contract import SEED, is_id, unknown_id
from lifecycle_support import MOVES, sleep_action

from harness import Sandbox

SUPPORTED = {
    ("post", "/sandboxes"),
    ("get", "/sandboxes"),
    ("get", "/sandboxes/{}"),
    ("delete", "/sandboxes/{}"),
    ("post", "/sandboxes/{}:pause"),
    ("post", "/sandboxes/{}:suspend"),
    ("post", "/sandboxes/{}:wake"),
    ("get", "/operations/{}"),
    ("post", "/sandboxes/{}/commands"),
    ("get", "/sessions/{}/events"),
    ("get", "/sandboxes/{}/processes"),
    ("get", "/sandboxes/{}/processes/{}"),
    ("post", "/sandboxes/{}/processes/{}:kill"),
    ("post", "/sandboxes/{}/processes/{}:signal"),
}


def operations_of(document):
    return {
        (method, re.sub(r"\{\w+\}", "{}", path))
        for path, item in document["paths"].items()
        for method in item.keys() & {"get", "put", "post", "patch", "delete"}
    }


@pytest.mark.runtime_independent
@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_needs_no_token(api, path):
    reply = api.with_token(None).get(path)
    assert (reply.status, reply.body) == (200, b"ok")


@pytest.mark.runtime_independent
@pytest.mark.parametrize("prefix", ["", "/api"])
def test_documents(api, prefix):
    anyone = api.with_token(None)
    supported = anyone.get(f"{prefix}/openapi-m1.json").expect(200)
    incubating = anyone.get(f"{prefix}/openapi.json").expect(200)
    full = api.get(f"{prefix}/openapi-full.json").expect(200)
    guide = anyone.get(f"{prefix}/llms.txt")

    assert operations_of(supported) == SUPPORTED
    assert operations_of(supported) < operations_of(incubating) <= operations_of(full)
    for document in (supported, incubating, full):
        assert re.fullmatch(r"0\.8\.\d+", document["info"]["version"])
    anyone.get(f"{prefix}/openapi-full.json").error(401, "unauthorized")
    assert guide.status == 200
    assert b"/sandboxes" in guide.body


def test_management_routes_answer_under_api_v1(server, api):
    created = api.operate("POST", "/api/v1/sandboxes", SEED)
    with server.sandbox(created["result"]["sandbox_id"]) as plain:
        sandbox = Sandbox(api, server.data_plane, plain.id)
        sandbox.path = f"/api{plain.path}"

        assert api.get(f"/api/v1/operations/{created['id']}").expect(200) == created
        assert sandbox.id in [item["id"] for item in api.items("/api/v1/sandboxes")]
        for action in ("pause", sleep_action(), "wake"):
            sandbox.action(action)
            assert sandbox.state == MOVES[action][1]
        command, stream = sandbox.start(["sleep", "infinity"])
        running = api.get(command.process_path).expect(200)
        assert list(api.items(f"{sandbox.path}/processes")) == [running]
        command.signal(18)
        command.kill()
        assert stream.finish().exit["status"] == "signaled"
        sandbox.delete()
        api.get(plain.path).error(404, "not_found")


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("sent", "echoed"),
    [
        ({"x-request-id": "a.B_c:9-z"}, "a.B_c:9-z"),
        ({"x-request-id": "a" * 128}, "a" * 128),
        ({"x-correlation-id": "second"}, "second"),
        ({"x-request-id": "first", "x-correlation-id": "second"}, "first"),
        ({"x-request-id": " ", "x-correlation-id": "second"}, "second"),
    ],
)
def test_request_id_is_echoed(api, sent, echoed):
    assert api.get("/v1/sandboxes", headers=sent).headers["x-request-id"] == echoed
    assert api.get("/v1/none", headers=sent).error(404, "not_found")["request_id"] == echoed


@pytest.mark.runtime_independent
@pytest.mark.parametrize("sent", [None, "", "a" * 129, "two words", 'quo"te', "caf\xe9"])
def test_unusable_request_id_is_replaced(api, sent):
    replies = [api.get("/v1/sandboxes", headers={"x-request-id": sent}) for _ in range(2)]
    first, second = (reply.headers["x-request-id"] for reply in replies)
    assert is_id(first, "req_")
    assert first != second


@pytest.mark.runtime_independent
@pytest.mark.parametrize("path", ["/v1/none", "/api/v1/none", "/v3/sandboxes", "/v1/../etc/passwd"])
def test_unknown_route_gives_the_flat_error(api, path):
    reply = api.get(path)
    error = reply.error(404, "not_found")
    assert (error["retryable"], error["details"]) == (False, {})
    assert reply.headers.get_content_type() == "application/json"


@pytest.mark.runtime_independent
def test_data_plane_gives_the_nested_error(server):
    reply = server.data_plane.get(f"/v1/sessions/{unknown_id('proc_')}/events")
    assert reply.data_plane_error(401, "unauthorized")["retryable"] is False


@pytest.mark.runtime_independent
def test_wrong_method_names_the_right_ones(api):
    reply = api.request("PUT", "/v1/sandboxes", SEED)
    reply.error(405, "invalid_request")
    assert {"GET", "POST"} <= set(reply.headers["Allow"].split(", "))


@pytest.mark.runtime_independent
def test_cors_is_off(api):
    headers = {"Origin": "https://example.com", "Access-Control-Request-Method": "GET"}
    for method in ("GET", "OPTIONS"):
        reply = api.request(method, "/v1/sandboxes", headers=headers)
        assert "Access-Control-Allow-Origin" not in reply.headers

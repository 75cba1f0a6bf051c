"""schemathesis on every operation of /openapi-full.json, with live ids.

tests/clients/schemathesis_hooks.py supplies those, and says what it holds back.
"""

import json
import os
import subprocess

import pytest

from harness import Json, Server, scaled
from harness.e2b import CLIENTS, client_environment
from harness.server import REPOSITORY

# With a number, that many of each kind, and the values at each limit too.
DEEP = os.environ.get("SCHEMATHESIS_EXAMPLES")
LIMIT = 7200 if DEEP else 600
# A container cannot be suspended. A 412 shows that the id was live.
NEEDS_A_VM = "POST /admin/api/v1/sandboxes/{sandbox_id}:force-suspend"
CONFIG = """
[checks]
enabled = false
not_a_server_error.enabled = true
status_code_conformance.enabled = true
content_type_conformance.enabled = true
response_headers_conformance.enabled = true
response_schema_conformance.enabled = true

# A WebSocket's 101 would count as a server error. The test itself looks for real ones.
[[operations]]
include-path-regex = "/attach$"
checks.not_a_server_error.enabled = false

# These never end, so their first event has to do.
[[operations]]
include-path-regex = "(metrics-stream|lifecycle-events)$"
max-stream-events = 1
"""

pytestmark = [pytest.mark.runtime_independent, pytest.mark.timeout(LIMIT)]


def with_whole_events(node: Json) -> Json:
    """The document gives the schema of an event's data, and schemathesis wants the event's."""
    if not isinstance(node, dict):
        return node
    out = {key: with_whole_events(value) for key, value in node.items()}
    if stream := out.get("text/event-stream"):
        data = {"contentMediaType": "application/json", "contentSchema": stream["schema"]}
        stream["schema"] = {"type": "object", "required": ["data"], "properties": {"data": data}}
    return out


def on_one_origin(document: Json) -> Json:
    """Puts each path's own prefix in front of it, since a run has a single base URL."""
    servers = document.pop("servers")
    paths = document["paths"].items()
    whole = {
        item.pop("servers", servers)[0]["url"].rstrip("/") + path: item for path, item in paths
    }
    return {**document, "paths": whole}


@pytest.fixture(scope="module")
def own_server():
    runtime = {"BERTH_ENABLE_RUNTIME": "container", "BERTH_DEFAULT_RUNTIME": "container"}
    with Server(env=runtime) as server:
        yield server


@pytest.fixture
def document(own_server):
    return on_one_origin(with_whole_events(own_server.api.get("/openapi-full.json").expect(200)))


def run_schemathesis(server, document, tmp_path):
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    variables = {
        "SPACE_API_URL": server.api.url,
        "LOGIN_TOKEN": server.log_in().token,
        "REPLIES": str(tmp_path / "replies"),
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": f"{REPOSITORY}/tests:{REPOSITORY}/tests/clients",
        "SCHEMATHESIS_HOOKS": "schemathesis_hooks",
    }
    options = {
        "url": server.api.url,
        "phases": "examples,coverage,fuzzing" if DEEP else "fuzzing",
        "max-examples": DEEP or 6,
        "seed": os.environ.get("SCHEMATHESIS_SEED", 1),
        "generation-database": "none",
        "generation-with-security-parameters": "false",
        "suppress-health-check": "all",
        "request-timeout": scaled(120),
        "warnings": "off",
    }
    command = [CLIENTS / "schemathesis/bin/python", "-m", "schemathesis.cli", "run", "openapi.json"]
    command += ["--no-shrink", "--continue-on-failure", "--no-color"]
    return subprocess.run(
        [*command, *(f"--{name}={value}" for name, value in options.items())],
        env=client_environment(variables, tmp_path),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=scaled(LIMIT),
    )


def test_no_reply_is_a_server_error_or_breaks_the_document(own_server, document, tmp_path):
    done = run_schemathesis(own_server, document, tmp_path)
    print(done.stdout, done.stderr)
    assert done.returncode == 0

    replies = list(map(json.loads, (tmp_path / "replies").read_text().splitlines()))
    operations = {
        f"{method.upper()} {path}"
        for path, item in document["paths"].items()
        for method in item.keys() - {"parameters"}
    }
    assert [reply for reply in replies if reply[1] >= 500] == []
    of_a_node = {label for label in operations if "{node_id}" in label}
    succeeded = {label for label, status in replies if status < 300}
    assert operations - succeeded == {NEEDS_A_VM, *of_a_node}
    assert [NEEDS_A_VM, 412] in replies


def test_a_false_document_is_found_out(own_server, document, tmp_path):
    def replying(path, status="200", **reply):
        item = document["paths"][path]
        responses = {status: {"description": "Not so.", **reply}}
        return {path: {**item, "get": {**item["get"], "responses": responses}}}

    lacking = {"schema": {"type": "object", "required": ["absent"]}}
    events = with_whole_events({"text/event-stream": lacking})
    document["paths"] = {
        **replying("/healthz", "201"),
        **replying("/readyz", content={"image/png": {}}),
        **replying("/llms.txt", headers={"Absent": {"required": True, "schema": {}}}),
        **replying("/auth/v1/me", content={"application/json": lacking}),
        **replying("/v1/sessions/{session_id}/events", content=events),
    }
    said = run_schemathesis(own_server, document, tmp_path).stdout
    for finding in (
        "Undocumented status code",
        "image/png",
        "Missing required response headers",
        "Response violates schema",
        "SSE event payload violates content schema",
    ):
        assert finding in said, said

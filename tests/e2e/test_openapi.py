"""The OpenAPI documents are valid, and true of real replies.

tests/unit/api/test_documents.c holds the full document against the route table.
"""

import json
import re
from urllib.parse import urlencode

import pytest
from contract import FOREVER, NO_SUCH_TEMPLATE, SEED, unknown_id
from egress_support import credential_rule, injecting
from jsonschema import Draft202012Validator, ValidationError
from lifecycle_support import fullest
from openapi_spec_validator import validate
from template_support import base_image, layout_archive, new_name

from harness import Client, Json, SessionSocket, can, new_key

S = "/sandboxes/{sandbox_id}"
SUPPORTED = {
    "POST /sandboxes",
    "GET /sandboxes",
    f"GET {S}",
    f"DELETE {S}",
    f"POST {S}:pause",
    f"POST {S}:suspend",
    f"POST {S}:wake",
    "GET /operations/{operation_id}",
    f"POST {S}/commands",
    "GET /sessions/{session_id}/events",
    f"GET {S}/processes",
    f"GET {S}/processes/{{process_id}}",
    f"POST {S}/processes/{{process_id}}:kill",
    f"POST {S}/processes/{{process_id}}:signal",
}
TIERS = {
    "/openapi-m1.json": {"supported"},
    "/openapi.json": {"supported", "incubating"},
    "/openapi-full.json": {"supported", "incubating", "hidden", "berth", "platform"},
}


@pytest.fixture(scope="module")
def full(server):
    return server.api.get("/openapi-full.json").expect(200)


def operations(document: Json) -> dict[str, Json]:
    return {
        f"{method.upper()} {path}": member
        for path, item in document["paths"].items()
        for method, member in item.items()
        if method not in ("parameters", "servers")
    }


@pytest.mark.runtime_independent
@pytest.mark.parametrize("path", TIERS)
def test_a_document_is_valid_and_has_its_tiers(api, full, path):
    document = api.get(path).expect(200)
    validate(document)
    assert document["info"]["version"] == "0.8.0"
    assert {each["x-tier"] for each in operations(document).values()} == TIERS[path]
    assert operations(document) == {
        line: each for line, each in operations(full).items() if each["x-tier"] in TIERS[path]
    }
    assert {line.split()[1] for line in operations(document)} == set(document["paths"])

    used = set(re.findall(r'"#/components/(\w+)/(\w+)"', json.dumps(document)))
    kinds = ("parameters", "responses", "schemas")
    assert used == {(kind, name) for kind in kinds for name in document["components"][kind]}


@pytest.mark.runtime_independent
def test_the_first_document_has_exactly_the_supported_operations(api):
    assert set(operations(api.get("/openapi-m1.json").expect(200))) == SUPPORTED


@pytest.mark.runtime_independent
@pytest.mark.parametrize("prefix", ["", "/api"])
def test_only_the_full_document_needs_a_token(api, full, prefix):
    anyone = api.with_token(None)
    for path in ("/llms.txt", "/openapi-m1.json", "/openapi.json"):
        reply = anyone.get(prefix + path)
        assert (reply.status, reply.body) == (200, api.get(path).body)
    anyone.get(f"{prefix}/openapi-full.json").error(401, "unauthorized")
    assert api.get(f"{prefix}/openapi-full.json").expect(200) == full


@pytest.mark.runtime_independent
def test_the_guide_names_only_real_routes(api, full):
    guide = api.get("/llms.txt").body.decode()
    assert guide.startswith("# Berth\n")
    named = {" ".join(found) for found in re.findall(r"`([A-Z]+) /v1(/\S+)`", guide)}
    linked = {f"GET {path}" for path in re.findall(r"\]\((/\S+)\)", guide)}
    assert named and linked and named | linked <= set(operations(full))


def closed(schema: Json, is_part: bool = False) -> Json:
    """The schema, refusing members that it does not name. A part is closed by what includes it."""
    if not isinstance(schema, dict):
        return schema
    out = dict(schema)
    if "properties" in out:
        out["properties"] = {name: closed(each) for name, each in out["properties"].items()}
    if "items" in out:
        out["items"] = closed(out["items"])
    for key in out.keys() & {"allOf", "anyOf", "oneOf"}:
        out[key] = [closed(each, is_part=key == "allOf") for each in out[key]]
    if not is_part and out.keys() & {"properties", "$ref", "allOf"}:
        out["unevaluatedProperties"] = False
    return out


class Tour:
    """Calls operations by their ids, and holds each request and reply to the document."""

    def __init__(self, document: Json, api: Client) -> None:
        self.document = document
        self.api = api
        self.ids: dict[str, str] = {}  # the paths' parameters
        self.lines = {each["operationId"]: line for line, each in operations(document).items()}
        self.unvisited = set(self.lines)
        schemas = document["components"]["schemas"]
        self.schemas = {name: closed(schema, is_part=True) for name, schema in schemas.items()}

    def check(self, value: Json, schema: Json) -> None:
        whole = {**closed(schema), "components": {"schemas": self.schemas}}
        formats = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator(whole, format_checker=formats).validate(value)

    def resolve(self, part: Json) -> Json:
        if "$ref" not in part:
            return part
        kind, name = part["$ref"].split("/")[2:]
        return self.document["components"][kind][name]

    def prepare(self, name: str) -> tuple[Json, str, str, bool]:
        """The operation, its method and path, and whether it is documented to need a key."""
        method, pattern = self.lines[name].split()
        item = self.document["paths"][pattern]
        operation = item[method.lower()]
        prefix = item.get("servers", self.document["servers"])[0]["url"].rstrip("/")
        names = {self.resolve(each)["name"] for each in operation.get("parameters", [])}
        return operation, method, prefix + pattern.format(**self.ids), "Idempotency-Key" in names

    def call(
        self,
        name: str,
        body: Json = None,
        token: str | None = None,
        fails: int = 0,
        query: Json = None,
    ) -> Json:
        operation, method, path, key = self.prepare(name)
        path += f"?{urlencode(query)}" if query else ""
        if body is None:
            assert fails or not operation.get("requestBody", {}).get("required"), name
        elif not isinstance(body, bytes):
            self.check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        api = self.api.with_token(token) if token else self.api
        reply = api.request(method, path, body, key=key, wait=120)
        assert reply.status == fails if fails else reply.status < 300, (name, reply)

        response = self.resolve(operation["responses"]["default" if fails else str(reply.status)])
        if not fails:
            self.unvisited.discard(name)
        for header, described in response.get("headers", {}).items():
            self.check(reply.headers[header], described["schema"])
        if "content" not in response:
            assert reply.body == b"", name
            return None
        media_type = reply.headers.get_content_type()
        value = reply.json if media_type == "application/json" else reply.body.decode()
        self.check(value, response["content"][media_type].get("schema", {}))
        return value

    def operate(self, name: str, body: Json = None, state: str = "succeeded") -> Json:
        operation = self.call(name, body)["operation"]
        assert operation["state"] == state, operation
        self.ids.update(operation_id=operation["id"], sandbox_id=operation["target_id"])
        return operation["result"]

    def open(self, name: str, body: Json = None, token: str | None = None, after: str = ""):
        """Opens a stream now, and gives its events, each checked as it is read."""
        operation, method, path, key = self.prepare(name)
        api = self.api.with_token(token) if token else self.api
        stream = api.stream(method, path, body, key=key, headers={"Last-Event-ID": after or None})
        content = self.resolve(operation["responses"][str(stream.status)])["content"]

        def events():
            with stream:
                for event in stream:
                    self.check(event.data, content["text/event-stream"]["schema"])
                    self.unvisited.discard(name)
                    yield event

        return events()

    def start(self, argv: list[str]):
        events = self.open("createCommand", {"command": argv})
        started = next(event for event in events if event.type == "process_started")
        self.ids["process_id"] = started.data["process_id"]
        return events


def types(events) -> set[str]:
    return {event.type for event in events}


def visit_platform(tour: Tour, credentials: Json) -> None:
    for name in ("getHealth", "getReadiness", "getGuide", "getCaller", "getCluster", "getUsage"):
        tour.call(name)
    for name in ("getSupportedDocument", "getDocument", "getFullDocument"):
        tour.call(name)
    admin = tour.call("logIn", {key: credentials[key] for key in ("email", "password")})["token"]
    tour.ids["org_id"] = tour.call("createOrganization", {"name": new_key()}, admin)["id"]
    user = tour.call("createUser", {"email": f"{new_key()}@example.com"}, admin)
    wanted = {"name": "tour", "allowed_surfaces": ["native"], "user_id": user["id"]}
    tour.ids["key_id"] = tour.call("createApiKey", wanted, admin)["api_key"]["id"]
    for name in ("listOrganizations", "getOrganization", "listUsers", "revokeApiKey"):
        tour.call(name, token=admin)
    tour.call("listApiKeys", token=admin)
    tour.ids["user_id"] = user["id"]
    tour.call("updateOrganization", {"name": "Tour", "disabled": False}, admin)
    tour.call("updateUser", {"display_name": "Tour", "password": "first password"}, admin)
    tour.call("setUserRole", {"role": "admin"}, admin)
    visit_own_organization(tour, {"email": user["email"], "password": "first password"})
    tour.ids["user_id"] = user["id"]
    for name in ("getClusterAsOperator", "listRoutes", "listAuditEvents", "getUser"):
        assert tour.call(name, token=admin)
    for name in ("Organization", "User"):
        tour.call(f"set{name}Quota", {"sandboxes": 1, "share": 50}, admin)
        assert tour.call(f"get{name}Usage", token=admin)["quota"] == tour.call(
            f"get{name}Quota", token=admin
        )
    tour.call("deleteUser", token=admin)
    tour.call("logOut", token=admin)


def visit_own_organization(tour: Tour, login: Json) -> None:
    token = tour.call("logIn", login)["token"]
    change = {"current_password": login["password"], "password": "second password"}
    tour.call("changePassword", change, token)
    wanted = {"name": "tour", "allowed_surfaces": ["ecw"], "expires_at": "2200-01-01T00:00:00Z"}
    key = tour.call("createOwnApiKey", {**wanted, "federation": True}, token)["api_key"]
    user = tour.call("createOwnUser", {"email": f"{new_key()}@example.com"}, token)
    tour.ids.update(key_id=key["id"], user_id=user["id"])
    tour.call("updateOwnUser", {"role": "admin"}, token)
    for name in ("listOwnApiKeys", "listOwnUsers", "listOwnAuditEvents"):
        assert tour.call(name, token=token)
    tour.call("revokeOwnApiKey", token=token)
    tour.call("deleteOwnUser", token=token)


def visit_commands(tour: Tour) -> None:
    script = ["sh", "-c", "echo out; echo err >&2"]
    wanted = {"command": script, "cwd": "/", "env": {"A": "b"}, "user": "root", "timeout": "1.5m"}
    command = tour.call("createCommand", wanted)
    tour.ids.update(session_id=command["session_id"], command_id=command["session_id"])
    events = tour.open("followCommand", token=command["attach"]["token"], after="7")
    assert types(events) >= {"resync_required", "stdout", "stderr", "process_exited", "closed"}
    tour.call("getCommand")
    assert tour.call("getCommandOutput") == "out\n"

    for name, body in {"signalProcess": {"signal": 15}, "killProcess": None}.items():
        events = tour.start(FOREVER)
        assert tour.call("listProcesses")["data"] and tour.call("listCommands")["data"]
        tour.call(name, body)
        assert "process_exited" in types(events)
        assert tour.call("getProcess")["signal"]


def visit_sessions(tour: Tour) -> None:
    tour.call("createProcessSession", {"command": ["true"], "stdin": True})
    terminal = tour.call("createTerminalSession", {"size": {"cols": 100, "rows": 30}})
    tour.ids["session_id"] = terminal["id"]
    with SessionSocket(tour.api, tour.prepare("attachSession")[2], terminal["attach"]["token"]):
        tour.unvisited.discard("attachSession")
    assert tour.call("listSessions")["data"][0]["id"] == tour.call("getSession")["id"]
    assert tour.call("revokeSession")["state"] == "revoked"


def visit_files(tour: Tour) -> None:
    directory, file = {"path": "/tmp/tour"}, {"path": "/tmp/tour/a"}
    tour.call("makeDirectory", directory)
    tour.call("enableChanges", {"roots": ["/tmp/tour"], "exclude_globs": ["*.o"]})
    watch = tour.call("createWatchSession", {**directory, "recursive": True})
    tour.ids["session_id"] = watch["id"]
    events = tour.open("followCommand", token=watch["attach"]["token"])
    tour.call("writeFile", {**file, "data_base64": "YQ=="})
    tour.call("writeFiles", {"entries": [{**file, "data_base64": "Yg==", "append": True}]})
    assert tour.call("readFile", {**file, "length": 9}) == "ab"
    assert tour.call("uploadFile", b"c", query=file) and tour.call("downloadFile", query=file)
    archive = tour.call("downloadArchive", query=directory).encode()
    tour.call("uploadArchive", archive, query=directory)
    tour.call("renameFile", {"old_path": "/tmp/tour/a", "new_path": "/tmp/tour/b"})
    assert tour.call("statFile", directory) and tour.call("listFiles", directory)["entries"]
    assert tour.call("listChanges", {"window_seconds": 3600})["files"]
    tour.call("disableChanges")
    tour.call("removeFile", {**directory, "recursive": True})
    assert types(events) == {"attached", "file_event", "closed"}


def visit_ports(tour: Tour) -> None:
    tour.ids["port"] = "8000"
    tour.call("openPort", {"protocol": "tcp", "visibility": "public"})
    tour.call("createPortSession", {"port": 8000, "protocol": "http"})
    tour.call("createProtocolSession", {"port": 9222, "protocol": "cdp"})
    assert tour.call("listPorts")["exposures"]
    tour.call("closePort")


def visit_snapshots(tour: Tour) -> None:
    for scope, wanted in {"Sandbox": fullest(label="tour"), "": {"memory": False}}.items():
        tour.ids["snapshot_id"] = tour.operate("checkpointSandbox", wanted)["snapshot_id"]
        assert tour.call(f"list{scope}Snapshots")["data"]
        tour.call(f"get{scope}Snapshot")
        assert tour.call("getRecord")["retained"]["snapshots"]
        if "label" in wanted:
            tour.operate("rollbackSandbox", {"snapshot_name": "tour", "auto_restart": True})
        tour.call(f"delete{scope}Snapshot")

    (child,) = tour.operate("forkSandbox", fullest(count=1, idle_timeout="1h"))["results"]
    assert any(each["parent_id"] for each in tour.call("listSandboxes")["data"])
    tour.api.operate("DELETE", f"/v1/sandboxes/{child['sandbox_id']}")


def visit_lifecycle(tour: Tour) -> None:
    tour.call("setSandboxTimeout", {"timeout": "2h"})
    policy = {
        "wake": {"on": ["command"]},
        "condition_sets": {"idle": {"kind": "inactivity", "activity_source": "access"}},
        "stages": [{"condition_set": "idle", "at": "1h", "action": "pause"}],
    }
    tour.operate("updateSandbox", {"auto_lifecycle": {"mode": "set", "policy": policy}})
    tour.operate("enableSnapshots")
    tour.operate("disableSnapshots")
    for action in ("pause", "resume", "pause", "wake", "wake"):
        tour.operate(f"{action}Sandbox")
        tour.call("getSandbox")
    tour.operate("suspendSandbox", state="succeeded" if can("saved_memory") else "failed")
    tour.call("getSandbox")
    tour.operate("restoreSandbox")

    tour.call("getStats")
    metrics, command = tour.open("followStats"), tour.start(FOREVER)
    tour.operate("stopSandbox")
    assert types(metrics) == {"metrics", "error"} and "error" in types(command)
    tour.call("getStats", fails=409)
    tour.operate("startSandbox")
    tour.operate("killSandbox")


def visit_egress(tour: Tour, admin_token: str) -> None:
    body = {"provider": "local", "request_id": new_key(), "value": "a"}
    reference = tour.call("createCredentialReference", body)["credential_reference_id"]
    tour.ids["credential_reference_id"] = reference
    assert tour.call("listCredentialReferences")["data"]
    tour.call("getCredentialReference")
    tour.call("updateCredentialReference", {"value": "b"})

    exempt = [{"ip": "192.0.2.1", "ports": [443]}]
    wanted = injecting(credential_rule(reference), tls_interception_exemptions=exempt)
    tour.operate("updateSandbox", {"network_policy": {"mode": "set", "policy": wanted}})
    assert tour.call("getNetworkPolicy")["effective"]["credential_rules"]
    list(tour.start(["curl", "http://denied.example.com"]))
    assert tour.call("listNetworkEvents")["data"]
    tour.operate("updateSandbox", {"network_policy": {"mode": "inherit_template_default"}})
    tour.call("deleteCredentialReference")

    tour.ids["name"] = tour.call("listEgressProfiles")["data"][0]["name"]
    tour.call("applyEgressProfile", token=admin_token)
    tour.call("setEgressCeiling", {"default_action": "allow"}, token=admin_token)
    tour.call("getEgressCeiling", token=admin_token)
    tour.call("deleteEgressCeiling", token=admin_token)


def visit_as_operator(tour: Tour, token: str) -> None:
    assert (
        tour.call("getAnySandbox", token=token)
        in tour.call("listAllSandboxes", token=token)["data"]
    )
    tour.call("forceSuspendSandbox", token=token, fails=0 if can("saved_memory") else 412)
    tour.unvisited.discard("forceSuspendSandbox")
    tour.operate("wakeSandbox")
    for verb in ("Stop", "Kill", "Delete"):
        tour.call(f"force{verb}Sandbox", token=token)


def visit_nodes(tour: Tour, token: str) -> None:
    """A single host has none, and no node here is lost."""
    nodes = tour.call("listNodes", token=token)
    tour.ids["node_id"] = nodes[0]["id"] if nodes else new_key()
    for verb in ("get", "cordon", "uncordon", "drain", "undrain", "terminate"):
        refusal = 404 if not nodes else 409 if verb == "terminate" else 0
        tour.call(f"{verb}Node", token=token, fails=refusal)
        tour.unvisited.discard(f"{verb}Node")


def visit_templates(tour: Tour) -> None:
    tour.ids.update(name=new_name(), tag="other")
    uploaded = tour.call("uploadForBuild", layout_archive(base_image()))
    defaults = {"idle_timeout": "60s", "network_policy": injecting()}
    body = {"tags": [tour.ids["name"]], "defaults": defaults, **uploaded}
    tour.ids["build_id"] = tour.call("startBuild", body)["id"]
    tour.ids["digest"] = tour.call("getBuild")["content_hash"].removeprefix("sha256:")
    assert tour.call("readBuildLog")["text"] and tour.call("cancelBuild")["state"] == "succeeded"
    assert tour.call("listBuilds")["data"] and tour.call("listTemplates")["data"]
    tour.call("setTemplateTag", {"source": "seed"})
    tour.call("setTemplatePool", {"size": 0})
    tour.call("deleteTemplateRelease")
    assert len(tour.call("getTemplate")["variants"]) == 1
    tour.call("deleteTemplateTag")
    tour.call("setTemplateTag", {"source": "seed"})
    tour.call("deleteTemplate")
    tour.call("pruneTemplates")


@pytest.mark.lengthy
def test_real_replies_of_every_operation_fit_the_document(server, full):
    tour = Tour(full, server.api)
    visit_platform(tour, server.credentials)
    assert tour.call("listRuntimes")["data"]
    visit_templates(tour)
    with server.create(template="code-interpreter-v1") as interpreting:
        tour.ids["sandbox_id"] = interpreting.id
        assert '"42"' in tour.call("runCode", {"code": "6 * 7", "language": "python"})

    with server.create() as forced:
        tour.ids["sandbox_id"] = forced.id
        visit_as_operator(tour, server.log_in().token)
    visit_nodes(tour, server.log_in().token)

    tour.operate("createSandbox", NO_SUCH_TEMPLATE, "failed")
    assert tour.call("getSandbox")["failure_code"]
    tour.operate("deleteSandbox")

    network = {"egress": {"default_action": "deny", "deny": [{"domain": "example.com"}]}}
    metadata = {"text": "a", "number": 1, "flag": True}
    tour.operate("createSandbox", {**SEED, "metadata": metadata, "network_policy": network})
    with server.sandbox(tour.ids["sandbox_id"]):
        tour.call("getOperation")
        assert tour.call("listOperationEvents")["data"]
        assert "operation.completed" in types(tour.open("listOperationEvents"))
        lifecycle = tour.open("followLifecycle")
        visit_commands(tour)
        visit_sessions(tour)
        visit_files(tour)
        visit_ports(tour)
        visit_egress(tour, server.log_in().token)
        visit_snapshots(tour)
        visit_lifecycle(tour)
        tour.operate("deleteSandbox")
    assert "operation.completed" in types(lifecycle)
    assert tour.call("getRecord")["commands"]
    assert not tour.unvisited


@pytest.mark.runtime_independent
def test_each_operation_fails_in_its_documented_shape(api, full):
    tour = Tour(full, api)
    tour.ids = {name: unknown_id("proc_") for name in full["components"]["parameters"]}
    for each in operations(full).values():
        if each.get("security") != []:
            is_attach = each.get("security") == [{"attach": []}]
            tour.call(each["operationId"], token="dpt_" * is_attach + "0" * 64, fails=401)
    tour.call("logIn", {"email": "nobody@example.com", "password": "wrong"}, fails=401)


@pytest.mark.runtime_independent
def test_the_check_notices_a_member_too_many_or_too_few(full, shared_sandbox):
    tour, real = Tour(full, shared_sandbox.api), shared_sandbox.get()
    schema = {"$ref": "#/components/schemas/Sandbox"}
    tour.check(real, schema)
    for wrong in (
        {**real, "extra": 1},
        {**real, "isolation": {**real["isolation"], "extra": 1}},
        {name: value for name, value in real.items() if name != "name"},
        {**real, "created_at": "yesterday"},
    ):
        with pytest.raises(ValidationError):
            tour.check(wrong, schema)

"""Aims schemathesis's requests at live objects, and notes each reply's status in $REPLIES.

Generated ids name nothing, and few generated bodies get past the first check. So an operation's
requests take turns: a plain one that must work, that with one generated member, the generated one
with live ids, and the generated one as it is.
"""

import collections
import json
import os
import re

import schemathesis
from live_objects import ADMIN, ARCHIVE, DOCKERFILE, FILE, PASSWORD, Live, unique

from harness import Json, new_key

TURNS = ("plain", "mixed", "aimed", "mixed", "aimed", "untouched")
S = "/v1/sandboxes/{sandbox_id}"
ENDS_A_LOGIN = ("DELETE /auth/v1/session", "PUT /auth/v1/password")
VM_RUNTIMES = ("fc", "firecracker", "qemu")
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
live = Live()
turns_taken = collections.Counter()


def key_request(**more: str) -> Json:
    return {"name": "a", "allowed_surfaces": ["native"], **more}


# By the end of the path. The first that fits counts, and otherwise the body is {}.
PLAIN_BODIES = {
    "/v1/sandboxes": lambda: {"template": "seed:latest"},
    S: lambda: {"metadata": {"a": "b"}},
    ":set_timeout": lambda: {"timeout": "1h"},
    ":checkpoint|:fork": lambda: {"memory": False},
    ":rollback": lambda: {"snapshot_name": live["snapshot_id"]},
    ":run_code": lambda: {"code": "echo 1", "language": "bash"},
    "/commands|/process-sessions": lambda: {"command": ["echo", "1"]},
    ":signal": lambda: {"signal": 15},
    "files:stat": lambda: {"path": FILE},
    "files:read": lambda: {"path": FILE, "length": 9},
    "files:list|/file-watch-sessions": lambda: {"path": "/tmp/live"},
    "files:write": lambda: {"path": "new", "data_base64": "YQ=="},
    "files:write_batch": lambda: {"entries": [{"path": "new", "data_base64": "YQ=="}]},
    "files:mkdir|files:remove": lambda: {"path": "/tmp/directory"},
    "files:rename": lambda: {"old_path": FILE, "new_path": FILE},
    "files/content|files/archive|/template-uploads": lambda: ARCHIVE,
    "/port-sessions": lambda: {"port": 8000, "protocol": "http"},
    "/protocol-sessions": lambda: {"port": 8000, "protocol": "cdp"},
    "/credential-references": lambda: {"provider": "local", "request_id": unique(), "value": "a"},
    "{credential_reference_id}": lambda: {"value": "b"},
    "{tag}": lambda: {"source": "seed:latest"},
    "/pool": lambda: {"size": 0},
    "/template-builds": lambda: {"tags": [unique()], "dockerfile": DOCKERFILE},
    "/auth/v1/sessions": lambda: live["login"],
    "/password": lambda: {"current_password": PASSWORD, "password": f"{PASSWORD}!"},
    "/orgs|{org_id}": lambda: {"name": unique()},
    "/egress-ceiling": lambda: {"default_action": "deny"},
    "/users": lambda: {"email": f"{unique()}@example.com"},
    "{user_id}": lambda: {"display_name": "a"},
    "/role": lambda: {"role": "member"},
    "/auth/v1/api-keys": key_request,
    "/api-keys": lambda: key_request(user_id=live["member_id"]),
}


def plain_body(path: str) -> Json:
    fitting = (make for ends, make in PLAIN_BODIES.items() if path.endswith(tuple(ends.split("|"))))
    return next(fitting, dict)()


def live_value(path: str, name: str) -> Json:
    if path.startswith(f"{ADMIN}/egress-profiles"):
        return "pip"
    if path.endswith(":run_code"):
        return live["interpreter_id"]
    return live["own_key_id" if path == "/auth/v1/api-keys/{key_id}" else name]


def token_for(label: str) -> str:
    if label.startswith("GET /v1/sessions/"):
        return live.attach_token()
    return live["spare_token"] if label in ENDS_A_LOGIN else live.api.token


def aim(case: schemathesis.Case, turn: str, number: int) -> None:
    path, has_body = case.operation.path, bool(case.operation.body)
    case.path_parameters = {name: live_value(path, name) for name in re.findall(r"{(\w+)}", path)}
    if turn == "plain":
        case.headers, case.query = {}, {}
    if turn == "plain" or "Idempotency-Key" in case.headers:
        case.headers["Idempotency-Key"] = new_key()
    if path.endswith("/attach"):
        case.headers.update(UPGRADE)
    if path.endswith(":prune"):
        live.await_builds()
    # Past the last event, this stream would be silent for ever.
    if (
        path.endswith("/lifecycle-events")
        and case.headers.get("Last-Event-ID", "").strip().isdigit()
    ):
        case.headers["Last-Event-ID"] = "1"
    if turn == "aimed":
        return
    if "/files/" in path:
        case.query["path"] = FILE if path.endswith("content") else "/tmp/live"
    if number % len(TURNS) == 1 and path.endswith(("/commands", "/events")):
        case.headers["Accept"] = "text/event-stream"
    if has_body:
        generated, case.body = case.body, plain_body(path)
        case.media_type = case.operation.body[0].media_type
        if turn == "mixed" and isinstance(generated, dict) and isinstance(case.body, dict):
            members = list(generated.items())
            case.body = {**case.body, **dict(members[number % max(len(members), 1) :][:1])}


def mend_the_rest(case: schemathesis.Case) -> None:
    """Such a case tries one limit, which the server sees only if all else is in order."""
    tried = case.meta.phase.data
    if tried.parameter != "X-Space-Egress-Profiles":
        case.headers.pop("X-Space-Egress-Profiles", None)
    if isinstance(case.body, dict) and isinstance(plain := plain_body(case.operation.path), dict):
        words = set(re.findall(r"\w+", f"{tried.description} {tried.location}"))
        case.body = {
            **{name: value for name, value in plain.items() if name not in words},
            **{name: value for name, value in case.body.items() if name in words},
        }


def restrain(case: schemathesis.Case) -> None:
    """No request may boot a VM, start a thousand sandboxes or name a host to pull from."""
    if not isinstance(case.body, dict):
        return
    body = case.body = dict(case.body)
    for name in body.keys() & {"count", "size"}:
        if type(body[name]) in (int, float) and 2 < body[name] <= 1024:
            body[name] = 2
    if body.get("runtime") in VM_RUNTIMES:
        body["runtime"] = "container"
    if isinstance(builder := body.get("builder"), dict) and builder.get("runtime") in VM_RUNTIMES:
        body["builder"] = {**builder, "runtime": "container"}
    if isinstance(body.get("image"), str):
        del body["image"]
    if isinstance(body.get("dockerfile"), str):
        body["dockerfile"] = DOCKERFILE


@schemathesis.hook
def before_call(context, case, kwargs):
    label = case.operation.label
    number = turns_taken[label]
    if case.method.upper() != case.operation.method.upper():
        turn = "untouched"  # with live ids, it would be another operation on them
    elif case.meta.phase.name == "coverage":
        turn = "aimed"
        mend_the_rest(case)
    else:
        turn = TURNS[number % len(TURNS)]
        turns_taken[label] += 1
    if turn != "untouched":
        aim(case, turn, number)
    restrain(case)
    case.headers["Authorization"] = f"Bearer {token_for(label)}"


def forget_what_is_used_up(method: str, path: str) -> None:
    if f"{method} {path}" in ENDS_A_LOGIN:
        live.drop("login", "spare_token")
    elif path.endswith((":run_code", "-sessions", "/commands", "/open", "/close")):
        pass
    elif path.startswith("/v1/templates"):
        if method == "PUT":
            live.api.delete(f"/v1/templates/{live['name']}")  # with its pool
        live.drop("template", "name", "digest")
    elif re.search(r"\{(snapshot|process|session|credential_reference|user|key)_id\}", path):
        live.drop(*re.findall(r"{(\w+)}", path)[-1:], "own_key_id")
    elif path.endswith("{org_id}"):
        live.drop("org_id", "member_id", "key_id")
    elif "/sandboxes" in path and ("/files" not in path or path.endswith((":remove", ":rename"))):
        live.drop_sandboxes()


@schemathesis.hook
def after_call(context, case, response):
    with open(os.environ["REPLIES"], "a") as replies:
        print(json.dumps([case.operation.label, response.status_code]), file=replies)
    if response.status_code // 100 == 2 and case.method.upper() not in ("GET", "HEAD"):
        forget_what_is_used_up(case.method.upper(), case.operation.path)

"""Who may call each route, by the manual and not by the server's tables, and what to send it.

test_access.py fails for a route that no line of AUDIENCES covers, for a path parameter that World
cannot fill, and for a route that refuses the default request of those who may call it.
"""

import re
from collections.abc import Iterable
from typing import TypeVar

from account_support import PASSWORD
from contract import FOREVER, SEED

from harness import Json, can

T = TypeVar("T")

CALLERS = (
    "nobody", "revoked key", "attach token",
    "member's key", "member", "admin's key", "admin",
    "outsider's key", "outsider", "operator's key", "operator",
)  # fmt: skip
KEYS = tuple(name for name in CALLERS[3:] if name.endswith("key"))
LOGINS = tuple(name for name in CALLERS[3:] if name not in KEYS)
OTHER_ORGANIZATIONS = ("outsider's key", "outsider", "operator's key", "operator")

# Whom each audience lets in, the least trusted first; and what other known callers get. Nobody, a
# revoked key and an attach token get 401 unless they are let in.
LETS_IN = {
    "anyone": (CALLERS, None),
    "key or login": (CALLERS[3:], None),
    "key": (KEYS, 401),
    "login": (LOGINS, 403),
    "admin": (("admin", "outsider", "operator"), 403),
    "operator": (("operator",), 403),
    "managing organization": (("operator's key", "operator"), 403),
    "session": (("attach token",), 400),
    "signed link": ((), 401),
}

# In each table the first pattern that fits all of "METHOD PATH" counts. The prefixes /api and
# /e2b/api are taken off first.
AUDIENCES = [
    (r"GET /(healthz|readyz|llms\.txt|openapi(-m1)?\.json)", "anyone"),
    (r"GET /(console(/.*)?)?", "anyone"),
    (r"GET /metrics", "managing organization"),
    (r"GET /openapi-full\.json", "key or login"),
    (r"POST /auth/v1/sessions", "anyone"),
    (r"GET /auth/v1/(me|cluster)|DELETE /auth/v1/session", "key or login"),
    (r"\w+ /auth/v1/(password|api-keys.*)", "login"),
    (r"\w+ /auth/v1/(users.*|audit-events)", "admin"),
    (r"\w+ /admin/api/v1/.*", "operator"),
    (r"GET /v1/sessions/.*", "session"),
    (r"\w+ /v1/.*", "key or login"),
    (r"PUT /templates/{name}/files/{hash}", "signed link"),
    (r"\w+ /(volumes|volumecontent|secrets|teams)\b.*", "anyone"),
    (r"\w+ (/v2|/v3)?/(sandboxes|snapshots|templates)\b.*", "key"),
]

FILE = {"path": "/etc/passwd"}
SCRATCH = {"path": "/tmp/{fresh}"}
KEY = {"name": "a", "allowed_surfaces": ["native"]}
# A body that is good enough for a caller who is let in, so that only who asks decides the answer.
# Each {name} in it is filled like a path's.
BODIES: list[tuple[str, Json]] = [
    (r"GET .*", None),
    (r"POST /auth/v1/sessions", {"email": "{email}", "password": PASSWORD}),
    (r"PUT /auth/v1/password", {"current_password": PASSWORD, "password": PASSWORD}),
    (r"POST /auth/v1/api-keys", KEY),
    (r"POST .*/api-keys", {**KEY, "user_id": "{user_id}"}),
    (r"POST .*/users", {"email": "{fresh}@example.com"}),
    (r"PUT .*/role", {"role": "member"}),
    (r"POST .*/orgs", {"name": "{fresh}"}),
    (r"PUT .*/egress-ceiling", {"default_action": "allow"}),
    (r"POST /v1/sandboxes", SEED),
    (r"PATCH /v1/sandboxes/{sandbox_id}", {"network_policy": {"mode": "inherit_template_default"}}),
    (r".*:checkpoint|POST /sandboxes/.*/snapshots", {"memory": False}),
    (r".*:fork", {"count": 1, "memory": False}),
    (r".*:rollback", {"snapshot_name": "{snapshot_id}"}),
    (r".*:set_timeout", {"timeout": "1h"}),
    (r".*:run_code", {"code": "1"}),
    (r".*:signal", {"signal": 15}),
    (r"POST .*/(commands|process-sessions)", {"command": FOREVER}),
    (r".*files:stat", FILE),
    (r".*files:read", {**FILE, "length": 1}),
    (r".*files:list|.*file-watch-sessions", {"path": "/etc"}),
    (r".*files:write", {**SCRATCH, "data_base64": ""}),
    (r".*files:write_batch", {"entries": [{**SCRATCH, "data_base64": ""}]}),
    (r".*files:mkdir", SCRATCH),
    (r".*files:remove", {"path": "{file}"}),
    (r".*files:rename", {"old_path": "{file}", "new_path": "/tmp/{fresh}"}),
    (r".*files:changes_enable", {"roots": ["/tmp"]}),
    (r".*files:modified", {"window_seconds": 60}),
    (r"PUT .*/files/(content|archive)|.*/template-uploads", bytes(1024)),
    (r".*/port-sessions", {"port": 80, "protocol": "http"}),
    (r".*/protocol-sessions", {"port": 80, "protocol": "cdp"}),
    (r"POST .*-references", {"provider": "local", "request_id": "{fresh}", "value": "a"}),
    (r"PATCH /v1/credential-references/.*", {"value": "b"}),
    (r"PUT .*/tags/{tag}", {"source": "{name}"}),
    (r"PUT .*/pool", {"size": 0}),
    (r"POST /v1/template-builds", {"tags": ["{fresh}"], "upload_id": "{upload_id}"}),
    (r"POST (/v2)?/sandboxes", {"templateID": "seed", "timeout": 600}),
    (r"POST /sandboxes/.*/(timeout|fork)|.*/(connect|resume)", {"timeout": 3600}),
    (r"PATCH /v2/templates/{name}", {"public": False}),
    (r"POST /templates/tags", {"target": "{name}", "tags": ["other"]}),
    (r"DELETE /templates/tags", {"name": "{name}", "tags": ["default"]}),
    (r"POST /v3/templates", {"name": "{fresh}"}),
    (r"POST /v2/templates/.*/builds/.*", {"fromTemplate": "{name}", "steps": []}),
    (r"DELETE .*", None),
    (r".*", {}),
]  # fmt: skip

QUERIES = [
    (r"GET .*/files/content", "?path=/etc/passwd"),
    (r"GET .*/files/archive", "?path=/etc/apt"),
    (r"PUT .*/files/content", "?path=/tmp/{fresh}"),
    (r"PUT .*/files/archive", "?path=/tmp"),
    (r".*", ""),
]

# Where a parameter stands for something else than World's member of that name.
MEANINGS = [
    (r".*/egress-profiles/.*", {"name": "profile"}),
    (r"GET /templates/.*/files/.*", {"name": "fresh"}),
    (r"\w+ (/v2)?/templates/.*", {"build_id": "reservation"}),
    (r"\w+ (/v2)?/sandboxes/.*", {"sandbox_id": "bare_sandbox_id"}),
    (r"GET /console/.*", {"file": "fresh"}),
    (r".*", {}),
]

# What those who are let in get, where that is no success.
REFUSED_ANYWAY = [
    (r".*:{action}", 400),
    (r".*/nodes/{node_id}.*", 404),  # a single host has none
    (r"GET /console/{file}", 404),  # a build without Node has no files
    (r".*:run_code", 412),  # the template has no interpreter
    (r"\w+ /(volumes|volumecontent|secrets|teams)\b.*", 400),
    (r".*", None),
]

# These give an empty list for what is missing, and so for what is another organization's.
EMPTY_FOR_OUTSIDERS = r"GET /templates/{name}/builds"
# An outsider's own log names what they were refused.
REPEATS_REQUESTS = r"GET /auth/v1/audit-events"

# What is used up once the route has succeeded.
SPENDS = [
    (r"DELETE .*/sandboxes/{sandbox_id}|.*{sandbox_id}:kill", "sandbox_id"),
    (r".*[:/](force-\w+|pause|suspend|stop|rollback)", "sandbox_id"),
    (r"DELETE .*/{session_id}|.*/{process_id}:(kill|signal)", "command"),
    (r"DELETE .*/{snapshot_id}", "snapshot_id"),
    (r"DELETE .*/{credential_reference_id}", "credential_reference_id"),
    (r"DELETE .*/templates/.*", "name"),
    (r"DELETE .*/{key_id}", "key_id"),
    (r"DELETE .*/{user_id}", "user_id"),
    (r".*files:(remove|rename)", "file"),
    (r"POST /v1/template-builds", "upload_id"),
    (r"POST /v2/templates/.*/builds/.*", "reservation"),
    (r".*", None),
]  # fmt: skip


def look_up(table: Iterable[tuple[str, T]], line: str) -> T:
    for pattern, value in table:
        if re.fullmatch(pattern, line):
            return value
    raise AssertionError(f"say in access_rules.py who may call {line}")


def refusal_for_all(line: str) -> int | None:
    if line.endswith(":force-suspend") and not can("saved_memory"):
        return 412
    return look_up(REFUSED_ANYWAY, line)

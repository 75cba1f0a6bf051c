"""The E2B-compatible API on the wire: who gets in, and how it meets the native one's rules."""

import base64
import contextlib
import gzip
import json
import os
import signal
import subprocess
from datetime import timedelta

import pytest
from contract import moment
from e2b_support import Box, E2b, frame, frames, refusal
from egress_support import ELSEWHERE, GOOD, OTHER, policy, rules
from port_support import DOMAIN
from template_support import base_image, load

from harness import cache_dir, can, wait_until
from harness.internet import DECOY, SITE

independent = pytest.mark.runtime_independent
where_quick = pytest.mark.lacks("own_kernel")

ECHO_HEADERS = """
import http.server as h, socketserver
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Set-Cookie", "a=b"); self.end_headers()
        self.wfile.write(str(self.headers).encode())
server = socketserver.TCPServer(("127.0.0.1", 8000), Echo)
print("up", flush=True); server.serve_forever()
"""


@pytest.fixture(scope="module")
def e2b(e2b_server) -> E2b:
    return E2b(e2b_server)


@pytest.fixture(scope="module")
def box(e2b):
    with e2b.create(timeout=3600) as shared:
        yield shared


def echo_headers(box: Box) -> None:
    with box.native.start(["python3", "-c", ECHO_HEADERS])[1] as stream:
        stream.read_until_output(b"up")


@independent
@where_quick
def test_a_filtered_list_has_pages_in_both_orders(e2b):
    def listed(query: str) -> list[str]:
        found, token = [], ""
        while token is not None:
            reply = e2b.call("GET", f"/v2/sandboxes?limit=2&nextToken={token}&{query}")
            found += [each["sandboxID"] for each in reply.expect(200)]
            token = reply.headers["X-Next-Token"]
        return found

    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(e2b.create(metadata={"page": each})) for each in "aabaa"]
        wanted = [each.id for each in boxes[:2] + boxes[3:]]
        assert listed("metadata=page%3Da&order=asc") == wanted
        assert listed("metadata=page%3Da&state=running") == wanted[::-1]


@independent
def test_only_a_key_for_this_api_and_this_organization_gets_in(e2b, e2b_server, box):
    native_only = e2b_server.new_organization().token
    for key in ("e2b_", native_only, e2b_server.log_in().token, box.access["envdAccessToken"]):
        refusal(E2b(e2b_server, key).call("GET", box.path), 401)
    stranger = E2b(e2b_server, e2b_server.new_organization("ecw").token)
    snapshot = e2b.call("POST", f"{box.path}/snapshots", {"memory": False}).expect(201)[
        "snapshotID"
    ]
    assert stranger.call("GET", "/v2/sandboxes").expect(200) == []
    assert stranger.call("GET", "/snapshots").expect(200) == []
    refusal(stranger.try_create(templateID=snapshot), 404)
    refusal(stranger.call("DELETE", f"/templates/{snapshot}"), 404)
    routes = "GET , DELETE , GET /logs, GET /metrics, PUT /network, PUT /paused-retention, "
    routes += ", ".join(
        f"POST /{verb}" for verb in ("connect", "pause", "timeout", "fork", "snapshots")
    )
    for method, rest in (route.split(" ") for route in routes.split(", ")):
        refusal(stranger.call(method, box.path + rest, {"timeout": 1}), 404)
    assert e2b.call("GET", f"/e2b/api{box.path}").expect(200)["state"] == "running"
    e2b.call("DELETE", f"/templates/{snapshot}").expect(204)


@independent
def test_a_token_opens_one_sandbox_for_one_purpose(e2b, box):
    with e2b.create() as other:
        own, traffic = box.access["envdAccessToken"], box.access["trafficAccessToken"]
        named = {"E2b-Sandbox-Id": box.id}
        for token in (None, traffic, other.access["envdAccessToken"], own[:-1], e2b.key):
            headers = {**named, "X-Access-Token": token, "E2b-Traffic-Access-Token": traffic}
            refusal(e2b.http.get("/files?path=/etc/passwd", headers=headers), 401)
            refusal(e2b.http.post("/execute", {"code": "1"}, headers=headers), 401)
            listing = e2b.http.post("/process.Process/List", {}, headers=headers)
            assert listing.expect(401)["code"] == "unauthenticated"
        refusal(e2b.http.get("/contexts", headers=named), 401)
        refusal(e2b.http.get("/files?path=/etc/passwd&signature=v1_a"), 401)
        e2b.http.get("/health", headers=named).expect(204)
    assert "was not found" in refusal(other.envd("GET", "/health"), 502)
    assert "was not found" in refusal(other.envd("POST", "/process.Process/List", {}), 502)


@where_quick
def test_both_apis_have_the_same_sandboxes(e2b, e2b_server):
    with e2b_server.create(metadata={"n": 1}) as native, e2b.connect(native) as seen:
        assert seen.get()["metadata"] == {"n": "1"} and native.get()["idle_timeout"]
        assert seen.output("echo $E2B_SANDBOX_ID") == seen.id
        assert len(list(native.api.items(f"{native.path}/commands"))) == 1
        by_port = {"E2b-Sandbox-Id": seen.id, "E2b-Sandbox-Port": "8000"}
        refusal(e2b.http.get("/", headers=by_port), 403)
        # Nothing said that it may be deleted.
        e2b.call("POST", f"{seen.path}/timeout", {"timeout": 0}).expect(204)
        wait_until(lambda: native.state == "paused", "its timeout")
        (child,) = e2b.call("POST", f"{seen.path}/fork", {"timeout": 600}).expect(201)
        with e2b_server.sandbox(f"sbx_{child['sandboxID']}") as fork:
            assert fork.get()["parent_id"] == native.id
            assert child["sandbox"]["sandboxID"] == child["sandboxID"].replace("-", "")


def test_deadlines_tokens_and_pauses_outlast_the_server(start_server):
    server = start_server("--pool", "0")
    e2b = E2b(server)
    running, paused = e2b.create(timeout=3600), e2b.create(timeout=3600)
    e2b.call("POST", f"{paused.path}/pause").expect(204)
    assert paused.native.state == ("suspended" if can("saved_memory") else "paused")
    refusal(e2b.call("POST", f"{paused.path}/pause"), 409)
    end = running.get()["endAt"]
    # As after a reboot: what ran has lost its machine, and only an open run has a deadline.
    server.kill()
    for pid in server.vmm_pids():
        os.kill(pid, signal.SIGKILL)
    server.start()
    wait_until(lambda: running.get()["state"] == "paused", "the loss to show")
    assert running.get()["endAt"] == end and running.native.get()["expires_at"] == end
    assert paused.native.get()["expires_at"] is None
    refusal(e2b.call("POST", f"{running.path}/pause"), 409)
    assert running.native.get()["expires_at"] is None
    for each in (running, paused):
        e2b.call("POST", f"{each.path}/connect", {"timeout": 600}).expect(201)
        assert each.output("echo back") == "back"


@where_quick
def test_egress_is_public_unless_the_request_or_a_ceiling_says_less(e2b_server, internet):
    admin, key = e2b_server.log_in(), e2b_server.new_organization("ecw").token
    org = admin.get("/admin/api/v1/orgs").expect(200)[-1]
    e2b, everywhere = E2b(e2b_server, key), (GOOD, OTHER, ELSEWHERE)
    with e2b.create() as box:

        def under(network):
            e2b.call("PUT", f"{box.path}/network", network).expect(204)
            return box.reaches(*everywhere)

        assert box.reaches(*everywhere) == list(everywhere)
        assert under({"allow_internet_access": False}) == []
        assert box.get()["allowInternetAccess"] is False
        assert under({"denyOut": ["0.0.0.0/0"], "allowOut": [GOOD]}) == [GOOD]
        assert box.get()["network"]["allowOut"] == [GOOD]
        assert under({"denyOut": ["203.0.113.0/24"], "allowOut": [DECOY]}) == [ELSEWHERE]
        assert under({"denyOut": [DECOY]}) == [GOOD, OTHER]
        ceiling = rules(default="allow", deny=[SITE])
        admin.request("PUT", f"/admin/api/v1/orgs/{org['id']}/egress-ceiling", ceiling).expect(200)
        assert under({"allowOut": [SITE]}) == [ELSEWHERE]


@where_quick
def test_a_templates_own_policy_is_its_default(e2b, e2b_server, internet):
    name = (
        load(e2b_server.api, base_image(), defaults={"network_policy": policy(GOOD)}).succeed().tag
    )
    with e2b.create(templateID=name) as box:
        assert box.get()["network"]["allowOut"] == [GOOD]
    for restriction in ({"denyOut": [DECOY]}, {"allowOut": []}):
        refusal(e2b.try_create(templateID=name, network=restriction), 400)
    with e2b.create(templateID=name, network={"allowOut": ["0.0.0.0/0"]}) as box:
        assert box.get()["network"]["allowOut"] == ["0.0.0.0/0"]


@where_quick
def test_rules_add_headers_that_the_sandbox_never_sees(e2b, internet):
    added = {GOOD: [{"transform": {"headers": {"X-Key": "open sesame"}}}]}
    with e2b.create(network={"rules": added}) as box:
        assert box.output(f"curl -s https://{GOOD}/ https://{OTHER}/") == "servedserved"
        assert [seen.headers["X-Key"] for seen in internet.site.requests] == ["open sesame", None]
        record = box.native.api.get(f"{box.native.path}/record").body
        assert b"sesame" not in record + json.dumps(box.get()).encode()


@independent
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"iam": {"tokens": {"a": {}}}}, "does not have iam"),
        ({"templateID": "mcp-gateway"}, "does not have the MCP gateway"),
        ({"network": {"httpsPorts": [443]}}, "httpsPorts"),
        ({"network": {"rules": {"*.example.com": []}}}, "wildcards"),
        ({"network": {"allowOut": ["example.com"]}}, "needs 0.0.0.0/0"),
        ({"network": {"denyOut": ["example.com"]}}, "only addresses"),
        ({"network": {"maskRequestHost": "a\r\nB: c"}}, "maskRequestHost"),
        (
            {"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}},
            "autoResume",
        ),
        ({"timeout": -1}, "timeout"),
        ({"memoryMB": 1 << 30}, "memory_mib"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_create_that_cannot_be_honoured_names_the_cause(e2b, fields, words):
    assert words in refusal(e2b.try_create(**fields), 400)


@independent
def test_a_create_with_a_key_happens_once(e2b):
    body = {"templateID": "base"}
    with Box(e2b, e2b.call("POST", "/sandboxes", body, key="once").expect(201)) as first:
        assert e2b.call("POST", "/sandboxes", body, key="once").expect(201) == first.access


@independent
def test_a_broken_upload_leaves_the_old_file(box):
    path = "/files?path=kept"
    box.envd("POST", path, b"old", Content_Type="application/octet-stream").expect(200)
    part = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nnew'
    form = {"Content_Type": "multipart/form-data; boundary=b"}
    packed = gzip.compress(os.urandom(1 << 20))
    broken = [
        (part, form, "ends before"),
        (part + b"\r\n" + part + b"\r\n--b--", form, "only one file"),
        (part, {"Content_Type": "multipart/form-data"}, "boundary"),
        (packed[:-1], {"Content_Encoding": "gzip"}, "cut short"),
        (packed[:-8] + bytes(8), {"Content_Encoding": "gzip"}, "not valid gzip"),
        (b"new", {"Content_Encoding": "br"}, "gzip"),
        (b"new", {"X_Metadata_a": "x" * 5000}, "metadata"),
    ]
    for body, headers, words in broken:
        assert words in refusal(box.envd("POST", path, body, **headers), 400)
        assert box.envd("GET", path).body == b"old"
    twice = gzip.compress(part) + gzip.compress(b"er\r\n--b--\r\n")
    box.envd("POST", path, twice, Content_Encoding="gzip", **form).expect(200)
    assert box.envd("GET", path).body == b"newer"


@independent
def test_a_full_disk_is_507(e2b, e2b_server):
    with e2b_server.create(resources={"disk_mib": 16}) as native:
        assert "space" in refusal(
            e2b.connect(native).envd("POST", "/files?path=a", bytes(32 << 20)), 507
        )


@independent
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_argument"),
        (frame({})[:-1], "invalid_argument"),
        (b"\0\xff\xff\xff\xff", "resource_exhausted"),
        (b"\1" + frame({})[1:], "unimplemented"),
        (frame({"process": {"cmd": "/missing"}}), "invalid_argument"),
        (frame({"process": {"cmd": "true", "args": [1]}}), "invalid_argument"),
    ],
)
def test_a_broken_stream_ends_with_its_error(box, body, code):
    (end,) = box.stream("/process.Process/Start", body)
    assert end["error"]["code"] == code


@independent
def test_a_silent_stream_speaks_before_its_timeout(box):
    """Or an old client, whose reads have that timeout too, may give up first with its own error."""
    start = frame({"process": {"cmd": "sleep", "args": ["60"]}, "stdin": False})
    headers = {"Content_Type": "application/connect+json", "Connect_Timeout_Ms": "2000"}
    *events, end = frames(box.envd("POST", "/process.Process/Start", start, **headers).body)
    assert {"event": {"keepalive": {}}} in events
    assert end["error"]["code"] == "deadline_exceeded"


@where_quick
@pytest.mark.single_host
def test_a_guests_page_gets_no_token_and_no_hold_on_the_apis_origin(e2b):
    with e2b.create(network={"maskRequestHost": "inner.example.com:${PORT}"}) as box:
        echo_headers(box)
        basic = base64.b64encode(f"8000-{box.id}.:".encode()).decode()
        tokens = {
            "A": box.access["envdAccessToken"],
            "E2b-Traffic-Access-Token": box.access["trafficAccessToken"],
        }
        shared = e2b.http.get(
            "/", headers={"Authorization": f"Basic {basic}", "B": e2b.key, **tokens}
        )
        assert b"Host: inner.example.com:8000" in shared.body
        assert not any(word in shared.body for word in (b"sbt_", b"e2b_", b"Authorization"))
        assert (
            "sandbox" in shared.headers["Content-Security-Policy"]
            and not shared.headers["Set-Cookie"]
        )

        url = f"https://8000-{box.id}.{box.access['domain']}/"
        trust = ("--cacert", e2b.server.variables["SSL_CERT_FILE"])
        named = subprocess.run(
            ["curl", "-qisS", "--noproxy", "*", *trust, url], capture_output=True
        )
        assert b"Set-Cookie: a=b" in named.stdout, named

        box.native.api.post(
            f"{box.native.path}/ports/8000/open", {"visibility": "private"}, key=True
        )
        refusal(e2b.http.get("/", headers={"Authorization": f"Basic {basic}"}), 403)

        (forked,) = e2b.call("POST", f"{box.path}/fork", {}).expect(201)
        with Box(e2b, forked["sandbox"]) as child:
            echo_headers(child)
            basic = base64.b64encode(f"8000-{child.id}.:".encode()).decode()
            refusal(e2b.http.get("/", headers={"Authorization": f"Basic {basic}"}), 403)


@where_quick
def test_under_a_domain_every_port_has_a_host_name(site):
    e2b = E2b(site.server)
    with e2b.create() as box:
        echo_headers(box)
        assert box.access["domain"] == f"{DOMAIN}:{e2b.http.address[1]}"

        def get(port, path, **headers):
            return e2b.http.get(path, headers={"Host": f"{port}-{box.id}.{DOMAIN}", **headers})

        assert f"Host: 8000-{box.id}".encode() in get(8000, "/v1/sandboxes").body
        refusal(get(49983, "/files?path=/etc/passwd"), 401)
        token = {"X-Access-Token": box.access["envdAccessToken"]}
        assert get(49983, "/files?path=/etc/passwd", **token).body.startswith(b"root:")


@where_quick
def test_a_template_that_is_not_built_gives_the_command_and_needs_no_restart(
    start_server, tmp_path
):
    manifests = cache_dir() / "templates"
    hidden = tmp_path / "templates"
    subprocess.run(["cp", "-a", manifests, hidden], check=True)
    for each in hidden.glob("code-interpreter-v1-*"):
        each.unlink()
    script = f'mount --bind {hidden} {manifests} && exec "$@"'
    e2b = E2b(start_server("--pool", "0", wrapper=["unshare", "--mount", "sh", "-c", script, "-"]))
    missing = e2b.try_create(templateID="code-interpreter-v1")
    assert "berth init code-interpreter-v1" in refusal(missing, 404)
    assert e2b.call("GET", "/v2/sandboxes").expect(200) == []
    subprocess.run(["cp", "-a", f"{manifests}/.", hidden], check=True)
    assert (
        b'"text": "2"'
        in e2b.create(templateID="code-interpreter-v1")
        .envd("POST", "/execute", {"code": "1+1"})
        .body
    )


@independent
def test_an_upload_link_opens_only_what_it_was_made_for(e2b):
    url = e2b.call("GET", "/templates/app/files/abc").expect(201)["url"].removeprefix(e2b.http.url)
    for wrong in (url.replace("abc", "abd"), url.replace("expires=", "expires=1"), url[:-1]):
        refusal(e2b.http.request("PUT", wrong, b"tar"), 401)
    e2b.http.request("PUT", url, b"no tar").expect(200)
    build = e2b.call("POST", "/v3/templates", {"name": "app"}).expect(202)["buildID"]
    path = f"/templates/app/builds/{build}"
    assert e2b.call("GET", f"{path}/status").expect(200)["status"] == "waiting"
    steps = [
        {"type": "ENV", "args": ["A", "b"]},
        {"type": "COPY", "args": ["a", "b"], "filesHash": "abc"},
    ]
    e2b.call("POST", f"/v2{path}", {"fromTemplate": "base", "steps": steps}).expect(202)
    reason = wait_until(lambda: e2b.call("GET", f"{path}/status").json.get("reason"), "the failure")
    assert reason["step"] == "2" and "uploaded files" in reason["message"]


def fork_of(e2b, box, **body) -> list[Box]:
    return [
        Box(e2b, made["sandbox"]) for made in e2b.call("POST", f"{box.path}/fork", body).expect(201)
    ]


@independent
@pytest.mark.single_host
def test_a_forks_children_have_their_whole_timeout_from_its_end(e2b, box):
    first, second, last = sorted(
        fork_of(e2b, box, count=3, timeout=600), key=lambda child: child.native.get()["updated_at"]
    )
    with first, second, last:
        ready = moment(last.native.get()["updated_at"])
        assert moment(first.native.get()["expires_at"]) > ready + timedelta(seconds=600)


@where_quick
@pytest.mark.single_host
def test_no_child_times_out_before_its_fork_has_ended(e2b, box):
    children = [child.native for child in fork_of(e2b, box, count=40, timeout=0)]
    for child in children:
        wait_until(lambda child=child: child.api.get(child.path).status == 404, "the child to go")
    records = [child.api.get(f"{child.path}/record").expect(200) for child in children]
    deletions = [each["operations"][-1]["created_at"] for each in records]
    assert min(deletions) > max(each["created_at"] for each in records)

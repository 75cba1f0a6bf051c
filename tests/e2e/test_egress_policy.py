"""Where a sandbox's rules come from, how they change, and what is told of them."""

import signal

import pytest
from contract import NO_SUCH_TEMPLATE, SEED, discard, moment
from egress_support import (
    ECHO_PORT,
    ELSEWHERE,
    GOOD,
    OTHER,
    SERVED,
    UNRESOLVED,
    credential_rule,
    curl,
    events,
    get,
    injecting,
    policy,
    rules,
    set_policy,
    write_json,
)
from lifecycle_support import forked, fullest, shelving

from harness import Sandbox, new_key, run_berth, wait_until
from harness.internet import DECOY, SITE

independent = pytest.mark.runtime_independent
PROFILES = "X-Space-Egress-Profiles"
NOBODY = "00000000-0000-4000-8000-000000000000"


def reaches(sandbox, *names: str) -> list[str]:
    script = 'for name; do curl -sfo /dev/null "http://$name" && echo "$name"; done; true'
    return sandbox.output(["sh", "-c", script, "-", *names]).split()


def described(sandbox):
    return sandbox.api.get(f"{sandbox.path}/network-policy").expect(200)


def sources(sandbox) -> dict[str, str]:
    layers = described(sandbox)["effective"]["layers"]
    return {rule["domain"]: rule["source"] for rule in layers[0]["allow"]}


def create_with(server, header: str | None, api=None, **fields) -> Sandbox:
    api = api or server.api
    reply = api.post("/v1/sandboxes", SEED | fields, key=True, wait=60, headers={PROFILES: header})
    operation = api.finish(reply.expect(202))
    assert operation["state"] == "succeeded", operation
    return Sandbox(api, server.data_plane, operation["target_id"])


def hold_open(sandbox, address: str, port: int, opening: bytes, greeting: bytes):
    """A connection that lasts until it is cut, which ends its command."""
    script = f"""
import socket, sys
s = socket.create_connection(({address!r}, {port})); s.sendall({opening!r})
try:
    while data := s.recv(9999): sys.stdout.buffer.write(data); sys.stdout.flush()
except OSError as error: print(type(error).__name__)"""
    stream = sandbox.start(["python3", "-Sc", script])[1]
    stream.read_until_output(greeting)
    return stream


def active(sandbox) -> int:
    return sandbox.api.get(f"{sandbox.path}/stats").expect(200)["tcp_active_connections"]


def test_a_patch_holds_when_it_ends_and_closes_what_it_forbids(egress_server, internet):
    with egress_server.create(network_policy=policy(GOOD, ELSEWHERE)) as sandbox:
        forbidden = [
            hold_open(sandbox, GOOD, ECHO_PORT, b"\0echo", b"echo"),
            hold_open(sandbox, GOOD, 80, get(GOOD, close=False), b"served"),
        ]
        kept = hold_open(sandbox, ELSEWHERE, ECHO_PORT, b"\0echo", b"echo")
        set_policy(sandbox, policy(OTHER, ELSEWHERE))
        for stream in forbidden:
            assert stream.finish().stdout.endswith(b"ConnectionResetError\n")
        assert reaches(sandbox, GOOD, OTHER) == [OTHER]
        wait_until(lambda: active(sandbox) == 1, "only the allowed connection to be left")
        assert len(events(sandbox, host=GOOD, verdict="denied", address=SITE)) == 2
        kept.close()


@independent
def test_a_patch_spares_a_connection_whose_lookup_is_long_past(under, internet):
    sandbox = under(policy(GOOD, "*.many.example.com"))
    kept = hold_open(sandbox, GOOD, ECHO_PORT, b"\0echo", b"echo")
    internet.resolver.names |= {
        f"{n}.many.example.com": [f"{DECOY.rpartition('.')[0]}.{100 + i}" for i in range(8)]
        for n in range(300)
    }
    sandbox.output("getent ahostsv4 $(seq -f %g.many.example.com 0 299)")
    earlier = events(sandbox, host=GOOD, verdict="denied")
    set_policy(sandbox, policy(GOOD, OTHER))
    assert all(each in earlier for each in events(sandbox, host=GOOD, verdict="denied"))
    assert active(sandbox) == 1
    kept.close()


@independent
def test_a_patch_closes_a_connection_whose_names_were_not_watched(under):
    sandbox = under(policy(default="allow"))
    unwatched = hold_open(sandbox, SITE, 80, get(GOOD, close=False), b"served")
    kept = hold_open(sandbox, DECOY, ECHO_PORT, b"\0echo", b"echo")
    set_policy(sandbox, policy(default="allow", deny=["never.example.com"]))
    assert unwatched.finish().stdout.endswith(b"ConnectionResetError\n")
    wait_until(lambda: active(sandbox) == 1, "only the other protocol to be left")
    kept.close()


def test_the_policy_goes_with_forks_and_outlasts_rests_and_restarts(reconfigure, internet):
    server = reconfigure(*internet.flags)
    with server.create(network_policy=policy(GOOD)) as sandbox:
        with forked(sandbox, **fullest(count=2)) as (child, changed):
            set_policy(changed, policy(OTHER))
            assert [reaches(each, GOOD, OTHER) for each in (child, changed)] == [[GOOD], [OTHER]]
        shelve, bring_back = shelving()
        sandbox.action(shelve)
        set_policy(sandbox, policy(OTHER))
        sandbox.action(bring_back)
        assert reaches(sandbox, GOOD, OTHER) == [OTHER]
        sandbox.action("pause")
        server.restart(signal.SIGKILL)
        sandbox.action("resume")
        assert reaches(sandbox, GOOD, OTHER) == [OTHER]


@independent
def test_the_policy_is_shown_in_canonical_form_and_can_be_sent_back(egress_server):
    typed = policy("A.Example.COM.", {"cidr": "192.0.2.7/24", "ports": [443, 80, 80]})
    with egress_server.create(network_policy=typed) as sandbox:
        reply = sandbox.api.get(f"{sandbox.path}/network-policy")
        canonical = rules("a.example.com", {"cidr": "192.0.2.0/24", "ports": [80, 443]})
        assert {**reply.json, "effective": 0} == {
            "version": "v1",
            "egress": canonical,
            "effective": 0,
        }

        def tag():
            return sandbox.api.get(f"{sandbox.path}/network-policy").headers["ETag"]

        set_policy(sandbox, reply.json)
        assert tag() == reply.headers["ETag"]
        inherit = {"network_policy": {"mode": "inherit_template_default"}}
        sandbox.api.operate("PATCH", sandbox.path, inherit)
        assert tag() != reply.headers["ETag"]
        assert described(sandbox)["effective"]["layers"] == [{"source": "default", **rules()}]


def with_rule(**changes):
    return injecting(credential_rule(NOBODY) | changes)


@independent
@pytest.mark.parametrize(
    ("wrong", "status", "field"),
    [
        (policy("localhost"), 400, "allow[0]"),
        (policy("https://a.example.com"), 400, "allow[0]"),
        (policy({"domain": "192.0.2.1"}), 400, "allow[0]"),
        (policy({"domain": "*.example.com"}), 400, "allow[0]"),
        (policy({"domain": "bücher.example.com"}), 400, "allow[0]"),
        (policy({"wildcard_domain": "*.com"}), 400, "allow[0]"),
        (policy(GOOD, deny=[GOOD, {"ip": "0x7f.1"}]), 400, "deny[1]"),
        (policy({"cidr": "192.0.2.0/33"}), 400, "allow[0]"),
        (policy({"ip": "192.0.2.1", "domain": GOOD}), 422, "allow[0]"),
        (policy({"domain": GOOD, "port": 443}), 422, "allow[0].port"),
        (policy({"domain": GOOD, "ports": []}), 400, "allow[0]"),
        (policy({"domain": GOOD, "ports": [65536]}), 400, "allow[0]"),
        (policy(*[GOOD] * 4097), 400, "allow"),
        (policy(tls_interception_exemptions=[{}]), 422, "exemptions[0]"),
        (with_rule() | {"tls_interception": "off"}, 400, "network_credential_rules"),
        (with_rule(), 400, "network_credential_rules"),
        (with_rule(extra=1), 422, "[0].extra"),
        (with_rule(supported_http_methods=["TRACE"]), 422, "supported_http_methods"),
        (with_rule(supported_http_methods=[]), 400, "supported_http_methods"),
        (with_rule(destination={"exact_host": "*.example.com"}), 400, "exact_host"),
        *(
            (injecting(credential_rule(NOBODY, path_prefix=path)), 400, "path_prefix")
            for path in ("v1", "/a/../b", "/a//b", "/a%2f", "/a?b", "/a\\b")
        ),
        *(
            (injecting(credential_rule(NOBODY, header=name)), 400, "header_name")
            for name in ("Host", "X-Space-A", "Proxy-Authorization", "Content-Length", "a: b\r\nc")
        ),
    ],
)
def test_a_wrong_policy_is_refused_with_its_field(stranger, wrong, status, field):
    reply = stranger.post("/v1/sandboxes", {**SEED, "network_policy": wrong}, key=True)
    assert reply.error(status, "invalid_request")["details"]["field"].endswith(field)
    assert list(stranger.items("/v1/sandboxes")) == []


@independent
def test_the_public_default_opens_only_sandboxes_that_were_made_under_it(reconfigure, internet):
    server = reconfigure(*internet.flags)
    with server.create() as closed:
        reconfigure(*internet.flags, "--default-egress", "public")
        with server.create() as public, server.create(network_policy=policy()) as own:
            assert [reaches(each, GOOD) for each in (closed, public, own)] == [[], [GOOD], []]
            reconfigure(*internet.flags)
            assert reaches(public, GOOD) == []


@independent
def test_ceilings_bound_every_policy(reconfigure, internet, tmp_path):
    operators = write_json(tmp_path / "ceiling.json", rules(default="allow", deny=[ELSEWHERE]))
    server = reconfigure(*internet.flags, "--egress-ceiling", operators)
    admin, member = server.log_in(), server.new_organization()
    org = admin.get("/admin/api/v1/orgs").expect(200)[-1]
    path = f"/admin/api/v1/orgs/{org['id']}/egress-ceiling"
    names, everything = (GOOD, OTHER, ELSEWHERE), policy(default="allow")
    with (
        create_with(server, None, member, network_policy=everything) as bounded,
        server.create(network_policy=everything) as bystander,
    ):
        assert reaches(bounded, *names) == [GOOD, OTHER]
        stream = hold_open(bounded, OTHER, 80, get(OTHER, close=False), b"served")
        assert member.request("PUT", path, rules(GOOD)).status == 403
        assert admin.request("PUT", path, {"allow": []}).status == 422
        admin.request("PUT", path, rules(GOOD, ELSEWHERE)).expect(200)
        assert stream.finish().stdout.endswith(b"ConnectionResetError\n")

        server.restart()
        assert (reaches(bounded, *names), reaches(bystander, *names)) == ([GOOD], [GOOD, OTHER])
        assert curl(bounded, f"http://{SITE}").endswith("403")
        layers = [layer["source"] for layer in described(bounded)["effective"]["layers"]]
        assert layers == ["sandbox", "organization's ceiling", "operator's ceiling"]
        (event,) = events(bounded, host=OTHER, protocol="dns", verdict="denied")
        assert event["source"] == layers[1] and "only the operator" in event["hint"]

        admin.delete(path).expect(204)
        assert (reaches(bounded, *names), admin.get(path).status) == ([GOOD, OTHER], 404)


@independent
def test_profiles_add_are_saved_and_can_be_applied_again(reconfigure, internet, tmp_path):
    file = tmp_path / "profiles.json"
    tools = {"allow": [{"domain": GOOD}], "env": {"WHERE": "a"}, "setup": "id -un > /set-up"}
    base = {"default": True, "allow": [{"domain": ELSEWHERE}]}
    write_json(file, {"tools": tools, "base": base})
    server = reconfigure(*internet.flags, "--egress-profiles", str(file))
    names, apply = (GOOD, OTHER, ELSEWHERE), "/admin/api/v1/egress-profiles/tools:apply"
    with (
        create_with(server, "+tools", network_policy=policy(OTHER, deny=[ELSEWHERE])) as both,
        create_with(server, "-base +tools") as one,
        create_with(server, None) as plain,
    ):
        found = [reaches(each, *names) for each in (both, one, plain)]
        assert found == [[GOOD, OTHER], [GOOD], [ELSEWHERE]]
        assert sources(both) == {OTHER: "sandbox", GOOD: "profile:tools", ELSEWHERE: "profile:base"}
        assert one.output("echo $WHERE; cat /set-up").split() == ["a", "root"]

        write_json(file, {"tools": {"allow": [{"domain": OTHER}]}, "base": base})
        server.restart()
        set_policy(one, policy())
        with forked(one, memory=False) as (child,):
            assert reaches(one, *names) == reaches(child, *names) == [GOOD]
        admin = server.log_in()
        assert server.api.post(apply).status == 403
        assert admin.post(apply).expect(200) == {"updated_sandboxes": 2}
        assert [reaches(each, *names) for each in (one, plain)] == [[OTHER], [ELSEWHERE]]

        file.write_text("{")
        assert "line 1" in admin.post(apply).expect(400)["error"]
        write_json(file, {})
        assert admin.post(apply).expect(200) == {"updated_sandboxes": 2}
        assert (reaches(one, *names), admin.post(apply).status) == ([], 404)


@independent
@pytest.mark.parametrize("header", ["", "pip", "+pip +pip", "+pip -pip", "+", "+pip,+npm", "+nope"])
def test_a_wrong_choice_of_profiles_is_refused(stranger, header):
    reply = stranger.post("/v1/sandboxes", SEED, key=True, headers={PROFILES: header})
    message = reply.error(400, "invalid_request")["message"]
    assert ("apt, npm, pip" if header == "+nope" else PROFILES) in message


@independent
def test_the_choice_of_profiles_is_part_of_the_request(api):
    key = new_key()

    def send(header):
        return api.post("/v1/sandboxes", NO_SUCH_TEMPLATE, key=key, headers={PROFILES: header})

    accepted = send("+pip +npm").expect(202)
    assert send("+npm +pip").expect(202)["sandbox_id"] == accepted["sandbox_id"]
    assert send("+pip").status == 409
    discard(api, accepted)


@independent
@pytest.mark.parametrize(
    ("flag", "text", "complaint"),
    [
        ("profiles", '{"a": {"allow": [{"wildcard_domain": "*.example.com"}]}}', "no wildcard"),
        ("profiles", '{"Tools": {}}', "no profile's name"),
        ("profiles", '{"a": {"alow": []}}', "a.alow is not a known field"),
        ("profiles", '{"a": {},\n"a": {}}', "line 2"),
        ("ceiling", '{"allow": []}', "default_action is required"),
        ("ceiling", "[]", "must be a JSON object"),
        ("ca", "no certificate", "not certificates in PEM"),
    ],
)
def test_a_server_does_not_start_with_a_wrong_file(tmp_path, flag, text, complaint):
    (tmp_path / "file").write_text(text)
    place = ["--state-dir", tmp_path / "state", "--listen", "127.0.0.1:0"]
    done = run_berth("serve", *place, f"--egress-{flag}", tmp_path / "file")
    assert done.returncode == 1
    assert f"--egress-{flag}" in done.stderr and complaint in done.stderr


@independent
def test_events_are_counted_paged_private_and_kept_in_the_record(egress_server, internet):
    with egress_server.create(network_policy=policy(GOOD)) as sandbox:
        for _ in range(3):
            assert curl(sandbox, "-4", f"https://{GOOD}") == SERVED
            assert events(sandbox)
        assert curl(sandbox, "-4", f"https://{OTHER}") == UNRESOLVED
        path = f"{sandbox.path}/network-events"
        egress_server.new_organization().get(path).error(404, "not_found")

    listed = list(sandbox.api.items(path, limit=1))
    fields = ("verdict", "protocol", "host", "port", "rule", "source", "count")
    assert [tuple(event[name] for name in fields) for event in listed[:2]] == [
        ("allowed", "dns", GOOD, None, f"allow {GOOD}", "sandbox", 3),
        ("allowed", "tls", GOOD, 443, f"allow {GOOD}", "sandbox", 3),
    ]
    assert moment(listed[1]["time"]) < moment(listed[1]["last_time"])
    (denial,) = sandbox.api.items(path, after=listed[1]["position"])
    assert (denial["verdict"], denial["host"], denial["rule"]) == ("denied", OTHER, "default deny")
    assert f'{{"domain": "{OTHER}"}}' in denial["hint"]
    record = sandbox.api.get(f"{sandbox.path}/record").expect(200)
    assert (record["network_events"], record["network_policy"]["egress"]) == (listed, rules(GOOD))


@independent
def test_a_flood_of_events_is_bounded(egress_server, internet):
    flood = """
import socket, sys
for number in range(400):
    try: socket.gethostbyname(f"{sys.argv[1]}-{number}.example.com")
    except OSError: pass"""
    with egress_server.create() as sandbox:
        for turn in range(9):
            sandbox.output(["python3", "-Sc", flood, f"turn{turn}"])
            listed = events(sandbox)
    assert len(listed) == 1000
    assert sum(str(event["host"]).startswith("turn8-") for event in listed) >= 128
    assert [event["reason"] for event in listed if not event["host"]].count("too_many_events") == 1

"""Secrets reach their upstream, and nothing else: not the guest, and not the host's disk."""

import contextlib
import os
import stat
from pathlib import Path

import pytest
from aws_support import ARN, SecretsManager
from egress_support import (
    ELSEWHERE,
    GOOD,
    MISNAMED,
    OTHER,
    SERVED,
    TLS_REFUSED,
    credential_rule,
    curl,
    events,
    get,
    injecting,
    new_secret,
    policy,
    set_policy,
    talk,
    until,
)
from lifecycle_support import checkpoint, forked, fullest, shelving

from harness import can, new_key, wait_until
from harness.internet import DECOY, RESOLVER, SITE, serving

independent = pytest.mark.runtime_independent
REFERENCES = "/v1/credential-references"
SECRET = "Bearer a-secret-of-the-tests"


@pytest.fixture(scope="module")
def reference(egress_server) -> str:
    return new_secret(egress_server.api, SECRET)


def carried(place, header: str = "Authorization") -> list[str | None]:
    return [seen.headers[header] for seen in place.requests]


def call(sandbox, internet) -> str | None:
    """The secret that one request carries, or its status if that is not 200."""
    reply = curl(sandbox, f"https://{GOOD}")
    return carried(internet.site)[-1] if reply == SERVED else reply[-3:]


def test_curl_python_and_node_trust_the_gateway_and_the_upstream_gets_the_secret(
    egress_server, internet, reference
):
    url = f"https://{GOOD}/"
    python = f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())"
    node = f"require('https').get({url!r}, reply => reply.pipe(process.stdout))"
    with egress_server.create(network_policy=injecting(credential_rule(reference))) as sandbox:
        clients = [["curl", "-sS", url], ["python3", "-c", python], ["node", "-e", node]]
        # sudo drops the variables that name the authority.
        for argv in (*clients, ["sudo", "curl", "-sS", "-H", "Authorization: mine", url]):
            assert sandbox.output(argv) == "served"
        assert [seen.headers.get_all("Authorization") for seen in internet.site.requests] == [
            [SECRET]
        ] * 4
        (event,) = events(sandbox, protocol="https")
        assert (event["count"], bool(event["credential_rule"])) == (4, True)


def occurs_in(descriptor: int, start: int, end: int, words: list[bytes]) -> set[bytes]:
    found = set()
    with contextlib.suppress(OSError):
        for offset in range(start, end, 1 << 24):
            block = os.pread(descriptor, min((1 << 24) + 100, end - offset), offset)
            found |= {word for word in words if word in block}
    return found


def in_files(top: Path, words: list[bytes]) -> set[bytes]:
    found = set()
    for path in (top, *top.rglob("*")):
        if not path.is_file():
            continue
        with path.open("rb") as file, contextlib.suppress(OSError):
            end = 0
            while True:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                found |= occurs_in(file.fileno(), start, end, words)
    return found


def in_memory(pid: int, words: list[bytes]) -> set[bytes]:
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(edge, 16) for edge in span.split("-"))
            if rights[0] == "r" and end < 1 << 62:
                found |= occurs_in(memory.fileno(), start, end, words)
    return found


@pytest.mark.single_host
def test_the_secret_is_nowhere_that_a_planted_control_is(reconfigure, internet):
    server = reconfigure(*internet.flags, "--log-level", "debug")
    secret, control = (f"{kind}-{new_key()}" for kind in ("secret", "control"))
    words = [secret.encode(), control.encode()]
    rule = credential_rule(new_secret(server.api, secret))
    with server.create(network_policy=injecting(rule), metadata={"planted": control}) as sandbox:
        # It stays connected, with all that it has sent and received.
        script = f"""
import http.client, os, time
kept = http.client.HTTPSConnection({GOOD!r})
kept.request("GET", "/", headers={{"X-Control": {control!r}}})
reply = kept.getresponse(); seen = repr([reply.getheaders(), reply.read(), os.environ, {control!r}])
open("seen", "w").write(seen); os.sync(); print(seen, "done", flush=True); time.sleep(3600)"""
        stream = sandbox.start(["python3", "-c", script])[1]
        stream.read_until_output(b"done")
        stream.close()
        assert (carried(internet.site), carried(internet.site, "X-Control")) == (
            [secret],
            [control],
        )
        checkpoint(sandbox, **fullest())
        # A failure puts its text in the log.
        assert sandbox.try_action("rollback", {"snapshot_name": control})["state"] == "failed"

        (jail,) = server.jails()
        state = server.state_dir
        routes = (f"{sandbox.path}/record", f"{sandbox.path}/network-policy", REFERENCES)
        texts = {
            "log": server.log.encode(),
            "API": b"".join(server.api.get(at).body for at in routes),
        }
        found = {
            "memory": set().union(*(in_memory(pid, words) for pid in jail.pids)),
            "disks": in_files(state / "disks", words),
            "records": set().union(*(in_files(at, words) for at in state.glob("data/records.db*"))),
            "journals": in_files(state / "data/journals", words),
            **{name: {word for word in words if word in text} for name, text in texts.items()},
        }
        if can("saved_memory"):
            found["snapshots"] = in_files(state / "data/snapshots", words)
    assert found == {place: {control.encode()} for place in found}


@independent
def test_a_redirect_does_not_carry_the_secret(under, internet, reference):
    rule = credential_rule(reference, path_prefix="/api")
    sandbox = under(injecting(rule, allow=[GOOD, OTHER, ELSEWHERE]))
    for url in (
        f"https://{ELSEWHERE}/api",
        f"https://{OTHER}/api",
        f"https://{GOOD}/public",
        f"https://{GOOD}:8443/api",
        f"http://{GOOD}/api",
    ):
        assert curl(sandbox, "--location-trusted", f"https://{GOOD}/api?redirect={url}") == SERVED
    assert carried(internet.decoy) == [None]
    assert carried(internet.site) == [SECRET, *[SECRET, None] * 4]


@independent
def test_only_plain_paths_under_the_prefix_and_listed_methods_get_it(under, internet, reference):
    sandbox = under(injecting(credential_rule(reference, path_prefix="/api", methods=["GET"])))
    matching = ["/api", "/api/", "/api/a.b?next=/../%2f", f"https://{GOOD}/api/a"]
    odd = ["/", "/apix", "/API", "/api/../x", "/api/%2e%2e/x", "/api/..;/x", "/api//x", "//api"]
    odd += ["/api/.", "/api\\..\\x", "/x/../api", "/%61pi", "/x?/api", "*"]
    requests = [get(GOOD, target=target, close=False) for target in matching + odd]
    requests.append(get(GOOD, target="/api").replace(b"GET", b"DELETE"))
    talk(sandbox, GOOD, 443, f"tls:{GOOD}", b"".join(requests))
    assert carried(internet.site) == [SECRET] * len(matching) + [None] * (len(odd) + 1)


@independent
def test_headers_that_would_turn_a_request_elsewhere_are_dropped(under, internet, reference):
    sandbox = under(injecting(credential_rule(reference, header="X-Api-Key")))
    tricks = ["X_Api_Key: mine", "X-Original-URL: /x", "X-HTTP-Method-Override: DELETE"]
    tricks += [f"X-Forwarded-Host: {ELSEWHERE}", "Connection: X-Api-Key", "X-Kept: yes"]
    talk(sandbox, GOOD, 443, f"tls:{GOOD}", get(GOOD, *tricks))
    (seen,) = internet.site.requests
    assert dict(seen.headers) == {
        "Host": GOOD,
        "X-Kept": "yes",
        "X-Api-Key": SECRET,
        "Connection": "close",
    }


@independent
def test_sni_host_and_address_must_agree(under, internet, reference):
    sandbox = under(injecting(credential_rule(reference)))
    for sni, name in ((OTHER, GOOD), (GOOD, OTHER), (GOOD, f"{GOOD}:8443"), (GOOD, SITE)):
        assert b"host_mismatch" in talk(sandbox, SITE, 443, f"tls:{sni}", get(name))
    steps = [f"tls:{GOOD}", get(GOOD, close=False), until(b"served"), get(OTHER)]
    assert b"host_mismatch" in talk(sandbox, SITE, 443, *steps)
    assert carried(internet.site, "Host") == [GOOD]

    # The decoy has a valid certificate for the name, but is not at its address.
    pinned = ["--resolve", f"{GOOD}:443:{DECOY}", f"https://{GOOD}"]
    assert (curl(sandbox, *pinned), internet.decoy.connections) == (TLS_REFUSED, 0)
    under(injecting(credential_rule(reference), default="allow"))
    assert (curl(sandbox, *pinned), carried(internet.decoy)) == (SERVED, [None])


@independent
def test_the_upstreams_certificate_is_verified_first(under, reconfigure, internet, reference):
    sandbox = under(injecting(credential_rule(reference, MISNAMED)))
    reply = curl(sandbox, f"https://{MISNAMED}")
    assert "hostname mismatch" in reply and reply.endswith("502")

    server = reconfigure("--dns-upstream", RESOLVER)
    rule = credential_rule(new_secret(server.api, SECRET))
    with server.create(network_policy=injecting(rule)) as distrustful:
        assert "--egress-ca" in curl(distrustful, f"https://{GOOD}")
    assert internet.site.requests == []


@independent
def test_an_exempt_host_is_not_decrypted_and_exemptions_allow_nothing(under, internet, reference):
    exempt = [{"domain": GOOD}, {"domain": ELSEWHERE}]
    sandbox = under(injecting(credential_rule(reference), tls_interception_exemptions=exempt))

    def issuer(name):
        return sandbox.run(["curl", "-so/dev/null", "-w%{certs}", f"https://{name}"]).stdout

    assert b"Test authority" in issuer(GOOD) and b"Berth egress CA" in issuer(OTHER)
    assert (issuer(ELSEWHERE), carried(internet.site)) == (b"", [None, None])


@independent
def test_the_first_rule_wins_for_each_header(under, egress_server, internet, reference):
    second = new_secret(egress_server.api, "second")
    rules = [
        credential_rule(reference, path_prefix="/a"),
        credential_rule(second, header="authorization"),
        credential_rule(second, header="X-Other"),
    ]
    sandbox = under(injecting(*rules))
    sandbox.output(["curl", "-sSf", f"https://{GOOD}/a", f"https://{GOOD}/b"])
    assert carried(internet.site) == [SECRET, "second"]
    assert carried(internet.site, "X-Other") == ["second"] * 2


def test_injection_starts_with_a_patch_and_lasts(reconfigure, internet):
    server = reconfigure(*internet.flags)
    reference = new_secret(server.api, "one")
    with server.create(network_policy=policy(GOOD)) as sandbox:
        assert call(sandbox, internet) is None
        sandbox.action("pause")
        set_policy(sandbox, injecting(credential_rule(reference)))
        sandbox.action("resume")
        assert call(sandbox, internet) == "one"
        server.api.patch(f"{REFERENCES}/{reference}", {"value": "two"}).expect(200)
        assert call(sandbox, internet) == "two"
        server.restart()
        for action in shelving():
            sandbox.action(action)
        with forked(sandbox, **fullest()) as (child,):
            assert call(child, internet) == "two"
        bundle = "/etc/ssl/certs/ca-certificates.crt"
        assert sandbox.output(["grep", "-c", "Berth: begin", bundle]) == "1"


@independent
def test_a_guest_that_lacked_the_authority_gets_it_with_the_policy(reconfigure, internet):
    with reconfigure("--dns-upstream", RESOLVER).create() as sandbox:
        own = "/usr/local/share/ca-certificates/berth-egress.crt"
        assert sandbox.output(f"test ! -e {own} && echo $SSL_CERT_FILE") == ""
        set_policy(sandbox, injecting())
        # The gateway's refusal is read through its own TLS.
        assert curl(sandbox, f"https://{GOOD}").endswith("502")
        sandbox.output("update-ca-certificates --fresh", user="root")
        assert curl(sandbox, f"https://{GOOD}").endswith("502")


@independent
@pytest.mark.single_host
def test_without_the_seal_key_a_secret_is_unavailable_until_it_is_back(reconfigure, internet):
    server = reconfigure(*internet.flags)
    key = server.state_dir / "seal-key.json"
    assert (key.stat().st_uid, stat.S_IMODE(key.stat().st_mode)) == (0, 0o600)
    kept = key.read_bytes()
    rule = credential_rule(new_secret(server.api, SECRET))
    with server.create(network_policy=injecting(rule)) as sandbox:
        key.unlink()
        server.restart()
        wait_until(lambda: call(sandbox, internet) == "502", "the refusal")
        assert "sealed under another key" in server.log and internet.site.requests == []
        key.write_bytes(kept)
        server.restart()
        wait_until(lambda: call(sandbox, internet) == SECRET, "the secret")


@independent
def test_a_references_life(egress_server):
    api, stranger = egress_server.api, egress_server.new_organization()
    body = {"provider": "local", "request_id": new_key(), "name": f"a-{new_key()}", "value": SECRET}
    made = api.post(REFERENCES, body).expect(201)
    path = f"{REFERENCES}/{made['credential_reference_id']}"
    assert api.post(REFERENCES, body).expect(201) == api.get(path).expect(200) == made
    for other in ({"value": "another"}, {"request_id": new_key()}):
        api.post(REFERENCES, body | other).error(409, "conflict")

    wanted = injecting(credential_rule(made["credential_reference_id"]))
    for method in ("GET", "PATCH", "DELETE"):
        stranger.request(method, path, {"value": "theirs"}).error(404, "not_found")
    theirs = {"template": "seed:latest", "network_policy": wanted}
    stranger.post("/v1/sandboxes", theirs, key=True).error(400, "invalid_request")
    assert list(stranger.items(REFERENCES)) == []

    with egress_server.create(network_policy=wanted) as sandbox:
        sandbox.action("stop")
        assert sandbox.id in api.delete(path).error(412, "failed_precondition")["message"]
    api.delete(path).expect(204)
    api.get(path).error(404, "not_found")
    api.post(REFERENCES, body).error(409, "conflict")
    api.post(REFERENCES, body | {"request_id": new_key()}).expect(201)


@independent
@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"provider": "vault", "value": "a"}, 422),
        ({"provider": "local"}, 422),
        ({"provider": "local", "value": ""}, 400),
        ({"provider": "local", "value": "a\r\nHost: b"}, 400),
        ({"provider": "local", "value": "a" * 16385}, 400),
        ({"provider": "local", "value": "a", "name": "a b"}, 400),
        ({"provider": "local", "value": "a", "name": "00000000-0000-4000-8000-000000000000"}, 400),
        ({"provider": "aws_secrets_manager", "secret_arn": ARN + "a", "value": "a"}, 422),
        ({"provider": "aws_secrets_manager", "secret_arn": "a"}, 400),
        ({"provider": "aws_secrets_manager", "secret_arn": ARN + "a"}, 403),
    ],
)
def test_a_wrong_reference_is_refused(api, fields, status):
    assert api.post(REFERENCES, {"request_id": new_key(), **fields}).status == status


@independent
def test_secrets_manager(reconfigure, internet):
    with serving(SecretsManager()) as aws:
        server = reconfigure(*internet.flags, *aws.flags("{org_id}/"))
        org = server.log_in().get("/admin/api/v1/orgs").expect(200)[0]["id"]
        arn = f"{ARN}{org}/token-AbCdEf"
        aws.secrets[arn] = "first"
        body = {"provider": "aws_secrets_manager", "request_id": new_key(), "secret_arn": arn}
        server.new_organization().post(REFERENCES, body).error(403, "forbidden")
        reference = server.api.post(REFERENCES, body).expect(201)["credential_reference_id"]

        with server.create(network_policy=injecting(credential_rule(reference))) as sandbox:

            def await_call(wanted):
                wait_until(lambda: call(sandbox, internet) == wanted, f"a call with {wanted}")

            assert call(sandbox, internet) == "first"
            aws.secrets[arn] = "rotated"
            await_call("rotated")
            aws.is_down = True
            wait_until(lambda: "InternalServiceError" in server.log, "the outage")
            assert call(sandbox, internet) == "rotated"
            aws.is_down = False
            aws.secrets.clear()
            await_call("502")
            aws.secrets[arn] = "back"
            server.restart()
            await_call("back")

            reconfigure(*internet.flags, *aws.flags("{org_id}/", key="wrong"))
            wait_until(lambda: "InvalidSignatureException" in server.log, "the refusal")
            assert call(sandbox, internet) == "502"
    assert "rotated" not in server.log

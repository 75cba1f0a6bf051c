"""Egress from the command line."""

import json

import pytest
from egress_support import GOOD, OTHER, policy, write_json
from everyday_support import Berth

from harness import host, new_key, run_berth, runtime

independent = pytest.mark.runtime_independent


@pytest.fixture
def berth(egress_server, internet) -> Berth:
    return Berth(egress_server.variables)


@independent
def test_a_denial_names_the_flag_that_lifts_it(berth):
    fetch = ["curl", "-sf", f"https://{GOOD}"]
    complaint = berth.fails("run", *fetch, status=6)
    flag = complaint.split("or use ")[1].split()
    assert (flag, berth.ok("run", *flag, *fetch)) == (["--allow", GOOD], "served")
    assert f"--allow {GOOD}:443" in berth.fails(
        "run", "--allow", f"{GOOD}:80,81", *fetch, status=35
    )
    assert berth("run", "sh", "-c", f"curl -s http://{GOOD}; true").stderr == b""


@independent
def test_policy_and_logs(berth, egress_server, tmp_path):
    with egress_server.sandbox(berth.ok("create", "--allow", GOOD)) as sandbox:
        fetch = ["exec", sandbox.id, "curl", "-4sf", f"http://{OTHER}"]
        berth.fails(*fetch, status=6)
        with berth.start("logs", "--network", "-f", sandbox.id) as follower:
            line = follower.stdout.readline().decode()
            assert f"denied  dns   {OTHER} [default deny]" in line and "--allow" in line

            berth.ok("policy", sandbox.id, "--allow", f"{OTHER}:80")
            assert berth.ok(*fetch) == "served"
            shown = json.loads(berth.ok("policy", sandbox.id))
            assert shown["egress"]["allow"] == [{"domain": GOOD}, {"domain": OTHER, "ports": [80]}]
            lines = berth.ok("logs", "--network", "--json", sandbox.id).splitlines()
            assert [json.loads(line)["verdict"] for line in lines] == ["denied", *["allowed"] * 2]

            berth.ok("policy", sandbox.id, "--network-policy", write_json(tmp_path / "p", policy()))
            berth.fails(*fetch, status=6)
            sandbox.delete()
            assert f"allowed http  {OTHER}:80 [allow {OTHER}:80]" in follower.stdout.read().decode()
            assert follower.wait() == 0


@independent
def test_secrets(berth, internet):
    name = f"key-{new_key()}"
    reference = berth.ok("secret", "set", name, stdin=b"Bearer one\r\n")
    assert berth.ok("secret", "set", name, stdin=b"Bearer two\n") == reference
    listing = berth.ok("secret", "ls") + berth.ok("secret", "ls", "--json")
    assert name in listing and "Bearer" not in listing

    flags = ["--inject", f"{name}@{GOOD}/api", "--inject", f"X-Key={reference}@{OTHER}:8443"]
    urls = [f"https://{GOOD}/api/a", f"https://{GOOD}/b", f"https://{OTHER}:8443/"]
    berth.ok("run", *flags, "curl", "-sSf", *urls)
    seen = [
        (each.headers["Authorization"], each.headers["X-Key"]) for each in internet.site.requests
    ]
    assert seen == [("Bearer two", None), (None, None), (None, "Bearer two")]

    assert berth.ok("secret", "rm", name) == name
    assert "there is no secret" in berth.fails("create", "--inject", f"{name}@{GOOD}")
    assert b"one line" in berth("secret", "set", name, stdin=b"two\nlines\n").stderr


@independent
def test_a_secret_that_is_typed_is_not_shown(berth):
    name = f"key-{new_key()}"
    with berth.on_terminal("secret", "set", name) as terminal:
        terminal.expect("Bearer TOKEN")
        terminal.type("typed-in-secret\n")
        assert terminal.finish() == 0
        assert terminal.is_restored and b"typed-in-secret" not in terminal.screen
    berth.ok("secret", "rm", name)


@independent
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["run", "--allow", f"https://{GOOD}", "true"], "not a URL"),
        (["run", "--allow", f"{GOOD}:0", "true"], "ports from 1"),
        (["run", "--inject", GOOD, "true"], "SECRET@HOST"),
        (["run", "--inject", f"Host=a@{GOOD}", "true"], "SECRET@HOST"),
        (["run", "--egress-profile", "P I P", "true"], "profile's name"),
        (["logs", "--json", "a"], "needs --network"),
        (["serve", "--default-egress", "allow"], "neither deny nor public"),
        (["serve", "--egress-permit", "10.0.0.0/8,intranet"], "intranet"),
        (["serve", "--dns-upstream", "ns.example.com:53"], "numeric address"),
        (["serve", "--aws-secrets-endpoint", "http://aws.example.com"], "https://"),
    ],
)
def test_a_wrong_flag_is_refused(words, complaint):
    done = run_berth(*words)
    assert done.returncode == 2 and complaint in done.stderr


def test_doctor_shows_containment_and_leaves_nothing(tmp_path):
    done = run_berth("doctor", "--containment", "--json", "--state-dir", tmp_path / "state")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["runtime"]) == (0, True, runtime().name)
    first, *denied = report["checks"]
    assert (first["must"], first["reached"]) == ("pass", True)
    assert len(denied) > 10 and not any(check["reached"] for check in denied)
    assert not host.leaks(tmp_path, [])

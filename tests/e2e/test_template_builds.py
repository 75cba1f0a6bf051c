"""Builds as jobs: their cache, log, network, cancellation and end."""

import json
import signal

import pytest
from egress_support import GOOD, UNLISTED, credential_rule, injecting, new_secret, policy, rules
from everyday_support import Berth
from template_support import BUILDS, Build, base_image, build, load, new_name, upload, variant

from harness import new_key, wait_until
from harness.images import file, sha256, tar

pytestmark = pytest.mark.runtime_independent

HANGS = "RUN echo waiting $((6 * 7)); sleep 3600"


@pytest.fixture(scope="module")
def own(template_server):
    return template_server.api


@pytest.fixture(scope="module")
def base(own) -> str:
    return load(own, base_image()).succeed().tag


def steps_run(made: Build) -> list[str]:
    return [line[4:] for line in made.succeed().log().splitlines() if line.startswith("ran ")]


def test_a_change_rebuilds_from_its_step_and_no_earlier(own, base):
    text = f"""
        FROM {base}
        RUN echo ran first
        COPY a /
        RUN echo ran after a
        ARG V=1
        RUN echo ran after V
        COPY b* /
        RUN echo ran after b
    """

    def attempt(a="a", b="b", mode=0o644, mtime=0, extra=(), **body) -> Build:
        context = [file("a", a, mode, mtime=mtime), file("b", b), *extra]
        return build(own, text, context, **body)

    first = attempt()
    every = ["first", "after a", "after V", "after b"]
    assert steps_run(first) == every
    same = attempt(mtime=99, extra=[file("unused")], build_args={"V": "1", "OTHER": "x"})
    assert steps_run(same) == []
    assert (same.view["steps"], same.view["cached_steps"]) == (6, 6)
    assert same.view["content_hash"] == first.view["content_hash"]

    assert steps_run(attempt(b="changed")) == every[3:]
    assert steps_run(attempt(extra=[file("b2")])) == every[3:]
    assert steps_run(attempt(build_args={"V": "2"})) == every[2:]
    assert steps_run(attempt(a="changed")) == every[1:]
    assert steps_run(attempt(mode=0o755)) == every[1:]
    assert steps_run(attempt(no_cache=True)) == every


def test_the_cache_heeds_what_a_profile_does_in_a_step(reconfigure, tmp_path):
    profiles = {"env": {"env": {"M": "mirror"}}, "setup": {"setup": "echo set up >/note"}}
    allow = {"allow": [{"domain": GOOD}]}
    defined = {name: allow | more for name, more in {"plain": {}, **profiles}.items()}
    (tmp_path / "profiles").write_text(json.dumps(defined))
    api = reconfigure("--egress-profiles", str(tmp_path / "profiles")).api
    text = f"FROM {load(api, base_image()).succeed().tag}\nRUN echo ran with $M $(cat /note)"

    def attempt(profile: str) -> list[str]:
        return steps_run(build(api, text, headers={"X-Space-Egress-Profiles": f"+{profile}"}))

    assert steps_run(build(api, text)) == ["with"]
    assert attempt("plain") == []
    assert attempt("env") == ["with mirror"]
    assert attempt("setup") == ["with set up"]


def test_no_organization_sees_anothers_builds_or_cache(template_server, own):
    stranger = template_server.new_organization()
    text = "FROM scratch\nCOPY a /"
    mine = build(own, text, [file("a")]).succeed()
    for path in (mine.path, f"{mine.path}/log", f"/v1/templates/{mine.tag}"):
        stranger.get(path).error(404, "not_found")
    stranger.post(f"{mine.path}:cancel").error(404, "not_found")
    stolen = {"tags": ["x"], "upload_id": upload(own, b"mine")}
    stranger.post(BUILDS, stolen, key=True).error(404, "not_found")
    assert list(stranger.items(BUILDS)) == []
    assert build(stranger, text, [file("a")]).succeed().view["cached_steps"] == 0


def test_a_failed_or_canceled_build_leaves_the_old_tag(template_server, own, base):
    old = build(own, f"FROM {base}\nENV OLD=1").succeed()
    failed = build(own, f"FROM {base}\nRUN echo why >&2; false", tags=[old.tag, f"{old.tag}:new"])
    failed.fail()
    assert "why\n" in failed.log()

    hanging = build(own, f"FROM {base}\n{HANGS}", tags=[old.tag])
    hanging.await_log("waiting 42")
    assert own.get(hanging.path).expect(200)["state"] == "running"
    assert list(own.items("/v1/sandboxes")) == list(own.items("/v1/snapshots")) == []
    own.post("/v1/templates:prune").error(409, "conflict")
    assert own.post(f"{hanging.path}:cancel", wait=60).expect(200)["state"] == "canceled"
    assert own.post(f"{old.path}:cancel").expect(200)["state"] == "succeeded"

    assert template_server.jails() == []
    (only,) = own.get(f"/v1/templates/{old.tag}").expect(200)["variants"]
    assert only["content_hash"] == old.view["content_hash"]


def test_an_interrupt_cancels_the_build(template_server, own, base, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {base}\nRUN printf '\\033]0;title\\a'\n{HANGS}")
    name = new_name()
    with Berth(template_server.variables).start("template", "build", "-t", name, tmp_path) as cli:
        shown = b""
        while b"waiting 42" not in shown:
            shown += cli.stderr.readline() or pytest.fail(shown.decode())
        cli.send_signal(signal.SIGINT)
        assert cli.wait() == -signal.SIGINT
    assert b"\\x1b]0;title" in shown and b"\x1b" not in shown
    latest = next(own.items(BUILDS))
    assert (latest["tags"], latest["state"]) == ([f"{name}:latest"], "canceled")


def test_a_request_can_be_repeated(own, base):
    body = {"tags": [new_name()], "dockerfile": f"FROM {base}", "upload_id": upload(own, tar())}
    key = new_key()
    assert len({own.post(BUILDS, body, key=key).expect(202)["id"] for _ in range(2)}) == 1
    own.post(BUILDS, body, key=True).error(404, "not_found")


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"tags": []}, 400, "tags"),
        ({"tags": ["seed:mine"]}, 409, "built-in"),
        ({"tags": ["a b"]}, 422, "tags[0]"),
        ({"dockerfile": None}, 422, "dockerfile is required"),
        ({"dockerfile": None, "image": "--policy=x"}, 400, "an image is named"),
        ({"no_cash": True}, 422, "no_cash"),
        ({"defaults": {"resources": {"vcpu": 99}}}, 400, "defaults.resources.vcpu"),
        ({"builder": {"runtime": "gv"}}, 412, "not available"),
        ({"start": {"command": "text"}}, 422, "start.command"),
    ],
)
def test_bad_requests(own, change, status, words):
    reply = own.post(BUILDS, {"tags": ["a"], "dockerfile": "FROM scratch", **change}, key=True)
    assert words in reply.expect(status)["message"]


def test_steps_and_downloads_keep_to_the_policy(template_server, own, base, internet):
    def fetching(line: str, network=None) -> Build:
        builder = {"network_policy": network}
        return build(own, f"FROM {base}\n{line}", builder=builder, no_cache=True)

    denied = fetching(f"RUN wget -qO- http://{GOOD}/")
    denied.fail()
    assert f"--allow {GOOD}" in denied.log()
    assert "gateway" in fetching(f"ADD http://{UNLISTED}/ /a", policy(GOOD)).fail()
    internet.assert_untouched()

    secret = injecting(credential_rule(new_secret(own, "Bearer for-builds")))
    lines = f"RUN wget -qO /by-run http://{GOOD}/\nADD https://{GOOD}/by-add?x=1 /in/"
    made = fetching(lines, secret).succeed()
    assert internet.site.requests[-1].headers["Authorization"] == "Bearer for-builds"
    with template_server.create(template=made.tag) as sandbox:
        assert sandbox.output("cat /by-run /in/by-add; stat -c %a /in/by-add") == "servedserved600"
        assert sandbox.run(f"wget -qO- http://{GOOD}/").exit_code != 0

    add = f"ADD --checksum=sha256:%s http://{GOOD}/ /a"
    fetching(add % sha256(b"served"), policy(GOOD)).succeed()
    assert "has the digest" in fetching(add % sha256(b"other"), policy(GOOD)).fail()


def test_a_ceiling_bounds_builds(template_server, internet):
    tenant, admin = template_server.new_organization(), template_server.log_in()
    org = max(each["id"] for each in admin.get("/admin/api/v1/orgs").expect(200))
    admin.request("PUT", f"/admin/api/v1/orgs/{org}/egress-ceiling", rules()).expect(200)
    base = load(tenant, base_image()).succeed().tag
    for line in (f"RUN wget -qO- http://{GOOD}/", f"ADD http://{GOOD}/ /a"):
        build(tenant, f"FROM {base}\n{line}", builder={"network_policy": policy(GOOD)}).fail()
    internet.assert_untouched()


def test_builds_take_turns_and_have_a_deadline(reconfigure):
    api = reconfigure("--builds", "1").api
    base = load(api, base_image()).succeed().tag
    first = build(api, f"FROM {base}\n{HANGS}")
    first.await_log("waiting 42")
    second, third = (build(api, f"FROM {base}") for _ in range(2))
    assert api.get(second.path).expect(200)["state"] == "queued"
    assert api.post(f"{third.path}:cancel", wait=60).expect(200)["state"] == "canceled"
    api.post(f"{first.path}:cancel").expect(200)
    second.succeed()

    reconfigure("--build-timeout", "1s")
    assert "--build-timeout" in build(api, f"FROM {base}\n{HANGS}").fail()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_fails_a_build_and_keeps_its_steps(start_server, number):
    server = start_server("--pool", "0")
    api = server.api
    base = load(api, base_image()).succeed().tag
    cut = build(api, f"FROM {base}\nRUN echo ran first\n{HANGS}")
    cut.await_log("waiting 42")
    server.restart(number)
    assert "the server stopped" in cut.fail() and "waiting 42" in cut.log()
    wait_until(lambda: not server.jails(), "the build's sandbox to go")
    again = build(api, f"FROM {base}\nRUN echo ran first\nRUN echo ran second")
    assert steps_run(again) == ["second"]

    for name in (base, again.tag):
        api.delete(f"/v1/templates/{name}").expect(204)
    assert api.post("/v1/templates:prune").expect(200)["cached_steps"] == 2
    assert list((server.state_dir / "data/images").iterdir()) == []
    server.assert_no_leftovers()


def test_a_build_from_seed_runs_as_root_and_keeps_seeds_user(template_server, own):
    made = build(own, "FROM seed:latest\nRUN id -un >/built-by").succeed()
    assert variant(own, made.tag)["config"]["user"] == "user"
    with template_server.create(template=made.tag) as sandbox:
        script = "cat /built-by; sudo id -un; pwd; python3 -c 'print(1)'"
        assert sandbox.output(script).split() == ["root", "root", "/home/user", "1"]
    own.delete(f"/v1/templates/{made.tag}").expect(204)

"""Templates in use: their defaults, start commands, tags, pools and removal."""

import json
import signal

import pytest
from cli_support import account, finish, state_directory
from egress_support import GOOD, policy
from everyday_support import Berth
from lifecycle_support import checkpoint, shelving
from template_support import base_image, build, load, new_name, variant

from harness import can, host, runtime, wait_until
from harness.sandbox import succeeded

independent = pytest.mark.runtime_independent

SERVE = "mkdir -p /www; cat /proc/sys/kernel/random/uuid | tee -a /starts >/www/id; "
SERVE += f"wget -qO /www/fetched http://{GOOD}/; exec httpd -f -p 8000 -h /www"
ASK = "wget -qO- http://127.0.0.1:8000/id"
START = {"command": ["sh", "-c", SERVE], "ready": ["sh", "-c", ASK]}


@pytest.fixture(scope="module")
def own(template_server):
    return template_server.api


@pytest.fixture(scope="module")
def base(own) -> str:
    return load(own, base_image()).succeed().tag


def test_a_server_is_already_up_in_a_new_sandbox(template_server, own, base, internet):
    defaults = {"network_policy": policy(GOOD), "resources": {"disk_mib": 100}}
    name = build(own, f"FROM {base}", start=START, defaults=defaults).succeed().tag
    # Of three nodes, only the one that built it has booted it.
    assert any(variant(own, name)["has_base_snapshot"] for _ in range(3)) == can("saved_memory")
    with template_server.create(template=name) as one, template_server.create(template=name) as two:
        first = one.output(ASK)
        assert (two.output(ASK) == first) == can("saved_memory")
        assert one.output("cat /starts /www/fetched").split() == [first, "served"]
        assert one.output(f"wget -qO- http://{GOOD}/") == "served"

        two.action("stop")
        two.action("start")
        assert two.output(ASK) == two.output("sed -n '2,$p' /starts") != first

    with template_server.create(template=name, network_policy=policy()) as closed:
        assert closed.output("cat /www/fetched") == "served"

    # With another disk it starts anew, and then has only the sandbox's own network.
    cold = {"resources": {"disk_mib": 200}, "network_policy": policy()}
    internet.reset()
    with template_server.create(template=name, **cold) as three:
        assert three.output(ASK) != first
    internet.assert_untouched()


@independent
def test_an_empty_entrypoint_is_none(template_server, own, base):
    made = build(own, f'FROM {base}\nENTRYPOINT [""]\nCMD ["echo", "alone"]').succeed()
    assert Berth(template_server.variables).ok("run", "--template", made.tag) == "alone"


@pytest.mark.parametrize("rest", ["false", "sleep 3600"], ids=["failing", "hanging"])
def test_a_build_can_be_canceled_while_it_waits_for_readiness(own, base, internet, rest):
    check = ["sh", "-c", f"wget -qO- http://{GOOD}/; {rest}"]
    start = {"command": ["true"], "ready": check, "timeout": "30m"}
    waiting = build(own, f"FROM {base}", start=start, defaults={"network_policy": policy(GOOD)})
    wait_until(lambda: internet.site.connections, "the check")
    own.post(f"{waiting.path}:cancel").expect(200)
    assert waiting.finish()["state"] == "canceled"


@pytest.mark.needs("saved_memory")
def test_a_check_that_never_passes_holds_up_no_other_organization(
    template_server, own, base, internet
):
    check = ["sh", "-c", f"wget -qO- http://{GOOD}/; false"]
    start = {"command": ["true"], "ready": check, "timeout": "30m"}
    stuck = build(own, f"FROM {base}", start=start, defaults={"network_policy": policy(GOOD)})
    wait_until(lambda: internet.site.connections, "the check")
    load(template_server.new_organization(), base_image(), start={"command": ["true"]}).succeed()
    own.post(f"{stuck.path}:cancel").expect(200)
    assert stuck.finish()["state"] == "canceled"


@independent
def test_a_start_command_that_never_gets_ready_fails_the_build(own, base):
    never = {"command": ["sh", "-c", "echo no such port"], "ready": ["false"], "timeout": "2s"}
    failed = build(own, f"FROM {base}", start=never)
    assert "did not pass within 2 s" in failed.fail() and "no such port" in failed.fail()
    own.get(f"/v1/templates/{failed.tag}").error(404, "not_found")
    assert '"missing"' in build(own, f"FROM {base}", start={"command": ["missing"]}).fail()
    assert "no ENTRYPOINT or CMD" in build(own, "FROM scratch", start={}).fail()


@independent
def test_a_sandbox_starts_even_if_its_start_command_is_broken(template_server, own, base):
    text = f"FROM {base}\nENV WHO=image\nUSER app\nWORKDIR /home/app\nCMD echo $WHO $(id -un) $PWD"
    start = {"ready": ["grep", "-q", "app", "/run/berth-start.log"]}
    name = build(own, text, start=start).succeed().tag
    with template_server.create(template=name) as sandbox:
        assert sandbox.output("cat /run/berth-start.log") == "image app /home/app"
        sandbox.output("rm /bin/sh", user="root")
        sandbox.action("stop")
        sandbox.action("start")
        assert sandbox.output(["echo", "repairable"]) == "repairable"


@independent
def test_defaults_hold_until_a_request_says_otherwise(template_server, own, base):
    sizes = {"vcpu": 1, "memory_mib": 256, "disk_mib": 64}
    idle = {"idle_timeout": "1200s", "idle_action": "delete"}
    defaults = {"resources": sizes, "network_policy": policy(GOOD), **idle}
    name = build(own, f"FROM {base}\nWORKDIR /etc", defaults=defaults).succeed().tag
    assert {"resources": sizes, **idle}.items() <= variant(own, name).items()

    def settings(sandbox):
        allowed = own.get(f"{sandbox.path}/network-policy").expect(200)["egress"]["allow"]
        return sandbox.get()["effective_resources"], sandbox.get()["idle_timeout"], allowed

    with template_server.create(template=name) as usual:
        assert settings(usual) == (sizes, "1200s", [{"domain": GOOD}])
        assert usual.output("pwd", cwd="..") == "/"
        found = own.post(f"{usual.path}/files:stat", {"path": "group"}).expect(200)
        assert "/etc/group" in json.dumps(found)
    asked = {"resources": {"vcpu": 2}, "network_policy": policy(), "idle_timeout": "60s"}
    with template_server.create(template=name, **asked) as other:
        assert settings(other) == ({**sizes, "vcpu": 2}, "60s", [])
        inherit = {"mode": "inherit_template_default"}
        change = {"network_policy": inherit, "auto_lifecycle": inherit}
        succeeded(own.operate("PATCH", other.path, change))
        assert settings(other)[1:] == ("1200s", [{"domain": GOOD}])


def test_removing_a_template_breaks_no_sandbox_or_snapshot(start_server):
    server = start_server("--pool", "0")
    api, images = server.api, server.state_dir / "data/images"
    name = load(api, base_image()).succeed().tag
    sandbox = server.create(template=name)
    sandbox.output("echo kept >/note")
    snapshot = checkpoint(sandbox, label="later", memory=False)
    shelve, bring_back = shelving()
    sandbox.action(shelve)

    api.delete(f"/v1/templates/{name}").expect(204)
    assert api.post("/v1/templates:prune").expect(200)["freed_bytes"] == 0
    server.restart(signal.SIGKILL)
    refused = api.operate("POST", "/v1/sandboxes", {"template": name})
    assert refused["terminal_error_code"] == "not_found"
    api.operate("DELETE", f"/v1/sandboxes/{refused['target_id']}")
    sandbox.action(bring_back)
    assert sandbox.output("cat /note; echo $FROM_BASE").split() == ["kept", "yes"]
    sandbox.delete()

    api.post("/v1/templates:prune").expect(200)
    with server.create(snapshot="later") as heir:
        api.delete(f"/v1/snapshots/{snapshot}").expect(204)
        api.post("/v1/templates:prune").expect(200)
        heir.action("stop")
        heir.action("start")
        assert heir.output("cat /note") == "kept"
    api.post("/v1/templates:prune").expect(200)
    assert list(images.iterdir()) == []
    server.assert_no_leftovers()
    wait_until(lambda: not host.loop_devices_under(images), "the image's space to return")


@independent
def test_tags_and_digests(template_server, own, base):
    berth, name = Berth(template_server.variables), new_name()
    old, new = (
        build(own, f"FROM {base}\nENV V={v}", tags=[name]).succeed().view["content_hash"]
        for v in ("old", "new")
    )
    by_digest = f"{name}@{old[:19]}"

    def version(reference: str) -> str:
        return berth.ok("run", "--template", reference, "sh", "-c", "echo $V")

    assert (version(name), version(by_digest)) == ("new", "old")
    rows = [line.split()[:3] for line in berth.ok("template", "ls").splitlines() if name in line]
    assert rows == [[name, "latest", new[7:19]], [name, "-", old[7:19]]]
    assert "seed:latest" in berth.ok("template", "ls", "-q").split()
    assert "no release tagged" in berth.fails("run", "--template", f"{name}:v1", "true", status=125)

    berth.ok("template", "tag", by_digest, f"{name}:v1")
    berth.ok("template", "tag", "seed", f"{name}:plain")
    (inspected,) = json.loads(berth.ok("template", "inspect", f"{name}:v1"))
    assert inspected["config"]["env"]["V"] == version(f"{name}:v1") == "old"
    assert version(f"{name}:plain") == ""

    berth.ok("template", "tag", f"{name}:v1", name)
    assert json.loads(berth.ok("template", "prune", "--json"))["releases"] >= 1
    berth.ok("template", "rm", name, f"{name}:plain")
    (left,) = own.get(f"/v1/templates/{name}").expect(200)["variants"]
    assert left["tag"] == "v1"
    berth.ok("template", "rm", by_digest)
    assert "there is no template" in berth.fails("template", "rm", name)
    assert "built-in" in berth.fails("template", "rm", "seed")


@independent
def test_names_belong_to_an_organization(template_server, own, base):
    stranger = template_server.new_organization()
    by_digest = f"{base}@{variant(own, base)['content_hash']}"
    for reference in (base, by_digest):
        refused = stranger.operate("POST", "/v1/sandboxes", {"template": reference})
        assert refused["terminal_error_code"] == "not_found"
        stranger.request("PUT", "/v1/templates/mine/tags/a", {"source": reference}).expect(404)
    stranger.delete(f"/v1/templates/{base}").error(404, "not_found")
    for name in ("a", "z", base):
        stranger.request("PUT", f"/v1/templates/{name}/tags/x", {"source": "seed"}).expect(200)
    listed = [each["name"] for each in stranger.items("/v1/templates", limit=1)]
    assert listed == ["a", "base", "code-interpreter-v1", "seed", base, "z"]
    assert len(own.get(f"/v1/templates/{base}").expect(200)["variants"]) == 1


@independent
def test_a_pool_follows_its_tag(start_server, internet):
    server = start_server("--pool", "0", *internet.flags)
    api, berth = server.api, Berth(server.variables)
    name = load(api, base_image(), start=START).succeed().tag

    def await_pool(size: int) -> set[str]:
        full = {"size": size, "ready": size}
        wait_until(lambda: variant(api, name)["pool"] == full, f"a pool of {size}")
        return host.stored(server.state_dir)["jails"]

    berth.ok("template", "pool", name, "2")
    waiting = await_pool(2)
    with server.create(template=name) as sandbox:
        assert sandbox.output(ASK)
    assert len(await_pool(2) & waiting) == 1

    build(api, f"FROM {name}\nENV V=2", tags=[name]).succeed()
    server.restart()
    assert len(await_pool(2)) == 2
    with server.create(template=name) as sandbox:
        assert sandbox.output("echo $V") == "2"
    berth.ok("template", "tag", name, f"{name}:other")
    assert "64 sandboxes in all" in berth.fails("template", "pool", f"{name}:other", "63")
    berth.ok("template", "rm", name)
    assert server.jails() == []


@independent
def test_one_command_builds_without_a_server(tmp_path):
    base_image().write_layout(tmp_path / "layout")
    (tmp_path / "Dockerfile").write_text("FROM small\nRUN echo built >/note\nCMD cat /note")
    with state_directory() as state:
        chosen = {"BERTH_ENABLE_RUNTIME": "container", "BERTH_DEFAULT_RUNTIME": runtime().name}
        berth = Berth({"BERTH_STATE_DIR": str(state), **chosen}, tmp_path)
        berth.ok("template", "import", "-t", "small", "layout")
        flags = ["--memory-mib", "256", "--default-allow", GOOD, "--start-cmd", "touch /up"]
        berth.ok("template", "build", "-t", "app:1", *flags, "--ready-cmd", '["ls", "/up"]', ".")
        assert berth.ok("run", "--template", "app:1") == "built"
        (shown,) = json.loads(berth.ok("template", "inspect", "app:1"))
    assert shown["start"]["ready"] == ["ls", "/up"] and shown["resources"]["memory_mib"] == 256
    assert shown["network_policy"]["egress"]["allow"] == [{"domain": GOOD}]


@independent
def test_a_user_builds_through_sudo():
    with account() as user, state_directory() as state:
        context = user.home / "context"
        base_image().write_layout(context / "layout")
        (context / "Dockerfile").write_text("FROM small\nARG V=unset\nCOPY note /\nRUN echo $V >v")
        (context / "note").write_text("copied\n")
        chosen = {"BERTH_ENABLE_RUNTIME": "container", "BERTH_DEFAULT_RUNTIME": runtime().name}
        variables = {"BERTH_STATE_DIR": str(state), "V": "inherited", **chosen}

        def berth(*words):
            return finish([*user.as_user, "env", "-C", context, user.binary], *words, env=variables)

        assert berth("template", "import", "-t", "small", "layout").returncode == 0
        assert berth("template", "build", "-t", "app", "--build-arg", "V", ".").returncode == 0
        assert berth("run", "--template", "app", "cat", "note", "v").stdout == "copied\ninherited\n"
        (context / "note").chmod(0o600)
        assert "Permission denied" in berth("template", "build", "-t", "app", ".").stderr

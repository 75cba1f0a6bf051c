"""Each quota holds: for an organization and for a user, against races and forks."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from container_support import CONTAINERS, jail_of
from e2b_support import E2b, refusal
from lifecycle_support import checkpoint, failure, fullest, shelving
from quota_support import ADMIN, MIB, Team
from template_support import base_image, build, layout_archive, load
from test_disk_rate import seconds_for, write

from harness import wait_until
from harness.sandbox import TEMPLATE, command_body

independent = pytest.mark.runtime_independent
NOTHING = {"sandboxes": 0, "vcpus": 0, "memory_mib": 0, "stored_bytes": 0}
ONE = {"sandboxes": 1, "vcpus": 2, "memory_mib": 1024, "stored_bytes": (10240 + 1024) * MIB}
CREATE = {"template": TEMPLATE}


@pytest.fixture(scope="module")
def admin(poolless_server):
    return poolless_server.log_in()


@pytest.fixture
def team(poolless_server, admin):
    with Team(poolless_server, admin) as fresh:
        yield fresh


def times(count):
    return {name: count * amount for name, amount in ONE.items()}


def assert_refused(reply, quota, scope="organization"):
    error = reply.error(429, "quota_exceeded")
    assert error["details"] == {"quota": quota, "scope": scope}
    assert not error["retryable"] and "Retry-After" not in reply.headers


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


@independent
@pytest.mark.parametrize("scope", ["organization", "user"])
@pytest.mark.parametrize("quota", ONE)
def test_concurrent_creates_fill_a_quota_and_no_more(team, quota, scope):
    team.limit(team if scope == "organization" else team.ann, **{quota: times(3)[quota]})
    replies = at_once(12, lambda: team.ann.api.post("/v1/sandboxes", CREATE, key=True, wait=60))
    refused = [reply for reply in replies if reply.status != 202]
    assert len(refused) == 9 and len(team.sandboxes()) == 3
    for reply in refused:
        assert_refused(reply, quota, scope)
    assert team.usage()["used"] == team.usage(team.ann)["used"] == times(3)

    by_colleague = team.bob.api.post("/v1/sandboxes", CREATE, key=True)
    assert by_colleague.status == (202 if scope == "user" else 429)
    team.ann.own(team.sandboxes()[-1]["id"]).delete()
    team.ann.create()


@pytest.mark.parametrize("quota", ONE)
def test_concurrent_forks_fill_a_quota_and_no_more(team, quota):
    parents = [team.ann.create(), team.ann.create()]
    team.limit(team, **{quota: times(5)[quota]})
    too_many = team.ann.api.post(f"{parents[0].path}:fork", fullest(count=4), key=True)
    assert_refused(too_many, quota)

    paths = [f"{parent.path}:fork" for parent in parents * 2]
    replies = at_once(4, lambda: team.ann.api.post(paths.pop(), fullest(count=3), key=True))
    ended = [team.ann.api.finish(reply.json) for reply in replies if reply.status == 202]
    results = [result for operation in ended for result in operation["result"]["results"]]
    assert sum("sandbox_id" in result for result in results) == 3
    assert all(each["error"]["code"] == "quota_exceeded" for each in results if "error" in each)
    assert team.usage()["used"] == times(5) and len(team.sandboxes()) == 5


@independent
def test_children_count_for_the_user_who_forks(team):
    parent = team.bob.own(team.ann.create().id)
    team.limit(team.bob, sandboxes=1)
    parent.action("fork", fullest())
    assert team.usage(team.bob)["used"] == team.usage(team.ann)["used"] == ONE
    assert_refused(parent.api.post(f"{parent.path}:fork", fullest(), key=True), "sandboxes", "user")


def test_a_sandbox_at_rest_frees_its_processors_and_needs_them_back(team):
    shelve, bring_back = shelving()
    team.limit(team, vcpus=2)
    first = team.ann.create()
    first.output("echo kept > ~/file")
    saved = checkpoint(first)
    first.action(shelve)
    second = team.ann.create()

    assert_refused(first.api.post(f"{first.path}:{bring_back}", key=True), "vcpus")
    rollback = {"snapshot_name": saved, "auto_restart": True}
    failure(first.try_action("rollback", rollback), "quota_exceeded")
    second.action("pause")
    assert team.usage()["used"]["vcpus"] == 2
    second.delete()
    first.action(bring_back)
    assert first.output("cat ~/file") == "kept"


@independent
def test_a_larger_size_must_fit_too(team):
    sandbox = team.ann.create()
    sandbox.action("stop")
    team.limit(team, stored_bytes=ONE["stored_bytes"], vcpus=2)
    patch = partial(sandbox.api.operate, "PATCH", sandbox.path)
    failure(patch({"resources": {"memory_mib": 2048}}), "quota_exceeded")
    assert patch({"resources": {"vcpu": 3}})["state"] == "succeeded"
    assert_refused(sandbox.api.post(f"{sandbox.path}:start", key=True), "vcpus")


@independent
def test_a_create_from_a_snapshot_is_charged_the_snapshots_size(team):
    with team.ann.create(resources={"disk_mib": 64}) as small:
        checkpoint(small, label="small")
    team.limit(team, stored_bytes=2048 * MIB)
    team.ann.create(snapshot="small")


@pytest.mark.needs("saved_memory")
def test_a_rollback_at_rest_is_charged_for_the_memory_that_it_brings_back(team):
    sandbox = team.ann.create()
    saved = {"snapshot_name": checkpoint(sandbox), "auto_restart": False}
    sandbox.action("stop")
    smaller = {"resources": {"memory_mib": 512}}
    assert sandbox.api.operate("PATCH", sandbox.path, smaller)["state"] == "succeeded"
    used = team.usage()["used"]["stored_bytes"]
    team.limit(team, stored_bytes=used)
    failure(sandbox.try_action("rollback", saved), "quota_exceeded")
    team.limit(team)
    sandbox.action("rollback", saved)
    assert team.usage()["used"]["stored_bytes"] == used + 512 * MIB


def test_snapshots_and_output_are_stored_bytes(team):
    sandbox = team.ann.create()
    sandbox.output("head -c 4194304 /dev/urandom > ~/file")
    saved = checkpoint(sandbox, label="kept")
    size = sandbox.api.get(f"/v1/snapshots/{saved}").expect(200)["size_bytes"]
    used = team.usage()["used"]["stored_bytes"]
    assert size > 4 * MIB and used == ONE["stored_bytes"] + size

    team.limit(team, stored_bytes=used + MIB)
    failure(sandbox.try_action("checkpoint", fullest()), "quota_exceeded")
    assert [each["id"] for each in sandbox.api.items("/v1/snapshots")] == [saved]
    sandbox.run("head -c 2097152 /dev/zero").check()
    ask = partial(sandbox.api.post, f"{sandbox.path}/commands", command_body("true"), key=True)
    wait_until(lambda: ask().status == 429, "the sandbox's node to know the quota")
    assert_refused(ask(), "stored_bytes")

    sandbox.delete()
    assert team.usage()["used"] == NOTHING | {"stored_bytes": size}
    sandbox.api.delete(f"/v1/snapshots/{saved}").expect(204)
    assert team.usage()["used"] == team.usage(team.ann)["used"] == NOTHING


@independent
def test_templates_and_their_cache_are_stored_bytes(template_server):
    with Team(template_server) as team:
        api = team.ann.api
        base = load(api, base_image()).succeed().tag
        used = team.usage()["used"]["stored_bytes"]
        assert used > MIB // 2

        team.limit(team, stored_bytes=used + MIB // 2)
        assert_refused(
            api.post("/v1/template-uploads", layout_archive(base_image())), "stored_bytes"
        )
        large = build(api, f"FROM {base}\nRUN head -c 4194304 /dev/urandom > /large")
        assert "quota of stored_bytes" in large.fail()
        api.delete(f"/v1/templates/{base.partition(':')[0]}").expect(204)
        api.post("/v1/templates:prune").expect(200)
        assert team.usage()["used"] == NOTHING


@independent
def test_e2b_has_the_same_quotas(team):
    e2b = E2b(team.server, team.ann.key)
    team.limit(team.ann, sandboxes=1)
    box = e2b.create()
    assert "user's quota of sandboxes is 1" in refusal(e2b.try_create(), 429)
    assert "quota" in refusal(e2b.call("POST", f"{box.path}/fork", {}), 429)


@independent
@pytest.mark.parametrize("scope", ["organization", "user"])
def test_requests_past_the_rate_are_told_to_wait(team, scope):
    team.limit(team if scope == "organization" else team.ann, requests_per_second=1)
    listing = partial(team.ann.api.get, "/v1/sandboxes")
    refused = wait_until(
        lambda: [reply for reply in at_once(4, listing) if reply.status != 200], "a refusal"
    )[0]
    assert refused.error(429, "rate_limited")["details"] == {"scope": scope}
    assert refused.headers["Retry-After"] == "1"
    e2b = E2b(team.server, team.ann.key)
    wait_until(lambda: e2b.call("GET", "/sandboxes").status == 429, "a refusal")
    wait_until(lambda: listing().status == 200, "the next second")
    others = team.bob.api if scope == "user" else team.server.api
    assert {reply.status for reply in at_once(8, lambda: others.get("/v1/sandboxes"))} == {200}


@independent
def test_quotas_use_and_totals_outlast_a_crash(start_server):
    server = start_server("--pool", "0")
    team = Team(server)
    team.limit(team, sandboxes=2, share=7)
    sandbox = team.ann.create()
    sandbox.run("head -c 100000 /dev/zero").check()
    checkpoint(sandbox)
    team.bob.create().action("stop")
    wait_until(lambda: team.usage()["totals"]["vcpu_seconds"] >= 4, "the totals to rise")
    server.restart()
    before = team.usage()
    server.restart(signal.SIGKILL)

    after = team.usage()
    assert (after["quota"], after["used"]) == (before["quota"], before["used"])
    assert after["used"]["stored_bytes"] > 2 * ONE["stored_bytes"] + 65536
    assert after["totals"]["sandboxes_created"] == 2
    assert after["totals"]["vcpu_seconds"] >= before["totals"]["vcpu_seconds"] >= 4
    assert team.ann.usage()["user"]["totals"]["sandboxes_created"] == 1
    assert_refused(team.ann.api.post("/v1/sandboxes", CREATE, key=True), "sandboxes")


@independent
@pytest.mark.parametrize(
    "body", [{"vcpus": -1}, {"vcpu": 1}, {"share": 0}, {"requests_per_second": 0}, {"vcpus": "2"}]
)
def test_a_bad_quota_names_its_field_and_changes_nothing(team, body):
    team.limit(team, vcpus=9)
    reply = team.admin.request("PUT", f"{team.path}/quota", body)
    assert reply.status in (400, 422) and next(iter(body)) in reply.json["error"]
    assert team.admin.get(f"{team.path}/quota").expect(200)["vcpus"] == 9


def weight_of(jail):
    if (unified := jail.cgroups["cpu"] / "cpu.weight").exists():
        return int(unified.read_text())
    return round(int((jail.cgroups["cpu"] / "cpu.shares").read_text()) / 10.24)


def spin(sandbox):
    sandbox.start("nice -n 19 sh -c 'while :; do :; done'")[1].close()


@independent
def test_more_sandboxes_get_an_organization_no_more_processor_time(start_server):
    server = start_server(*CONTAINERS)
    team = Team(server)
    crowd = [team.ann.create(), team.ann.create()]
    with Team(server) as rival:
        rival.limit(rival, share=300)
        jails = [jail_of(server, each) for each in (*crowd, rival.ann.create())]
        for each in crowd:
            spin(each)
        wait_until(lambda: list(map(weight_of, jails)) == [50, 50, 300], "the weights")
    wait_until(lambda: list(map(weight_of, jails[:2])) == [100, 100], "the usual weights")


@pytest.mark.needs("disk_rate_limit")
def test_a_busy_rival_gets_its_share_of_the_disks_rate(reconfigure):
    server = reconfigure("--disk-mibps", "100")
    with Team(server) as small, Team(server) as large:
        small.limit(small, share=1)
        sandbox = small.ann.create()
        spin(large.ann.create())
        # A lower bound, which no slow host breaks: 3 MiB at 1 MiB/s.
        wait_until(lambda: seconds_for(sandbox, write("64k", 48)) > 2.5, "the disk to slow down")


@independent
def test_the_operator_sees_and_stops_every_sandbox_but_reads_no_secret(team):
    sandbox = team.ann.create(name="theirs", env={"TOKEN": "hush"})
    path = f"{ADMIN}/sandboxes/{sandbox.id}"
    shown = team.admin.get(path)
    assert (shown.json["org_id"], shown.json["user_id"]) == (team.id, team.ann.id)
    assert b"hush" not in shown.body and team.sandboxes() == [shown.json]
    team.admin.post(f"{path}:force-stop").expect(204)
    assert sandbox.state == "stopped"
    assert "stopped" in team.admin.post(f"{path}:force-suspend").expect(409)["error"]
    team.admin.post(f"{path}:force-delete").expect(204)
    assert team.admin.get(path).status == sandbox.api.get(sandbox.path).status == 404

"""The audit log."""

import json

import pytest
from account_support import ADMIN, EVENTS, KEYS, PASSWORD, USERS, Team, new_email, try_login
from contract import moment
from e2b_support import E2b
from template_support import new_name

from harness import Sandbox, new_key

pytestmark = pytest.mark.runtime_independent


@pytest.fixture
def team(server):
    return Team(server)


def events(team, query=""):
    return team.admin.api.get(f"{EVENTS}?limit=1000&{query}").expect(200)


def since(team, earlier):
    """The action, target and outcome of each later event, oldest first."""
    later = events(team)[: -len(earlier)]
    return [(each["action"], each["target"], each["outcome"]) for each in reversed(later)]


def test_changes_to_accounts_are_logged(team):
    admin, earlier = team.admin, events(team)
    assert [each["action"] for each in earlier] == ["login", "user.create", "org.create"]
    member = team.add()
    key = member.key()
    member.api.delete(f"{USERS}/{admin.id}").expect(403)
    try_login(admin.api, member.email, "not the password").expect(401)
    member.revoke(key)
    member.api.delete("/auth/v1/session").expect(204)
    admin.api.patch(f"{USERS}/{member.id}", {"role": "admin", "password": PASSWORD}).expect(200)
    admin.api.patch(f"{USERS}/{member.id}", {"role": "admin", "password": "a"}).expect(400)
    team.operator.request("PUT", f"{team.path}/egress-ceiling", {"default_action": "deny"}).expect(
        200
    )
    team.set_disabled(False)
    reply = team.operator.delete(f"{ADMIN}/users/{member.id}")

    assert since(team, earlier) == [
        ("user.create", member.id, "ok"),
        ("login", None, "ok"),
        ("api_key.create", key.id, "ok"),
        ("user.delete", admin.id, "denied"),
        ("login", None, "denied"),
        ("api_key.revoke", key.id, "ok"),
        ("logout", None, "ok"),
        ("user.update", member.id, "ok"),
        ("user.reset_password", member.id, "ok"),
        ("user.make_admin", member.id, "ok"),
        ("user.update", member.id, "failed"),
        ("egress_ceiling.set", team.id, "ok"),
        ("org.update", team.id, "ok"),
        ("org.enable", team.id, "ok"),
        ("user.delete", member.id, "ok"),
    ]
    last = events(team)[0]
    assert moment(last["created_at"]) >= moment(earlier[0]["created_at"])
    assert (last["actor_email"], last["address"], last["key_id"]) == (
        "root@local",
        "127.0.0.1",
        None,
    )
    assert last["request_id"] == reply.headers["x-request-id"]
    assert events(team, "action=logout")[0]["actor_email"] == member.email


def test_sandboxes_secrets_and_templates_are_logged_from_either_api(server, team):
    key, name = team.admin.key(), new_name()
    api, e2b, earlier = key.api, E2b(server, key.api.token), events(team)
    with Sandbox.create(api, server.data_plane) as native:
        assert native.output("echo ran") == "ran"
        api.post(f"{native.path}/files:mkdir", {"path": "/tmp/a"}, key=True).expect(200)
        (child,) = native.action("fork", {"count": 1, "memory": False})["result"]["results"]
        e2b.call("DELETE", f"/sandboxes/{child['sandbox_id'][4:]}").expect(204)
    with e2b.create() as box:
        box.output("true")
    body = {"provider": "local", "request_id": new_key(), "value": "hidden value"}
    secret = api.post("/v1/credential-references", body).expect(201)["credential_reference_id"]
    api.delete(f"/v1/credential-references/{secret}").expect(204)
    api.request("PUT", f"/v1/templates/{name}/tags/a", {"source": "seed"}).expect(200)
    e2b.call("DELETE", "/templates/tags", {"name": name, "tags": ["a"]}).expect(204)

    assert since(team, earlier) == [
        ("sandbox.create", native.id, "ok"),
        ("sandbox.fork", native.id, "ok"),
        ("sandbox.delete", child["sandbox_id"], "ok"),
        ("sandbox.delete", native.id, "ok"),
        ("sandbox.create", box.native.id, "ok"),
        ("sandbox.delete", box.native.id, "ok"),
        ("secret.create", secret, "ok"),
        ("secret.delete", secret, "ok"),
        ("template.tag", f"{name}/a", "ok"),
        ("template.untag", name, "ok"),
    ]
    assert {each["key_id"] for each in events(team)[:10]} == {key.id}


def test_every_route_that_changes_an_account_is_logged(team):
    for route in team.operator.get(f"{ADMIN}/routes").expect(200):
        if route["path"].startswith(("/admin/", "/auth/")) and "{action}" not in route["path"]:
            assert (route["audit_action"] is None) == (route["method"] == "GET"), route


def test_a_secret_in_the_wrong_place_is_not_logged(team):
    api, secret, typed = team.admin.api, team.admin.key().api.token, new_key()
    api.delete(f"{KEYS}/{secret}", headers={"x-request-id": api.token}).expect(400)
    try_login(api, typed, typed).expect(401)

    whole = team.operator.get(f"{ADMIN}/audit-events").expect(200)
    assert [each["action"] for each in whole[:2]] == ["login", "api_key.revoke"]
    assert whole[0]["org_id"] is None
    for text in (secret, api.token, typed, PASSWORD):
        assert text not in json.dumps(whole)


def test_an_admin_reads_and_writes_only_their_organizations_log(server, team):
    other, own = Team(server), events(team)
    other.admin.api.post(f"{team.path}/users", {"email": new_email()}).expect(403)

    assert events(team) == own == events(team, f"org_id={other.id}")
    assert events(other)[0]["outcome"] == "denied"
    assert team.operator.get(f"{ADMIN}/audit-events?org_id={team.id}").expect(200) == own
    assert team.admin.api.get(f"{EVENTS}?limit=1&before={own[0]['id']}").expect(200) == own[1:2]
    for query in ("limit=x", "before=1"):
        team.admin.api.get(f"{EVENTS}?{query}").error(400, "invalid_request")


@pytest.mark.single_host
def test_a_flood_of_failures_is_cut_short_and_hides_no_change(team):
    member = team.add()
    for _ in range(300):
        member.api.delete(f"{USERS}/{member.id}").expect(403)
    key = member.key()

    assert 200 <= len(events(team, "action=user.delete")) < 220
    assert [each["target"] for each in events(team, "action=audit.skip")] == ["user.delete"]
    assert events(team)[0]["target"] == key.id

"""An integration key's federated owners see only their own, and the members see none of it."""

import pytest
from e2b_support import E2b
from lifecycle_support import checkpoint, failure, fullest
from quota_support import Member, Team

from harness import Client, Sandbox
from harness.sandbox import TEMPLATE

pytestmark = pytest.mark.runtime_independent


class Owner(Client):
    def __init__(self, member, org, user):
        super().__init__(member.api.url, member.key)
        self.names = {"x-space-federated-org-id": org, "x-space-federated-user-id": user}

    def _send(self, connection, method, path, body, key, extra):
        return super()._send(connection, method, path, body, key, {**self.names, **extra})


@pytest.fixture(scope="module")
def team(server):
    with Team(server) as shared:
        shared.integration = Member(shared, federation=True)
        yield shared


@pytest.fixture(scope="module")
def owned(team):
    sandbox = Sandbox.create(Owner(team.integration, "acme", "eve"), team.server.data_plane)
    sandbox.saved = checkpoint(sandbox, label="owned")
    return sandbox


@pytest.fixture(params=["another user", "another organization", "the key itself", "a member"])
def other(request, team):
    return {
        "another user": Owner(team.integration, "acme", "max"),
        "another organization": Owner(team.integration, "acmee", "ve"),
        "the key itself": team.integration.api,
        "a member": team.ann.api,
    }[request.param]


def sandbox_routes(api):
    for path, methods in api.get("/openapi-full.json").expect(200)["paths"].items():
        if path.startswith("/sandboxes/{sandbox_id}"):
            yield from ((method.upper(), path) for method in methods if method != "parameters")


def test_nobody_else_reaches_an_owners_sandbox(owned, other):
    routes = list(sandbox_routes(other))
    assert len(routes) > 50
    for method, path in routes:
        filled = "/v1" + path.replace("{sandbox_id}", owned.id).replace("{", "").replace("}", "")
        reply = other.request(method, filled, None if method == "GET" else {}, key=True)
        assert reply.error(404, "not_found")["message"] == "no such sandbox", (method, path)

    operation = f"/v1/operations/{owned.action('wake')['id']}"
    for path in (operation, f"{operation}/events", f"/v1/snapshots/{owned.saved}"):
        other.get(path).error(404, "not_found")
    other.delete(f"/v1/snapshots/{owned.saved}").error(404, "not_found")
    assert not list(other.items("/v1/sandboxes")) and not list(other.items("/v1/snapshots"))
    for name in (owned.saved, "owned"):
        copy = other.operate("POST", "/v1/sandboxes", {"snapshot": name})
        failure(copy, "not_found")
        other.operate("DELETE", f"/v1/sandboxes/{copy['target_id']}")
    assert owned.output("echo mine") == "mine"


def test_nor_through_e2bs_api(team, owned, other):
    path = f"/sandboxes/{owned.id.removeprefix('sbx_')}"
    assert owned.api.get(path).status == 200 and len(owned.api.get("/snapshots").json) == 1
    assert other.get(path).status == other.post(f"/v2{path}/connect").status == 404
    assert other.get("/v2/sandboxes").json == other.get("/snapshots").json == []
    with E2b(team.server, team.ann.key).create() as members:
        assert owned.api.get(members.path).status == 404


def test_an_owners_forks_and_records_stay_the_owners(team, owned):
    (result,) = owned.action("fork", fullest())["result"]["results"]
    child = Sandbox(owned.api, owned.data_plane, result["sandbox_id"])
    assert [each["id"] for each in owned.api.items("/v1/sandboxes")] == [child.id, owned.id]
    assert team.usage(team.integration)["used"]["sandboxes"] == 2
    child.delete()
    assert owned.api.get(f"{child.path}/record").status == 200
    assert team.ann.api.get(f"{child.path}/record").status == 404
    owned.api.get("/v1/usage").error(403, "forbidden")


def test_two_owners_may_use_one_idempotency_key(team):
    owners = [Owner(team.integration, "twins", name) for name in "ab"]
    made = [each.post("/v1/sandboxes", {"template": TEMPLATE}, key="k").json for each in owners]
    assert made[0]["sandbox_id"] != made[1]["sandbox_id"]

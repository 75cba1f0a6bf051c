"""Users, roles, keys, and the limits on logins."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from account_support import (
    ADMIN,
    KEYS,
    PASSWORD,
    USERS,
    Person,
    Team,
    is_let_in,
    new_email,
    try_login,
)
from contract import NO_SUCH_TEMPLATE
from revocation_support import Held, bearer

from harness import new_key

pytestmark = pytest.mark.runtime_independent

OWNER = {"x-space-federated-org-id": "acme", "x-space-federated-user-id": "1"}


@pytest.fixture(scope="module")
def team(server):
    return Team(server)


def test_an_admin_manages_the_users_of_their_organization(team):
    admin, email = team.admin.api, new_email()
    user = admin.post(USERS, {"email": email, "password": PASSWORD}).expect(201)
    person, path = Person(admin, user), f"{USERS}/{user['id']}"
    assert user["org_id"] == team.id and user in admin.get(USERS).expect(200)
    assert person.api.get("/auth/v1/me").expect(200)["is_operator"] is False

    person.api.get(USERS).error(403, "forbidden")
    changed = admin.patch(path, {"display_name": "<b>", "role": "admin"}).expect(200)
    assert (changed["display_name"], changed["role"]) == ("<b>", "admin")
    person.api.get(USERS).expect(200)
    person.api.get(f"{ADMIN}/orgs").expect(403)
    assert (
        team.operator.request("PUT", f"{ADMIN}/users/{person.id}/role", {"role": "member"}).expect(
            200
        )["display_name"]
        == "<b>"
    )
    person.api.get(USERS).error(403, "forbidden")

    for wrong, status in (
        ({"role": "root"}, 422),
        ({"email": "a@b"}, 422),
        ({"password": "a"}, 400),
    ):
        admin.patch(path, {"display_name": "lost", **wrong}).error(status, "invalid_request")
    assert team.operator.get(f"{ADMIN}/users/{person.id}").expect(200)["display_name"] == "<b>"


def test_a_demotion_holds_for_requests_whose_body_comes_after_it(team):
    body = {"email": new_email(), "password": PASSWORD, "role": "admin"}
    person = Person(team.operator, team.operator.post(USERS, body).expect(201))
    path = f"{USERS}/{person.id}"
    key = {"name": "late", "allowed_surfaces": ["native"], "federation": True}
    requests = {
        f"PATCH {path}": b'{"role": "admin"}',
        f"PUT {ADMIN}/users/{person.id}/role": b'{"role": "admin"}',
        f"POST {KEYS}": json.dumps(key).encode(),
    }

    with Held(person.api) as held:
        for line, data in requests.items():
            waiting = {"Content-Length": len(data), "Expect": "100-continue"}
            held.open(line, line, bearer(person.api.token) | waiting)
        team.operator.patch(path, {"role": "member"}).expect(200)
        for line, data in requests.items():
            held.sockets[line].sendall(data)
            assert held.sockets[line].recv(4096).startswith(b"HTTP/1.1 403 "), line

    assert person.api.get("/auth/v1/me").expect(200)["user"]["role"] == "member"
    assert person.api.get(KEYS).expect(200) == []
    team.operator.delete(path).expect(204)


def test_a_deleted_user_loses_everything_and_frees_the_email(team):
    person = team.add()
    key = person.key()
    team.admin.api.delete(f"{USERS}/{person.id}").expect(204)

    assert not is_let_in(person.api) and not is_let_in(key.api)
    try_login(key.api, person.email).expect(401)
    team.admin.api.delete(f"{USERS}/{person.id}").error(404, "not_found")
    team.admin.try_key(user_id=person.id).error(400, "invalid_request")
    assert person.id not in [user["id"] for user in team.admin.api.get(USERS).expect(200)]
    (listed,) = (each for each in team.admin.api.get(KEYS).expect(200) if each["id"] == key.id)
    assert listed["revoked_at"] and listed["created_by_email"] == person.email

    again = team.admin.api.post(USERS, {"email": person.email, "password": PASSWORD}).expect(201)
    assert Person(key.api, again).api.get(KEYS).expect(200) == [] and not is_let_in(key.api)


def test_a_new_password_ends_logins_but_not_keys(team):
    person = team.add()
    other, key = person.log_in(), person.key()
    change = {"current_password": "not this one", "password": "second password"}
    person.api.request("PUT", "/auth/v1/password", change).error(403, "forbidden")
    assert is_let_in(other)

    person.api.request("PUT", "/auth/v1/password", {**change, "current_password": PASSWORD}).expect(
        204
    )
    assert is_let_in(person.api) and not is_let_in(other)
    try_login(other, person.email).expect(401)
    other = person.log_in("second password")

    team.admin.api.patch(f"{USERS}/{person.id}", {"password": "third password"}).expect(200)
    assert not is_let_in(person.api) and not is_let_in(other) and is_let_in(key.api)
    person.log_in("third password")


def test_a_member_has_only_their_own_keys(team):
    one, two = team.add(), team.add()
    own, given = one.key(), team.admin.key(user_id=two.id)

    assert [key["id"] for key in one.api.get(KEYS).expect(200)] == [own.id]
    assert {own.id, given.id} <= {key["id"] for key in team.admin.api.get(KEYS).expect(200)}
    one.api.delete(f"{KEYS}/{given.id}").error(404, "not_found")
    one.try_key(user_id=team.admin.id).error(403, "forbidden")
    one.try_key(federation=True).error(403, "forbidden")
    assert given.api.get("/auth/v1/me").expect(200)["user"]["id"] == two.id
    two.revoke(given)
    team.admin.revoke(own)
    assert not is_let_in(own.api) and not is_let_in(given.api)


def test_a_key_cannot_be_made_for_another_organizations_user(team):
    outsider = team.operator.get("/auth/v1/me").expect(200)["user"]["id"]
    assert team.admin.try_key(user_id=outsider).error(400, "invalid_request")["details"] == {
        "field": "user_id"
    }


@pytest.mark.parametrize(
    ("expiry", "status"),
    [
        ("1970-01-01T00:00:00Z", 400),
        ("2001-01-01T00:00:00Z", 400),
        ("9999-01-01T00:00:00Z", 422),
        ("tomorrow", 422),
        (1, 422),
    ],
)
def test_bad_expiry(team, expiry, status):
    error = team.admin.try_key(expires_at=expiry).error(status, "invalid_request")
    assert error["details"] == {"field": "expires_at"}


def test_a_disabled_organization_opens_nothing_until_it_is_enabled(server):
    team = Team(server)
    key = team.admin.key()
    team.set_disabled(True)
    assert "disabled" in key.api.get("/v1/sandboxes").error(401, "unauthorized")["message"]
    key.api.get("/v2/sandboxes").expect(401)
    assert not is_let_in(team.admin.api)
    try_login(key.api, team.admin.email).expect(403)
    assert team.operator.patch(team.path, {"name": "Other"}).expect(200)["disabled"] is True

    team.set_disabled(False)
    assert is_let_in(key.api) and is_let_in(team.admin.api)
    managing = team.operator.get(f"{ADMIN}/cluster").expect(200)["managing_org_id"]
    team.operator.patch(f"{ADMIN}/orgs/{managing}", {"disabled": True}).expect(409)


@pytest.mark.parametrize("path", ["/v1/sandboxes", "/v2/sandboxes"])
def test_only_an_integration_key_names_a_federated_owner(team, path):
    integration = team.admin.key(federation=True).api
    integration.get(path, headers=OWNER).expect(200)
    team.admin.key().api.get(path, headers=OWNER).expect(403)
    team.admin.api.get(KEYS, headers=OWNER).expect(403)
    for name in OWNER:
        for value in (None, "", "x" * 257):
            integration.get(path, headers={**OWNER, name: value}).expect(400)


def test_each_federated_owner_has_their_own_idempotency_keys(team):
    api, key = team.admin.key(federation=True).api, new_key()
    # The same letters, split elsewhere.
    owners = [{}, OWNER, dict(zip(OWNER, ("acm", "e1"), strict=True))]

    def create(owner):
        return api.post("/v1/sandboxes", NO_SUCH_TEMPLATE, key=key, headers=owner).expect(202)

    first = [create(owner)["sandbox_id"] for owner in owners]
    assert len(set(first)) == 3 and [create(owner)["sandbox_id"] for owner in owners] == first
    for owner, sandbox_id in zip(owners, first, strict=True):
        api.delete(f"/v1/sandboxes/{sandbox_id}", key=True, wait=60, headers=owner).expect(202)


def test_the_last_operator_stays_and_new_credentials_bring_back_the_first(start_server):
    server = start_server("--pool", "0")
    root = server.log_in()
    me = root.get("/auth/v1/me").expect(200)["user"]
    path = f"{ADMIN}/users/{me['id']}"
    root.post(USERS, {"email": new_email(), "role": "admin"}).expect(201)  # cannot log in
    assert "last operator" in root.delete(path).expect(409)["error"]
    root.patch(f"{USERS}/{me['id']}", {"role": "member"}).error(409, "conflict")

    body = {"password": PASSWORD, "role": "admin"}
    pair = [
        Person(root, root.post(USERS, {**body, "email": new_email()}).expect(201)) for _ in "ab"
    ]
    root.delete(path).expect(204)
    with ThreadPoolExecutor() as pool:
        statuses = pool.map(lambda one: one.api.delete(f"{USERS}/{one.id}").status, pair)
    assert sorted(statuses) == [204, 409]

    old_key = server.api
    (server.state_dir / "credentials.json").unlink()
    server.restart()
    assert server.log_in().get(path).expect(200)["role"] == "admin"
    assert is_let_in(server.api) and not is_let_in(old_key)


def test_wrong_passwords_are_throttled_alike_for_any_email(api, team):
    email = team.add().email
    relayed = {"headers": {"X-Forwarded-For": "192.0.2.1"}}

    for guessed in (email, new_email()):
        with ThreadPoolExecutor(6) as pool:
            spellings = [guessed, guessed.upper(), guessed.title()] * 4
            replies = list(
                pool.map(lambda each: try_login(api, each, "wrong", **relayed), spellings)
            )
        assert sorted(reply.status for reply in replies) == [401] * 10 + [429] * 2
        refused = try_login(api, guessed, headers={"X-Forwarded-For": "192.0.2.2"})
        assert list(refused.expect(429)) == ["error"]
        assert 1 <= int(refused.headers["Retry-After"]) <= 60
    # Those came through a proxy that the server was not told to trust.
    try_login(api, email).expect(200)

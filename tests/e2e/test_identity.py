"""Credentials, tokens, organizations and their keys."""

import re
import stat

import pytest
from contract import FOREVER, SEED, keys, unknown_id

from harness import new_key

ORGS = "/admin/api/v1/orgs"
PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def admin(server):
    return server.log_in()


@pytest.fixture
def org(admin):
    return admin.post(ORGS, {"name": new_key()}).expect(201)


@pytest.fixture
def own_keys(admin):
    return f"{ORGS}/{admin.get('/auth/v1/me').expect(200)['org']['id']}/api-keys"


def assert_plain_error(reply, status):
    body = reply.expect(status)
    assert list(body) == ["error"]
    assert isinstance(body["error"], str)


def log_in(api, email, password):
    return api.with_token(None).post("/auth/v1/sessions", {"email": email, "password": password})


def routes_of(sandbox_id, process_id, operation_id):
    """Every management route that names a resource."""
    path = f"/v1/sandboxes/{sandbox_id}"
    return [
        ("GET", path, None),
        ("DELETE", path, None),
        ("POST", f"{path}:pause", None),
        ("POST", f"{path}:suspend", None),
        ("POST", f"{path}:wake", None),
        ("POST", f"{path}/commands", {"command": ["true"]}),
        ("GET", f"{path}/commands", None),
        ("GET", f"{path}/commands/{process_id}/output?stream=stdout", None),
        ("GET", f"{path}/processes", None),
        ("GET", f"{path}/processes/{process_id}", None),
        ("POST", f"{path}/processes/{process_id}:kill", None),
        ("POST", f"{path}/processes/{process_id}:signal", {"signal": 9}),
        ("GET", f"/v1/operations/{operation_id}", None),
    ]


def unknown_routes():
    return routes_of(unknown_id("sbx_"), unknown_id("proc_"), unknown_id("op_"))


@pytest.mark.runtime_independent
def test_first_credentials_are_generated_and_private(server, poolless_server, api):
    mode = (server.state_dir / "credentials.json").stat().st_mode
    assert stat.S_IMODE(mode) == 0o600
    assert re.fullmatch("[0-9a-f]{64}", server.credentials["api_key"])
    for secret in ("password", "api_key"):
        assert server.credentials[secret] != poolless_server.credentials[secret]
        assert server.credentials[secret] not in server.log
    assert_plain_error(log_in(api, "root@local", "password"), 401)


@pytest.mark.single_host
def test_records_hold_no_secret(server, admin, shared_sandbox):
    command = shared_sandbox.command(["true"])
    records = b"".join(path.read_bytes() for path in server.state_dir.glob("data/records.db*"))

    assert command.id.removeprefix("proc_").encode() in records
    for secret in (server.credentials["password"], server.api.token, admin.token, command.token):
        assert secret.encode() not in records


@pytest.mark.runtime_independent
def test_login_and_logout(server, api):
    session = log_in(api, server.credentials["email"], server.credentials["password"]).expect(200)
    user, org = session["user"], session["org"]
    client = api.with_token(session["token"])

    assert set(user) == keys("id email display_name org_id role created_at updated_at")
    assert set(org) == keys(
        "id name slug parent_id theme_primary theme_secondary logo_url byok_enabled",
        "snapshot_base_object_storage_uri disabled created_at updated_at",
    )
    assert (user["role"], user["org_id"]) == ("admin", org["id"])
    me = client.get("/auth/v1/me").expect(200)
    assert me == {"user": user, "org": org, "substrate": "space", "is_operator": True}
    cluster = client.get("/auth/v1/cluster").expect(200)
    assert set(cluster) == {"id", "name", "managing_org_id", "created_at", "updated_at"}
    assert cluster["managing_org_id"] == org["id"]
    client.get("/v1/sandboxes").expect(200)

    assert client.delete("/auth/v1/session").expect(204) is None
    client.get("/v1/sandboxes").error(401, "unauthorized")


@pytest.mark.runtime_independent
def test_login_does_not_tell_which_part_was_wrong(server, api):
    wrong_password = log_in(api, server.credentials["email"], PASSWORD)
    wrong_email = log_in(api, "' OR 1=1 --@example.com", server.credentials["password"])
    assert_plain_error(wrong_password, 401)
    assert (wrong_email.status, wrong_email.body) == (401, wrong_password.body)
    assert_plain_error(api.post("/auth/v1/sessions", {"email": "root@local"}), 422)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("kind", ["none", "empty", "unknown", "basic", "attach"])
def test_management_routes_refuse_other_tokens(api, shared_sandbox, kind):
    authorization = {
        "none": None,
        "empty": "Bearer ",
        "unknown": f"Bearer {'0' * 64}",
        "basic": f"Basic {api.token}",
        "attach": f"Bearer {shared_sandbox.command(['true']).token}",
    }[kind]
    collections = [("GET", "/v1/sandboxes", None), ("POST", "/v1/sandboxes", SEED)]
    account = [("GET", "/auth/v1/me", None), ("GET", "/auth/v1/cluster", None)]

    for method, path, body in unknown_routes() + collections + account:
        reply = api.request(method, path, body, key=True, headers={"Authorization": authorization})
        assert reply.error(401, "unauthorized")["retryable"] is False


def test_streams_take_only_their_own_attach_token(server, admin, shared_sandbox):
    command, other = shared_sandbox.command(["true"]), shared_sandbox.command(["true"])

    def attach(token, path=command.events_path):
        return server.data_plane.with_token(token).get(path)

    attach(None).data_plane_error(401, "unauthorized")
    attach(f"dpt_{'0' * 64}").data_plane_error(401, "unauthorized")
    attach(other.token).data_plane_error(403, "forbidden")
    for misshapen in (server.api.token, admin.token, command.token[:-1], command.token + "0"):
        attach(misshapen).data_plane_error(400, "invalid_request")
    for name in ("token", "access_token", "data_plane_token"):
        path = f"{command.events_path}?{name}={command.token}"
        attach(command.token, path).data_plane_error(400, "invalid_request")
    attach(command.token, "/v1/sessions/proc_1/events").data_plane_error(400, "invalid_request")

    assert command.history()["started_at"] is None
    command.attach().finish().check()


def test_another_organization_sees_what_is_missing(sandbox, stranger):
    operation = sandbox.action("wake")
    command, stream = sandbox.start(FOREVER)

    def error_of(method, path, body):
        error = stranger.request(method, path, body, key=True).error(404, "not_found")
        return re.sub("[0-9a-f-]{36}", "ID", error["message"]), error["details"]

    theirs = routes_of(sandbox.id, command.id, operation["id"])
    for existing, missing in zip(theirs, unknown_routes(), strict=True):
        assert error_of(*existing) == error_of(*missing), existing
    assert sandbox.id not in [item["id"] for item in stranger.items("/v1/sandboxes")]

    assert sandbox.state == "running"
    command.signal(15)
    assert stream.finish().exit_code == 143


@pytest.mark.runtime_independent
def test_members_share_their_organizations_sandboxes(admin, shared_sandbox):
    org_id = admin.get("/auth/v1/me").expect(200)["org"]["id"]
    email = f"{new_key()}@example.com"
    admin.post(f"{ORGS}/{org_id}/users", {"email": email, "password": PASSWORD}).expect(201)
    member = admin.with_token(log_in(admin, email, PASSWORD).expect(200)["token"])

    assert member.get(shared_sandbox.path).expect(200)["id"] == shared_sandbox.id
    assert_plain_error(member.get(ORGS), 403)


@pytest.mark.runtime_independent
def test_admin_routes_need_the_login_of_a_managing_admin(api, admin, org):
    email = f"{new_key()}@example.com"
    user = {"email": email, "password": PASSWORD, "role": "admin"}
    admin.post(f"{ORGS}/{org['id']}/users", user).expect(201)
    foreign_admin = api.with_token(log_in(api, email, PASSWORD).expect(200)["token"])
    path = f"{ORGS}/{org['id']}"
    routes = [("GET", path), ("DELETE", f"{path}/api-keys/{new_key()}")]
    for collection in (ORGS, f"{path}/users", f"{path}/api-keys"):
        routes += [("GET", collection), ("POST", collection)]

    for method, route in routes:
        assert_plain_error(api.with_token(None).request(method, route), 401)
        assert_plain_error(api.request(method, route), 403)
        assert_plain_error(foreign_admin.request(method, route), 403)


@pytest.mark.runtime_independent
def test_organizations(admin, org):
    assert admin.get(f"{ORGS}/{org['id']}").expect(200) == org
    assert org in admin.get(ORGS).expect(200)
    assert_plain_error(admin.post(ORGS, {"name": "Again", "slug": org["slug"]}), 409)
    assert_plain_error(admin.post(ORGS, {}), 422)
    assert_plain_error(admin.post(ORGS, {"name": ""}), 400)
    assert_plain_error(admin.get(f"{ORGS}/{new_key()}"), 404)
    assert_plain_error(admin.get(f"{ORGS}/1"), 400)


@pytest.mark.runtime_independent
def test_key_acts_as_its_user_until_revoked(admin, org):
    path = f"{ORGS}/{org['id']}/api-keys"
    user = admin.get(f"{ORGS}/{org['id']}/users").expect(200)[0]
    request = {"name": "n" * 128, "allowed_surfaces": ["native"]}
    assert_plain_error(admin.post(path, request), 400)
    created = admin.post(path, {**request, "user_id": user["id"]}).expect(201)
    key, client = created["api_key"], admin.with_token(created["secret"])

    assert re.fullmatch("[0-9a-f]{64}", created["secret"])
    assert set(key) >= keys(
        "id org_id name created_by created_by_email allowed_surfaces",
        "last_used_at revoked_at created_at updated_at",
    )
    assert admin.get(path).expect(200) == [key]
    assert client.get("/auth/v1/me").expect(200)["user"] == user

    assert admin.delete(f"{path}/{key['id']}").expect(204) is None
    client.get("/v1/sandboxes").error(401, "unauthorized")
    assert admin.get(path).expect(200)[0]["revoked_at"] is not None
    assert_plain_error(admin.delete(f"{path}/{new_key()}"), 404)


@pytest.mark.runtime_independent
def test_key_opens_only_its_surfaces(admin, own_keys):
    created = admin.post(own_keys, {"name": "e2b", "allowed_surfaces": ["ecw"]}).expect(201)
    admin.with_token(created["secret"]).get("/v1/sandboxes").error(401, "unauthorized")


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"name": ""}, 400),
        ({"name": "n" * 129}, 400),
        ({"name": None}, 422),
        ({"allowed_surfaces": []}, 400),
        ({"allowed_surfaces": ["other"]}, 422),
        ({"user_id": "1"}, 422),
        ({"unknown": True}, 422),
    ],
)
def test_bad_key_request(admin, own_keys, change, status):
    request = {"name": "key", "allowed_surfaces": ["native"], **change}
    assert_plain_error(admin.post(own_keys, request), status)

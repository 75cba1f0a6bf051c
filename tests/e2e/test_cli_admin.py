"""`berth admin`, from a new organization to its last key."""

import json
import shlex
import subprocess

import pytest

from harness import Sandbox, berth_binary, new_key
from harness.server import clean_environment

pytestmark = pytest.mark.runtime_independent


def admin(server, *words, stdin="", env=None, status=0):
    place = [] if env else ["--state-dir", server.state_dir]
    done = subprocess.run(
        [berth_binary(), "admin", *words, *place],
        env=clean_environment(env),
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done
    return (done.stderr if status else done.stdout).strip()


def row(table, word):
    (line,) = (line for line in table.splitlines() if word in line.split())
    return line.split()


@pytest.fixture
def org(server):
    return admin(server, "add-org", f"Team {new_key()}")


def test_a_user_gets_a_key_a_quota_and_is_shut_out(server, org):
    email = f"{new_key()}@example.com"
    admin(server, "add-user", email, "--org", org)
    assert row(admin(server, "users", "--org", org), email)[2:4] == [org, "member"]
    api = server.api.with_token(admin(server, "add-key", email, "ci", "--expires-in", "24h"))
    sandbox = Sandbox.create(api, server.data_plane, name=org)

    admin(server, "quota", org, "vcpus=9", "stored_bytes=2T")
    shown = admin(server, "quota", org, "sandboxes=1", "vcpus=none")
    assert row(shown, "sandboxes")[1:] == ["1", "1"] and row(shown, "vcpus")[1:] == ["-", "2"]
    assert api.get("/v1/usage").json["org"]["quota"]["stored_bytes"] == 2 << 40
    assert row(admin(server, "usage"), org)[1:4] == ["1", "2", "1024"]
    assert json.loads(admin(server, "usage", "--org", org, "--json"))[email]["used"]["vcpus"] == 2
    assert row(admin(server, "sandboxes"), sandbox.id)[2:5] == ["running", email, org]

    admin(server, "disable-org", org)
    assert api.get(sandbox.path).status == 401
    admin(server, "enable-org", org)
    assert admin(server, "force", "delete", org) == sandbox.id
    assert api.get(sandbox.path).status == 404

    (key,) = json.loads(admin(server, "keys", "--org", org, "--json"))
    assert key["expires_at"] and key["allowed_surfaces"] == ["native", "ecw"]
    admin(server, "revoke-key", key["id"])
    assert api.get("/v1/sandboxes").status == 401
    assert key["id"] in admin(server, "audit", "--org", org, "-n", "1")
    admin(server, "rm-user", email)
    assert email not in admin(server, "users")


def test_an_operator_elsewhere_logs_in_with_a_password(server):
    email, remote = f"{new_key()}@example.com", {"SPACE_API_URL": server.api.url}
    admin(server, "add-user", email, "--password", stdin="first password\r\n")
    assert "wrong email or" in admin(server, "login", email, stdin="guess\n", env=remote, status=1)

    def log_in(password):
        exports = shlex.split(admin(server, "login", email, stdin=password, env=remote))
        return dict(word.split("=", 1) for word in exports if word != "export")

    assert "managing" in admin(server, "orgs", env=log_in("first password"), status=1)
    admin(server, "set-user", email, "--role", "admin", "--password", stdin="second password")
    assert row(admin(server, "orgs", env=log_in("second password")), "root")
    admin(server, "rm-user", email)


def test_the_first_admins_password_goes_to_no_other_server(server):
    elsewhere = {"SPACE_API_URL": "http://127.0.0.1:9", "SPACE_API_TOKEN": "f" * 64}
    elsewhere["BERTH_STATE_DIR"] = str(server.state_dir)
    assert "berth admin login" in admin(server, "orgs", env=elsewhere, status=1)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["quota", "root", "cpus=1"], '"cpus" is not'),
        (["quota", "root", "vcpus=1G"], "whole number"),
        (["quota", "root", "vcpus"], "whole number"),
        (["quota", "root", "stored_bytes=99999999999T"], "whole number"),
        (["quota", "root", "share=0"], "share"),
        (["quota", "nobody@example.com"], "no user nobody@example.com"),
        (["users", "--org", "../x"], "no organization ../x"),
        (["add-key", "root@local", "k", "--surfaces", "web"], "allowed_surfaces"),
        (["force", "melt", "x"], '"melt" is not'),
        (["revoke-key", "f" * 64], "no key has that id"),
    ],
)
def test_a_mistake_is_named(server, words, complaint):
    assert complaint in admin(server, *words, status=1)

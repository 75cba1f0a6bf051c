"""The callers of test_access.py, and live things of one organization for them to ask for."""

import re
from functools import cached_property

from account_support import USERS, Team, new_email
from contract import FOREVER
from e2b_support import E2b
from template_support import base_image, layout_archive, load, new_name, upload

from harness import Json, Sandbox, Server, new_key

# What goes with each.
PARTS = {
    "sandbox_id": ("sandbox", "command", "snapshot_id", "operation_id", "file"),
    "name": ("reservation",),
}
# These name nothing that is the organization's alone.
ANYONES = {
    "node_id",
    "fresh",
    "email",
    "action",
    "profile",
    "id",
    "kind",
    "hash",
    "namespace",
    "port",
    "tag",
}


class World:
    """Each member fills the parameter of its name, and is made when it is first needed."""

    action = id = kind = hash = namespace = "other"
    port, tag, profile = "8000", "latest", "pip"

    def __init__(self, server: Server) -> None:
        self.server, self.team = server, Team(server)
        self.member, outsider = self.team.add(), Team(server).admin
        self.org_id, self.email = self.team.id, self.member.email
        self.api, revoked = self.member.key().api, self.member.key()
        self.member.revoke(revoked)
        self.team.operator.request(
            "PUT", f"{self.team.path}/egress-ceiling", {"default_action": "allow"}
        ).expect(200)
        self.tokens = {
            "nobody": None,
            "revoked key": revoked.api.token,
            "member's key": self.api.token,
            "member": self.member.api.token,
            "admin's key": self.team.admin.key().api.token,
            "admin": self.team.admin.api.token,
            "outsider's key": outsider.key().api.token,
            "outsider": outsider.api.token,
            "operator's key": server.api.token,
            "operator": self.team.operator.token,
        }
        self.given: set[str] = set()  # every value so far that only the organization may see

    def token(self, caller: str) -> str | None:
        return self.command.token if caller == "attach token" else self.tokens[caller]

    def fill(self, text: str, meanings: Json) -> tuple[str, bool]:
        """Also says whether it now names something of the organization's."""
        names = {name: meanings.get(name, name) for name in re.findall(r"{(\w+)}", text)}
        for name, meaning in names.items():
            value = getattr(self, meaning)
            text = text.replace(f"{{{name}}}", value)
            if meaning not in ANYONES | {"digest"}:
                self.given.add(value)
        return text, bool(set(names.values()) - ANYONES)

    def spend(self, name: str) -> None:
        if name == "sandbox_id":
            self.api.delete(self.sandbox.path, key=True)
        for each in (name, *PARTS.get(name, ())):
            vars(self).pop(each, None)

    @property
    def node_id(self) -> str:
        return new_key()

    @property
    def fresh(self) -> str:
        return new_name()

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox.create(self.api, self.server.data_plane)

    @property
    def sandbox_id(self) -> str:
        return self.sandbox.id

    @property
    def bare_sandbox_id(self) -> str:
        return self.sandbox.id.removeprefix("sbx_").replace("-", "")

    @cached_property
    def command(self):
        command, stream = self.sandbox.start(FOREVER)
        stream.close()
        return command

    @property
    def command_id(self) -> str:
        return self.command.id

    process_id = session_id = command_id

    @cached_property
    def file(self) -> str:
        path = f"/tmp/{self.fresh}"
        self.api.request("PUT", f"{self.sandbox.path}/files/content?path={path}", b"").expect(200)
        return path

    @cached_property
    def operation_id(self) -> str:
        return self.sandbox.action("wake")["id"]

    @cached_property
    def snapshot_id(self) -> str:
        return self.sandbox.action("checkpoint", {"memory": False})["result"]["snapshot_id"]

    @cached_property
    def credential_reference_id(self) -> str:
        body = {"provider": "local", "request_id": new_key(), "value": "a"}
        return self.api.post("/v1/credential-references", body).expect(201)[
            "credential_reference_id"
        ]

    @cached_property
    def build(self):
        return load(self.api, base_image()).succeed()

    @property
    def build_id(self) -> str:
        return self.build.view["id"]

    @property
    def digest(self) -> str:
        return self.build.view["content_hash"].removeprefix("sha256:")

    @cached_property
    def name(self) -> str:
        name = self.fresh
        self.api.request(
            "PUT", f"/v1/templates/{name}/tags/latest", {"source": self.build.tag}
        ).expect(200)
        return name

    @cached_property
    def upload_id(self) -> str:
        return upload(self.api, layout_archive(base_image()))

    @cached_property
    def reservation(self) -> str:
        e2b = E2b(self.server, self.api.token)
        return e2b.call("POST", "/v3/templates", {"name": f"{self.name}:built"}).expect(202)[
            "buildID"
        ]

    @cached_property
    def key_id(self) -> str:
        return self.member.key().id

    @cached_property
    def user_id(self) -> str:
        return self.team.admin.api.post(USERS, {"email": new_email()}).expect(201)["id"]

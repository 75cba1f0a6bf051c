"""Real objects for schemathesis to aim at. Each is made when needed, and again once used up."""

import contextlib
import os

from harness import Client, Json, Sandbox, new_key, wait_until
from harness.images import file, tar

PASSWORD = "a long enough password"
ADMIN = "/admin/api/v1"
FILE = "/tmp/live/file"
DOCKERFILE = "FROM scratch"
ARCHIVE = tar(file("a", "content"))
OF_THE_SANDBOX = ("operation_id", "snapshot_id", "command_id", "process_id", "session_id")


def unique() -> str:
    return f"n{new_key()[-12:]}"


class Live:
    """`live[name]` is what `make_NAME` has made; most are named after a parameter in a path."""

    def __init__(self) -> None:
        self.api = Client(os.environ["SPACE_API_URL"], os.environ["LOGIN_TOKEN"])
        self.own_org = self.api.get("/auth/v1/me").expect(200)["org"]["id"]
        self.made: dict[str, Json] = {}

    def __getitem__(self, name: str) -> Json:
        if name not in self.made:
            self.made[name] = getattr(self, f"make_{name}")()
        return self.made[name]

    def drop(self, *names: str) -> None:
        for name in names:
            self.made.pop(name, None)

    def drop_sandboxes(self) -> None:
        """Also those that the generated requests have made."""
        self.drop("sandbox_id", *OF_THE_SANDBOX)
        for each in list(self.api.items("/v1/sandboxes")):
            if each["id"] != self.made.get("interpreter_id"):
                with contextlib.suppress(AssertionError):  # it may be on its way out
                    self.api.operate("DELETE", f"/v1/sandboxes/{each['id']}")

    @property
    def sandbox(self) -> Sandbox:
        return Sandbox(self.api, self.api.with_token(None), self["sandbox_id"])

    def create(self, path: str, body: Json) -> Json:
        return self.api.post(path, body, key=True).expect(201)

    def make_sandbox_id(self) -> str:
        made = Sandbox.create(self.api, self.api, idle_timeout="1h")
        self.api.request("PUT", f"{made.path}/files/content?path={FILE}&parents=true", b"text")
        return made.id

    def make_interpreter_id(self) -> str:
        return Sandbox.create(self.api, self.api, template="code-interpreter-v1").id

    def make_operation_id(self) -> str:
        return self.sandbox.action("wake")["id"]

    def make_snapshot_id(self) -> str:
        return self.sandbox.action("checkpoint", {"memory": False})["result"]["snapshot_id"]

    def make_command_id(self) -> str:
        command, stream = self.sandbox.start("echo out; echo err >&2")
        stream.finish()
        return command.id

    def make_session_id(self) -> str:
        return self.make_command_id()

    def make_process_id(self) -> str:
        command, stream = self.sandbox.start(["sleep", "infinity"])
        stream.close()
        return command.id

    def attach_token(self) -> str:
        path = f"{self.sandbox.path}/commands/{self['session_id']}"
        return self.api.get(path).expect(200)["attach"]["token"]

    def make_credential_reference_id(self) -> str:
        body = {"provider": "local", "request_id": unique(), "value": "secret"}
        return self.create("/v1/credential-references", body)["credential_reference_id"]

    def make_build_id(self) -> str:
        body = {"tags": [unique()], "dockerfile": DOCKERFILE}
        return self.api.post("/v1/template-builds", body, key=True).expect(202)["id"]

    def await_builds(self) -> None:
        builds = "/v1/template-builds"
        wait_until(lambda: all(each["completed_at"] for each in self.api.items(builds)), "builds")

    def make_template(self) -> Json:
        """A tag of our own on the built-in image, which costs no build."""
        path = f"/v1/templates/{unique()}/tags/latest"
        return self.api.request("PUT", path, {"source": "seed:latest"}).expect(200)

    def make_name(self) -> str:
        return self["template"]["name"]

    def make_digest(self) -> str:
        return self["template"]["variants"][0]["content_hash"].partition(":")[2]

    def make_tag(self) -> str:
        return "latest"

    def make_port(self) -> int:
        return 8000

    def make_org_id(self) -> str:
        """Never our own, which a quota or a ceiling would get in the way of."""
        return self.create(f"{ADMIN}/orgs", {"name": unique()})["id"]

    def new_user(self, org_id: str, **more: str) -> Json:
        body = {"email": f"{unique()}@example.com", **more}
        return self.create(f"{ADMIN}/orgs/{org_id}/users", body)

    def make_user_id(self) -> str:
        return self.new_user(self.own_org)["id"]

    def make_member_id(self) -> str:
        return self.new_user(self["org_id"])["id"]

    def make_key_id(self) -> str:
        body = {"name": "live", "allowed_surfaces": ["native"], "user_id": self["member_id"]}
        return self.create(f"{ADMIN}/orgs/{self['org_id']}/api-keys", body)["api_key"]["id"]

    def make_own_key_id(self) -> str:
        body = {"name": "live", "allowed_surfaces": ["native"]}
        return self.create(f"{ADMIN}/orgs/{self.own_org}/api-keys", body)["api_key"]["id"]

    def make_node_id(self) -> str:
        """A single host has none, so this is only well formed."""
        return self.own_org

    def make_login(self) -> Json:
        email = self.new_user(self.own_org, password=PASSWORD)["email"]
        return {"email": email, "password": PASSWORD}

    def make_spare_token(self) -> str:
        """For the routes that end a login."""
        return self.api.post("/auth/v1/sessions", self["login"]).expect(200)["token"]

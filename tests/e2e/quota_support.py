"""An organization of its own for each test, with quotas and several users."""

from harness import Client, Json, Sandbox, Server, new_key

ADMIN = "/admin/api/v1"
MIB = 1 << 20


class Member:
    def __init__(self, team: "Team", **key: Json) -> None:
        self.team = team
        user = {"email": f"{new_key()}@example.com"}
        self.id = team.admin.post(f"{team.path}/users", user).expect(201)["id"]
        self.path = f"{ADMIN}/users/{self.id}"
        key = {"name": "test", "allowed_surfaces": ["native", "ecw"], "user_id": self.id, **key}
        self.key = team.admin.post(f"{team.path}/api-keys", key).expect(201)["secret"]
        self.api = team.server.api.with_token(self.key)

    def create(self, **fields: Json) -> Sandbox:
        return Sandbox.create(self.api, self.team.server.data_plane, **fields)

    def own(self, sandbox_id: str) -> Sandbox:
        return Sandbox(self.api, self.team.server.data_plane, sandbox_id)

    def usage(self) -> Json:
        return self.api.get("/v1/usage").expect(200)


class Team:
    """As a context manager, it deletes its sandboxes at the end."""

    def __init__(self, server: Server, admin: Client | None = None) -> None:
        self.server = server
        self.admin = admin or server.log_in()
        self.id = self.admin.post(f"{ADMIN}/orgs", {"name": new_key()}).expect(201)["id"]
        self.path = f"{ADMIN}/orgs/{self.id}"
        self.ann, self.bob = Member(self), Member(self)

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *_: object) -> None:
        for each in self.sandboxes():
            self.admin.post(f"{ADMIN}/sandboxes/{each['id']}:force-delete").expect(204)

    def sandboxes(self) -> list[Json]:
        return list(self.admin.items(f"{ADMIN}/sandboxes", org_id=self.id))

    def limit(self, who: "Team | Member", **quota: int) -> None:
        self.admin.request("PUT", f"{who.path}/quota", quota).expect(200)

    def usage(self, who: "Team | Member | None" = None) -> Json:
        return self.admin.get(f"{(who or self).path}/usage").expect(200)

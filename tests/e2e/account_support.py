"""Organizations with people in them."""

from dataclasses import dataclass

from harness import Client, Json, Response, Server, new_key

ADMIN = "/admin/api/v1"
KEYS, USERS, EVENTS = "/auth/v1/api-keys", "/auth/v1/users", "/auth/v1/audit-events"
PASSWORD = "correct horse battery"


def try_login(api: Client, email: str, password: str = PASSWORD, **options: Json) -> Response:
    body = {"email": email, "password": password}
    return api.with_token(None).post("/auth/v1/sessions", body, **options)


def new_email() -> str:
    return f"{new_key()}@example.com"


def is_let_in(api: Client) -> bool:
    status = api.get("/auth/v1/me").status
    assert status in (200, 401), status
    return status == 200


@dataclass
class Key:
    id: str
    api: Client


class Person:
    """A user who has logged in."""

    def __init__(self, api: Client, user: Json) -> None:
        self.id, self.email = user["id"], user["email"]
        self.api = api
        self.api = self.log_in()

    def log_in(self, password: str = PASSWORD) -> Client:
        return self.api.with_token(try_login(self.api, self.email, password).expect(200)["token"])

    def try_key(self, **fields: Json) -> Response:
        body = {"name": "test", "allowed_surfaces": ["native", "ecw"], **fields}
        return self.api.post(KEYS, body)

    def key(self, **fields: Json) -> Key:
        created = self.try_key(**fields).expect(201)
        return Key(created["api_key"]["id"], self.api.with_token(created["secret"]))

    def revoke(self, key: Key) -> None:
        self.api.delete(f"{KEYS}/{key.id}").expect(204)


class Team:
    """A new organization, and an admin of it."""

    def __init__(self, server: Server) -> None:
        self.operator = server.log_in()
        self.id = self.operator.post(f"{ADMIN}/orgs", {"name": new_key()}).expect(201)["id"]
        self.path = f"{ADMIN}/orgs/{self.id}"
        self.admin = self.add("admin")

    def add(self, role: str = "member") -> Person:
        body = {"email": new_email(), "password": PASSWORD, "role": role}
        return Person(self.operator, self.operator.post(f"{self.path}/users", body).expect(201))

    def set_disabled(self, disabled: bool) -> None:
        changed = self.operator.patch(self.path, {"disabled": disabled}).expect(200)
        assert changed["disabled"] is disabled

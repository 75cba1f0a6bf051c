"""E2B's API without its clients."""

import base64
import json
import struct
import uuid

from harness import Client, Json, Response, Sandbox, Server


def frame(message: Json) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def frames(body: bytes) -> list[Json]:
    messages = []
    while body:
        (length,) = struct.unpack(">I", body[1:5])
        messages.append(json.loads(body[5 : 5 + length]))
        body = body[5 + length :]
    return messages


def refusal(reply: Response, status: int) -> str:
    body = reply.expect(status)
    assert set(body) == {"code", "message"} and body["code"] == status, body
    return body["message"]


class E2b:
    def __init__(self, server: Server, key: str | None = None) -> None:
        self.server = server
        self.http = Client(server.api.url)
        self.key = key or server.variables["E2B_API_KEY"]

    def call(self, method: str, path: str, body: Json = None, **options) -> Response:
        return self.http.request(method, path, body, headers={"X-API-Key": self.key}, **options)

    def try_create(self, **fields: Json) -> Response:
        return self.call("POST", "/v2/sandboxes", {"templateID": "base", **fields})

    def create(self, **fields: Json) -> "Box":
        return Box(self, self.try_create(**fields).expect(201))

    def connect(self, native: Sandbox) -> "Box":
        path = f"/v2/sandboxes/{native.id.removeprefix('sbx_')}/connect"
        return Box(self, self.call("POST", path).expect(200))


class Box:
    def __init__(self, api: E2b, access: Json) -> None:
        self.api, self.access = api, access
        self.id = access["sandboxID"]
        self.path = f"/sandboxes/{self.id}"
        self.native = api.server.sandbox(f"sbx_{uuid.UUID(self.id)}")

    def __enter__(self) -> "Box":
        return self

    def __exit__(self, *_: object) -> None:
        self.api.call("DELETE", self.path)

    def get(self) -> Json:
        return self.api.call("GET", self.path).expect(200)

    def envd(self, method: str, path: str, body: Json = None, **headers: str) -> Response:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        own = {"X-Access-Token": self.access["envdAccessToken"]}
        return self.api.http.request(method, path, body, headers=own | headers)

    def stream(self, method: str, body: bytes) -> list[Json]:
        reply = self.envd("POST", method, body, Content_Type="application/connect+json")
        assert reply.status == 200, reply
        return frames(reply.body)

    def output(self, script: str) -> str:
        start = {"process": {"cmd": "/bin/sh", "args": ["-c", script]}, "stdin": False}
        *events, end = self.stream("/process.Process/Start", frame(start))
        assert end == {}, end
        pieces = (each["event"].get("data", {}).get("stdout", "") for each in events)
        return b"".join(map(base64.b64decode, pieces)).decode().strip()

    def reaches(self, *hosts: str) -> list[str]:
        fetch = "curl -sfm 60 -o /dev/null http://{0}/ && echo {0}"
        return self.output("; ".join(map(fetch.format, hosts))).split()

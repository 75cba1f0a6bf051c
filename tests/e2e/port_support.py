"""One server with a domain and one sandbox full of services, for all the tests of ports."""

import contextlib
import http.client
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from websockets.sync.client import ClientConnection, connect

from harness import TIMEOUT, Json, Response, Sandbox, Server, clean_environment

DOMAIN = "sandboxes.example.net"
WEB, OTHER_WEB, SIX_ONLY, ETH0_ONLY, ECHO, CHROME, SILENT = 8000, 8001, 8006, 8007, 7000, 9222, 9
DEAF = 7001  # listens, and never accepts
BLOCK = bytes(range(256)) * 256


@dataclass
class Door:
    """A way to a guest's web server. Every connection goes to the test's own server."""

    server: Server
    host: str
    prefix: str = ""
    token: str | None = None

    def headers(self, extra: Json = None) -> Json:
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        every = {"Host": self.host, **bearer, **(extra or {})}
        return {name: value for name, value in every.items() if value is not None}

    def begin(self, method: str, path: str, body: Json = None, headers: Json = None):
        connection = http.client.HTTPConnection(*self.server.api.address, timeout=TIMEOUT)
        connection.request(method, self.prefix + path, body, self.headers(headers))
        return contextlib.closing(connection)

    def request(self, method: str, path: str, body: Json = None, headers: Json = None) -> Response:
        with self.begin(method, path, body, headers) as connection:
            reply = connection.getresponse()
            return Response(reply.status, reply.headers, reply.read())

    def get(self, path: str = "/", headers: Json = None) -> Response:
        return self.request("GET", path, headers=headers)

    @contextlib.contextmanager
    def events(self) -> Iterator[http.client.HTTPResponse]:
        """An endless reply, of which the first event has come."""
        with self.begin("GET", "/events") as connection, connection.getresponse() as reply:
            assert reply.read(13) == b"data: first\n\n"
            yield reply

    @contextlib.contextmanager
    def websocket(
        self, path: str = "/", headers: Json = None, **options: Json
    ) -> Iterator[tuple[ClientConnection, Json]]:
        """With the handshake as the guest saw it."""
        with connect(
            f"ws://{self.host}{self.prefix}{path}",
            sock=self.server.api.connect(),
            additional_headers=self.headers({**(headers or {}), "Host": None}),
            open_timeout=TIMEOUT,
            ping_interval=None,
            max_size=None,
            **options,
        ) as socket:
            yield socket, json.loads(socket.recv(TIMEOUT))

    def curl(
        self, path: str, *options: str | Path, scheme: str = "http"
    ) -> subprocess.CompletedProcess[bytes]:
        own = "{}:{}".format(*self.server.api.address)
        bearer = ["--oauth2-bearer", self.token] if self.token else []
        url = f"{scheme}://{self.host}{self.prefix}{path}"
        return subprocess.run(
            ["curl", "-q", "-sS", "--connect-to", f"::{own}", *bearer, *options, url],
            env=clean_environment(),
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )


@dataclass
class Site:
    server: Server
    sandbox: Sandbox

    def start_services(self) -> None:
        script = Path(__file__).with_name("port_services.py").read_text()
        with self.sandbox.start(["python3", "-IS", "-c", script])[1] as stream:
            first = stream.read()
            assert first.type == "stdout", stream.finish().stderr.decode()

    def session(self, port: int = WEB, protocol: str = "http") -> Json:
        kind = "protocol" if protocol == "cdp" else "port"
        path, body = f"{self.sandbox.path}/{kind}-sessions", {"port": port, "protocol": protocol}
        return self.server.api.post(path, body, key=True).expect(201)

    def revoke(self, session: Json) -> None:
        self.server.api.delete(f"{self.sandbox.path}/sessions/{session['id']}").expect(200)

    def through(self, session: Json) -> Door:
        host = "{}:{}".format(*self.server.api.address)
        return Door(self.server, host, session["attach"]["url"], session["attach"]["token"])

    def proxy(self, port: int = WEB, protocol: str = "http") -> Door:
        return self.through(self.session(port, protocol))

    def change(self, port: int | str, verb: str, body: Json = None, key: Json = True) -> Response:
        return self.server.api.post(f"{self.sandbox.path}/ports/{port}/{verb}", body, key=key)

    def by_name(self, port: int = WEB) -> Door:
        digits = self.sandbox.id.removeprefix("sbx_").replace("-", "")
        return Door(self.server, f"{port}-{digits}.{DOMAIN}:{self.server.api.address[1]}")

    def open(self, visibility: str, port: int = WEB) -> Door:
        self.change(port, "open", {"visibility": visibility}).expect(200)
        return self.by_name(port)

    def ports(self) -> Json:
        return self.server.api.get(f"{self.sandbox.path}/ports").expect(200)["exposures"]


def seen(description: Json) -> dict[str, str]:
    """The headers that the guest got, of which none may repeat."""
    headers = {name.lower(): value for name, value in description["headers"]}
    assert len(headers) == len(description["headers"]), description
    return headers

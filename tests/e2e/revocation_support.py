"""Requests that stay open, and the ways in which a credential ends."""

import contextlib
import copy
import json
import select
import socket
from collections.abc import Iterator

from account_support import Team
from port_support import Site

from harness import TIMEOUT, Client, Json, new_key, wait_until

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def seen_by(site: Site, api: Client) -> Site:
    server = copy.copy(site.server)
    server.api = api
    return Site(server, server.sandbox(site.sandbox.id))


@contextlib.contextmanager
def site_of(team: Team, shared: Site) -> Iterator[Site]:
    """One like the shared one and on its server, in the team's organization."""
    server = seen_by(shared, team.admin.key().api).server
    with server.create() as sandbox:
        site = Site(server, sandbox)
        site.start_services()
        yield site


class Held:
    """Open requests by name. Each has a bare connection, on which only the server's end shows."""

    def __init__(self, api: Client) -> None:
        self.api = api
        self.sockets: dict[str, socket.socket] = {}

    def __enter__(self) -> "Held":
        return self

    def __exit__(self, *_: object) -> None:
        for each in self.sockets.values():
            each.close()

    def send(self, name: str, line: str, headers: Json, body: Json = b"") -> socket.socket:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {
            "Host": "localhost",
            "Content-Type": "application/json",
            "Content-Length": len(data),
            "Idempotency-Key": new_key(),
        }
        head = "".join(f"{key}: {value}\r\n" for key, value in (usual | headers).items())
        self.sockets[name] = connection = self.api.connect()
        connection.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + data)
        return connection

    def open(
        self, name: str, line: str, headers: Json, body: Json = b"", until: bytes = b""
    ) -> None:
        """Returns once a good reply has begun, and has brought `until`."""
        connection, got = self.send(name, line, headers, body), b""
        while b"\r\n\r\n" not in got or until not in got:
            piece = connection.recv(4096)
            got += piece
            assert piece and got[9:10] in (b"1", b"2"), (name, got)

    def ended(self) -> set[str]:
        def has_ended(connection: socket.socket) -> bool:
            poller = select.poll()
            poller.register(connection, select.POLLRDHUP)
            return bool(poller.poll(0))

        return {name for name, each in self.sockets.items() if has_ended(each)}

    def await_end(self, timeout: float = TIMEOUT) -> None:
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self.ended() == set(self.sockets), "their end", timeout)
        assert not (still_open := set(self.sockets) - self.ended()), still_open


def bearer(token: str | None) -> Json:
    return {"Authorization": f"Bearer {token}"}

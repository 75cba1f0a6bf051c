"""A session's WebSocket, through a library that shares no code with Berth."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection, connect

from harness.client import Client, Json
from harness.wait import TIMEOUT, scaled


def open_websocket(
    client: Client, path: str, token: str | None = None, **options: Any
) -> ClientConnection:
    """Any WebSocket on the client's server. The options are those of the library's `connect`."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return connect(
        client.url.replace("http", "ws", 1) + path,
        additional_headers={**headers, **options.pop("headers", {})},
        proxy=None,
        open_timeout=TIMEOUT,
        close_timeout=scaled(10),
        ping_interval=None,
        max_size=2 << 20,
        max_queue=options.pop("max_queue", None),
        legacy=True,
        **options,
    )


class SessionSocket:
    """Keeps every JSON frame that it has read, and the output that they carried."""

    def __init__(self, client: Client, path: str, token: str | None = None, **options: Any) -> None:
        self.connection = open_websocket(client, path, token, **options)
        self.frames: list[Json] = []
        self.stdout = bytearray()
        self.stderr = bytearray()
        self.seq = 0

    @classmethod
    def attach(
        cls, client: Client, created: Json, query: str = "", **options: Any
    ) -> "SessionSocket":
        """To a Session or a Command, as its create returned it."""
        return cls(client, created["attach"]["url"] + query, created["attach"]["token"], **options)

    def __enter__(self) -> "SessionSocket":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Json]:
        """The frames to come, until the socket closes."""
        try:
            while True:
                yield self.read()
        except ConnectionClosed:
            return

    def close(self) -> None:
        self.connection.close()

    @property
    def close_code(self) -> int | None:
        return self.connection.close_code

    def send(self, kind: str, **fields: Json) -> None:
        self.connection.send(json.dumps({"type": kind, **fields}))

    def send_numbered(self, kind: str, **fields: Json) -> int:
        self.seq += 1
        self.send(kind, seq=self.seq, **fields)
        return self.seq

    def write(self, data: bytes) -> int:
        return self.send_numbered("input", data_base64=base64.b64encode(data).decode())

    def read(self) -> Json:
        frame = json.loads(self.connection.recv(TIMEOUT))
        if frame["type"] in ("stdout", "stderr"):
            getattr(self, frame["type"]).extend(base64.b64decode(frame.pop("data_base64")))
        self.frames.append(frame)
        return frame

    def read_until(self, kind: str, **fields: Json) -> Json:
        for frame in self:
            if frame["type"] == kind and fields.items() <= frame.items():
                return frame
        raise AssertionError(f"closed before {kind} {fields}: {self.frames[-5:]}")

    def read_text(self, text: bytes) -> None:
        """Until stdout holds the text. Then drops stdout up to its end."""
        while text not in self.stdout:
            self.read_until("stdout")
        del self.stdout[: self.stdout.index(text) + len(text)]

    def finish(self) -> list[Json]:
        """The rest of the frames."""
        rest = list(self)
        self.close()
        return rest

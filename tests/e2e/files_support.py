"""A sandbox's files as a client sees them, and transfers that a test can stop halfway."""

import base64
import contextlib
import hashlib
import http.client
import json
import random
import socket
import subprocess
import threading
import uuid
from pathlib import Path
from urllib.parse import urlencode

from harness import TIMEOUT, Json, Response, Sandbox, wait_until

KIB, MIB = 1 << 10, 1 << 20
ODD_NAMES = ["😀 smile.txt", "文件", 'it\'s "so"', "100%25 a+b#c?d&e=f", "-rf", " a\\b ", "é" * 127]


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Files:
    """Paths without a leading slash are below a fresh directory of the default user's."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.api = sandbox.api
        self.top = f"/tmp/{uuid.uuid4().hex[:8]}"
        self.call("mkdir", path=self.top).expect(200)

    def at(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.top}/{path}"

    def call(self, verb: str, **body: Json) -> Response:
        """With the body as it is."""
        return self.api.post(f"{self.sandbox.path}/files:{verb}", body)

    def verb(self, verb: str, path: str, **fields: Json) -> Response:
        return self.call(verb, path=self.at(path), **fields)

    def write(self, path: str, data: bytes, **fields: Json) -> Response:
        return self.verb("write", path, data_base64=encoded(data), **fields)

    def stat(self, path: str, **fields: Json) -> Json:
        return self.verb("stat", path, **fields).expect(200)["entry"]

    def names(self, path: str = "", **fields: Json) -> list[str]:
        entries = self.verb("list", path, **fields).expect(200)["entries"]
        return [entry["path"].removeprefix(f"{self.top}/") for entry in entries]

    def url(self, path: str, route: str = "content", **query: str) -> str:
        return f"{self.sandbox.path}/files/{route}?{urlencode({'path': self.at(path), **query})}"

    def get(self, path: str, route: str = "content", **query: str) -> Response:
        return self.api.get(self.url(path, route, **query))

    def put(self, path: str, data: bytes, route: str = "content", **query: str) -> Response:
        return self.api.request("PUT", self.url(path, route, **query), data)

    def read(self, path: str, route: str = "content", **query: str) -> bytes:
        reply = self.get(path, route, **query)
        assert reply.status == 200, reply
        return reply.body

    def sh(self, script: str, **fields: Json) -> str:
        return self.sandbox.output(["sh", "-ec", script], cwd=self.top, **fields)

    def curl(self, url: str, *arguments: str | Path) -> bytes:
        command = ["curl", "-sS", "--fail-with-body", "-H", "@-", *arguments, self.api.url + url]
        header = f"Authorization: Bearer {self.api.token}".encode()
        done = subprocess.run(command, input=header, capture_output=True, timeout=TIMEOUT)
        assert done.returncode == 0, done
        return done.stdout

    def await_no_worker(self) -> None:
        wait_until(lambda: self.sh("pgrep -c berth-files || :") == "0", "the workers to end")


class Transfer:
    """A request on a connection of its own."""

    def __init__(
        self, files: Files, method: str, url: str, length: int | str | None = None
    ) -> None:
        self.connection = http.client.HTTPConnection(*files.api.address, timeout=TIMEOUT)
        self.connection.putrequest(method, url)
        self.connection.putheader("Authorization", f"Bearer {files.api.token}")
        if length is not None:
            name = "Transfer-Encoding" if length == "chunked" else "Content-Length"
            self.connection.putheader(name, str(length))
            self.connection.putheader("Expect", "100-continue")
        self.connection.endheaders()
        self.send = self.connection.send

    def __enter__(self) -> "Transfer":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def await_worker(self) -> None:
        """The server asks for the body once the worker is ready for it."""
        assert self.connection.sock
        assert self.connection.sock.recv(25, socket.MSG_PEEK).startswith(b"HTTP/1.1 100 ")

    def begin_reply(self) -> http.client.HTTPResponse:
        reply = self.connection.getresponse()
        assert reply.status == 200, json.load(reply)
        return reply

    def finish(self) -> Response:
        reply = self.connection.getresponse()
        return Response(reply.status, reply.headers, reply.read())


class SlowUpload(Transfer):
    """Keeps sending until it is finished, so that it never counts as stalled."""

    def __init__(self, files: Files, path: str) -> None:
        super().__init__(files, "PUT", files.url(path), "chunked")
        self.sent = b""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._pump)
        self.await_worker()
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        super().__exit__()

    def finish(self) -> Response:
        self._done.set()
        self._thread.join()
        return super().finish()

    def _pump(self) -> None:
        draw = random.Random(1)
        # A refusal may close the connection.
        with contextlib.suppress(ConnectionError):
            while not self.sent or not self._done.wait(0.05):
                chunk = draw.randbytes(4 * KIB if self.sent else 256 * KIB)
                self.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                self.sent += chunk
            self.send(b"0\r\n\r\n")

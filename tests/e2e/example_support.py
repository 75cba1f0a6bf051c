"""Runs examples/first_sandbox.py against a front server whose every reply a test decides."""

import contextlib
import http.client
import http.server
import json
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness import TIMEOUT, Json, clean_environment
from harness.server import REPOSITORY

EXAMPLE = REPOSITORY / "examples/first_sandbox.py"
# With the standard library alone, and heeding SIGINT even where a background job ignores it.
PYTHON = ["env", "--default-signal=INT", sys.executable, "-BES"]


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    status: int
    chunks: Iterable[bytes]
    headers: dict[str, str] = field(default_factory=dict)


# None closes the connection without a reply.
Answer = Callable[[Request], Reply | None]


def json_reply(status: int, body: Json) -> Reply:
    return Reply(status, [json.dumps(body).encode()])


def forward(address: tuple[str, int], request: Request) -> Reply:
    """Returns once the server has begun to answer."""
    connection = http.client.HTTPConnection(*address, timeout=TIMEOUT)
    headers = {name: text for name, text in request.headers.items() if name != "Content-Length"}
    connection.request(request.method, request.path, request.body or None, headers)
    reply = connection.getresponse()

    def chunks() -> Iterator[bytes]:
        with contextlib.closing(connection), contextlib.suppress(http.client.IncompleteRead):
            yield from iter(reply.read1, b"")

    return Reply(reply.status, chunks())


class Handler(http.server.BaseHTTPRequestHandler):
    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        if reply := self.server.answer(request):
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status)
                for name, text in reply.headers.items():
                    self.send_header(name, text)
                self.end_headers()
                for chunk in reply.chunks:
                    self.wfile.write(chunk)

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_: object) -> None:
        pass


class Front(http.server.ThreadingHTTPServer):
    def __init__(self, answer: Answer) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests: list[Request] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def succeeded(self) -> str:
        assert self.status == 0, self
        return self.stdout

    def failed(self, cause: str) -> None:
        assert self.status == 1 and cause in self.stderr, self
        assert "Traceback" not in self.stderr, self


class Example:
    """One run of the example, over as many processes as it takes."""

    def __init__(self, front: Front, token: str, scratch: Path) -> None:
        self.front = front
        self.scratch = scratch
        self.env = {
            "SPACE_API_URL": front.url,
            "SPACE_DATA_PLANE_URL": front.url,
            "SPACE_API_TOKEN": token,
            "TMPDIR": str(scratch),
        }
        self.process: subprocess.Popen[str] | None = None
        self._starting = threading.Lock()

    def __enter__(self) -> "Example":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            self.kill()

    def start(self, *arguments: str | Path) -> subprocess.Popen[str]:
        with self._starting:
            self.process = subprocess.Popen(
                [*PYTHON, EXAMPLE, *arguments],
                env=clean_environment(self.env),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                umask=0,
            )
        return self.process

    def finish(self, typed: str = "") -> Outcome:
        stdout, stderr = self.process.communicate(typed, TIMEOUT)
        return Outcome(self.process.returncode, stdout, stderr)

    def run(self, *arguments: str | Path, typed: str = "") -> Outcome:
        self.start(*arguments)
        return self.finish(typed)

    def resume(self) -> Outcome:
        return self.run("resume", self.directory)

    def delete(self) -> Outcome:
        return self.run("delete", self.directory, "--yes")

    def kill(self) -> None:
        with self._starting:
            self.process.kill()
            self.process.wait(TIMEOUT)

    @property
    def directory(self) -> Path:
        (only,) = self.scratch.iterdir()
        return only

    @property
    def state(self) -> Json:
        return json.loads((self.directory / "state.json").read_text())

    @property
    def files(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.directory.iterdir()}

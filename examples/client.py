"""As much of Berth's API as the examples need. It reads the variables of `berth env`."""

import base64
import io
import json
import os
import subprocess
import sys
import tarfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

Json = dict[str, Any]

LINE_MAX = 1 << 16


class Failure(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Result(NamedTuple):
    exit_code: int
    last_line: str  # of the standard output


def setting(name: str) -> str:
    if not os.environ.get(name):
        raise Failure(f'{name} is not set: run eval "$(berth env)"')
    return os.environ[name]


def send(method: str, url: str, token: str, body: bytes | None, **headers: str) -> HTTPResponse:
    """Follows no redirect and uses no proxy, so the token goes nowhere else."""
    parts = urlsplit(url)
    connect = HTTPConnection if parts.scheme == "http" else HTTPSConnection
    connection = connect(parts.netloc, timeout=600)
    headers |= {"Authorization": f"Bearer {token}", "Connection": "close"}
    connection.request(method, f"{parts.path}?{parts.query}".removesuffix("?"), body, headers)
    reply = connection.getresponse()
    if reply.status >= 400:
        with reply:
            raise Failure(f"{method} {url}: {reply.status} {reply.read(1000)!r}", reply.status)
    return reply


def request(method: str, path: str, body: Json | bytes | None = None, **extra: str) -> HTTPResponse:
    headers = {"Idempotency-Key": str(uuid.uuid4()), "Prefer": "wait=300", **extra}
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
    url = f"{setting('SPACE_API_URL')}/v1{path}"
    return send(method, url, setting("SPACE_API_TOKEN"), body, **headers)


def call(method: str, path: str, body: Json | bytes | None = None, **headers: str) -> Json:
    with request(method, path, body, **headers) as reply:
        return dict(json.load(reply))


def result_of(accepted: Json) -> Json:
    """Waits for the operation of a 202, which has to succeed."""
    operation = accepted["operation"]
    while operation["state"] in ("queued", "running"):
        operation = call("GET", f"/operations/{operation['id']}")
    if operation["state"] != "succeeded":
        raise Failure(f"{operation['state']}: {json.dumps(operation['terminal_error'])}")
    return dict(operation["result"])


def events_of(stream: HTTPResponse) -> Iterator[Json]:
    return (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))


class Sandbox:
    """As a context manager, it is deleted at the end."""

    def __init__(self, sandbox_id: str) -> None:
        self.id = sandbox_id
        self.path = f"/sandboxes/{sandbox_id}"

    @classmethod
    def create(cls, profiles: Sequence[str] = (), **fields: Any) -> Self:
        headers = {"X-Space-Egress-Profiles": " ".join(f"+{name}" for name in profiles)}
        accepted = call("POST", "/sandboxes", fields, **(headers if profiles else {}))
        sandbox = cls(accepted["sandbox_id"])
        try:
            result_of(accepted)
        except BaseException:
            sandbox.delete()  # one that has failed stays too
            raise
        return sandbox

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def delete(self) -> None:
        result_of(call("DELETE", self.path))

    def act(self, action: str, body: Json | None = None) -> Json:
        return result_of(call("POST", f"{self.path}:{action}", body))

    def saves_memory(self) -> bool:
        name = call("GET", self.path)["isolation"]["runtime"]
        (runtime,) = (each for each in call("GET", "/runtimes")["data"] if each["name"] == name)
        return "saved_memory" in runtime["capabilities"]

    def copy_in(self, repository: Path, directory: str) -> None:
        """Only what git tracks, so that no .env file and no credential in .git goes along."""
        listing = ["git", "-C", str(repository), "ls-files", "-z", "--recurse-submodules"]
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name in map(os.fsdecode, subprocess.check_output(listing).split(b"\0")[:-1]):
                if os.path.lexists(repository / name):
                    archive.add(repository / name, name, recursive=False)
        call("PUT", f"{self.path}/files/archive?path={quote(directory)}", packed.getvalue())

    def read(self, path: str) -> bytes:
        with request("GET", f"{self.path}/files/content?path={quote(path)}") as reply:
            return reply.read()

    def start(self, script: str, **fields: Any) -> HTTPResponse:
        """The command's stream of events. Closing that leaves the command running."""
        body = {"command": ["sh", "-c", script], **fields}
        return request("POST", f"{self.path}/commands", body, Accept="text/event-stream")

    def run(self, label: str, script: str, **fields: Any) -> Result:
        """Shows each line of output on our standard error as it comes, after the label."""
        unfinished, last_line = {"stdout": b"", "stderr": b""}, ""
        with self.start(script, **fields) as stream:
            for event in events_of(stream):
                if event["type"] in ("error", "resync_required") or event.get("output_truncated"):
                    raise Failure(f"{label}: the output is incomplete: {json.dumps(event)}")
                has_ended = event["type"] == "process_exited"
                if event["type"] in unfinished:
                    unfinished[event["type"]] += base64.b64decode(event["data_base64"])
                for name, data in unfinished.items():
                    *lines, rest = data.split(b"\n")
                    if rest and (has_ended or len(rest) > LINE_MAX):
                        lines, rest = [*lines, rest], b""
                    unfinished[name] = rest
                    texts = [line.decode(errors="replace") for line in lines]
                    sys.stderr.write("".join(f"[{label}] {text}\n" for text in texts))
                    last_line = texts[-1] if texts and name == "stdout" else last_line
                if has_ended:
                    return Result(event["exit_code"], last_line)
        raise Failure(f"{label}: the stream ended before the command")

    def check(self, label: str, script: str, **fields: Any) -> str:
        """The last line of a command that has to succeed."""
        result = self.run(label, script, **fields)
        if result.exit_code:
            raise Failure(f"{label} exited with code {result.exit_code}")
        return result.last_line


FAILURES = (Failure, OSError, HTTPException, subprocess.CalledProcessError)


def exit_with(main: Callable[[], int | None]) -> None:
    try:
        sys.exit(main())
    except FAILURES as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)

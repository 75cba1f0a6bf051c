"""Runs the examples of docs/examples.md as their users do."""

import contextlib
import os
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pytest
from example_support import PYTHON, Outcome

from harness import TIMEOUT, Server, clean_environment
from harness.internet import serving
from harness.server import REPOSITORY

# Two cases, of which a runtime fits one, so that --sample keeps the test on a VM.
on_each_kind = pytest.mark.parametrize(
    "saves_memory",
    [
        pytest.param(True, id="memory", marks=pytest.mark.needs("saved_memory")),
        pytest.param(False, id="disk", marks=pytest.mark.lacks("saved_memory")),
    ],
)


def git(repository: Path, *words: str | Path) -> str:
    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", "-C", repository, *words], env=env, text=True)


def make_repository(top: Path, files: Mapping[str, str]) -> Path:
    top.mkdir()
    for name, text in files.items():
        (top / name).write_text(text)
    git(top, "init", "-q")
    git(top, "add", ".")
    return top


class Job:
    """One process of an example. As a context manager, it is killed at the end."""

    def __init__(
        self,
        name: str,
        variables: Mapping[str, str],
        *arguments: str | Path,
        python: Sequence[str | Path] = PYTHON,
    ) -> None:
        self.process = subprocess.Popen(
            [*python, REPOSITORY / f"examples/{name}.py", *arguments],
            env=clean_environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *details: object) -> None:
        self.process.kill()
        self.process.__exit__(*details)

    def await_lines(self, word: str, count: int = 1) -> None:
        said = ""
        while said.count(word) < count:
            line = self.process.stderr.readline()
            assert line, f"it ended before {word!r}: {said}{self.process.stdout.read()}"
            said += line

    def finish(self) -> Outcome:
        with self:
            stdout, stderr = self.process.communicate(timeout=4 * TIMEOUT)
        return Outcome(self.process.returncode, stdout, stderr)


@contextlib.contextmanager
def never_answering(server: Server, cue: bytes) -> Iterator[tuple[dict[str, str], threading.Event]]:
    """The variables for a relay that passes on the request with the cue, but not its reply, and
    the event that it has done so."""
    was_sent = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        is_mute = False

        def answer(self, upstream: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := upstream.recv(1 << 16):
                    self.request.sendall(b"" if self.is_mute else data)

        def handle(self) -> None:
            with server.api.connect() as upstream, contextlib.suppress(OSError):
                threading.Thread(target=self.answer, args=(upstream,), daemon=True).start()
                with contextlib.suppress(ConnectionError):
                    while data := self.request.recv(1 << 16):
                        self.is_mute |= cue in data
                        upstream.sendall(data)
                        if self.is_mute:
                            was_sent.set()
                upstream.shutdown(socket.SHUT_RDWR)

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as listener:
        url = f"http://127.0.0.1:{listener.server_address[1]}"
        yield {**server.variables, "SPACE_API_URL": url}, was_sent

"""`berth` as a person uses it: with input, in a directory, and on a real terminal."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from harness import TIMEOUT, berth_binary, clean_environment

# For what is decided in the client alone: it runs once, on the runtime where a guest is quick.
client_logic = pytest.mark.lacks("own_kernel")


class Berth:
    def __init__(self, variables: Mapping[str, str], cwd: Path | None = None) -> None:
        self.env = clean_environment(variables)
        self.cwd = cwd

    def __call__(self, *words: str | Path, stdin: bytes | None = None):
        source = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
        return subprocess.run(
            [berth_binary(), *words],
            env=self.env,
            cwd=self.cwd,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
            **source,
        )

    def ok(self, *words: str | Path, stdin: bytes | None = None) -> str:
        """The output, stripped, of a command that must succeed."""
        done = self(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def fails(self, *words: str | Path, status: int = 1) -> str:
        """The complaint of a command that must fail."""
        done = self(*words)
        assert done.returncode == status, done
        return done.stderr.decode()

    @contextlib.contextmanager
    def start(self, *words: str | Path, **streams) -> Iterator[subprocess.Popen[bytes]]:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            [berth_binary(), *words], env=self.env, cwd=self.cwd, **(pipes | streams)
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def on_terminal(
        self, *words: str | Path, program: Sequence[str | Path] | None = None
    ) -> Iterator["Terminal"]:
        terminal = Terminal()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
        command = ["setsid", "--ctty", *(program or [berth_binary()]), *words]
        env = self.env | {"TERM": "xterm"}
        with subprocess.Popen(command, env=env, cwd=self.cwd, **streams) as terminal.process:
            try:
                yield terminal
            finally:
                terminal.process.kill()
                os.close(terminal.keyboard)
                os.close(terminal.device)


class Terminal:
    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.keyboard, self.device = pty.openpty()
        self.resize(rows=30, columns=100)
        self.usual = termios.tcgetattr(self.device)
        self.screen = b""
        self._seen = 0

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def _read(self, timeout: float) -> bool:
        is_ready = bool(select.select([self.keyboard], [], [], timeout)[0])
        self.screen += os.read(self.keyboard, 1 << 16) if is_ready else b""
        return is_ready

    def expect(self, text: str) -> None:
        """Reads until the text has come, after whatever was expected last."""
        while (found := self.screen.find(text.encode(), self._seen)) < 0:
            assert self._read(TIMEOUT), f"no {text!r} in {self.screen[-2000:]!r}"
        self._seen = found + len(text.encode())

    def finish(self) -> int:
        while self.process.poll() is None:
            self._read(0.02)
        while self._read(0):
            pass
        return self.process.returncode

    @property
    def is_raw(self) -> bool:
        return not termios.tcgetattr(self.device)[3] & (termios.ICANON | termios.ECHO)

    @property
    def is_restored(self) -> bool:
        return termios.tcgetattr(self.device) == self.usual

"""How each language's kernel is started, and how it is told what to run."""

import dataclasses
import json
import math
import os
import re
import shlex
import signal
import socket
import subprocess
import threading
from pathlib import Path

HERE = Path(__file__).parent


class CompileError(Exception):
    pass


@dataclasses.dataclass
class Order:
    code: str
    count: int
    cwd: str | None
    reseed: bool
    lasting: dict[str, str]
    passing: dict[str, str] = dataclasses.field(default_factory=dict)


class Nursery:
    def __init__(self, requests: socket.socket) -> None:
        self.requests = requests
        self.lock = threading.Lock()

    def fork(self, fds: list[int]) -> int:
        with self.lock:
            socket.send_fds(self.requests, [b"."], fds)
            if pid := self.requests.recv(32):
                return int(pid)
        raise OSError("the interpreter's first process has gone")


def spawn(argv: list[str], fds: list[int]) -> int:
    """Its socket is descriptor 3."""
    moves = [(os.POSIX_SPAWN_DUP2, fd, place) for fd, place in zip(fds, (3, 1, 2), strict=True)]
    signals = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
    # The socket moves last, in case a pipe has its number.
    pid = os.posix_spawnp(
        argv[0], argv, os.environ, file_actions=moves[::-1], setsid=True, setsigdef=signals
    )
    threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True).start()
    return pid


class Language:
    # How long its code may ignore an interrupt before the kernel is killed.
    grace = math.inf

    def start(self, nursery: Nursery, fds: list[int]) -> int:
        return nursery.fork(fds)

    def compile(self, code: str) -> str:
        return code

    def encode(self, order: Order) -> bytes:
        return json.dumps(vars(order)).encode() + b"\n"


class JavaScript(Language):
    # Nothing interrupts a loop that follows an await.
    grace = 5.0

    def start(self, nursery: Nursery, fds: list[int]) -> int:
        return spawn(["node", "--no-warnings", str(HERE / "node_kernel.cjs")], fds)


class TypeScript(JavaScript):
    def compile(self, code: str) -> str:
        # An import that this cell does not use may be for a later one.
        options = {"compilerOptions": {"verbatimModuleSyntax": True}}
        result = subprocess.run(
            ["esbuild", "--loader=ts", "--target=node20", f"--tsconfig-raw={json.dumps(options)}"],
            input=code,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise CompileError(result.stderr.partition("[ERROR] ")[2] or result.stderr)
        return result.stdout


def assignments(variables: dict[str, str]) -> str:
    is_name = re.compile("[A-Za-z_][A-Za-z0-9_]*").fullmatch
    return " ".join(
        f"{name}={shlex.quote(value)}" for name, value in variables.items() if is_name(name)
    )


class Bash(Language):
    def start(self, nursery: Nursery, fds: list[int]) -> int:
        return spawn(["bash", str(HERE / "bash_kernel.sh")], fds)

    def compile(self, code: str) -> str:
        if "\0" in code:
            raise CompileError("bash cannot run a NUL")
        return code

    def encode(self, order: Order) -> bytes:
        steps = [f"cd {shlex.quote(order.cwd)}"] if order.cwd else []
        if order.reseed:
            steps.append("RANDOM=$SRANDOM")
        if lasting := assignments(order.lasting):
            steps.append(f"export {lasting}")
        parts = ("\n".join(steps), assignments(order.passing), order.code, "")
        return "\0".join(parts).encode(errors="replace")


LANGUAGES = {
    "python": Language(),
    "javascript": JavaScript(),
    "typescript": TypeScript(),
    "bash": Bash(),
}
ALIASES = {"py": "python", "js": "javascript", "ts": "typescript", "sh": "bash"}

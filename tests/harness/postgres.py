"""A real PostgreSQL on a fresh directory. Needs root.

As a program, it runs a command with BERTH_TEST_DATABASE set to such a server's Unix socket.
"""

import contextlib
import ctypes
import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from harness.wait import TIMEOUT, wait_until

UNPACKED = Path(__file__).resolve().parents[2] / ".venv/postgresql"
OWNER = "berth"
COMMAND_OK, TUPLES_OK = 1, 2


def _libpq() -> ctypes.CDLL:
    libpq = ctypes.CDLL("libpq.so.5")
    libpq.PQconnectdb.restype = libpq.PQexec.restype = ctypes.c_void_p
    libpq.PQerrorMessage.restype = libpq.PQgetvalue.restype = ctypes.c_char_p
    return libpq


class Postgres:
    """Running once made. Its Unix socket can be reached from any network namespace.

    `address` is where it also listens for TCP, in the network namespace at the path `network`
    (such as /proc/PID/ns/net), or else in the current one. `settings` are the server's own.
    """

    def __init__(
        self,
        address: str = "",
        port: int = 5432,
        network: str | Path | None = None,
        **settings: str,
    ) -> None:
        self.address, self.port, self.network = address, port, network
        self.password = secrets.token_hex(12)
        self.process: subprocess.Popen[bytes] | None = None
        self.directory = Path(tempfile.mkdtemp(prefix="berth-postgres-"))
        self.log = self.directory / "log"
        # Tests kill the server but never the machine, so what it has written is not lost.
        self.settings = {"fsync": "off", "shared_buffers": "32MB", **settings}
        self._numbers = itertools.count(1)
        self._user = pwd.getpwnam("nobody")
        try:
            self._install()
            self.start()
            self.sql(f"CREATE ROLE {OWNER} LOGIN PASSWORD '{self.password}'")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _install(self) -> None:
        """Copies the programs, since the server's user may be unable to reach the work tree."""
        if not UNPACKED.is_dir():
            raise FileNotFoundError(f"{UNPACKED} is missing: run `scripts/setup test postgres`")
        unneeded = shutil.ignore_patterns("bitcode", "doc", "locale", "man")
        shutil.copytree(UNPACKED / "usr", self.directory / "usr", symlinks=True, ignore=unneeded)
        for path in (self.directory, *self.directory.rglob("*")):
            os.lchown(path, self._user.pw_uid, self._user.pw_gid)
        options = ["--no-sync", "--encoding=UTF8", "--locale=C.UTF-8", "--username=postgres"]
        # An order that is not by bytes, as most databases have.
        options += ["--locale-provider=icu", "--icu-locale=en-US"]
        if self._spawn("initdb", *options, "--auth=trust").wait(TIMEOUT) != 0:
            raise RuntimeError(f"initdb failed:\n{self.log.read_text()}")
        rules = "local all all trust\nhost all all all scram-sha-256\n"
        (self.directory / "data/pg_hba.conf").write_text(rules)

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        (path,) = self.directory.glob(f"usr/lib/postgresql/*/bin/{program}")
        enter = ["nsenter", f"--net={self.network}"] if self.network else []
        become = ["setpriv", f"--reuid={self._user.pw_uid}", f"--regid={self._user.pw_gid}"]
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [*enter, *become, "--clear-groups", path, "-D", "data", *arguments],
                cwd=self.directory,
                env={"PATH": os.environ["PATH"]},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def local_url(self, database: str = "postgres") -> str:
        """For the superuser, over the Unix socket."""
        return f"postgres://postgres@/{database}?host={self.directory}&port={self.port}"

    def sql(self, query: str, database: str = "postgres") -> list[list[str]]:
        """Runs it as the superuser. `database` is a name, or a URL from new_database."""
        libpq = _libpq()
        url = self.local_url(database.rpartition("/")[2])
        connection = ctypes.c_void_p(libpq.PQconnectdb(url.encode()))
        result = ctypes.c_void_p(libpq.PQexec(connection, query.encode()))
        try:
            if libpq.PQresultStatus(result) not in (COMMAND_OK, TUPLES_OK):
                raise RuntimeError(libpq.PQerrorMessage(connection).decode())
            columns = range(libpq.PQnfields(result))
            return [
                [libpq.PQgetvalue(result, row, column).decode() for column in columns]
                for row in range(libpq.PQntuples(result))
            ]
        finally:
            libpq.PQclear(result)
            libpq.PQfinish(connection)

    def new_database(self) -> str:
        """The URL of an empty database, for a user who owns it and has no other rights."""
        name = f"berth{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER {OWNER}")
        return f"postgres://{OWNER}:{self.password}@{self.address}:{self.port}/{name}"

    def start(self) -> None:
        """Returns once it accepts connections."""
        settings = {
            "listen_addresses": self.address,
            "port": str(self.port),
            "unix_socket_directories": str(self.directory),
            **self.settings,
        }
        process = self._spawn("postgres", *(f"--{key}={value}" for key, value in settings.items()))
        self.process = process

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"PostgreSQL ended:\n{self.log.read_text()}")
            return bool(_libpq().PQping(self.local_url().encode()) == 0)

        wait_until(is_ready, "PostgreSQL to start")

    def _signal_all(self, number: int) -> list[int]:
        """Each child has a session of its own. The parent is stopped, so that it makes no more."""
        assert self.process
        parent = self.process.pid
        os.kill(parent, signal.SIGSTOP)
        os.waitid(os.P_PID, parent, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        listed = Path(f"/proc/{parent}/task/{parent}/children").read_text()
        children = [int(child) for child in listed.split()]
        for pid in (*children, parent):
            os.kill(pid, number)
        return children

    def freeze(self) -> None:
        """Until thaw, it keeps its connections and answers nothing."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def stop(self) -> None:
        """An orderly shutdown, which ends the sessions."""
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGINT)
            self.process.wait(TIMEOUT)

    def kill(self) -> None:
        """A crash of all its processes."""
        if not self.process or self.process.poll() is not None:
            return
        children = self._signal_all(signal.SIGKILL)
        self.process.wait(TIMEOUT)
        # It refuses to start while any of them has the shared memory.
        wait_until(lambda: not any(map(_has_memory, children)), "PostgreSQL's processes to end")

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory)


def _has_memory(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with Postgres(max_connections="300") as server:
        environment = {**os.environ, "BERTH_TEST_DATABASE": server.local_url()}
        sys.exit(subprocess.run(sys.argv[1:], env=environment, check=False).returncode)

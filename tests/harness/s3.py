"""A real S3 server, MinIO, on a fresh directory.

As a program, it runs a command in a new network namespace beside such a server. The command finds
the settings in BERTH_* variables, and may send "kill" or "start" as a line on the socket whose
descriptor is in BERTH_TEST_S3_CONTROL; a line comes back when that is done.
"""

import itertools
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Self
from urllib.parse import quote

from harness.isolation import isolate
from harness.wait import TIMEOUT, wait_until

PROGRAM = Path(__file__).resolve().parents[2] / ".venv/cluster/s3/bin/minio"
MISSING = f"{PROGRAM} is missing: run scripts/setup-cluster"
SKIPPED = 77


class S3:
    """Running once made. It refuses requests that are not signed with its keys.

    It listens on `address`, in the network namespace at the path `network` (such as
    /proc/PID/ns/net), or else in the current one. What it has acknowledged survives `kill`.
    """

    region = "us-east-1"

    def __init__(
        self, address: str = "127.0.0.1", port: int = 9000, network: str | Path | None = None
    ) -> None:
        if not PROGRAM.exists():
            raise FileNotFoundError(MISSING)
        self.endpoint = f"http://{address}:{port}"
        self.access_key_id = secrets.token_hex(10)
        self.secret_access_key = secrets.token_hex(20)
        self.process: subprocess.Popen[bytes] | None = None
        self.directory = Path(tempfile.mkdtemp(prefix="berth-s3-"))
        self.log = self.directory / "log"
        self._enter = ["nsenter", f"--net={network}"] if network else []
        self._numbers = itertools.count(1)
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, method: str, path: str) -> subprocess.CompletedProcess[bytes]:
        empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
        command = ["curl", "-q", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]
        command += ["--aws-sigv4", f"aws:amz:{self.region}:s3", "--request", method]
        command += ["--user", f"{self.access_key_id}:{self.secret_access_key}"]
        command += ["--header", f"x-amz-content-sha256: {empty}", self.endpoint + path]
        return subprocess.run(
            [*self._enter, *command], capture_output=True, timeout=TIMEOUT, check=False
        )

    def request(self, method: str, path: str) -> bytes:
        """A signed request without a body. A query must be sorted and escaped."""
        done = self._send(method, path)
        if done.returncode:
            raise RuntimeError(f"{method} {path}: {done.stderr!r} {done.stdout!r}")
        return done.stdout

    def new_bucket(self) -> str:
        """The s3:// URL of an empty bucket."""
        name = f"berth{next(self._numbers)}"
        self.request("PUT", f"/{name}")
        return f"s3://{name}"

    def environment(self, bucket: str) -> dict[str, str]:
        """The settings of a node that uses that bucket."""
        return {
            "BERTH_OBJECT_STORE": bucket,
            "BERTH_S3_ENDPOINT": self.endpoint,
            "BERTH_S3_REGION": self.region,
            "BERTH_S3_ACCESS_KEY_ID": self.access_key_id,
            "BERTH_S3_SECRET_ACCESS_KEY": self.secret_access_key,
        }

    def objects(self, bucket: str) -> dict[str, int]:
        """The size of each, by its key."""
        sizes: dict[str, int] = {}
        while True:
            after = f"&start-after={quote(max(sizes), safe='')}" if sizes else ""
            page = self.request("GET", f"/{bucket.removeprefix('s3://')}?list-type=2{after}")
            found = re.findall(r"<Key>(.*?)</Key>.*?<Size>(\d+)</Size>", page.decode())
            if not found:
                return sizes
            sizes.update((key, int(size)) for key, size in found)

    def start(self) -> None:
        """Returns once it serves requests."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": self.access_key_id,
            "MINIO_ROOT_PASSWORD": self.secret_access_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_API_ODIRECT": "off",
        }
        address = self.endpoint.removeprefix("http://")
        with self.log.open("ab") as log:
            process = self.process = subprocess.Popen(
                [*self._enter, PROGRAM, "server", "--quiet", "--address", address, "data"],
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"MinIO ended:\n{self.log.read_text()}")
            return self._send("GET", "/").returncode == 0

        wait_until(is_ready, "MinIO to start")

    def _signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def freeze(self) -> None:
        """Until thaw, it keeps its connections and answers nothing."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _end(self, number: int) -> None:
        self._signal(number)
        self.thaw()
        if self.process:
            self.process.wait(TIMEOUT)

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.directory)


def _obey(server: S3, control: socket.socket) -> None:
    with control, control.makefile() as lines:
        for line in lines:
            {"kill\n": server.kill, "start\n": server.start}[line]()
            control.sendall(b"\n")


def _run_beside(command: list[str]) -> int:
    if not PROGRAM.exists():
        sys.stderr.write(MISSING + "\n")
        return SKIPPED
    isolate()
    ours, theirs = socket.socketpair()
    with S3() as server, theirs:
        threading.Thread(target=_obey, args=(server, ours), daemon=True).start()
        environment = {**os.environ, **server.environment(server.new_bucket())}
        environment["BERTH_TEST_S3_CONTROL"] = str(theirs.fileno())
        done = subprocess.run(command, env=environment, pass_fds=[theirs.fileno()], check=False)
        return done.returncode


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    sys.exit(_run_beside(sys.argv[1:]))

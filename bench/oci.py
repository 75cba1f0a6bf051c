"""OCI runtimes that start a command on a sandbox's own template."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.commands import time_first_line
from bench.report import Timing
from harness.isolation import CLONE_NEWNS, checked, libc

# Without cgroups, which both would make outside ours. That spares them work that a sandbox does.
FLAGS = {
    "crun": ["--cgroup-manager=disabled"],
    "runsc": ["--ignore-cgroups", "--network=none"],
}
HYBRID_CGROUP = Path("/sys/fs/cgroup/unified")
NAMESPACES = ("pid", "network", "ipc", "uts", "mount")
MOUNTS = (
    ("/proc", "proc"),
    ("/dev", "tmpfs"),
    ("/dev/pts", "devpts"),
    ("/dev/shm", "tmpfs"),
    ("/dev/mqueue", "mqueue"),
    ("/sys", "sysfs"),
)


@dataclass(frozen=True)
class Bundle:
    path: Path
    thread: ThreadPoolExecutor  # in whose mount namespace the bundle has its root

    def _start(self, runtime: str) -> subprocess.Popen[bytes]:
        argv = [runtime, f"--root={self.path / runtime}", *FLAGS[runtime], "run"]
        argv += [f"--bundle={self.path}", uuid.uuid4().hex]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def obstacle(self, runtime: str) -> str | None:
        """Why this runtime does not run here, if so."""
        if not shutil.which(runtime):
            return "it is not installed"
        trial = self.thread.submit(self._start, runtime).result()
        complaint = trial.communicate()[1].decode().strip()
        return (complaint or "it failed") if trial.returncode else None

    def time(self, runtime: str, timing: Timing) -> None:
        self.thread.submit(time_first_line, timing, lambda: self._start(runtime)).result()


def _mount_root(image: Path, root: Path) -> None:
    """In a namespace of this thread's own, which ends with it."""
    checked(libc.unshare(CLONE_NEWNS), "make a mount namespace")
    subprocess.run(["mount", "-t", "erofs", "-o", "ro,loop", image, root], check=True)
    # crun refuses the hybrid layout, even when it is to use no cgroups.
    if HYBRID_CGROUP.is_mount():
        subprocess.run(["umount", HYBRID_CGROUP], check=True)


@contextlib.contextmanager
def bundle(image: Path, argv: Sequence[str], env: dict[str, str]) -> Iterator[Bundle]:
    """The image is mounted once, and read-only, where each sandbox mounts a disk of its own."""
    config = {
        "ociVersion": "1.0.0",
        "process": {
            "user": {"uid": 0, "gid": 0},
            "args": argv,
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": "/",
        },
        "root": {"path": "root", "readonly": True},
        "mounts": [{"destination": path, "type": kind, "source": kind} for path, kind in MOUNTS],
        "linux": {"namespaces": [{"type": kind} for kind in NAMESPACES]},
    }
    with (
        tempfile.TemporaryDirectory(prefix="berth-bench-") as directory,
        ThreadPoolExecutor(1) as thread,
    ):
        root = Path(directory, "root")
        root.mkdir()
        Path(directory, "config.json").write_text(json.dumps(config))
        thread.submit(_mount_root, image, root).result()
        yield Bundle(Path(directory), thread)

"""What the tests of crashes, reboots and full disks share."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lifecycle_support import shelving

from harness import Command, Sandbox, Server, can, host, scaled_duration, wait_until

MIB = 1 << 20
# Small guests boot, and so save their shape, sooner.
SMALL = ("--pool", "0", "--max-memory-mib", "256")

_WITNESS = """
cd; mkfifo ask reply; echo ran >> runs; echo 0 > mark; sync runs mark .
read secret < /proc/sys/kernel/random/uuid; count=0; exec 3<> ask 4<> reply; echo $secret
while read _ <&3; do count=$((count + 1)); echo $count; echo $secret $count >&4; done
"""
# Past the guest's cache, which would hide a wrong disk.
READ_MARK = "cd; dd if=mark bs=4096 iflag=direct status=none"
_PROBE = f"""
{READ_MARK}; echo > ask; read secret count < reply; echo $secret $count
echo $count | dd of=mark conv=fsync status=none; while read run; do echo $run; done < runs
"""
_DISK_PROBE = f"""
count=$({READ_MARK}); cd; echo $count
echo $((count + 1)) | dd of=mark conv=fsync status=none; cat runs
"""


@dataclass
class Witness:
    """A process with a secret and a counter in its memory, and the same count on the disk.

    Where memory cannot be saved, only the disk's part goes into a copy or outlasts the machine.
    """

    sandbox: Sandbox
    command: Command | None
    secret: str
    count: int = 0
    has_process: bool = True

    @classmethod
    def start(cls, sandbox: Sandbox) -> "Witness":
        command, stream = sandbox.start(_WITNESS)
        with stream:
            return cls(sandbox, command, stream.read_until_output(b"\n").stdout.decode().strip())

    def copy_in(self, sandbox: Sandbox) -> "Witness":
        """What a fork or a snapshot taken now must hold."""
        has_process = self.has_process and can("saved_memory")
        return replace(self, sandbox=sandbox, command=None, has_process=has_process)

    def shelve(self) -> None:
        self.sandbox.action(shelving()[0])
        self.note_shelved()

    def note_shelved(self) -> None:
        self.has_process &= can("saved_memory")

    def unshelve(self) -> None:
        self.sandbox.action(shelving()[1])

    def check(self) -> None:
        """Requires memory, disk and output to be as they were left, and changes all three."""
        if not self.has_process:
            assert self.sandbox.output(_DISK_PROBE).split() == [str(self.count), "ran"]
            self.count += 1
            return
        answer = self.sandbox.output(_PROBE, timeout=scaled_duration(120)).split()
        assert answer == [str(self.count), self.secret, str(self.count + 1), "ran"]
        self.count += 1
        if self.command:
            said = "".join(f"{line}\n" for line in [self.secret, *range(1, self.count + 1)])
            wait_until(lambda: len(self.command.output()) >= len(said), "the witness's output")
            assert self.command.output().decode() == said


class _Control(ctypes.Structure):
    _fields_ = (
        ("fatal_step", ctypes.c_int),
        ("steps", ctypes.c_int),
        ("failing_syncs", ctypes.c_int),
        ("labels", ctypes.c_char * 64 * 1024),
    )


class Shim:
    """Builds crash_shim.c, and controls it in a server that was started with `env`."""

    NEVER = 1 << 30

    def __init__(self, directory: Path) -> None:
        library, control = directory / "crash_shim.so", directory / "control"
        source = Path(__file__).with_name("crash_shim.c")
        flags = ["-std=gnu17", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        control.write_bytes(bytes(ctypes.sizeof(_Control)))
        with control.open("r+b") as file:
            self._control = _Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {"LD_PRELOAD": str(library), "CRASH_SHIM_CONTROL": str(control)}

    def arm(self, fatal_step: int) -> None:
        self._control.steps = 0
        self._control.fatal_step = fatal_step

    def disarm(self) -> list[str]:
        """The steps since it was armed, the fatal one included."""
        self._control.fatal_step = 0
        labels = self._control.labels[: self._control.steps]
        return [label.value.decode(errors="replace") for label in labels]

    def fail_next_sync(self) -> None:
        self._control.failing_syncs = 1


@contextlib.contextmanager
def file_system(*mkfs: str) -> Iterator[Path]:
    """Mounts a new one of 1 GiB. The file `image` beside its root holds it."""
    with tempfile.TemporaryDirectory(prefix="berth-test-") as scratch:
        image, root = Path(scratch, "image"), Path(scratch, "root").resolve()
        root.mkdir()
        with image.open("wb") as file:
            file.truncate(1024 * MIB)
        subprocess.run([*mkfs, "-q", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, root], check=True)
        try:
            yield root
        finally:
            subprocess.run(["umount", "--lazy", root], check=True)


def launcher_pid(server: Server) -> int:
    children = host.children(server.pid)
    (pid,) = (child for child in children if host.status(child)["Name"] == "berth-launcher")
    return pid


def await_exit(pids: list[int]) -> None:
    wait_until(lambda: not any(map(host.is_alive, pids)), f"the processes {pids} to end")


def delete_everything(server: Server) -> None:
    """Readies a server, running or not, for the next test."""
    if not server.is_running:
        server.start()
    for sandbox in list(server.api.items("/v1/sandboxes")):
        server.sandbox(sandbox["id"]).delete()
    server.assert_no_leftovers()


def assert_holds_only(
    server: Server, machines: int, snapshots: int = 0, resting: int = 0, shelved: int = 0
) -> None:
    """Counts what is stored for a server without a pool. `resting` are stopped sandboxes."""
    if can("saved_memory"):
        snapshots += shelved + 1  # and the shape
    else:
        resting += shelved
    stored = host.stored(server.state_dir)
    assert len(stored["jails"]) == machines, stored
    assert stored["data/machines"] == stored["jails"], stored
    assert len(stored["data/snapshots"]) == snapshots, stored
    claimed = stored["jails"] | stored["data/snapshots"]
    assert claimed <= stored["disks"] and len(stored["disks"] - claimed) == resting, stored

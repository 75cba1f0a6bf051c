"""Where a job runs: on this host if its KVM works, or else in an emulated one with nested KVM."""

import contextlib
import ctypes
import functools
import json
import mmap
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import images
from .images import BERTH, REPOSITORY, run

MEMORY_MIB = 6144
SCRATCH_GIB = 64
# Emulation is slow at copying byte by byte, and at walking five levels of page tables.
CPU = "max,-erms,-fsrm,-la57"
# The kernel is told that its counter is this many times faster than it is, which slows all its
# clocks, and its guests'. Timer ticks, each costly when nested, get rarer, and deadlines longer.
CLOCK_SLOWING = 4
# It has no other timer that could give that away.
MACHINE = "microvm,acpi=on,pit=off,pic=off,rtc=on,pcie=on"
KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 reboot=t mitigations=off tsc=reliable nowatchdog no_timer_check "
    "cryptomgr.notests audit=0 init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off "
    "preempt=none lsm=landlock,yama kvm.halt_poll_ns=0"
)

children: list[subprocess.Popen[bytes]] = []


class DirectHost:
    """This one, with a cache of its own, so that nothing is installed into the user's."""

    description = "this host's KVM"
    slowdown = 1

    def __init__(self, scratch: Path, firecracker: Path | None) -> None:
        self.checkout, self.firecracker = REPOSITORY, firecracker
        self.shared = scratch  # where the job can read files of ours
        self.cache = scratch / "cache"
        images.copy_cache(self.cache)

    def run(self, command: Sequence[str], env: Mapping[str, str], records: Path) -> int:
        own = {
            "PATH": f"{REPOSITORY}/.venv/bin:{os.environ['PATH']}",
            "BERTH_CACHE_DIR": str(self.cache),
            "KVM_RECORDS": str(records),
        }
        return relay(command, {**os.environ, **own, **env})


class NestedHost:
    """Boots afresh for each job, with a copy of the checkout. Nothing that it writes is kept."""

    description = "KVM nested in an emulated host, with cgroup v2 alone"
    slowdown = 2

    def __init__(self, scratch: Path, firecracker: Path | None, cpus: int) -> None:
        self.scratch, self.cpus = scratch, cpus
        self.kernel = images.kernel()
        self.root_disk, self.cache_disk = images.root_disk(), images.cache_disk()
        self.tsc_khz = measure_tsc_khz() * CLOCK_SLOWING
        self.checkout = scratch / "checkout"
        self.firecracker = self.checkout / "build/firecracker" if firecracker else None

        unwanted = shutil.ignore_patterns(".*", "build", "build-*", "__pycache__")
        shutil.copytree(REPOSITORY, self.checkout, symlinks=True, ignore=unwanted)
        self.shared = self.checkout / "build"
        self.shared.mkdir()
        shutil.copy2(BERTH, self.checkout / "build")
        if firecracker:
            shutil.copy(firecracker, self.checkout / "build/firecracker")

    def run(self, command: Sequence[str], env: Mapping[str, str], records: Path) -> int:
        """Returns the command's status. What it writes to $KVM_RECORDS is added to `records`."""
        work = self.scratch / f"boot-{time.monotonic_ns()}"
        work.mkdir(mode=0o700)
        self._make_initramfs(work, command, env)
        images.make_ext4(self.checkout, work / "checkout")
        with (work / "scratch").open("w") as scratch:
            scratch.truncate(SCRATCH_GIB << 30)
        run("mkfs.xfs", "-q", "-m", "reflink=1", "-l", "size=64m", work / "scratch")

        with nudging(work / "shell"):
            relay(self._qemu(work, records), {**os.environ, "TMPDIR": str(work)})
        with contextlib.suppress(FileNotFoundError, ValueError):
            status = int((work / "status").read_text())
            shutil.rmtree(work)
            return status
        console = (work / "console").read_text(errors="replace")[-4000:]
        print(f"{console}\ntest-kvm: the nested host ended before its job did", file=sys.stderr)
        return 255

    def _make_initramfs(self, work: Path, command: Sequence[str], env: Mapping[str, str]) -> None:
        variables = {
            "PATH": f"{images.VENV}/bin:/usr/sbin:/usr/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "KVM_RECORDS": "/dev/records",
            **env,
        }
        settings = [f"{name}={value}" for name, value in variables.items()]
        line = shlex.join(["env", "-i", "-C", str(self.checkout), *settings, *command])
        tree = work / "tree"
        shutil.copytree(self.kernel / "initramfs", tree)
        (tree / "job").write_text(f"exec {line}\n")
        shutil.copy(Path(__file__).with_name("init.sh"), tree / "init")
        (tree / "init").chmod(0o755)
        run("sh", "-c", "find . | bin/busybox cpio -o -H newc >../initramfs", cwd=tree)

    def _qemu(self, work: Path, records: Path) -> list[str]:
        arguments = f"{KERNEL_ARGUMENTS} tsc_early_khz={self.tsc_khz} checkout={self.checkout}"
        line = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"]
        line += ["-display", "none", "-M", MACHINE, "-accel", "tcg,tb-size=1024"]
        line += ["-cpu", CPU, "-smp", str(self.cpus), "-m", str(MEMORY_MIB)]
        line += ["-kernel", f"{self.kernel}/vmlinuz", "-initrd", f"{work}/initramfs"]
        line += ["-append", arguments, "-serial", "chardev:console", "-chardev"]
        line += [f"socket,id=console,server=on,wait=off,path={work}/shell,logfile={work}/console"]
        for disk in (self.root_disk, work / "scratch", self.cache_disk, work / "checkout"):
            mode = "discard=unmap" if disk.parent == work else "snapshot=on"
            line += ["-drive", f"file={disk},format=raw,if=none,id={disk.name},cache=unsafe,{mode}"]
            line += ["-device", f"virtio-blk-pci,drive={disk.name}"]
        line += ["-device", "virtio-serial-pci,max_ports=4"]
        ports = {"output": Path("/dev/stdout"), "status": work / "status", "records": records}
        for name, path in ports.items():
            line += ["-chardev", f"file,id={name},append=on,path={str(path).replace(',', ',,')}"]
            line += ["-device", f"virtserialport,chardev={name},name={name}"]
        return line


Host = DirectHost | NestedHost


def relay(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Runs a command and prints its output by whole lines, since several may run at once."""
    bound = ["setpriv", "--pdeathsig=INT", *command]
    with subprocess.Popen(
        bound, env=env, cwd=REPOSITORY, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as child:
        children.append(child)
        assert child.stdout
        for line in child.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
    return child.returncode


@contextlib.contextmanager
def nudging(console: Path) -> Iterator[None]:
    """The emulated processor can miss its timer's interrupt while a guest runs, and then waits for
    the next of any kind. A NUL on the console is one, and the shell ignores it."""
    done = threading.Event()

    def nudge() -> None:
        while not done.wait(1):
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as line:
                line.setblocking(False)
                line.connect(str(console))
                line.send(b"\0")

    thread = threading.Thread(target=nudge, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def interrupt_jobs() -> None:
    for child in children:
        child.send_signal(signal.SIGINT)


@functools.cache
def has_usable_kvm() -> bool:
    """Some hosts have a /dev/kvm in which no guest boots, so Berth is asked."""
    if not Path("/dev/kvm").exists():
        return False
    doctor = subprocess.run([BERTH, "doctor", "--json"], stdout=subprocess.PIPE, check=False)
    checks = json.loads(doctor.stdout)["checks"]
    return any(check["name"] == "kvm" and check["status"] == "ok" for check in checks)


def measure_tsc_khz() -> int:
    """An emulated guest has this host's counter, but cannot measure it while the host is busy."""
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex("0f31 48c1e220 4809d0 c3"))  # rdtsc; shl rdx, 32; or rax, rdx; ret
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    read_counter = ctypes.CFUNCTYPE(ctypes.c_uint64)(address)

    def sample() -> tuple[int, int, int]:
        before, now = read_counter(), time.monotonic_ns()
        return read_counter() - before, before, now

    _, first_count, start = min(sample() for _ in range(20))
    time.sleep(0.1)
    _, last_count, end = min(sample() for _ in range(20))
    return (last_count - first_count) * 1_000_000 // (end - start)

"""What the host is, and what its processes use."""

import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from harness import Json, Server, wait_until

MIB = 1 << 20
QEMU = "qemu-system-x86_64"


def _field(path: str, key: str) -> str:
    lines = Path(path).read_text().splitlines()
    return next(line.split(":", 1)[1].strip() for line in lines if line.startswith(key))


def _first_line(*argv: str) -> str:
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()[0]


def describe_host() -> str:
    memory_gib = int(_field("/proc/meminfo", "MemTotal").split()[0]) / (1 << 20)
    file_system = _first_line("findmnt", "-no", "FSTYPE", "-T", tempfile.gettempdir())
    return (
        f"Host: {len(os.sched_getaffinity(0))} x {_field('/proc/cpuinfo', 'model name')}, "
        f"{memory_gib:.0f} GiB, {platform.freedesktop_os_release()['PRETTY_NAME']}, "
        f"Linux {platform.release()}, state on {file_system}, load {os.getloadavg()[0]:.1f}"
    )


def cpu_khz() -> int:
    return round(float(_field("/proc/cpuinfo", "cpu MHz")) * 1000)


def server_flags(runtime: str, pool: int) -> list[str]:
    return ["--enable-runtime", "container", "--default-runtime", runtime, "--pool", str(pool)]


def find_runtimes() -> dict[str, Json]:
    with Server(*server_flags("qemu", 0)) as server:
        return {runtime["name"]: runtime for runtime in server.api.items("/v1/runtimes")}


def memory_in_use_mib() -> tuple[float, float]:
    """Of the whole host, caches included, in two ways, since each can miss something: all that is
    not free, and the sum of the kinds that the kernel counts."""

    def kib(*keys: str) -> int:
        return sum(int(_field("/proc/meminfo", f"{key}:").split()[0]) for key in keys)

    # Free pages that a processor keeps at hand are not in MemFree.
    at_hand = sum(map(int, re.findall(r"count: +(\d+)", Path("/proc/zoneinfo").read_text()))) * 4
    kinds = ("AnonPages", "Cached", "Buffers", "Slab", "PageTables", "Percpu", "VmallocUsed")
    return (kib("MemTotal") - kib("MemFree") - at_hand) / 1024, kib(*kinds) / 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of all their threads, also those that have ended."""
    total = 0.0
    for pid in pids:
        process_clock = (~pid << 3) | 2  # as clock_getcpuclockid(3) makes it
        try:
            total += time.clock_gettime(process_clock)
        except OSError:
            continue
    return total


def pss_mib(pid: int) -> float:
    return int(_field(f"/proc/{pid}/smaps_rollup", "Pss:").split()[0]) / 1024


def allocated_mib(paths: Iterable[Path]) -> float:
    """A file with several names counts once."""
    blocks = {status.st_ino: status.st_blocks for status in map(os.lstat, paths)}
    return sum(blocks.values()) * 512 / MIB


def settle(server: Server, machines: int) -> None:
    """Waits until the server has that many machines, and neither it nor they are working."""

    def is_quiet() -> bool:
        pids = server.vmm_pids()
        before = cpu_seconds([server.pid, *pids])
        time.sleep(0.05)
        return len(pids) == machines and cpu_seconds([server.pid, *pids]) - before < 0.002 + (
            0.0002 * machines
        )

    wait_until(is_quiet, f"{machines} quiet machines")

"""What a server holds on the host, and how far that may stay above its start after a load."""

import contextlib
import os
from pathlib import Path

from enclosure import MIB, Enclosure

from harness import Server, host

Levels = dict[str, float]
# The gateway starts with one thread that waits for connections, and comes to keep this many.
SPARE_RELAYS = 2


def allowances(operations: int) -> Levels:
    """After so many operations and commands. A level that is not here must come back exactly."""
    return {
        # SQLite's cache of 16 MiB, and up to 4 MiB at the end of each of four heaps.
        "server memory MiB": 32,
        # Other machines wait in the pool by then, and the kernel frees cgroups lazily.
        "all memory MiB": 96,
        "files MiB": 16,
        # Records stay for --record-retention, and the write-ahead log keeps its size.
        "records MiB": 32 + operations * 4096 / MIB,
        # The volume keeps from one to two times its headroom of 2 GiB reserved.
        "reserved MiB": 2048 + 64,
    }


def excess(before: Levels, after: Levels, operations: int) -> dict[str, str]:
    allowed = allowances(operations)
    return {
        name: f"{before[name]:g} -> {after[name]:g}, with {allowed.get(name, 0):g} allowed"
        for name in before
        if after[name] > before[name] + allowed.get(name, 0)
    }


def _threads(pid: int) -> int:
    names = [path.read_text().strip() for path in Path(f"/proc/{pid}/task").glob("*/comm")]
    return len(names) - min(names.count("relay"), SPARE_RELAYS)


def _mib_on_disk(paths: list[Path]) -> float:
    sizes = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return round(sum(sizes.values()) / MIB, 1)


def _disk(state_dir: Path) -> Levels:
    every = [Path(top, name) for top, dirs, files in os.walk(state_dir) for name in dirs + files]
    records = [path for path in every if path.name.startswith("records.db")]
    image, ballast = state_dir / "disks.img", state_dir / "disks/.ballast"
    files = [path for path in every if path not in (*records, image, ballast)]
    return {
        "files": len(files),
        "files MiB": _mib_on_disk(files),
        "records MiB": _mib_on_disk(records),
        "reserved MiB": _mib_on_disk([image]),
    }


def measure(server: Server, enclosure: Enclosure) -> Levels:
    pids = enclosure.pids()
    jailed = {pid for jail in server.jails() for pid in jail.pids}
    # The server, the launcher and the gateway.
    own = {pid: host.status(pid) for pid in pids if pid not in jailed}
    anonymous_kib = sum(int(status["RssAnon"].split()[0]) for status in own.values())
    return {
        "descriptors": sum(len(host.descriptors(pid)) for pid in own),
        "threads": sum(map(_threads, own)),
        "processes": len(pids),
        "server memory MiB": round(anonymous_kib / 1024, 1),
        "all memory MiB": round(enclosure.memory() / MIB),
        "mounts": len(host.mounts_under(server.state_dir)),
        "loop devices": len(host.loop_devices_under(server.state_dir)),
        "cgroups": len(enclosure.cgroups()),
        **_disk(server.state_dir),
    }

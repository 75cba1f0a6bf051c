"""Cgroups that bound one server with all its sandboxes, and tell its processes from the host's."""

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from harness import host, new_key, wait_until

MIB = 1 << 20
MEMORY_MIB = 15 * 1024
TASKS = 16_000
# On a busy host, it weighs as much as the four jails that a load keeps busy would without it.
CPU_WEIGHT = 4


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, path.read_text().splitlines())}


class Enclosure:
    """`homes` has this process's own cgroup for each name in a jail's record."""

    def __init__(self, homes: Mapping[str, Path], memory_mib: int = MEMORY_MIB) -> None:
        name = f"berth-soak-{new_key()}"
        self._paths = {controller: home / name for controller, home in homes.items()}
        self._tops = sorted(set(self._paths.values()))
        self._memory = self._paths["memory"]
        self._is_unified = self._memory == self._paths["tree"]
        self._memory_mib = memory_mib

    def __enter__(self) -> "Enclosure":
        for top in self._tops:
            top.mkdir()
        limit = "memory.max" if self._is_unified else "memory.limit_in_bytes"
        (self._memory / limit).write_text(str(self._memory_mib * MIB))
        (self._paths["pids"] / "pids.max").write_text(str(TASKS))
        weight, unit = ("cpu.weight", 100) if self._is_unified else ("cpu.shares", 1024)
        (self._paths["cpu"] / weight).write_text(str(CPU_WEIGHT * unit))
        return self

    def __exit__(self, *_: object) -> None:
        wait_until(lambda: all(map(host.remove_cgroup, self._tops)), "empty cgroups")

    @property
    def wrapper(self) -> list[str]:
        # On cgroup v2, a cgroup that has jails in it takes processes only in this child.
        leaves = [shlex.quote(str(top)) for top in self._tops]
        join = 'd=$top/berth-host; [ -d "$d" ] || d=$top; echo $$ > "$d/cgroup.procs"'
        return ["sh", "-ec", f'for top in {" ".join(leaves)}; do {join}; done; exec "$@"', "sh"]

    def cgroups(self) -> list[str]:
        return [directory for top in self._tops for directory, _, _ in os.walk(top)]

    def pids(self) -> list[int]:
        return host.Jail("", self._paths).pids

    def tasks(self) -> int:
        """With those that have ended and that nobody has reaped."""
        return int((self._paths["pids"] / "pids.current").read_text())

    def memory(self) -> int:
        """The bytes in use, the kernel's included, less the cache of files."""
        counts = _numbers(self._memory / "memory.stat")
        prefix, usage = ("", "current") if self._is_unified else ("total_", "usage_in_bytes")
        used = int((self._memory / f"memory.{usage}").read_text())
        return used - counts[f"{prefix}active_file"] - counts[f"{prefix}inactive_file"]

    def drop_caches(self) -> None:
        """Only its own: files, and what the kernel keeps of names and inodes."""
        # The kernel reports it as an error that it could not take everything.
        with contextlib.suppress(BlockingIOError):
            if self._is_unified:
                (self._memory / "memory.reclaim").write_text(f"{self._memory_mib}M")
            else:
                (self._memory / "memory.force_empty").write_text("0")

    def cpu_seconds(self) -> float:
        if self._is_unified:
            return _numbers(self._paths["cpuacct"] / "cpu.stat")["usage_usec"] / 1e6
        return int((self._paths["cpuacct"] / "cpuacct.usage").read_text()) / 1e9

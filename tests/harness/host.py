"""What a state directory holds on the host: jails, processes, mounts and files."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

SERVICE_ID = 1900000000
STORES = ("jails", "disks", "data/machines", "data/snapshots", "data/journals")

# A process that ends, or a cgroup that goes, while it is being read.
_VANISHED = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True)
class Jail:
    id: str
    cgroups: dict[str, Path]

    @property
    def pids(self) -> list[int]:
        """With those in the cgroups beneath its own."""
        found: list[int] = []
        for directory, _, _ in os.walk(self.cgroups["pids"]):
            with contextlib.suppress(OSError):
                found += map(int, Path(directory, "cgroup.procs").read_text().split())
        return found

    @property
    def leader(self) -> int | None:
        """The first process of its PID namespace: a VMM, or a container's agent."""
        for pid in self.pids:
            with contextlib.suppress(*_VANISHED):
                if status(pid)["NSpid"].split()[1:] == ["1"]:
                    return pid
        return None


def remove_cgroup(path: Path) -> bool:
    """With those beneath it. False while a process is still in one."""
    for directory, _, _ in os.walk(path, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return not path.exists()


def jails(state_dir: Path) -> list[Jail]:
    found = []
    for path in sorted((state_dir / "jails").glob("*")):
        # A record is empty for a moment while it is written.
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            record = json.loads(path.read_text())
            del record["format"]
            cgroups = {name: Path(entry["path"]) for name, entry in record.items()}
            found.append(Jail(path.name, cgroups))
    return found


def vmm_pids(state_dir: Path) -> list[int]:
    """The leader of each jail."""
    return [pid for jail in jails(state_dir) if (pid := jail.leader)]


def status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_alive(pid: int) -> bool:
    try:
        return status(pid)["State"][0] not in "ZX"
    except _VANISHED:
        return False


def children(pid: int) -> list[int]:
    found = []
    for other in _all_pids():
        with contextlib.suppress(*_VANISHED):
            if int(status(other)["PPid"]) == pid:
                found.append(other)
    return found


def descriptors(pid: int) -> dict[int, str]:
    """What each of a process's descriptors names."""
    found = {}
    with contextlib.suppress(*_VANISHED):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(*_VANISHED):
                found[int(link.name)] = str(link.readlink())
    return found


def processes_using(state_dir: Path) -> list[int]:
    """Other processes that hold a file of the state directory open."""
    found = []
    for pid in _all_pids() - {os.getpid()}:
        with contextlib.suppress(PermissionError):
            if any(_is_under(name, state_dir) for name in descriptors(pid).values()):
                found.append(pid)
    return found


def mounts_under(directory: Path) -> list[str]:
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return [point for point in points if _is_under(point, directory)]


def loop_devices_under(directory: Path) -> list[str]:
    found = []
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if _is_under(backing.read_text().strip(), directory):
                found.append(backing.parent.parent.name)
    return found


def stored(state_dir: Path) -> dict[str, set[str]]:
    """The names in each of the directories that fill as sandboxes are made."""
    return {store: {path.name for path in (state_dir / store).glob("[!.]*")} for store in STORES}


def leaks(state_dir: Path, known_jails: list[Jail]) -> list[str]:
    """What remains of a destroyed state directory, given the jails that it had."""
    cgroups = {path for jail in known_jails for path in jail.cgroups.values()}
    return [
        *(f"process {pid}" for pid in processes_using(state_dir)),
        *(f"cgroup {path}" for path in cgroups if path.exists()),
        *(f"mount {point}" for point in mounts_under(state_dir)),
        *(f"loop device {name}" for name in loop_devices_under(state_dir)),
        *(f"file {path}" for path in state_dir.glob("*")),
    ]


def _all_pids() -> set[int]:
    return {int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()}


def _is_under(name: str, directory: Path) -> bool:
    return f"{name}/".startswith(f"{directory}/")

"""Spares servers the boot of their default shape, by handing on one that another has saved.

Only the shape is handed on. Each server makes its own secrets, records and volume.
"""

import contextlib
import os
import sqlite3
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import host

# Any of these in a setting's name may change which shape a server wants.
_DECISIVE = ("runtime", "cache", "config", "kvm", "firecracker", "max_memory", "path")


def wanted_by(flags: Sequence[str], variables: Sequence[str]) -> str | None:
    """A name for a server's default shape, or None where its settings leave that in doubt."""
    rest, name = list(flags), "default"
    if "--max-memory-mib" in rest[:-1]:
        at = rest.index("--max-memory-mib")
        name = rest[at + 1]
        del rest[at : at + 2]
    names = [flag.partition("=")[0] for flag in rest if flag.startswith("--")]
    settings = " ".join([*names, *variables]).lower().replace("-", "_")
    return None if any(word in settings for word in _DECISIVE) else name


class Shelf:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._ids: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return name in self._ids

    def take_from(self, state_dir: Path, name: str) -> None:
        """From a server that has just started for the first time, if it has saved a shape."""
        for shape_id in host.stored(state_dir)["data/snapshots"]:
            _copy(shape_id, state_dir, self._directory)
            self._ids[name] = shape_id

    def give_to(self, state_dir: Path, name: str) -> None:
        """To a server that has run once, and is stopped."""
        _copy(self._ids[name], self._directory, state_dir)
        records = state_dir / "data/records.db"
        with contextlib.closing(sqlite3.connect(records)) as db, db:
            db.execute("INSERT INTO shapes (snapshot_id) VALUES (?)", (self._ids[name],))


def _copy(shape_id: str, source: Path, target: Path) -> None:
    """Durably, as the server would have written it."""
    for store in ("data/snapshots", "disks"):
        directory = target / store
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-a", source / store / shape_id, directory], check=True)
        for path in (*(directory / shape_id).glob("*"), directory / shape_id, directory):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

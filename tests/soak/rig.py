"""A server with default settings in an enclosure, and the checks that end every load."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import counts
import levels
from enclosure import MIB, Enclosure

from harness import Json, Sandbox, Server, scaled, wait_until

T = TypeVar("T")
U = TypeVar("U")

# The members of a create for each kind. A VM gets the server's default runtime.
KINDS: dict[str, Json] = {"vm": {}, "container": {"runtime": "container"}}
SETTLING = scaled(120)


def side_by_side(work: Callable[[T], U], items: Iterable[T], width: int = 4) -> list[U]:
    pool = ThreadPoolExecutor(width)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def running(sandboxes: Iterable[Sandbox]) -> dict[str, str]:
    return {each.id: "running" for each in sandboxes}


def _await_none(find: Callable[[], dict[str, str]], patience: float) -> dict[str, str]:
    """What is still found when the time is up. Cleaning up and filling the pool take a moment."""
    deadline = time.monotonic() + patience
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(1)
    return found


class Rig:
    def __init__(self, server: Server, enclosure: Enclosure) -> None:
        self.server = server
        self.enclosure = enclosure
        self.report: list[str] = []
        self._warm_up()
        self.before = self.after = self._steady_levels()

    def create(self, kind: str) -> Sandbox:
        return self.server.create(**KINDS[kind])

    def disagreements(
        self, states: Mapping[str, str], snapshots: int = 0, patience: float = SETTLING
    ) -> dict[str, str]:
        return _await_none(lambda: counts.disagreements(self.server, states, snapshots), patience)

    def assert_counts(self, states: Mapping[str, str], snapshots: int = 0) -> None:
        found = self.disagreements(states, snapshots)
        assert not found, f"the counts disagree: {found}"

    def excess(self, operations: int, patience: float = SETTLING) -> dict[str, str]:
        def find() -> dict[str, str]:
            self.after = self._steady_levels()
            return levels.excess(self.before, self.after, operations)

        return _await_none(find, patience)

    def assert_back_at_start(self, created: int, operations: int) -> None:
        """Once a load has deleted the sandboxes that it has created."""
        self.assert_counts({})
        assert self._created() - self._created_before == created
        assert counts.scrape(self.server.api)["berth_commands_open"] == 0
        found = self.excess(operations)
        self.report += [
            f"  {name}: {self.before[name]:g} -> {self.after[name]:g}" for name in self.before
        ]
        assert not found, f"levels have not come back: {found}"
        assert not self.logged_errors()

    def logged_errors(self) -> list[str]:
        return re.findall(r"^.*\berror: .*$", self.server.log, re.MULTILINE)

    @contextlib.contextmanager
    def measuring(self, what: str) -> Iterator[None]:
        """Reports the time and the peaks of a load, which are no part of its verdict."""
        done = threading.Event()
        samples = []

        def sample() -> None:
            while not samples or not done.wait(0.5):
                samples.append((self.enclosure.memory(), self.enclosure.tasks()))

        sampler = threading.Thread(target=sample)
        began, cpu = time.monotonic(), self.enclosure.cpu_seconds()
        sampler.start()
        try:
            yield
        finally:
            done.set()
            sampler.join()
        memory, tasks = map(max, zip(*samples, strict=True))
        self.report.append(
            f"{what}: {time.monotonic() - began:.0f} s, "
            f"{self.enclosure.cpu_seconds() - cpu:.0f} s of CPU, "
            f"at most {memory // MIB} MiB and {tasks} tasks"
        )

    def _created(self) -> int:
        return counts.usage(self.server.api)["totals"]["sandboxes_created"]

    def _warm_up(self) -> None:
        """The first sandbox of a kind leaves a mounted template and a blank disk for the next."""
        for kind in KINDS:
            with self.create(kind) as first:
                first.output(["true"])
        self.assert_counts({})
        self._created_before = self._created()

    def _steady_levels(self) -> levels.Levels:
        """Two like readings in a row, since the server opens files for a moment as it watches."""
        self.server.api.close()
        self.server.data_plane.close()
        self.enclosure.drop_caches()
        readings: list[levels.Levels] = [{}]

        def is_steady() -> bool:
            time.sleep(0.3)
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                readings.append(levels.measure(self.server, self.enclosure))
                earlier, later = readings[-2:]
                return all(earlier.get(name) == later[name] for name in later if "MiB" not in name)
            return False

        wait_until(is_steady, "the levels to stand still")
        return readings[-1]

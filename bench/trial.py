"""The time and memory that steps of work cost a new server and what works for it."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.host import cpu_seconds
from harness import Sandbox, Server, host

SAMPLE_SECONDS = 0.005


@dataclass
class Cost:
    wall_ms: float
    cpu_ms: float


def _peak_private_mib(pid: int) -> float:
    """Of Berth's own processes only. Mapped files are left out: they are mostly code."""
    try:
        status = host.status(pid)
        peak, *mapped = (int(status[key].split()[0]) for key in ("VmHWM", "RssFile", "RssShmem"))
    except (FileNotFoundError, ProcessLookupError, KeyError):
        return 0  # it has ended
    return (peak - sum(mapped)) / 1024 if status["Name"].startswith("berth") else 0


class Trial:
    """It counts the server, its launcher, and the agent of the one sandbox made by `sandbox`."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.costs: dict[str, list[Cost]] = defaultdict(list)
        self.grown_mib = 0.0  # the peak, above that of the idle processes
        self._subject: tuple[Sandbox, host.Jail] | None = None
        self._pids = self._find_pids()
        with server.create() as first:
            first.run(["true"]).check()
        self._idle_mib = self._forget_peaks()

    @contextlib.contextmanager
    def sandbox(self) -> Iterator[Sandbox]:
        with self.server.create() as sandbox:
            sandbox.run(["true"]).check()
            (jail,) = self.server.jails()
            self._subject = sandbox, jail
            self._idle_mib = self._forget_peaks()
            yield sandbox
            self._subject = None

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        cpu, start = self._cpu_seconds(), time.perf_counter()
        yield
        wall = time.perf_counter() - start
        self.costs[name].append(Cost(1000 * wall, 1000 * (self._cpu_seconds() - cpu)))
        self._sample()

    def restart(self) -> None:
        """A step, from the new server's start until it is ready."""
        self.server.stop()
        start = time.perf_counter()
        self.server.start()
        wall = time.perf_counter() - start
        self._pids = self._find_pids()
        self.costs["restart"].append(Cost(1000 * wall, 1000 * cpu_seconds(self._pids)))
        self._sample()

    @contextlib.contextmanager
    def watching_workers(self) -> Iterator[None]:
        """The agent's workers end with their calls, so their peaks must be read meanwhile."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(SAMPLE_SECONDS):
                self._sample()

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _find_pids(self) -> list[int]:
        return [self.server.pid, *host.children(self.server.pid)]

    def _all_pids(self) -> list[int]:
        return self._pids + (self._subject[1].pids if self._subject else [])

    def _cpu_seconds(self) -> float:
        total = cpu_seconds(self._pids)
        if self._subject:
            sandbox = self._subject[0]
            total += sandbox.api.get(f"{sandbox.path}/stats").expect(200)["cpu_usage_usec"] / 1e6
        return total

    def _forget_peaks(self) -> float:
        """Gives the memory in use now."""
        for pid in self._all_pids():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")
        return sum(map(_peak_private_mib, self._all_pids()))

    def _sample(self) -> None:
        grown = sum(map(_peak_private_mib, self._all_pids())) - self._idle_mib
        self.grown_mib = max(self.grown_mib, grown)

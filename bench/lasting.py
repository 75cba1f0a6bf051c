"""Suspend, wake and fork, of a guest with random data in its memory and on its disk."""

import os
import re
import statistics
import struct
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.commands import await_first_output, time_bare_qemu, time_first_output
from bench.host import MIB, allocated_mib, settle
from bench.migration import time_migration
from bench.report import Report, Timing
from harness import Json, Sandbox, Server

DATA_MIB = 32
PAGE = 4096
MARK = b"berth-bench-page"

# Keeps the data in memory with a mark on each page, and reads it all whenever it is asked.
HOLDER = f"""
import mmap, os
size = {DATA_MIB} << 20
data = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
with open("data", "wb") as file:
    for start in range(0, size, 1 << 18):
        data[start : start + (1 << 18)] = os.urandom(1 << 18)
        file.write(os.urandom(1 << 18))
    os.fsync(file)
for start in range(0, size, {PAGE}):
    data[start : start + {len(MARK)}] = {MARK!r}
os.mkfifo("/tmp/ask")
print("ready", flush=True)
while True:
    with open("/tmp/ask", "w") as answer:
        answer.write(f"{{len(data[::{PAGE}])}}\\n")
    os.sched_yield()
"""


def create_holder(server: Server, **fields: Json) -> Sandbox:
    sandbox = server.create(**fields)
    with sandbox.start(["python3", "-c", HOLDER])[1] as stream:
        stream.read_until_output(b"ready\n")
    return sandbox


def stored_files(server: Server) -> set[Path]:
    state = server.state_dir
    return {*state.glob("data/snapshots/*/*"), *state.glob("data/machines/*/*")}


def suspension_mib(server: Server, earlier: set[Path]) -> float:
    """Its memory file is the template's, which every sandbox of that shape shares."""
    parts = {path for path in stored_files(server) - earlier if path.name != "memory"}
    disks = {server.state_dir / "disks" / path.parent.name for path in parts}
    return allocated_mib(parts) + allocated_mib(disks)


def waking(sandbox: Sandbox) -> Callable[[], Sandbox]:
    def wake() -> Sandbox:
        sandbox.action("wake")
        return sandbox

    return wake


def run_suspend(report: Report, rounds: int) -> None:
    small = report.timing("Suspend, 1 GiB guest")
    large = report.timing("Suspend, 4 GiB guest")
    migration = report.timing("QEMU's migration of the 1 GiB guest to a synced file")
    can_migrate = report.runtime == "qemu"
    wake = report.timing("Wake to first output")
    create = report.timing("Create to first output, pool empty (beside wake)")
    bare = report.timing("A bare QEMU that starts and quits (beside wake)")
    stored = []

    with report.server(0) as server:
        for round_number in range(rounds):
            # In turns, so that neither size always finds the host as the migration left it.
            sizes = [(small, 1024), (large, 4096)][:: -1 if round_number % 2 else 1]
            for timing, memory_mib in sizes:
                with create_holder(server, resources={"memory_mib": memory_mib}) as sandbox:
                    settle(server, 1)
                    earlier = stored_files(server)
                    with timing.measure():
                        sandbox.action("suspend")
                    if timing is large:
                        continue
                    stored.append(suspension_mib(server, earlier))
                    settle(server, 0)
                    time_bare_qemu(bare)
                    time_first_output(wake, waking(sandbox))
                    settle(server, 1)
                    time_first_output(create, server.create).delete()

            if not can_migrate:
                continue
            with create_holder(server):
                (machine,) = server.state_dir.glob("data/machines/*")
                server.stop()
                time_migration(migration, machine)
                server.start()

    if can_migrate:
        report.at_least(
            "QEMU's migration / suspend", migration.median / small.median, 2.5, "x", aim=5
        )
    report.at_most("Suspend, 4 GiB / 1 GiB", large.median / small.median, 1.25, "x")
    report.at_most(
        f"Stored for {2 * DATA_MIB} MiB of data",
        statistics.median(stored),
        1.5 * 2 * DATA_MIB + 16,
        "MiB",
    )
    report.at_most("Wake / create, pool empty", wake.median / create.median, 1.5, "x")
    report.at_most("Wake / a bare QEMU", wake.median / bare.median, None, "x", aim=4)


def fork(server: Server, parent: Sandbox, count: int) -> list[Sandbox]:
    results = parent.action("fork", {"count": count})["result"]["results"]
    return [server.sandbox(result["sandbox_id"]) for result in results]


def used_disk_mib(server: Server) -> float:
    """Blocks that clones share count once, since the volume's own use is what is asked."""
    os.sync()
    volume = server.state_dir / "disks"
    status = os.statvfs(volume)
    used = (status.f_blocks - status.f_bfree) * status.f_frsize / MIB
    if not volume.is_mount():
        return used
    return used - allocated_mib(volume.glob(".*")) + allocated_mib(stored_files(server))


def marked_pages(pid: int) -> tuple[int, int]:
    """The inode of the VMM's memory file, and how many of the data's pages it has a copy of."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    mapping = re.search(r"^(\w+)-(\w+) \S+ \S+ \S+ (\d+) +/memory", maps, re.MULTILINE)
    assert mapping, maps
    start, end = int(mapping[1], 16), int(mapping[2], 16)
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap, open(f"/proc/{pid}/mem", "rb") as memory:
        entries = os.pread(pagemap.fileno(), (end - start) // PAGE * 8, start // PAGE * 8)
        present_and_private = 0b100
        copies = sum(
            os.pread(memory.fileno(), len(MARK), start + index * PAGE) == MARK
            for index, (entry,) in enumerate(struct.iter_unpack("Q", entries))
            if entry >> 61 == present_and_private
        )
    return int(mapping[3]), copies


def _measure_sharing(report: Report, server: Server, parent: Sandbox) -> None:
    count = 64
    pages = DATA_MIB * MIB // PAGE
    parent_pids = set(server.vmm_pids())
    before = used_disk_mib(server)

    for child in fork(server, parent, count):
        assert child.output(["head", "-n1", "/tmp/ask"]) == str(pages)
    report.at_most(
        f"Fork {count}: new disk for each child",
        (used_disk_mib(server) - before) / count,
        16,
        "MiB",
    )
    files, private = zip(*map(marked_pages, set(server.vmm_pids()) - parent_pids), strict=True)
    report.at_most(
        f"Fork {count}: copies of the data that the children have read",
        len(set(files)) + sum(private) / pages,
        1,
        "in memory",
    )


def time_eight(
    timing: Timing, server: Server, make: Callable[[ThreadPoolExecutor], Iterable[Sandbox]]
) -> None:
    """With as many requests at a time as there are cores."""
    settle(server, 1)
    with ThreadPoolExecutor(os.cpu_count()) as pool, timing.measure():
        sandboxes = list(make(pool))
        streams = list(pool.map(await_first_output, sandboxes))
    for sandbox, stream in zip(sandboxes, streams, strict=True):
        stream.finish().check()
        sandbox.delete()


def run_fork(report: Report, rounds: int) -> None:
    checkpoint = report.timing("Checkpoint")
    create = report.timing("Create to first output, pool empty (beside fork)")
    forking = report.timing("Fork 8, to first output in all")
    creating = report.timing("8 creates side by side, to first output in all")

    with report.server(0) as server, create_holder(server) as parent:
        for _ in range(rounds):
            settle(server, 1)
            with checkpoint.measure():
                snapshot = parent.action("checkpoint")["result"]["snapshot_id"]
            server.api.delete(f"/v1/snapshots/{snapshot}").expect(204)
            settle(server, 1)
            time_first_output(create, server.create).delete()

            time_eight(forking, server, lambda _: fork(server, parent, 8))
            time_eight(creating, server, lambda pool: pool.map(lambda _: server.create(), range(8)))

        report.at_most(
            "Fork 8 / a checkpoint and 8 creates",
            forking.median / (checkpoint.median + 8 * create.median),
            1,
            "x",
        )
        _measure_sharing(report, server, parent)

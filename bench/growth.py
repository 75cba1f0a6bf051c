"""Ten times the sandboxes, files, output or history, against the time and memory that they take."""

import contextlib
import http.client
import io
import statistics
import tarfile
from collections.abc import Callable

from bench.host import MIB
from bench.report import Report
from bench.trial import Trial
from harness import Command, Sandbox

FACTOR, AIM = 10, 12
SMALL_TRIALS = 3
# Less than this is the allocator's rounding, and no measure of anything.
LEAST_MIB = 1.0
# Small, so that a cost for each page which grows with the whole would show.
PAGE = 10
READINGS = 3

RENAME_ALL = "import os\nfor name in os.listdir(): os.rename(name, name + '.moved')"


def try_sandboxes(trial: Trial, count: int) -> None:
    server = trial.server
    with trial.step("create"):
        sandboxes = [server.create() for _ in range(count)]
    for _ in range(READINGS):
        with trial.step("list"):
            listed = list(server.api.items("/v1/sandboxes", limit=PAGE))
        assert len(listed) == count
    trial.restart()
    with trial.step("delete"):
        for sandbox in sandboxes:
            sandbox.delete()


def make_archive(count: int) -> bytes:
    """Half of the entries are files in one directory, and the rest directories with a file each."""
    names = ["flat/", *(f"flat/{number}" for number in range(count // 2 - 2)), "nested/"]
    for number in range(count // 4):
        names += [f"nested/{number}/", f"nested/{number}/file"]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            entry.type, entry.size = (tarfile.DIRTYPE, 0) if name[-1] == "/" else (entry.type, 100)
            archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    return packed.getvalue()


def track_renames(sandbox: Sandbox, top: str) -> int:
    """Gives the number of paths that the tracking has seen change."""
    sandbox.api.post(f"{sandbox.path}/files:changes_enable", {"roots": [top]}).expect(200)
    sandbox.run(["python3", "-IS", "-c", RENAME_ALL], cwd=f"{top}/nested").check()
    changes = sandbox.api.post(f"{sandbox.path}/files:modified").expect(200)
    assert not changes["overflowed"]
    return len(changes["files"])


def try_files(trial: Trial, count: int) -> None:
    archive = make_archive(count)
    api = trial.server.api
    with trial.sandbox() as sandbox, trial.watching_workers():
        for reading in range(READINGS):
            top = f"/tmp/{reading}"
            route = f"{sandbox.path}/files/archive?path={top}"
            with trial.step("archive up"):
                api.request("PUT", route, archive).expect(200)
            with trial.step("archive down"):
                packed = api.get(route)
            assert packed.status == 200
            assert len(packed.body) > 512 * count
            with trial.step("list"):
                listed = api.post(f"{sandbox.path}/files:list", {"path": top, "depth": 3})
            assert len(listed.expect(200)["entries"]) == count
            with trial.step("track changes"):
                changed = track_renames(sandbox, top)
            assert changed == 3 * (count // 4)
            api.post(f"{sandbox.path}/files:changes_disable").expect(200)


def drain_events(command: Command) -> int:
    """Gives the bytes. They are not parsed, which would take longer than sending them."""
    connection = http.client.HTTPConnection(*command.sandbox.api.address)
    with contextlib.closing(connection):
        headers = {"Authorization": f"Bearer {command.token}"}
        connection.request("GET", command.events_path, headers=headers)
        reply = connection.getresponse()
        return sum(map(len, iter(lambda: reply.read(MIB), b"")))


def produce_unread(command: Command) -> None:
    """Starts it and waits for its end, by following the stream on which it says nothing."""
    route = f"{command.sandbox.path}/commands/{command.id}/output?stream=stderr&follow=true"
    assert command.sandbox.api.get(route).expect(200) is None


def try_output(trial: Trial, mib: int) -> None:
    program = ["head", "-c", f"{mib}M", "/dev/zero"]
    with trial.sandbox() as sandbox:
        for _ in range(READINGS):
            command = sandbox.command(program)
            with trial.step("produce"):
                produce_unread(command)
            assert command.history()["exit_code"] == 0
            command = sandbox.command(program)
            for name in ("stream", "replay"):
                with trial.step(name):
                    assert drain_events(command) > mib * MIB * 4 / 3


def page_through(sandbox: Sandbox, operations: list[str]) -> None:
    api, count = sandbox.api, len(operations)
    assert sum(1 for _ in api.items(f"{sandbox.path}/commands", limit=PAGE)) > count
    for operation in operations[::PAGE]:
        assert api.get(f"/v1/operations/{operation}/events").expect(200)["data"]


def try_history(trial: Trial, count: int) -> None:
    operations = []
    with trial.sandbox() as sandbox:
        with trial.step("make"):
            for number in range(count):
                sandbox.run(["true"]).check()
                update = sandbox.api.operate("PATCH", sandbox.path, {"metadata": {"n": number}})
                assert update["state"] == "succeeded", update
                operations.append(update["id"])
        for _ in range(READINGS):
            with trial.step("page through"):
                page_through(sandbox, operations)
            with trial.step("the record"):
                record = sandbox.api.get(f"{sandbox.path}/record")
            assert not record.expect(200)["truncated"]
        trial.restart()


Work = Callable[[Trial, int], None]

WORKS: dict[str, tuple[Work, int]] = {
    "sandboxes": (try_sandboxes, 30),
    "files": (try_files, 1000),
    "MiB of output": (try_output, 20),
    "commands and operations": (try_history, 300),
}


def run_trial(report: Report, work: Work, size: int) -> Trial:
    with report.server(0) as server:
        trial = Trial(server)
        work(trial, size)
    return trial


def judge(report: Report, title: str, small: list[Trial], large: Trial) -> None:
    for step, costs in large.costs.items():
        earlier = [cost for trial in small for cost in trial.costs[step]]
        few, many = (statistics.median(c.wall_ms for c in each) for each in (earlier, costs))
        few_cpu, many_cpu = (statistics.median(c.cpu_ms for c in each) for each in (earlier, costs))
        figures = f"{few:,.0f} to {many:,.0f} ms, CPU time {many_cpu / few_cpu:.1f} x"
        report.at_most(f"{title}, {step}: {figures}", many / few, None, "x", aim=AIM)

    few, many = statistics.median(trial.grown_mib for trial in small), large.grown_mib
    name = f"{title}, memory: {few:.1f} to {many:.1f} MiB"
    report.at_most(name, many / max(few, LEAST_MIB), None, "x", aim=AIM)


def run(report: Report, _rounds: int) -> None:
    for noun, (work, size) in WORKS.items():
        # The small ones lie on both sides of the large one, to share the host's slow spells.
        small = [run_trial(report, work, size)]
        large = run_trial(report, work, FACTOR * size)
        small += [run_trial(report, work, size) for _ in range(SMALL_TRIALS - 1)]
        judge(report, f"{size:,} to {FACTOR * size:,} {noun}", small, large)

"""The container runtime, beside bubblewrap, OCI runtimes and the host itself."""

import statistics
import subprocess
import time
from pathlib import Path

from bench import oci
from bench.commands import ECHO, POOL, time_first_line, time_first_output, time_to_exit
from bench.host import memory_in_use_mib, settle
from bench.report import Report, Timing
from harness import Server

BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
JOB = ["/usr/bin/python3", "-c", "print(sum(n * n % 7 for n in range(20_000_000)))"]
SANDBOXES = 200
# As in a sandbox. Loading the locale is much of what `echo` does.
ENVIRONMENT = {"LANG": "C.UTF-8", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


def time_bwrap(timing: Timing) -> None:
    argv = [*BWRAP, *ECHO]
    time_first_line(timing, lambda: subprocess.Popen(argv, stdout=subprocess.PIPE, env=ENVIRONMENT))


def _run_pooled(report: Report, rounds: int) -> None:
    create = report.timing("Create to first output, pool warm")
    bwrap = report.timing("bwrap to first output (beside pool warm)")

    with report.server(POOL) as server:
        for _ in range(5 * rounds):
            settle(server, POOL)
            time_bwrap(bwrap)
            settle(server, POOL)
            time_first_output(create, server.create).delete()
    report.below("Create, pool warm / bwrap", create.median / bwrap.median, 1, "x", aim=0.5)


def _seed_image(server: Server) -> Path:
    with server.create() as sandbox:
        digest = sandbox.get()["template_digest"].removeprefix("sha256:")
    return server.state_dir / "templates" / f"{digest}.erofs"


def _run_unpooled(report: Report, rounds: int) -> None:
    create = report.timing("Create to first output, pool empty")
    bwrap = report.timing("bwrap to first output (beside pool empty)")
    peers = {}

    with report.server(0) as server, oci.bundle(_seed_image(server), ECHO, ENVIRONMENT) as bundle:
        for name in oci.FLAGS:
            if obstacle := bundle.obstacle(name):
                print(f"{name}: not measured: {obstacle}")
            else:
                peers[name] = report.timing(f"{name} run to first output")
        for _ in range(5 * rounds):
            for name, timing in peers.items():
                settle(server, 0)
                bundle.time(name, timing)
            settle(server, 0)
            time_bwrap(bwrap)
            settle(server, 0)
            time_first_output(create, server.create).delete()

    report.at_most("Create, pool empty / bwrap", create.median / bwrap.median, 5, "x")
    for name, timing in peers.items():
        report.below(
            f"Create, pool empty / {name}", create.median / timing.median, None, "x", aim=1
        )


def run_creates(report: Report, rounds: int) -> None:
    _run_pooled(report, rounds)
    _run_unpooled(report, rounds)


def run_commands(report: Report, rounds: int) -> None:
    over_http = report.timing("A command over HTTP, to its exit")
    on_host = report.timing("The same command on the host")
    job_inside = report.timing("A CPU-bound Python job over HTTP")
    job_on_host = report.timing("The same job and interpreter on the host")

    with report.server(0) as server, server.create() as sandbox:
        for _ in range(5):
            sandbox.run(ECHO).check()
        for _ in range(30 * rounds):
            time.sleep(0.01)
            with on_host.measure():
                subprocess.run(ECHO, check=True, capture_output=True, env=ENVIRONMENT)
            time.sleep(0.01)
            time_to_exit(over_http, sandbox)

        # The host's own Python is another version, so it borrows the sandbox's files.
        (agent,) = server.vmm_pids()
        borrowed = ["chroot", f"/proc/{agent}/root", *JOB]
        for _ in range(2 * rounds):
            with job_on_host.measure():
                expected = subprocess.run(borrowed, check=True, capture_output=True).stdout
            with job_inside.measure():
                result = sandbox.run(JOB)
            assert result.check().stdout == expected

    report.at_most("A command over HTTP / on the host", over_http.median / on_host.median, 2.5, "x")
    # Neighbours in time share the host's slow and quick spells, which last seconds.
    pairs = zip(job_inside.milliseconds, job_on_host.milliseconds, strict=True)
    ratio = statistics.median(inside / outside for inside, outside in pairs)
    report.at_most("A CPU-bound Python job / on the host", ratio, 1.05, "x")


def run_idle(report: Report, _rounds: int) -> None:
    with report.server(0) as server, server.create() as first:
        # What all sandboxes share is in memory from here on.
        first.run(ECHO).check()
        settle(server, 1)
        before = memory_in_use_mib()
        for _ in range(SANDBOXES):
            server.create().run(ECHO).check()
        settle(server, 1 + SANDBOXES)
        grown = max(now - then for now, then in zip(memory_in_use_mib(), before, strict=True))

    report.at_most(
        f"An idle sandbox's host memory, mean of {SANDBOXES}", grown / SANDBOXES, 3, "MiB"
    )

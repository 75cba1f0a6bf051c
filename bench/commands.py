"""From a create, and from a request, to a command's output."""

import json
import subprocess
import time
from collections.abc import Callable

from bench.host import QEMU, settle
from bench.report import Report, Timing
from harness import EventStream, Sandbox

ECHO = ["/bin/echo", "hello"]
POOL = 2

# What the agent does for a command, done by a process inside the guest.
SPAWN_IN_GUEST = f"""
import json, os, sys, time
times = []
for _ in range(int(sys.argv[1]) + 2):
    time.sleep(0.01)
    start = time.perf_counter()
    reader, writer = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
    pid = os.posix_spawn({ECHO[0]!r}, {ECHO!r}, os.environ, file_actions=actions)
    os.close(writer)
    assert os.read(reader, 100) == b"hello\\n"
    os.waitpid(pid, 0)
    times.append((time.perf_counter() - start) * 1000)
    os.close(reader)
print(json.dumps(times[2:]))
"""


def await_first_output(sandbox: Sandbox) -> EventStream:
    stream = sandbox.start(ECHO)[1]
    stream.read_until_output(b"hello\n")
    return stream


def time_first_output(timing: Timing, sandbox_of: Callable[[], Sandbox]) -> Sandbox:
    with timing.measure():
        sandbox = sandbox_of()
        stream = await_first_output(sandbox)
    stream.finish().check()
    return sandbox


def time_to_exit(timing: Timing, sandbox: Sandbox) -> None:
    with timing.measure():
        stream = sandbox.start(ECHO)[1]
        stream.read_until("process_exited")
    stream.finish().check()


def time_first_line(timing: Timing, start: Callable[[], subprocess.Popen[bytes]]) -> None:
    """Of a program on the host that runs ECHO."""
    with timing.measure():
        process = start()
        assert process.stdout
        first = process.stdout.readline()
    process.communicate()
    assert (first, process.returncode) == (b"hello\n", 0)


def time_bare_qemu(timing: Timing) -> None:
    argv = [QEMU, "-M", "microvm", "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"]
    with timing.measure():
        subprocess.run(
            argv,
            input=b'{"execute":"qmp_capabilities"}{"execute":"quit"}',
            check=True,
            stdout=subprocess.DEVNULL,
        )


def _run_pooled(report: Report, rounds: int) -> None:
    running = report.timing("First output of a command in a running sandbox")
    pooled = report.timing("Create to first output, pool warm")
    over_http = report.timing("A command over HTTP, to its exit")
    in_guest = report.timing("The same command inside the guest")

    with report.server(POOL) as server, server.create() as sandbox:
        for _ in range(5):
            sandbox.run(ECHO).check()
        for _ in range(3 * rounds):
            settle(server, POOL + 1)
            time_first_output(running, lambda: sandbox)
            settle(server, POOL + 1)
            time_first_output(pooled, server.create).delete()

        settle(server, POOL + 1)
        for _ in range(rounds):
            in_guest.milliseconds += json.loads(
                sandbox.output(["python3", "-c", SPAWN_IN_GUEST, "10"])
            )
            for _ in range(10):
                time.sleep(0.01)
                time_to_exit(over_http, sandbox)

    report.at_most(
        "Create, pool warm / a command in a running sandbox",
        pooled.median / running.median,
        1.5,
        "x",
        aim=1.1,
    )
    report.at_most(
        "A command over HTTP, less 3 ms / inside the guest",
        (over_http.median - 3) / in_guest.median,
        1.5,
        "x",
    )


def _run_unpooled(report: Report, rounds: int) -> None:
    unpooled = report.timing("Create to first output, pool empty")
    bare = report.timing("A bare QEMU that starts and quits")

    with report.server(0) as server:
        for _ in range(2 * rounds):
            settle(server, 0)
            time_bare_qemu(bare)
            time_first_output(unpooled, server.create).delete()
    report.at_most("Create, pool empty / a bare QEMU", unpooled.median / bare.median, 7, "x", aim=4)


def run(report: Report, rounds: int) -> None:
    _run_pooled(report, rounds)
    _run_unpooled(report, rounds)

"""What a running sandbox costs while it does nothing."""

import time

from bench.commands import ECHO, POOL
from bench.host import cpu_seconds, pss_mib, server_flags, settle
from bench.report import Report
from harness import host

SANDBOXES = 20


def run(report: Report, rounds: int) -> None:
    with report.server(POOL) as server:
        # Each comes from the pool, and so has been warmed, which is the dearer case.
        for count in range(SANDBOXES):
            settle(server, POOL + count)
            sandbox = server.create()
            sandbox.run(ECHO).check()
        server.flags = server_flags(report.runtime, 0)
        server.restart()
        settle(server, SANDBOXES)

        # The server and its launcher count too.
        pids = [server.pid, *host.children(server.pid), *server.vmm_pids()]
        start, before = time.monotonic(), cpu_seconds(pids)
        time.sleep(2 * rounds)
        share = (cpu_seconds(pids) - before) / (time.monotonic() - start) / SANDBOXES
        memory = sum(map(pss_mib, pids)) / SANDBOXES

    report.at_most(f"An idle sandbox's PSS, mean of {SANDBOXES}", memory, 40, "MiB", aim=20)
    report.at_most(f"An idle sandbox's CPU, mean of {SANDBOXES}", 100 * share, 1, "% of a core")

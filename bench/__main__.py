"""Measures each runtime that this host has against its targets."""

import argparse
import sys
from collections.abc import Callable

from bench import (
    cluster,
    commands,
    container,
    e2b,
    egress,
    growth,
    idle,
    lasting,
    templates,
    transfers,
)
from bench.host import describe_host, find_runtimes
from bench.report import Report

Suites = dict[str, Callable[[Report, int], None]]

VM_SUITES: Suites = {
    "commands": commands.run,
    "idle": idle.run,
    "suspend": lasting.run_suspend,
    "fork": lasting.run_fork,
    "uploads": cluster.run_uploads,
    "templates": templates.run,
    "e2b": e2b.run,
}
CONTAINER_SUITES: Suites = {
    "creates": container.run_creates,
    "commands": container.run_commands,
    "idle": container.run_idle,
    "transfers": transfers.run,
    "egress": egress.run,
    "forwarding": cluster.run_forwarding,
    "records": cluster.run_records,
    "growth": growth.run,
    "templates": templates.run,
    "e2b": e2b.run,
}
QEMU_SUITES: Suites = {**VM_SUITES, "transfers": transfers.run}
SUITES = {"fc": VM_SUITES, "qemu": QEMU_SUITES, "container": CONTAINER_SUITES}


def read_arguments() -> argparse.Namespace:
    names = list(VM_SUITES | CONTAINER_SUITES)
    parser = argparse.ArgumentParser(prog="make bench BENCH_ARGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--runtime", choices=SUITES, help="only this one")
    parser.add_argument("--rounds", type=int, default=10, help="of the slower measures")
    arguments = parser.parse_args()
    known = SUITES[arguments.runtime] if arguments.runtime else names
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = read_arguments()
    all_met = True

    print(describe_host())
    for name, runtime in find_runtimes().items():
        suites = [suite for suite in SUITES[name] if suite in (arguments.suites or [suite])]
        if arguments.runtime not in (None, name) or not suites:
            continue
        if not runtime["available"] or runtime["resolves_to"] != name:
            print(f"\n{name}: not measured: {runtime['reason']}")
            # Only Firecracker may be missing, and only if nobody asked for it.
            all_met &= name == "fc" and not arguments.runtime
            continue
        report = Report(name)
        for suite in suites:
            print(f"measuring: {name}, {suite}", file=sys.stderr, flush=True)
            SUITES[name][suite](report, arguments.rounds)
        print(f"\n{name}: {runtime['engine']}, accelerator {runtime['accelerator']}\n")
        print(report.render(), flush=True)
        all_met &= report.all_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs the end-to-end suite on KVM: this host's, or else one nested in an emulated host."""

import argparse
import collections
import hashlib
import json
import os
import re
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import hosts, images
from .images import BERTH, REPOSITORY
from .ledger import Ledger
from .packages import output_of

RUNTIMES = ("qemu", "fc", "container")
PYTEST = ("-m", "pytest", "-p", "kvm.recorder")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.kvm", description=__doc__)
    add = parser.add_argument
    add("--firecracker", type=Path, help="the binary to test")
    add("--runtimes", default="", help="of qemu, fc, container; by default qemu, and fc if given")
    add("--jobs", type=int, default=1, help="hosts that share the tests")
    add("--resume", action="store_true", help="run only the tests that have not passed yet")
    add("--totals", action="store_true", help="run nothing, and print the kept outcomes")
    add("--details", action="store_true", help="print each failure in full with the totals")
    add("--nested", action="store_true", help="use the emulated host even where KVM works")
    add("--cpus", type=int, default=1, help="of each emulated host")
    add("--shell", metavar="COMMAND", help="run this there instead, in the checkout")
    add("pytest_args", nargs="*", help="for pytest, after --")
    options = parser.parse_args()

    default = ["qemu", "fc"] if options.firecracker else ["qemu"]
    options.runtimes = list(dict.fromkeys(options.runtimes.replace(",", " ").split())) or default
    if unknown := set(options.runtimes) - set(RUNTIMES):
        parser.error(f"no runtime is named {min(unknown)}: choose from {', '.join(RUNTIMES)}")
    if "fc" in options.runtimes and not options.firecracker:
        parser.error("the runtime fc needs a binary: give FIRECRACKER=path")
    if options.firecracker:
        options.firecracker = options.firecracker.resolve()
        if not options.firecracker.is_file() or not os.access(options.firecracker, os.X_OK):
            parser.error(f"{options.firecracker} is no program")
    if not (1 <= options.jobs <= 64 and 1 <= options.cpus <= 64):
        parser.error("jobs and cpus must be from 1 to 64")
    if os.geteuid() != 0:
        parser.error("this needs root: use `make test-kvm`")
    return options


def ledger_for(runtime: str, firecracker: Path | None) -> Ledger:
    """Each version of a VMM has outcomes of its own."""
    name = runtime
    if program := {"qemu": "qemu-system-x86_64", "fc": firecracker}.get(runtime):
        version = re.search(r"\d+\.\d+\.\d+", output_of(program, "--version"))
        if not version:
            raise SystemExit(f"test-kvm: {program} does not tell its version")
        name += f"-{version[0]}"
    return Ledger(REPOSITORY / "build/kvm" / name)


def collect(checkout: Path, arguments: list[str]) -> list[str]:
    """The selected tests. In a copy of the checkout this also leaves their compiled code, which
    an emulated host would be slow to make."""
    keep_clean = 'mount -o bind,ro "$0" "$0" && exec "$@"'
    with tempfile.NamedTemporaryFile("r") as records:
        images.run(
            *("unshare", "--mount", "sh", "-c", keep_clean, sys.prefix),
            *("env", "PYTHONPATH=tests", f"KVM_RECORDS={records.name}", sys.executable),
            *(["-B"] if checkout == REPOSITORY else []),
            *(*PYTEST, "--collect-only", "-qq", *arguments),
            cwd=checkout,
        )
        return list(json.load(records)["collected"])


def share(tests: list[str], jobs: int) -> list[list[str]]:
    """Keeps each file's tests together, as they share servers."""
    by_file = collections.defaultdict(list)
    for test in tests:
        by_file[test.partition("::")[0]].append(test)
    shares: list[list[str]] = [[] for _ in range(jobs)]
    for group in by_file.values():
        min(shares, key=len).extend(group)
    return [each for each in shares if each]


def run_jobs(host: hosts.Host, jobs: list[tuple[list[str], dict[str, str], Path]]) -> int:
    """Each is a command, its variables and the file for its records. Returns the worst status."""
    slowdown = os.environ.get("BERTH_TEST_SLOWDOWN", str(host.slowdown))
    common = {"BERTH_TEST_SLOWDOWN": slowdown, "BERTH_KVM_PROBE_TIME": "600s"}
    prefix = ["sh", "tests/kvm/job.sh", str(host.firecracker or "")]
    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            running = [
                pool.submit(host.run, prefix + command, common | env, records)
                for command, env, records in jobs
            ]
            return max(abs(each.result()) for each in running)
        finally:
            hosts.interrupt_jobs()


def run_suite(
    host: hosts.Host, ledger: Ledger, tests: list[str], arguments: list[str], jobs: int
) -> bool:
    run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}"
    build = hashlib.sha256((host.checkout / "build/berth").read_bytes()).hexdigest()[:12]
    print(f"==> {ledger.directory.name}: {len(tests)} tests of build {build}", flush=True)
    planned = []
    for number, selection in enumerate(share(tests, jobs)):
        path = host.shared / f"selection-{number}.json"
        path.write_text(json.dumps(selection))
        env = {"PYTHONPATH": "tests", "KVM_SELECTION": str(path)}
        records = ledger.begin(run, number, build, selection)
        planned.append((["python", "-B", *PYTEST, "-v", *arguments], env, records))
    # With status 5 pytest says that it skipped all of its share; the totals judge that.
    return not planned or run_jobs(host, planned) in (0, 5)


def open_host(options: argparse.Namespace, runtime: str, scratch: Path) -> hosts.Host:
    scratch.chmod(0o755)  # some tests run Berth as another user
    firecracker = options.firecracker if runtime == "fc" or options.shell else None
    host: hosts.Host
    if options.nested or not hosts.has_usable_kvm():
        host = hosts.NestedHost(scratch, firecracker, options.cpus)
    else:
        host = hosts.DirectHost(scratch, firecracker)
    print(f"==> {output_of(BERTH, '--version').strip()}, on {host.description}", flush=True)
    return host


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    images.open_store()
    is_good, finished = True, []
    for runtime in options.runtimes:
        ledger = ledger_for(runtime, options.firecracker)
        arguments = [f"--runtime={runtime}", *options.pytest_args]
        if options.totals:
            finished.append((ledger, collect(REPOSITORY, arguments)))
            continue
        with tempfile.TemporaryDirectory(prefix="run-", dir=images.STORE) as scratch:
            host = open_host(options, runtime, Path(scratch))
            if options.shell:
                return run_jobs(host, [(["bash", "-c", options.shell], {}, Path(os.devnull))])
            tests = collect(host.checkout, arguments)
            passed = {name for name, kept in ledger.read(tests).items() if kept.outcome == "passed"}
            left = [name for name in tests if not options.resume or name not in passed]
            is_good &= run_suite(host, ledger, left, arguments, options.jobs)
            finished.append((ledger, tests))

    print("==> Totals")
    for ledger, tests in finished:
        is_good &= ledger.report(tests, options.details)
    if "fc" not in options.runtimes:
        hint = "" if options.firecracker else ": give FIRECRACKER=path"
        print(f"Firecracker was NOT tested{hint}")
    return 0 if is_good else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("test-kvm: interrupted; RESUME=1 goes on from here")

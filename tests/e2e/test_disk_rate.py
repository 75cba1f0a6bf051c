"""--disk-mibps and --disk-iops. Times have only lower bounds, which no slow host breaks."""

import signal
import time

import pytest

from harness import Sandbox, run_berth

pytestmark = pytest.mark.needs("disk_rate_limit")


def seconds_for(sandbox: Sandbox, script: str) -> float:
    start = time.monotonic()
    sandbox.output(f"cd; {script}")
    return time.monotonic() - start


def write(size: str, count: int) -> str:
    return f"dd if=/dev/zero of=file bs={size} count={count} oflag=direct conv=notrunc status=none"


def test_bytes_are_limited_in_both_directions(reconfigure):
    with reconfigure("--disk-mibps", "1").create() as sandbox:
        assert seconds_for(sandbox, write("64k", 64)) > 3
        assert seconds_for(sandbox, "dd if=file of=/dev/null bs=64k iflag=direct status=none") > 3


def test_requests_are_limited(reconfigure):
    with reconfigure("--disk-iops", "25", "--disk-mibps", "0").create() as sandbox:
        assert seconds_for(sandbox, write("4k", 100)) > 3


@pytest.mark.needs("saved_memory")
def test_older_machines_and_snapshots_get_the_limit_of_today(reconfigure):
    server = reconfigure()
    running, suspended = server.create().id, server.create().id
    server.sandbox(suspended).action("suspend")
    server.kill()

    server = reconfigure("--disk-mibps", "1")
    server.sandbox(suspended).action("wake")
    for name in (running, suspended):
        assert seconds_for(server.sandbox(name), write("64k", 64)) > 3
    server.sandbox(suspended).action("suspend")
    server.stop(signal.SIGKILL)

    # At the old rate, this would time out.
    server = reconfigure("--disk-mibps", "0")
    server.sandbox(suspended).action("wake")
    for name in (running, suspended):
        with server.sandbox(name) as sandbox:
            sandbox.output(f"cd; {write('1M', 200)}", timeout="190s")


@pytest.mark.parametrize("flag", ["--disk-mibps", "--disk-iops"])
@pytest.mark.parametrize("value", ["-1", "fast", "1000000000"])
def test_a_bad_rate_is_refused_by_name(tmp_path, flag, value):
    outcome = run_berth("serve", "--state-dir", tmp_path / "state", f"{flag}={value}")
    assert outcome.returncode != 0 and flag in outcome.stderr

"""Fails a test during which any process of a sanitized build reports."""

import ctypes
import mmap
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Generator
from pathlib import Path

import pytest

from harness.isolation import checked, isolate, libc
from harness.server import berth_binary

# As in tests/sanitized/hooks.c.
REPORTS_PATH = Path("/run/berth-sanitizer-reports")
HEADER = struct.Struct("QQ")
TEXT_SIZE = 16 << 20

MS_BIND = 0x1000
BARE_FRAME = re.compile(r"(#\d+ )(?:0x\w+ +|<null> <null> )\(\S*(?:berth|exe)\+(0x\w+)\)")
# The search for leaks missed a thread that was ending, or a parent's. That hides no leak.
MISSED_THREAD = re.compile(r"==\d+==(Running thread \d+ was not susp|Unable to get registers).*\n")


def with_lines(report: str) -> str:
    """A jailed process cannot read its own program, and so reports only offsets into it."""

    def look_up(frame: re.Match[str]) -> str:
        command = ["addr2line", "--functions", "--pretty-print", "-e", berth_binary(), frame[2]]
        return frame[1] + subprocess.check_output(command, text=True).strip()

    return BARE_FRAME.sub(look_up, report)


class Reports:
    """A file of this run's own, mounted where each process looks for it."""

    def __init__(self) -> None:
        isolate()
        REPORTS_PATH.touch()
        with tempfile.NamedTemporaryFile(prefix="berth-test-") as file:
            file.truncate(HEADER.size + TEXT_SIZE)
            os.chmod(file.name, 0o666)
            flags = ctypes.c_ulong(MS_BIND)
            mounted = libc.mount(file.name.encode(), bytes(REPORTS_PATH), None, flags, None)
            checked(mounted, f"mount {REPORTS_PATH}")
            self._shared = mmap.mmap(file.fileno(), 0)
        self._taken = 0

    @property
    def programs(self) -> int:
        """How often the program was started and found the file."""
        return int(HEADER.unpack_from(self._shared)[0])

    def take(self) -> str:
        start, self._taken = self._taken, HEADER.unpack_from(self._shared)[1]
        text = self._shared[HEADER.size + start : HEADER.size + self._taken]
        if self._taken > max(start, TEXT_SIZE):
            text += b"\nThere is no room for further reports."
        return with_lines(MISSED_THREAD.sub("", text.decode(errors="replace")))


class Watch:
    """The plugin behind --sanitizer."""

    def __init__(self, sanitizer: str) -> None:
        self.sanitizer = sanitizer
        self.reports = Reports()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            for marker in item.iter_markers("unsanitized"):
                reason, *sanitizers = marker.args
                if not sanitizers or self.sanitizer in sanitizers:
                    item.add_marker(pytest.mark.skip(f"sanitized: {reason}"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """A server has run by now, to tell its runtimes."""
        if not self.reports.programs:
            complaint = f"{berth_binary()} was not built by `make test-sanitized`"
            pytest.exit(complaint, pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """What comes during the set-up waits, so that the test still runs."""
        report = yield
        if report.when != "setup" and (text := self.reports.take()):
            own_failure = f"{report.longreprtext}\n\n" if report.failed else ""
            report.outcome = "failed"
            report.longrepr = f"{own_failure}A sanitizer reported:\n{text}"
        return report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        count = self.reports.programs
        terminalreporter.write_line(f"{self.sanitizer}: watched {count} starts of the program")

"""The outcomes of one runtime's tests, kept across runs. A test's latest outcome counts."""

import collections
import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

FORMAT = 1
OUTCOMES = ("passed", "failed", "skipped", "not run")


@dataclass(frozen=True)
class Entry:
    outcome: str = "not run"
    detail: str = ""
    run: str = ""
    build: str = ""
    ran_on: str = ""


class Ledger:
    """A directory with a file of JSON lines for each job, named so that they sort by age."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def begin(self, run: str, job: int, build: str, tests: list[str]) -> Path:
        """Forgets these tests' outcomes, and returns the file for their new ones."""
        owner = next(path for path in self.directory.parents if path.exists()).stat()
        missing = [path for path in (self.directory, *self.directory.parents) if not path.exists()]
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{run}.{job}.jsonl"
        header = {"format": FORMAT, "run": run, "build": build, "tests": tests}
        path.write_text(json.dumps(header) + "\n")
        for made in (*missing, path):  # root must leave no files in the checkout
            os.chown(made, owner.st_uid, owner.st_gid)
        return path

    def read(self, tests: list[str]) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for path in sorted(self.directory.glob("*.jsonl")):
            run = build = ran_on = ""
            for line in path.read_text().splitlines():
                record = {}
                with contextlib.suppress(json.JSONDecodeError):  # the job ended in mid-line
                    record = json.loads(line)
                if "format" in record:
                    if record["format"] != FORMAT:
                        raise SystemExit(f"test-kvm: {path} has another format: remove it")
                    run, build = record["run"], record["build"]
                    entries |= dict.fromkeys(record["tests"], Entry())
                ran_on = record.get("ran_on", ran_on)
                if "test" in record:
                    entry = Entry(record["outcome"], record["detail"], run, build, ran_on)
                    entries[record["test"]] = entry
        return {test: entries.get(test, Entry()) for test in tests}

    def report(self, tests: list[str], details: bool = False) -> bool:
        """Prints the totals. True if some tests passed, and all the others were skipped."""
        entries = self.read(tests)
        ran = [entry for entry in entries.values() if entry.run]
        counts = collections.Counter(entry.outcome for entry in entries.values())
        totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
        print(f"{self.directory.name}: {totals}, of {len(tests)}")
        for ran_on in sorted({entry.ran_on for entry in ran} - {""}):
            print(f"  on {ran_on}")
        runs, builds = {entry.run for entry in ran}, {entry.build for entry in ran}
        if len(runs) > 1:
            print(f"  put together from {len(runs)} runs, of {len(builds)} build(s) of Berth")
        reasons = collections.Counter(each.detail for each in ran if each.outcome == "skipped")
        for reason, count in reasons.most_common():
            print(f"  {count} skipped: {reason}")
        for test, entry in entries.items():
            if entry.outcome == "failed":
                print(f"  failed: {test}" + f"\n{entry.detail}\n" * details)
        return counts["passed"] > 0 and counts["passed"] + counts["skipped"] == len(tests)

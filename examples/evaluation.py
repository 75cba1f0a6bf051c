#!/usr/bin/env python3
"""An evaluation or RL run: prepares a repository once, and forks it for each attempt.

All output goes to standard error as it comes, and a line of JSON for each attempt to standard
output. If this program is killed, the server deletes what it has made once --idle has passed.
"""

import argparse
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import FAILURES, Failure, Json, Sandbox, exit_with

WORK = "/home/user/work"


def attempt(parent: Sandbox, memory: bool, number: int, options: argparse.Namespace) -> Json:
    step = {"cwd": WORK, "env": {"ATTEMPT": str(number)}, "timeout": options.timeout}
    report: Json = {"attempt": number}
    try:
        # A child is born with its parent's idle policy, so it ends even if we never learn its id.
        (made,) = parent.act("fork", {"memory": memory})["results"]
        if "error" in made:
            raise Failure(f"fork: {json.dumps(made['error'])}")
        with Sandbox(made["sandbox_id"]) as child:
            report["sandbox_id"] = child.id
            report["exit_code"] = child.run(f"attempt {number}", options.attempt, **step).exit_code
            score = float(child.check(f"score {number}", options.score, **step))
            if not math.isfinite(score):
                raise Failure(f"the score is {score}")
            report["score"] = score
    except (*FAILURES, ValueError) as failure:
        report["error"] = str(failure)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--template", default="seed:latest")
    parser.add_argument("--prepare", default="true", metavar="COMMAND")
    parser.add_argument("--attempt", required=True, metavar="COMMAND", help="it gets $ATTEMPT")
    parser.add_argument("--score", required=True, metavar="COMMAND", help="prints a number last")
    parser.add_argument("--attempts", type=int, default=8)
    parser.add_argument("--parallel", type=int, default=4)
    parser.add_argument("--timeout", default="20m", help="for each command")
    parser.add_argument("--idle", default="5m", help="how long sandboxes outlive this program")
    options = parser.parse_args()
    if min(options.attempts, options.parallel) < 1:
        parser.error("--attempts and --parallel must be at least 1")

    policy = {"idle_timeout": options.idle, "idle_action": "delete"}
    with (
        Sandbox.create(template=options.template, **policy) as parent,
        # An open stream keeps the parent between forks, and it closes however this program ends.
        parent.start("exec sleep infinity"),
        ThreadPoolExecutor(options.parallel) as pool,
    ):
        parent.copy_in(options.repository, WORK)
        parent.check("prepare", options.prepare, cwd=WORK, timeout=options.timeout)
        if not (memory := parent.saves_memory()):
            print("This runtime forks files, but not processes", file=sys.stderr)

        scores = []
        numbers = range(options.attempts)
        for report in pool.map(lambda number: attempt(parent, memory, number, options), numbers):
            print(json.dumps(report), flush=True)
            scores += [] if "error" in report else [report["score"]]

    mean = f", with a mean of {sum(scores) / len(scores):g}" if scores else ""
    print(f"Scored {len(scores)} of {options.attempts}{mean}", file=sys.stderr)
    return 0 if len(scores) == options.attempts else 1


if __name__ == "__main__":
    exit_with(main)

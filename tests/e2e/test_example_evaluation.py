"""examples/evaluation.py: its scores, and what is left when it is killed."""

import json
import os
import re

import pytest
from job_support import Job, make_repository, never_answering, on_each_kind

from harness import TIMEOUT, scaled_duration, wait_until

ATTEMPTS = int(os.environ.get("EVALUATION_ATTEMPTS", 6))
TASK = {
    "prepare.sh": """
        cat /proc/sys/kernel/random/uuid | tee seen
        sleep 86400 & echo $! >environment.pid
    """,
    # Every third answer is wrong, and comes with a failure.
    "attempt.sh": """
        echo $ATTEMPT >>seen
        echo saw $(cat seen)
        grep -qs 86400 /proc/$(cat environment.pid)/cmdline && echo the environment runs
        seq 3000; printf 'no newline' >&2
        echo $((ATTEMPT * 7 + (ATTEMPT % 3 == 2))) >answer
        exit $((ATTEMPT % 3 == 2))
    """,
    "score.sh": "echo checking; echo $(($(cat answer) == ATTEMPT * 7)); echo done >&2",
}


@pytest.fixture
def task(tmp_path):
    return make_repository(tmp_path / "task", TASK)


@pytest.fixture
def own_server(start_server):
    """Holds nothing at the end, before it is destroyed."""
    server = start_server("--pool", "0")
    yield server
    assert not sandboxes(server) and not list(server.api.items("/v1/snapshots"))
    server.assert_no_leftovers()


def sandboxes(server) -> set[str]:
    return {each["id"] for each in server.api.items("/v1/sandboxes")}


def reports(outcome):
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def test_a_killed_driver_leaves_nothing_and_a_live_one_loses_nothing(own_server, task):
    def drive(variables, attempt, *options):
        steps = ["--attempt", f"echo begun; {attempt}", "--score", "echo 1"]
        return Job("evaluation", variables, task, "--idle", scaled_duration(5), *steps, *options)

    def await_more(count) -> set[str]:
        before = set(seen)
        wait_until(lambda: seen.update(sandboxes(own_server)) or len(seen - before) >= count, "ids")
        return seen - before

    seen: set[str] = set()
    waits = "until [ $ATTEMPT = 1 -o -e go ]; do sleep 0.2; done"
    with drive(own_server.variables, waits, "--attempts", "2", "--parallel", "1") as survivor:
        survivor.await_lines("begun")
        living = await_more(2)

        # Between the request and the reply of the create, and of a fork.
        for cue, count in ((b'"idle_action"', 1), (b'"memory"', 2)):
            with (
                never_answering(own_server, cue) as (variables, was_sent),
                drive(variables, "true", "--parallel", "1"),
            ):
                assert was_sent.wait(TIMEOUT)
            await_more(count)
        # Halfway: one attempt is done, and of two that never end one goes on printing.
        endless = "case $ATTEMPT in 1) sleep 1d;; 2) while echo more; do sleep 0.2; done; esac"
        with drive(own_server.variables, endless, "--parallel", "2") as victim:
            victim.await_lines("begun", 3)
            await_more(3)

        wait_until(lambda: sandboxes(own_server) <= living, "the abandoned sandboxes to go")
        for each in seen - living:
            record = own_server.api.get(f"/v1/sandboxes/{each}/record").expect(200)
            last = record["operations"][-1]
            assert (last["kind"], last["origin"]) == ("delete_sandbox", "policy")
            assert record["cleanup"]["status"] == "complete"

        # The survivor's parent has gone unused for longer than they have, and is forked again.
        (child,) = (each for each in map(own_server.sandbox, living) if each.get()["parent_id"])
        child.output("touch work/go")
        assert [each.get("score") for each in reports(survivor.finish())] == [1, 1]


@on_each_kind
def test_each_attempt_starts_from_one_preparation_and_is_scored(own_server, task, saves_memory):
    steps = [word for name in TASK for word in (f"--{name.removesuffix('.sh')}", f"sh {name}")]
    job = Job("evaluation", own_server.variables, task, "--attempts", str(ATTEMPTS), *steps)
    outcome = job.finish()
    outcome.succeeded()

    got = [(each["attempt"], each["exit_code"], each["score"]) for each in reports(outcome)]
    assert got == [(n, n % 3 == 2, n % 3 != 2) for n in range(ATTEMPTS)]
    assert len({each["sandbox_id"] for each in reports(outcome)}) == ATTEMPTS
    assert ("but not processes" in outcome.stderr) != saves_memory

    (prepared,) = re.findall(r"^\[prepare] (.*)", outcome.stderr, re.MULTILINE)
    for n in range(ATTEMPTS):
        lines = re.findall(rf"^\[attempt {n}] (.*)", outcome.stderr, re.MULTILINE)
        lines.remove("no newline")
        inherited = ["the environment runs"] * saves_memory
        assert lines == [f"saw {prepared} {n}", *inherited, *map(str, range(1, 3001))]


@pytest.mark.runtime_independent
def test_an_attempt_without_a_score_fails_the_run_but_not_the_others(own_server, task):
    score = "case $ATTEMPT in 0) exit 3;; 1) echo many;; 2) echo nan;; 3) echo 0.5; esac"
    steps = ["--attempts", "4", "--attempt", "true", "--score", score]
    outcome = Job("evaluation", own_server.variables, task, *steps).finish()
    outcome.failed("Scored 1 of 4, with a mean of 0.5")
    for report, cause in zip(reports(outcome)[:3], ("code 3", "many", "nan"), strict=True):
        assert cause in report["error"] and "score" not in report

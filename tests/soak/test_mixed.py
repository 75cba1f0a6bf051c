"""Half an hour of every kind of work, while the server is killed again and again."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from mixed_work import STEPS, Worker
from rig import KINDS

SECONDS = 1800
WORKERS = 3
CORES = 1 / 3
STEPS_IN_A_ROUND = 3
KILL_CHANCE = 0.25
# The last server lives this share of the time, so that it has something to leak.
CALM_END = 0.1


def take_steps(worker: Worker) -> None:
    for _ in range(STEPS_IN_A_ROUND):
        worker.step()


@pytest.mark.timeout(2 * SECONDS)
def test_mixed_work_with_kills(rig, sized, pytestconfig):
    seed, seconds = pytestconfig.getoption("seed"), sized(SECONDS)
    draw = random.Random(seed)
    workers = [Worker(rig.server, f"{seed} {number}") for number in range(WORKERS)]
    kills = kills_in_a_request = 0

    def cpu_seconds() -> float:
        return rig.enclosure.cpu_seconds() + time.process_time()

    def assert_counts() -> None:
        models = [model for worker in workers for model in worker.models]
        snapshots = sum(len(model.snapshots) for model in models)
        rig.assert_counts({model.id: model.state for model in models}, snapshots)

    def repeats() -> int:
        return sum(worker.client.repeats for worker in workers)

    began, cpu_before = time.monotonic(), cpu_seconds()
    with rig.measuring(f"mixed work with seed {seed}"), ThreadPoolExecutor(WORKERS) as pool:
        while (elapsed := time.monotonic() - began) < seconds:
            is_killed = draw.random() < KILL_CHANCE and elapsed < seconds * (1 - CALM_END)
            repeated = repeats()
            busy = [pool.submit(take_steps, worker) for worker in workers]
            if is_killed:
                time.sleep(draw.uniform(0, 1) ** 2)
                assert rig.server.is_running
                rig.server.kill()
                rig.server.start()
            for each in busy:
                each.result()
            if is_killed:
                kills += 1
                kills_in_a_request += repeats() > repeated
                assert_counts()
            due = min((cpu_seconds() - cpu_before) / CORES, seconds)
            time.sleep(max(0, began + due - time.monotonic()))
        assert_counts()
        list(pool.map(Worker.check_and_delete_all, workers))

    done = sum((worker.done for worker in workers), Counter())
    created = sum(worker.created for worker in workers)
    cores = (cpu_seconds() - cpu_before) / (time.monotonic() - began)
    rig.report.append(
        f"  {done.total()} steps on {created} sandboxes, {cores:.2f} cores with the client; "
        f"{kills} kills, {kills_in_a_request} of which broke off a request"
    )
    for kind in KINDS:
        rig.report.append(f"  {kind}: " + ", ".join(f"{done[kind, n]} {n}" for n in STEPS))
    rig.assert_back_at_start(created, 3 * done.total())
    if seconds == SECONDS:
        assert kills_in_a_request >= 10
        untaken = {(kind, name) for kind in KINDS for name in STEPS} - set(done)
        assert untaken == {("container", "suspend")}

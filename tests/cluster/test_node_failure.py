"""A node is killed, stopped or cut off. What was durable goes on, and nothing runs twice."""

import os
import signal
from collections.abc import Iterator

import pytest
from cluster_support import (
    admin,
    assert_replays,
    clear,
    durable_snapshot,
    mark,
    mark_of,
    shelve_durably,
    start_light,
    state_of,
    via,
)
from lifecycle_support import (
    Keeper,
    checkpoint,
    failure,
    forked,
    roll_back,
    shelved_state,
    shelving,
)
from load_support import Load
from test_monitoring import scrape
from witness_support import POLICY, Witness, fence_pid, is_frozen

from harness import TIMEOUT, Sandbox, can, scaled_duration, wait_until
from harness.cluster import Cluster, Node
from harness.internet import serving

pytestmark = pytest.mark.timeout(900)

# The others' lease says how soon they look, and is long enough that no load makes them miss it.
VICTIMS_LEASE, OTHERS_LEASE = scaled_duration(9), scaled_duration(24)
FAILURES = {
    "power": Node.power_off,
    "kill": Node.kill,
    "stop": lambda node: os.kill(node.pid, signal.SIGSTOP),
    "cut": Node.cut_off,
}


def await_failed(sandbox: Sandbox) -> None:
    def has_failed() -> bool:
        reply = sandbox.api.get(sandbox.path)
        if reply.status != 200:
            assert reply.error(503, "service_unavailable")["retryable"]
        return reply.json.get("state") == "failed"

    wait_until(has_failed, "the sandbox to be lost")


class Scene:
    def __init__(self, cluster: Cluster, witness: Witness) -> None:
        self.cluster, self.witness = cluster, witness
        self.survivor, self.victim = cluster.nodes[0], cluster.nodes[-1]

    def create(self) -> Sandbox:
        """On the victim, with all requests going through a survivor."""
        return via(self.survivor, self.cluster.create_on(self.victim, network_policy=POLICY))

    def watch(self, sandbox: Sandbox) -> None:
        self.witness.watch(sandbox)
        self.witness.await_sight(sandbox, self.victim)

    def fail(self, how: str) -> None:
        self.cluster.avoided.add(self.victim)
        FAILURES[how](self.victim)

    def restore(self, sandbox: Sandbox, snapshot: str) -> Node:
        """At the first moment that the cluster allows."""
        body = {"snapshot_name": snapshot, "auto_restart": True}
        await_failed(sandbox)
        sandbox.action("rollback", body)
        if not can("saved_memory"):
            self.witness.watch(sandbox)
        heir = self.cluster.node_of(sandbox)
        self.witness.await_sight(sandbox, heir)
        return heir

    def await_loss(self) -> None:
        wait_until(lambda: state_of(self.cluster, self.victim) == "lost", "the node to be lost")

    def bring_back(self) -> None:
        self.victim.reconnect()
        if self.victim.is_running:
            os.kill(self.victim.pid, signal.SIGCONT)
            assert self.victim.process.wait(TIMEOUT) == 1
            assert "other nodes have taken its sandboxes" in self.victim.log
        self.victim.start()
        self.cluster.avoided.clear()


@pytest.fixture
def scene(new_cluster) -> Iterator[Scene]:
    cluster = new_cluster(size=2, env={"BERTH_NODE_LEASE": OTHERS_LEASE})
    cluster.add_node(env={"BERTH_NODE_LEASE": VICTIMS_LEASE})
    with serving(Witness()) as witness:
        yield Scene(start_light(cluster), witness)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("how", FAILURES)
def test_under_load_nothing_acknowledged_is_lost_and_nothing_runs_twice(scene, how):
    cluster, victim, witness = scene.cluster, scene.victim, scene.witness
    restored, waiting, resting = scene.create(), scene.create(), scene.create()
    marks = {each: mark(each) for each in (restored, waiting, resting)}
    scene.watch(restored)
    snapshot = durable_snapshot(restored)
    mark(restored)
    shelve_durably(resting)

    with Load(cluster, "lost") as load:
        scene.fail(how)
        heir = scene.restore(restored, snapshot)
        assert mark_of(restored) == marks[restored]
        await_failed(waiting)
        assert f"lost with its node, {victim.name}" in waiting.get()["failure_reason"]
        assert "lost" in failure(waiting.try_action("start"), "failed_precondition")["message"]
        resting.action(shelving()[1])
        assert mark_of(resting) == marks[resting]
        load.await_progress()

        scene.bring_back()
        wait_until(lambda: waiting.try_action("start")["state"] == "succeeded", "its disk")
        assert mark_of(waiting) == marks[waiting]
        witness.await_sight(restored, heir)
    assert not witness.seen_twice()
    assert witness.last_seen(restored, victim) < witness.first_seen(restored, heir)
    clear(cluster)


@pytest.mark.runtime_independent
def test_the_witness_sees_it_twice_if_the_fence_is_held(scene):
    sandbox = scene.create()
    scene.watch(sandbox)
    snapshot = durable_snapshot(sandbox)
    scene.fail("cut")
    fence = fence_pid(scene.victim)
    os.kill(fence, signal.SIGSTOP)
    try:
        heir = scene.restore(sandbox, snapshot)
        for node in (scene.victim, heir):
            scene.witness.await_sight(sandbox, node)
        assert scene.witness.seen_twice() == {sandbox.id}
    finally:
        os.kill(fence, signal.SIGCONT)


@pytest.mark.runtime_independent
def test_a_node_whose_fence_dies_freezes_its_machines_and_stops(new_cluster):
    cluster = start_light(new_cluster(size=1))
    (node,), sandbox = cluster.nodes, cluster.create()
    written = mark(sandbox)
    (jail,) = node.jails()
    os.kill(fence_pid(node), signal.SIGKILL)
    assert node.process.wait(TIMEOUT) == 1
    assert is_frozen(jail) and "the fence has gone" in node.log
    node.start()
    assert mark_of(via(node, sandbox)) == written


def test_a_rollback_of_a_lost_sandbox_keeps_the_output_that_was_durable(scene):
    sandbox = scene.create()
    early, stream = sandbox.start(["echo", "early"])
    stream.finish()
    snapshot = durable_snapshot(sandbox)
    shelve_durably(sandbox)
    sandbox.action(shelving()[1])
    scene.fail("power")
    await_failed(sandbox)
    sandbox.action("rollback", {"snapshot_name": snapshot, "auto_restart": True})
    assert_replays(early, b"early\n")


@pytest.mark.parametrize("how", ["kill", "cut"])
def test_its_machines_are_frozen_before_they_are_reported_lost(scene, how):
    sandbox = scene.create()
    scene.watch(sandbox)
    snapshot = durable_snapshot(sandbox)
    (jail,) = scene.victim.jails()
    leader = jail.leader
    assert not is_frozen(jail)
    scene.fail(how)
    await_failed(sandbox)
    assert is_frozen(jail) and jail.leader == leader
    if how == "cut":
        assert scene.victim.data_plane.get("/readyz").status == 503
        assert scene.victim.api.get(sandbox.path).error(503, "service_unavailable")["retryable"]

    heir = scene.restore(sandbox, snapshot)
    scene.bring_back()
    assert (scene.victim.jails(), jail.pids) == ([], [])
    assert scene.witness.last_seen(sandbox, scene.victim) < scene.witness.first_seen(sandbox, heir)


def test_a_durable_sandbox_of_a_dead_node_wakes_elsewhere_and_the_node_can_be_forgotten(scene):
    cluster, victim = scene.cluster, scene.victim
    sandbox = scene.create()
    written, keeper = mark(sandbox), Keeper(sandbox)
    shelve_durably(sandbox)
    scene.fail("power")
    scene.await_loss()
    wait_until(lambda: cluster.node_of(sandbox) is not victim, "another node to take it")
    assert (sandbox.state, sandbox.get()["failure_reason"]) == (shelved_state(), None)
    sandbox.action(shelving()[1])
    assert mark_of(sandbox) == written
    keeper.assert_copied_to(sandbox)
    assert keeper.command.output() == f"{keeper.secret}\n".encode()

    lost = 'berth_nodes{state="lost"}'
    wait_until(lambda: scrape(scene.survivor.api)[lost] == 1, "the metrics")
    assert admin(scene.survivor, "forget", victim.name).returncode == 0
    assert cluster.view(victim) is None
    with pytest.raises(AssertionError, match="this database does not know"):
        victim.start()


def test_what_only_a_lost_node_has_comes_back_with_it(scene, backends):
    sandbox = scene.create()
    written, keeper = mark(sandbox), Keeper(sandbox)
    backends.s3.kill()
    try:
        snapshot = checkpoint(sandbox)
        sandbox.action(shelving()[0])
        scene.fail("power")
    finally:
        backends.s3.start()
    wait_until(lambda: scene.cluster.node_of(sandbox) is not scene.victim, "its new node")
    assert (sandbox.state, sandbox.get()["durable_at"]) == (shelved_state(), None)
    for action, body in ((shelving()[1], None), ("rollback", {"snapshot_name": snapshot})):
        assert "lost" in failure(sandbox.try_action(action, body), "failed_precondition")["message"]

    scene.bring_back()
    wait_until(lambda: sandbox.try_action(shelving()[1])["state"] == "succeeded", "its files")
    assert mark_of(sandbox) == written
    keeper.assert_copied_to(sandbox)
    assert keeper.command.output() == f"{keeper.secret}\n".encode()
    mark(sandbox)
    roll_back(sandbox, snapshot)
    assert mark_of(sandbox) == written
    clear(scene.cluster)


@pytest.mark.runtime_independent
def test_a_forks_children_that_were_sent_to_a_dead_node_are_made_elsewhere(scene):
    parent = via(scene.survivor, scene.cluster.create_on(scene.survivor))
    written = mark(parent)
    scene.fail("power")
    with forked(parent, count=9) as children:
        assert {mark_of(child) for child in children} == {written}
    scene.await_loss()
    scene.bring_back()
    clear(scene.cluster)


def test_a_server_that_was_down_past_the_freeze_but_not_lost_lets_them_go_on(new_cluster):
    cluster = start_light(new_cluster(size=1, env={"BERTH_NODE_LEASE": VICTIMS_LEASE}))
    (node,) = cluster.nodes
    running, paused = cluster.create(), cluster.create()
    keepers = Keeper(running), Keeper(paused)
    paused.action("pause")
    node.kill()
    wait_until(lambda: all(map(is_frozen, node.jails())), "the freeze")
    node.start()
    assert (running.state, paused.state) == ("running", "paused")
    paused.action("resume")
    for keeper, sandbox in zip(keepers, (running, paused), strict=True):
        keeper.assert_lives_in(sandbox)


@pytest.mark.runtime_independent
def test_a_server_does_not_go_on_without_its_fence(new_cluster):
    cluster = new_cluster(size=1, env={"BERTH_NODE_LEASE": OTHERS_LEASE}).start()
    (node,) = cluster.nodes
    sandbox = cluster.create()
    keeper = Keeper(sandbox)
    os.kill(fence_pid(node), signal.SIGKILL)
    assert node.process.wait(TIMEOUT) == 1
    assert "the fence has gone" in node.log
    node.start()
    keeper.assert_lives_in(sandbox)


@pytest.mark.runtime_independent
def test_a_restart_with_a_shorter_lease_does_not_shorten_the_current_one(new_cluster):
    cluster = new_cluster(size=1, env={"BERTH_NODE_LEASE": "1h"}).start()
    (node,) = cluster.nodes
    ((before,),) = cluster.sql("SELECT expires_at FROM nodes")
    node.env["BERTH_NODE_LEASE"] = OTHERS_LEASE
    node.restart()
    ((after,),) = cluster.sql("SELECT expires_at FROM nodes")
    assert int(after) >= int(before)

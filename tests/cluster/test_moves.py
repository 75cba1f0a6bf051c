"""A sandbox changes node with its files, its output and, on a VM, its processes."""

import pytest
import quota_support
from cluster_support import (
    assert_empty,
    assert_replays,
    drain,
    durable_snapshot,
    mark,
    mark_of,
    shelve_durably,
    start_light,
    via,
)
from lifecycle_support import Keeper, await_state, checkpoint, operations, roll_back, shelving
from load_support import Load

from harness import Sandbox, can, scaled_duration, wait_until


@pytest.mark.short
def test_it_wakes_on_another_node_once_its_own_is_cordoned(cluster):
    sandbox = cluster.create()
    home, written, keeper = cluster.node_of(sandbox), mark(sandbox), Keeper(sandbox)
    ended, stream = sandbox.start("echo before")
    stream.finish()
    assert sandbox.get()["durable_at"] is None
    sleep, wake = shelving()
    sandbox.action(sleep)
    cluster.tell(home, "cordon")
    sandbox.action(wake)

    assert cluster.node_of(sandbox) is not home
    assert (mark_of(sandbox), sandbox.get()["durable_at"]) == (written, None)
    keeper.assert_copied_to(sandbox)
    assert_replays(ended, b"before\n")
    assert_replays(keeper.command, f"{keeper.secret}\n".encode())
    assert_empty(cluster, home)


def test_it_stays_with_its_files_while_its_node_is_ready(cluster):
    sandbox = cluster.create()
    home = cluster.node_of(sandbox)
    shelve_durably(sandbox)
    via(cluster.others(home)[0], sandbox).action(shelving()[1])
    assert cluster.node_of(sandbox) is home


@pytest.mark.needs("saved_memory")
def test_a_stream_resumes_where_the_move_ended_it(cluster):
    sandbox = cluster.create()
    home = cluster.node_of(sandbox)
    command, stream = sandbox.start("mkfifo /dev/shm/go; echo one; cat /dev/shm/go; echo three")
    stream.read_until_output(b"one\n")
    drain(cluster, home)
    with stream:
        error = stream.read_until("error").data
    assert error["retryable"] and "moved" in error["message"], error

    resumed = command.attach(stream.result.last_event_id)
    sandbox.output("echo two > /dev/shm/go")
    assert resumed.finish().check().stdout == b"two\nthree\n"
    assert command.output() == b"one\ntwo\nthree\n"


@pytest.mark.parametrize(
    "state", [pytest.param("running", marks=pytest.mark.short), "paused", "stopped"]
)
def test_a_drain_moves_it_and_keeps_its_state(cluster, state):
    sandbox = cluster.create()
    home, written, keeper = cluster.node_of(sandbox), mark(sandbox), Keeper(sandbox)
    if state != "running":
        sandbox.action({"paused": "pause", "stopped": "stop"}[state])
    drain(cluster, home)
    wait_until(lambda: all(each["completed_at"] for each in operations(sandbox)), "the move")

    assert (sandbox.state, cluster.node_of(sandbox) is home) == (state, False)
    moves = [each for each in operations(sandbox) if each["origin"] == "drain"]
    assert [each["state"] for each in moves] == ["succeeded"] * {"running": 2, "paused": 3}.get(
        state, 0
    )
    sandbox.action("start" if state == "stopped" else "wake")
    assert mark_of(sandbox) == written
    (keeper.assert_gone_from if state == "stopped" else keeper.assert_copied_to)(sandbox)
    assert_replays(keeper.command, f"{keeper.secret}\n".encode())
    if state != "stopped" and not can("saved_memory"):
        error = keeper.command.attach().finish().of_type("error")[0].data
        assert "drained" in error["message"]
    assert_empty(cluster, home)


def test_a_drain_brings_back_what_a_lowered_quota_would_refuse(cluster):
    team = quota_support.Team(cluster.nodes[0], cluster.admin)
    sandbox = Sandbox.create(cluster.api.with_token(team.ann.key), cluster.data_plane)
    home, used = cluster.node_of(sandbox), team.usage()["used"]
    team.limit(team, memory_mib=1)
    drain(cluster, home)
    wait_until(lambda: all(each["completed_at"] for each in operations(sandbox)), "the move")
    assert (sandbox.state, cluster.node_of(sandbox) is home) == ("running", False)
    assert team.usage()["used"] == used
    sandbox.action("stop")
    assert team.usage()["used"]["memory_mib"] == 0


def test_it_can_go_round_all_nodes_and_roll_back_to_where_it_began(cluster):
    sandbox = cluster.create()
    first = mark(sandbox)
    snapshot = checkpoint(sandbox)
    for target in (*cluster.others(cluster.node_of(sandbox)), cluster.node_of(sandbox)):
        written = mark(sandbox)
        sandbox.action(shelving()[0])
        for node in cluster.nodes:
            cluster.tell(node, "uncordon" if node is target else "cordon")
        sandbox.action(shelving()[1])
        assert (cluster.node_of(sandbox), mark_of(sandbox)) == (target, written)
    roll_back(sandbox, snapshot)
    assert mark_of(sandbox) == first


def test_a_drain_leaves_what_no_node_can_take_until_one_can(cluster):
    home, *others = cluster.nodes
    for node in others:
        cluster.tell(node, "cordon")
    sandbox = cluster.create()
    keeper = Keeper(sandbox)
    assert not cluster.tell(home, "drain")["is_drained"]
    keeper.assert_lives_in(sandbox)
    assert not [each for each in operations(sandbox) if each["origin"] == "drain"]
    cluster.tell(others[0], "uncordon")
    wait_until(lambda: cluster.node_of(sandbox) is others[0], "the move")
    keeper.assert_copied_to(sandbox)


@pytest.mark.short
def test_a_snapshot_becomes_durable_and_starts_on_another_node(cluster):
    parent = cluster.create()
    home, written, keeper = cluster.node_of(parent), mark(parent), Keeper(parent)
    snapshot = durable_snapshot(parent, label="kept")
    parent.delete()
    assert home.stop() == 0
    clone = cluster.create(snapshot=snapshot)
    assert (mark_of(clone), cluster.node_of(clone) is home) == (written, False)
    keeper.assert_copied_to(clone)


def test_drain_on_stop_moves_it_and_the_last_node_puts_it_to_rest(new_cluster):
    cluster = start_light(new_cluster("--drain-on-stop", scaled_duration(150), size=2))
    sandbox = cluster.create()
    first = cluster.node_of(sandbox)
    (second,) = cluster.others(first)
    written, keeper = mark(sandbox), Keeper(sandbox)
    assert first.stop() == 0
    await_state(sandbox, "running")
    assert (cluster.node_of(sandbox), first.jails()) == (second, [])
    keeper.assert_copied_to(sandbox)

    assert (second.stop(), second.jails()) == (0, [])
    first.start()
    assert sandbox.get()["durable_at"] and sandbox.state in ("suspended", "stopped")
    second.start()
    sandbox.action(shelving()[1])
    assert mark_of(sandbox) == written
    keeper.assert_copied_to(sandbox)
    assert_replays(keeper.command, f"{keeper.secret}\n".encode())


@pytest.mark.runtime_independent
@pytest.mark.timeout(900)
def test_each_node_is_drained_and_restarted_under_load(cluster):
    standing = {sandbox: mark(sandbox) for sandbox in (cluster.create() for _ in range(9))}
    with Load(cluster) as load:
        for node in cluster.nodes:
            drain(cluster, node)
            cluster.avoided.add(node)
            node.restart()
            cluster.avoided.clear()
            cluster.tell(node, "uncordon")
            load.await_progress()
    assert {sandbox: mark_of(sandbox) for sandbox in standing} == standing

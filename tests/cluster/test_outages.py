"""PostgreSQL or S3 is away. Errors are retryable, and nothing is lost."""

import time

import pytest
from cluster_support import (
    clear,
    durable_snapshot,
    mark,
    mark_of,
    snapshot_view,
    start_light,
    state_of,
    via,
)
from lifecycle_support import Keeper, checkpoint, failure, fullest, operations, shelving, submit
from load_support import Load
from witness_support import is_frozen

from harness import host, scaled, scaled_duration, wait_until
from harness.sandbox import TEMPLATE, succeeded

pytestmark = pytest.mark.timeout(900)
LEASE_SECONDS = 12
LEASE = scaled_duration(LEASE_SECONDS)


def assert_unavailable(node) -> None:
    for reply in (
        node.api.get("/v1/sandboxes"),
        node.api.post("/v1/sandboxes", {"template": TEMPLATE}, key=True),
    ):
        assert reply.error(503, "service_unavailable")["retryable"]


@pytest.mark.runtime_independent
def test_postgresql_is_killed_under_load(new_cluster, backends):
    cluster = new_cluster().start()
    sandboxes = [cluster.create_on(node) for node in cluster.nodes]
    keepers = [Keeper(sandbox) for sandbox in sandboxes]
    with Load(cluster) as load:
        for _ in range(3):
            backends.postgres.kill()
            try:
                for node in cluster.nodes:
                    assert_unavailable(node)
            finally:
                backends.postgres.start()
            load.await_progress()
    for keeper, sandbox in zip(keepers, sandboxes, strict=True):
        keeper.assert_lives_in(sandbox)
    clear(cluster)


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_postgresql_is_away_for_longer_than_the_lease(new_cluster, backends, how):
    postgres = backends.postgres
    away, back = (
        (postgres.kill, postgres.start) if how == "killed" else (postgres.freeze, postgres.thaw)
    )
    cluster = start_light(new_cluster("--pool", "1", size=2, env={"BERTH_NODE_LEASE": LEASE}))
    sandboxes = [cluster.create_on(node) for node in cluster.nodes]
    keepers = [Keeper(sandbox) for sandbox in sandboxes]

    def jails() -> list[host.Jail]:
        return [jail for node in cluster.nodes for jail in node.jails()]

    paused = cluster.create()
    sleeper = Keeper(paused)
    paused.action("pause")
    tokens = cluster.sql("SELECT id, token FROM nodes ORDER BY id")
    wait_until(lambda: len(jails()) == 5, "the pools to fill")
    steps = [("checkpoint", fullest()), ("pause", None), ("resume", None)] * 3
    queued = [submit(sandboxes[0], *step) for step in steps]

    away()
    try:
        expiry = time.monotonic() + scaled(LEASE_SECONDS)
        wait_until(lambda: all(map(is_frozen, jails())), "the freeze")
        assert {node.data_plane.get("/readyz").status for node in cluster.nodes} == {503}
        wait_until(lambda: time.monotonic() > expiry, "every lease to run out")
    finally:
        back()
    for node in cluster.nodes:
        wait_until(lambda node=node: node.data_plane.get("/readyz").status == 200, "the lease")
    for accepted in queued:
        succeeded(cluster.api.finish(accepted))
    for node in cluster.nodes:
        assert cluster.create_on(node, template=TEMPLATE).output("echo pooled") == "pooled"
    for keeper, sandbox in zip(keepers, sandboxes, strict=True):
        keeper.assert_lives_in(sandbox)
    assert paused.state == "paused"
    paused.action("resume")
    sleeper.assert_lives_in(paused)
    assert {state_of(cluster, node) for node in cluster.nodes} == {"ready"}
    assert cluster.sql("SELECT id, token FROM nodes ORDER BY id") == tokens


@pytest.mark.runtime_independent
def test_postgresql_is_away_for_longer_than_the_lease_under_load(new_cluster, backends):
    cluster = new_cluster(env={"BERTH_NODE_LEASE": LEASE}).start()
    with Load(cluster):
        backends.postgres.kill()
        try:
            expiry = time.monotonic() + scaled(LEASE_SECONDS)
            wait_until(lambda: time.monotonic() > expiry, "every lease to run out")
        finally:
            backends.postgres.start()
    assert all(node.is_running for node in cluster.nodes)
    clear(cluster)


@pytest.mark.runtime_independent
def test_s3_is_killed_under_load(new_cluster, backends):
    cluster = new_cluster().start()
    with Load(cluster) as load:
        backends.s3.kill()
        try:
            load.await_progress()
            load.await_progress()
            assert load.snapshots.keys() - load.durable
        finally:
            backends.s3.start()
        for made in list(load.snapshots):
            wait_until(lambda made=made: snapshot_view(load.api, made)["durable_at"], "the upload")
    clear(cluster)


def test_without_s3_a_sandbox_stays_and_a_download_can_be_asked_for_again(cluster, backends):
    home, other, _ = cluster.nodes
    sandbox = cluster.create_on(home)
    written, keeper = mark(sandbox), Keeper(sandbox)
    early = durable_snapshot(sandbox)
    sleep, wake = shelving()
    backends.s3.kill()
    try:
        late = checkpoint(sandbox)
        sandbox.action(sleep)
        with cluster.only(other):
            sandbox.action(wake)
            refused = cluster.api.operate("POST", "/v1/sandboxes", {"snapshot": early})
        failure(refused, "service_unavailable")
        assert (cluster.node_of(sandbox), mark_of(via(other, sandbox))) == (home, written)
        keeper.assert_copied_to(sandbox)
        assert snapshot_view(cluster.api, late)["durable_at"] is None
    finally:
        backends.s3.start()
    for snapshot in (early, late):
        assert mark_of(cluster.create_on(other, snapshot=snapshot)) == written


def test_without_s3_a_drain_interrupts_nothing_and_waits(cluster, backends):
    sandbox = cluster.create()
    home, written, keeper = cluster.node_of(sandbox), mark(sandbox), Keeper(sandbox)
    backends.s3.kill()
    try:
        cluster.tell(home, "drain")
        wait_until(lambda: f"{sandbox.id[4:]} stays on this node" in home.log, "an attempt")
        keeper.assert_lives_in(sandbox)
        assert not [each for each in operations(sandbox) if each["origin"] == "drain"]
    finally:
        backends.s3.start()
    wait_until(lambda: cluster.node_of(sandbox) is not home, "the move")
    assert mark_of(sandbox) == written

"""Which node gets a sandbox."""

from collections import Counter

import pytest
from cluster_support import clear, mark, mark_of, start_light
from lifecycle_support import Keeper, failure, forked
from template_support import base_image, build, load

from harness import NO_RUNTIME_CHOSEN
from harness.sandbox import TEMPLATE

independent = pytest.mark.runtime_independent


@independent
def test_creates_through_one_node_spread_over_all(new_cluster):
    cluster = new_cluster().start()
    counts = Counter(cluster.nodes[0].create().get()["node"] for _ in range(9))
    assert len(counts) == 3 and max(counts.values()) <= 5, counts
    for node in cluster.nodes:
        assert len(node.jails()) == cluster.view(node)["sandboxes"] == counts[node.name]


@independent
@pytest.mark.short
def test_a_cordon_holds_at_once_on_every_node(cluster):
    *closed, last = cluster.nodes
    for node in closed:
        assert cluster.tell(node, "cordon")["state"] == "cordoned"
    made = [node.create() for node in cluster.nodes]
    assert {cluster.node_of(sandbox) for sandbox in made} == {last}

    cluster.tell(last, "cordon")
    for node in cluster.nodes:
        reply = node.api.post("/v1/sandboxes", {"template": TEMPLATE}, key=True)
        error = reply.error(503, "capacity_unavailable")
        assert error["retryable"] and error["details"] == {"reason": "no_ready_node"}
    assert made[0].output("echo on") == "on"
    cluster.tell(closed[0], "uncordon")
    assert cluster.node_of(last.create()) is closed[0]


@pytest.mark.lacks("saved_memory")
def test_a_sandbox_goes_only_where_its_runtime_is(new_cluster):
    cluster = new_cluster(size=1)
    (able,) = cluster.nodes
    no_room = ("--memory-reserve-mib", str(1 << 24))  # and so no VM to boot
    unable = cluster.add_node(*no_room, env=NO_RUNTIME_CHOSEN)
    cluster.start()
    assert "container" not in cluster.view(unable)["runtimes"]
    assert {cluster.node_of(unable.create(runtime="container")) for _ in range(3)} == {able}

    cluster.tell(able, "cordon")
    wanted = {"template": TEMPLATE, "runtime": "container"}
    refusal = failure(able.api.operate("POST", "/v1/sandboxes", wanted), "failed_precondition")
    assert "container" in refusal["message"]


@pytest.mark.lengthy
def test_a_large_fork_spreads_and_a_small_one_stays(new_cluster):
    cluster = start_light(new_cluster())
    parent = cluster.create()
    written, keeper = mark(parent), Keeper(parent)
    with forked(parent, count=2) as children:
        assert {cluster.node_of(child) for child in children} == {cluster.node_of(parent)}
    with forked(parent, count=9) as children:
        assert {cluster.node_of(child) for child in children} == set(cluster.nodes)
        for child in children:
            assert (child.state, mark_of(child)) == ("running", written)
            keeper.assert_copied_to(child)
        assert len({child.output("hostname") for child in children}) == 9
    clear(cluster)


@independent
def test_a_template_built_on_one_node_runs_on_each_after_that_one_has_gone(new_cluster):
    cluster = new_cluster().start()
    base = load(cluster.api, base_image()).succeed().tag
    built = build(cluster.api, f"FROM {base}\nRUN echo built > /made\n").succeed()
    ((builder_id,),) = cluster.sql("SELECT DISTINCT node_id FROM template_builds")
    (builder,) = (node for node in cluster.nodes if cluster.view(node)["id"] == builder_id)
    assert "echo built" in built.log()
    assert builder.stop() == 0
    for node in cluster.others(builder):
        with cluster.create_on(node, template=built.tag) as sandbox:
            assert (cluster.node_of(sandbox), sandbox.output("cat /made")) == (node, "built")

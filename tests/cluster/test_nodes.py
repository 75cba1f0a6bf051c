"""Joining, restarting and leaving, and what the operator sees of it."""

import json
import signal
import socket
import ssl

import pytest
from cluster_support import admin, mark, mark_of, state_of
from lifecycle_support import Keeper, checkpoint, roll_back
from test_monitoring import scrape

from harness import TIMEOUT, Server, wait_until
from harness.cluster import NODE_PORT, NODES

independent = pytest.mark.runtime_independent


def refusal(server: Server) -> str:
    """The last words of a start that must fail."""
    with pytest.raises(AssertionError, match="the server did not start"):
        server.start()
    assert server.stop() == 1
    return server.log.splitlines()[-1]


@pytest.mark.parametrize(
    "number",
    [pytest.param(signal.SIGTERM, marks=pytest.mark.short), signal.SIGKILL],
    ids=["term", "kill"],
)
def test_a_rolling_restart_keeps_the_processes(cluster, number):
    sandboxes = [cluster.create_on(node) for node in cluster.nodes]
    keepers = [Keeper(sandbox) for sandbox in sandboxes]
    ids = [cluster.view(node)["id"] for node in cluster.nodes]
    for node, sandbox in zip(cluster.nodes, sandboxes, strict=True):
        node.stop(number)
        assert sandbox.state == "running"
        reply = cluster.api.post(f"{sandbox.path}:pause", key=True)
        assert reply.status == 503 and reply.json["retryable"], reply
        assert number == signal.SIGKILL or state_of(cluster, node) == "down"
        node.start()
        for keeper, each in zip(keepers, sandboxes, strict=True):
            keeper.assert_lives_in(each)
    assert [cluster.view(node)["id"] for node in cluster.nodes] == ids
    assert [cluster.node_of(sandbox) for sandbox in sandboxes] == cluster.nodes


@independent
@pytest.mark.short
def test_the_nodes_port_refuses_all_but_nodes(cluster, authority):
    node = cluster.nodes[0]
    request = f"GET /v1/sandboxes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {node.api.token}\r\n"

    def answer(connection: socket.socket, context: ssl.SSLContext | None = None) -> bytes:
        try:
            with context.wrap_socket(connection) if context else connection as line:
                line.sendall(f"{request}\r\n".encode())
                return line.recv(12)
        except (ssl.SSLError, ConnectionError):
            return b""

    anonymous, impostor = (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for _ in range(2))
    certificate = authority.issue("node.example.com")
    impostor.load_cert_chain(certificate, certificate.with_suffix(".key"))
    for context in (anonymous, impostor):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    assert answer(node.api.connect()) == b"HTTP/1.1 200"
    for context in (None, anonymous, impostor):
        connection = socket.create_connection((node.inner_address, NODE_PORT), TIMEOUT)
        assert not answer(connection, context).startswith(b"HTTP/1.1 2")


@independent
def test_a_node_with_another_key_is_not_taken_for_one_of_ours(cluster, new_cluster):
    """As when an address has passed to a node of another cluster."""
    (foreign,) = new_cluster(size=1).start().nodes
    node, other, _ = cluster.nodes
    sandbox = cluster.create_on(node)
    node.stop()
    node.env["BERTH_NODE_ADDRESS"] = f"{foreign.inner_address}:{NODE_PORT}"
    try:
        node.start()
        error = other.api.post(f"{sandbox.path}:pause", key=True).error(503, "service_unavailable")
        assert error["details"] == {"reason": "node_unreachable"}
        assert sandbox.id not in foreign.log
    finally:
        del node.env["BERTH_NODE_ADDRESS"]
        node.restart()


@independent
def test_wrong_settings_are_refused_with_the_cause_and_lose_nothing(cluster, backends):
    node = cluster.nodes[0]
    sandbox = cluster.create_on(node)
    first, snapshot = mark(sandbox), checkpoint(sandbox)
    second, keeper = mark(sandbox), Keeper(sandbox)
    right, foreign = dict(node.env), backends.new_settings()
    single = {name: value for name, value in right.items() if "_NODE_" in name}
    cases = [
        ({**right, **foreign}, "this database does not know"),
        ({**right, "BERTH_CLUSTER_KEY": foreign["BERTH_CLUSTER_KEY"]}, "not the key of this"),
        ({**right, "BERTH_DATABASE": backends.postgres.new_database()}, "does not know"),
        ({**right, "BERTH_OBJECT_STORE": foreign["BERTH_OBJECT_STORE"]}, "--object-store"),
        ({**right, "BERTH_OBJECT_STORE": ""}, "--object-store"),
        (single, "needs its cluster's --database"),
    ]
    credentials = node.credentials
    node.stop()
    try:
        for node.env, cause in cases:
            assert cause in refusal(node)
    finally:
        node.env = right
        node.stop()
        node.start()
    keeper.assert_lives_in(sandbox)
    assert (mark_of(sandbox), node.credentials) == (second, credentials)
    roll_back(sandbox, snapshot)
    assert mark_of(sandbox) == first


@independent
def test_a_single_hosts_directory_does_not_become_a_node(backends):
    with Server("--pool", "0") as server:
        sandbox = server.create()
        keeper = Keeper(sandbox)
        server.stop()
        server.env = backends.new_settings()
        assert "berth move" in refusal(server)
        server.env = {}
        server.start()
        keeper.assert_lives_in(sandbox)


@independent
@pytest.mark.short
def test_the_command_line_lists_cordons_and_drains(cluster):
    first, second, third = cluster.nodes
    sandbox = cluster.create_on(first)

    def listed() -> dict[str, list[str]]:
        rows = [line.split() for line in admin(third, "nodes").stdout.splitlines()[1:]]
        return {row[1]: row[2:4] for row in rows}

    assert listed() == {"node1": ["ready", "1"], "node2": ["ready", "0"], "node3": ["ready", "0"]}
    assert admin(first, "cordon", second.name).returncode == 0
    assert admin(second, "drain", "--wait", first.name).returncode == 0
    assert [listed()[node.name] for node in cluster.nodes] == [
        ["draining", "0"],
        ["cordoned", "0"],
        ["ready", "1"],
    ]
    assert (cluster.node_of(sandbox), sandbox.output("echo on")) == (third, "on")

    refused = admin(third, "forget", first.name)
    assert refused.returncode and "only a lost node" in refused.stderr
    unknown = admin(third, "cordon", "node9")
    assert unknown.returncode and "node9" in unknown.stderr
    assert admin(third, "uncordon", cluster.view(first)["id"]).returncode == 0
    shown = json.loads(admin(first, "nodes", "--json").stdout)
    assert {each["name"]: each["state"] for each in shown}[first.name] == "ready"
    assert first.new_organization().get(NODES).status == 403


@independent
def test_a_cordon_outlasts_a_restart(cluster):
    node = cluster.nodes[0]
    cluster.tell(node, "cordon")
    node.restart()
    assert state_of(cluster, node) == "cordoned"
    assert cluster.node_of(node.create()) is not node


@independent
@pytest.mark.short
def test_each_nodes_metrics_show_its_lease_and_all_nodes(cluster):
    cluster.tell(cluster.nodes[0], "cordon")
    wanted = {
        "berth_node_has_lease": 1,
        'berth_nodes{state="ready"}': 2,
        'berth_nodes{state="cordoned"}': 1,
        'berth_nodes{state="lost"}': 0,
    }
    for node in cluster.nodes:
        wait_until(lambda node=node: wanted.items() <= scrape(node.api).items(), "the metrics")
        assert node.data_plane.get("/readyz").status == 200

"""What the tests of a cluster share."""

import subprocess

from lifecycle_support import checkpoint, shelving
from port_support import DOMAIN
from template_support import base_image, load

from harness import Client, Json, Sandbox, host, new_key, run_berth, wait_until
from harness.cluster import Cluster, Node

ADMIN = "/admin/api/v1"
FLAGS = ("--pool", "0", "--max-memory-mib", "256", "--domain", DOMAIN)


def start_light(cluster: Cluster) -> Cluster:
    """With a template of a megabyte, since each new bucket must first be sent the template."""
    cluster.start()
    cluster.template = load(cluster.api, base_image()).succeed().tag
    return cluster


def via(node: Node, sandbox: Sandbox) -> Sandbox:
    """The same sandbox, with every request going to that node."""
    return Sandbox(node.api.with_token(sandbox.api.token), node.data_plane, sandbox.id)


def admin(node: Node, *arguments: str) -> subprocess.CompletedProcess[str]:
    return run_berth("admin", *arguments, "--state-dir", node.state_dir)


def state_of(cluster: Cluster, node: Node) -> str:
    return cluster.view(node)["state"]


def drain(cluster: Cluster, node: Node) -> None:
    cluster.tell(node, "drain")
    wait_until(lambda: cluster.view(node)["is_drained"], f"{node.name} to be drained")


def mark(sandbox: Sandbox) -> str:
    """Puts something new on its disk."""
    text = new_key()
    sandbox.output(f"echo {text} > ~/mark && sync")
    return text


def mark_of(sandbox: Sandbox) -> str:
    return sandbox.output("cat ~/mark")


def snapshot_view(api: Client, snapshot_id: str) -> Json:
    return api.get(f"/v1/snapshots/{snapshot_id}").expect(200)


def durable_snapshot(sandbox: Sandbox, **fields: Json) -> str:
    made = checkpoint(sandbox, **fields)
    wait_until(lambda: snapshot_view(sandbox.api, made)["durable_at"], "a durable snapshot")
    return made


def shelve_durably(sandbox: Sandbox) -> None:
    sandbox.action(shelving()[0])
    wait_until(lambda: sandbox.get()["durable_at"], "the sandbox to be durable")


def delete_everything(cluster: Cluster) -> None:
    for each in list(cluster.admin.items(f"{ADMIN}/sandboxes")):
        cluster.admin.post(f"{ADMIN}/sandboxes/{each['id']}:force-delete").expect(204)
    for each in list(cluster.api.items("/v1/snapshots")):
        cluster.api.delete(f"/v1/snapshots/{each['id']}").expect(204)


def assert_empty(cluster: Cluster, node: Node) -> None:
    """But for the shapes that it has booted."""
    shapes = {shape for (shape,) in cluster.sql("SELECT snapshot_id FROM shapes")}
    node.assert_no_leftovers(len(shapes & host.stored(node.state_dir)["data/snapshots"]))


def clear(cluster: Cluster) -> None:
    """Makes each node ready, deletes all sandboxes and snapshots, and requires empty nodes."""
    cluster.start()
    for node in cluster.nodes:
        cluster.tell(node, "uncordon")
    delete_everything(cluster)
    for node in cluster.nodes:
        assert_empty(cluster, node)


def assert_replays(command, output: bytes) -> None:
    assert command.output() == output
    with command.attach() as stream:
        assert stream.read_until_output(output).stdout == output

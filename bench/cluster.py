"""What several nodes cost: forwarding, uploads, and many records."""

import contextlib
import re
import time
from collections.abc import Iterator

from bench.commands import ECHO
from bench.host import MIB, cpu_seconds, server_flags
from bench.report import Report, Timing
from harness import Json, Sandbox, host, wait_until
from harness.cluster import Backends, Cluster, Node

CHANGED_MIB = 16
FEW, MANY = 1_000, 100_000
FAR_NODES = 1_000

# Holds 64 MiB in memory and as much in a file, and rewrites a part of both whenever it is asked.
CHANGER = f"""
import mmap, os
piece = 1 << 18
data = mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE)
file = open("data", "wb", buffering=0)
def write(starts):
    for start in starts:
        data[start : start + piece] = os.urandom(piece)
        os.pwrite(file.fileno(), os.urandom(piece), start)
    os.fsync(file)
write(range(0, len(data), piece))
os.mkfifo("/tmp/ask")
print("ready", flush=True)
with open("/tmp/ask", "w") as answer:
    write(range(0, len(data), piece * 64 // {CHANGED_MIB}))
    answer.write("changed")
"""


@contextlib.contextmanager
def two_nodes(report: Report) -> Iterator[Cluster]:
    with Backends() as backends:
        backends.postgres.stop()
        backends.postgres.settings |= {"fsync": "on", "shared_buffers": "256MB"}
        backends.postgres.start()
        lease = {"BERTH_NODE_LEASE": "30s"}
        with Cluster(backends, *server_flags(report.runtime, 2), size=2, env=lease) as cluster:
            yield cluster


def database_ms(cluster: Cluster) -> float:
    """The processor time that PostgreSQL has used."""
    main = cluster.backends.postgres.process
    assert main
    return 1000 * cpu_seconds([main.pid, *host.children(main.pid)])


def run_forwarding(report: Report, rounds: int) -> None:
    direct = report.timing("A command, sent to the sandbox's node")
    forwarded = report.timing("The same, sent to another node")
    with two_nodes(report) as cluster:
        owner, other = cluster.nodes
        sandbox = cluster.create_on(owner)
        ways = [(direct, owner.sandbox(sandbox.id)), (forwarded, other.sandbox(sandbox.id))]
        before = database_ms(cluster)
        for _ in range(30 * rounds):
            for timing, way in ways:
                with timing.measure():
                    way.run(ECHO).check()
        for_command = (database_ms(cluster) - before) / (60 * rounds)

        before = database_ms(cluster)
        for _ in range(5 * rounds):
            cluster.create().delete()
        for_sandbox = (database_ms(cluster) - before) / (5 * rounds)

    report.timing("PostgreSQL's processor time for a command").milliseconds.append(for_command)
    report.timing("The same for a create and a delete").milliseconds.append(for_sandbox)
    added = forwarded.median - direct.median
    report.at_most("Forwarding adds to a command", added, 1 + 0.2 * direct.median, "ms")


def sent_mib(node: Node) -> float:
    text = node.api.get("/metrics").body.decode()
    found = re.search(r"^berth_object_store_sent_bytes_total (\S+)", text, re.MULTILINE)
    assert found, text
    return float(found[1]) / MIB


def upload_of_suspension(node: Node, sandbox: Sandbox) -> float:
    before = sent_mib(node)
    sandbox.action("suspend")
    wait_until(lambda: sandbox.get()["durable_at"], "the suspension to become durable", 600)
    return sent_mib(node) - before


def run_uploads(report: Report, _: int) -> None:
    with two_nodes(report) as cluster:
        node = cluster.nodes[0]
        sandbox = cluster.create_on(node)
        with sandbox.start(["python3", "-c", CHANGER])[1] as stream:
            stream.read_until_output(b"ready\n")
        upload_of_suspension(node, sandbox)
        sandbox.action("wake")
        assert sandbox.output(["cat", "/tmp/ask"]) == "changed"
        ratio = upload_of_suspension(node, sandbox) / (2 * CHANGED_MIB)
    report.at_most(
        f"A second suspend's upload / the {2 * CHANGED_MIB} MiB changed", ratio, 1.5, "x"
    )


def far_id(kind: int, number: str) -> str:
    """SQL for an id that sorts before every real one."""
    return f"'0000000{kind}-0000-7000-8000-' || lpad(({number})::text, 12, '0')"


def add_records(cluster: Cluster, model: Sandbox, first: int, last: int) -> None:
    """Copies of a stopped sandbox's, in its organization and on nodes that are not there."""
    bare, own = model.id.removeprefix("sbx_"), far_id(1, "n")
    cluster.sql(
        "INSERT INTO sandboxes (id, org_id, node_id, deleted_at, doc) "
        f"SELECT {own}, org_id, {far_id(2, f'n % {FAR_NODES}')}, 0, replace(doc, id, {own}) "
        f"FROM sandboxes, generate_series({first}, {last}) n WHERE id = '{bare}'"
    )
    cluster.sql("VACUUM ANALYZE sandboxes")


def time_requests(cluster: Cluster, running: Sandbox, timings: list[Timing], count: int) -> None:
    get, listing, placement = timings
    api = cluster.nodes[1].api
    for _ in range(count):
        with get.measure():
            api.get(running.path).expect(200)
        with listing.measure():
            page = api.get("/v1/sandboxes?limit=100")
        assert len(page.json["data"]) == 100
        with placement.measure():
            accepted: Json = api.post("/v1/sandboxes", {"template": "seed"}, key=True).expect(202)
        api.finish(accepted)
        cluster.sandbox(accepted["sandbox_id"]).delete()


def time_survey(report: Report, cluster: Cluster) -> None:
    """What each node asks at each renewal, among many that are cordoned."""
    cluster.sql(
        "INSERT INTO nodes (id, token, standing, is_lost, is_up, renewed_at, expires_at, doc) "
        f"SELECT {far_id(2, 'n')}, 1, 'cordoned', 0, 1, renewed_at, 2 * expires_at, doc "
        f"FROM (SELECT * FROM nodes LIMIT 1) model, generate_series(1, {FAR_NODES}) n"
    )
    before, seconds = database_ms(cluster), 30
    time.sleep(seconds)
    renewals = len(cluster.nodes) * seconds / 5
    timing = report.timing(f"PostgreSQL's processor time for a renewal, {FAR_NODES:,} nodes")
    timing.milliseconds.append((database_ms(cluster) - before) / renewals)


def run_records(report: Report, rounds: int) -> None:
    names = ("Get, through another node", "List, a page of 100", "Placement, to a create's 202")
    few = [report.timing(f"{name}, {FEW:,} records") for name in names]
    many = [report.timing(f"{name}, {MANY:,} records") for name in names]
    with two_nodes(report) as cluster:
        model, running = cluster.create(), cluster.create_on(cluster.nodes[0])
        model.action("stop")
        add_records(cluster, model, 1, FEW)
        time_requests(cluster, running, few, 10 * rounds)
        add_records(cluster, model, FEW + 1, MANY)
        time_requests(cluster, running, many, 10 * rounds)
        with report.timing(f"List with a filter that nothing fits, {MANY:,} records").measure():
            assert not cluster.api.get("/v1/sandboxes?state=failed").expect(200)["data"]
        time_survey(report, cluster)
    for name, small, large in zip(names, few, many, strict=True):
        ratio = large.median / small.median
        report.at_most(f"{name.split(',')[0]}, {MANY:,} / {FEW:,} records", ratio, 2, "x")

"""A cluster in the web console, in a real browser."""

from collections.abc import Iterator

import pytest
from cluster_support import durable_snapshot, shelve_durably, snapshot_view, state_of
from console_support import Console, open_browser
from playwright.sync_api import Browser, Locator, expect

from harness import new_key
from harness.cluster import Cluster

pytestmark = pytest.mark.runtime_independent


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with open_browser() as shared:
        yield shared


def fact(console: Console, name: str) -> Locator:
    return console.page.locator(f"dt:text-is('{name}') + dd")


def test_the_operator_alone_sees_and_steers_nodes(cluster: Cluster, browser: Browser):
    sandbox = cluster.create()
    snapshot = snapshot_view(cluster.api, durable_snapshot(sandbox))
    node = cluster.node_of(sandbox)
    entry, spare = cluster.others(node)

    with Console(browser, entry) as console:
        console.log_in().follow("Nodes")
        expect(console.rows("Nodes")).to_have_count(3)
        row, view = console.rows("Nodes", node.name), cluster.view(node)
        cells = row.get_by_role("cell")
        expect(cells.nth(0)).to_contain_text(view["address"])
        expect(cells.nth(2)).to_have_text("1")
        expect(cells.nth(4)).to_have_text(", ".join(view["runtimes"]))
        expect(cells.nth(5)).to_have_text(view["version"])
        expect(cells.nth(6)).to_contain_text("ago")

        for verb, state in ("Cordon", "cordoned"), ("Uncordon", "ready"):
            console.click(f"{verb} {node.name}")
            expect(cells.nth(1)).to_have_text(state)
            assert [state_of(cluster, n) for n in (node, entry, spare)] == [state, "ready", "ready"]

        console.click(f"Drain {spare.name}")
        console.answer("Cancel")
        assert state_of(cluster, spare) == "ready"
        console.click(f"Drain {spare.name}")
        console.answer("Drain")
        expect(console.rows("Nodes", spare.name)).to_contain_text("drained")
        assert state_of(cluster, spare) == "draining"

        console.follow("Snapshots")
        durable = console.rows("Snapshots and forks", "Durable").locator("time").first
        expect(durable).to_have_attribute("datetime", snapshot["durable_at"])

        console.page.goto(f"{console.url}#/sandboxes/{sandbox.id}")
        expect(fact(console, "Node")).to_have_text(node.name)
        expect(fact(console, "Durable")).to_have_count(0)
        # A poll of its stats may cross the end of its machine.
        console.tolerate("status of 40[49].*/stats")
        shelve_durably(sandbox)
        durable = fact(console, "Durable").locator("time")
        expect(durable).to_have_attribute("datetime", sandbox.get()["durable_at"])

    member = {"email": f"{new_key()}@example.com", "password": new_key()}
    cluster.admin.post("/auth/v1/users", member).expect(201)
    with Console(browser, entry) as console:
        console.log_in("/nodes", member).sees("There is no such page")
        expect(console.page.get_by_role("link", name="Nodes")).to_have_count(0)

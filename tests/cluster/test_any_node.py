"""Any node answers anything, and what one has been told holds on all."""

import time
from concurrent.futures import ThreadPoolExecutor

import account_support
import pytest
import quota_support
from attach_support import attach, exit_code, process
from cluster_support import ADMIN, via
from e2b_support import Box, E2b
from egress_support import (
    GOOD,
    SERVED,
    Listener,
    Place,
    Web,
    credential_rule,
    curl,
    injecting,
    new_secret,
    policy,
    rules,
)
from files_support import MIB, Files, noise
from port_support import Site
from revocation_support import Held, bearer

from harness import Sandbox, new_key, scaled, wait_until
from harness.cluster import OUTSIDE
from harness.internet import Resolver, serving
from harness.sandbox import TEMPLATE, command_body, succeeded

pytestmark = pytest.mark.runtime_independent
CREATE = {"template": TEMPLATE}


def on_each(nodes, call) -> list:
    with ThreadPoolExecutor(len(nodes)) as pool:
        return list(pool.map(call, nodes))


@pytest.mark.short
def test_commands_streams_websockets_and_files(cluster):
    sandbox = cluster.create()
    content = noise(3 * MIB)
    for node, following in zip(cluster.nodes, cluster.nodes[1:] + cluster.nodes[:1], strict=True):
        here, there = via(node, sandbox), via(following, sandbox)
        result = here.run("echo out; echo err >&2; exit 3")
        assert (result.stdout, result.stderr, result.exit_code) == (b"out\n", b"err\n", 3)

        command = here.command("seq 50000")
        command.sandbox = there
        assert command.attach().finish().check().stdout == command.output() != b""

        with attach(there, process(here, "read line; echo got $line", stdin=True)) as socket:
            socket.write(b"it\n")
            assert (exit_code(socket), socket.stdout) == (0, b"got it\n")

        files = Files(here)
        files.put("large", content).expect(200)
        assert Files(there).read(files.at("large")) == content
        assert [each["id"] for each in node.api.items("/v1/sandboxes")] == [sandbox.id]


def test_a_client_that_leaves_a_forwarded_stream_is_no_cause_for_a_warning(cluster):
    owner, other = cluster.nodes[:2]
    command = cluster.create_on(owner).command("sleep 600")
    path = f"{command.sandbox.path}/commands/{command.id}/output"
    request_id = new_key()
    with other.api.connect() as client:
        headers = (
            f"Host: a\r\nAuthorization: Bearer {other.api.token}\r\nX-Request-Id: {request_id}"
        )
        client.sendall(f"GET {path}?follow=true HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert client.recv(1 << 16).startswith(b"HTTP/1.1 200")
    wait_until(lambda: request_id in other.log, "the request to end", scaled(30))
    assert f"{path} was cut short" not in other.log


@pytest.mark.short
def test_ports_by_session_and_by_name(cluster):
    sandbox = cluster.create(template=TEMPLATE)
    Site(cluster.nodes[0], sandbox).start_services()
    for node in cluster.nodes:
        site = Site(node, via(node, sandbox))
        for door in (site.proxy(), site.open("public")):
            assert door.request("POST", "/mirror", b"there and back").body == b"there and back"
            with door.events(), door.websocket() as (socket, _):
                socket.send("echo")
                assert socket.recv() == "echo"


@pytest.mark.short
def test_e2b(cluster):
    made = E2b(cluster.nodes[0]).create()
    for node in cluster.nodes:
        box = Box(E2b(node), made.access)
        assert (box.get()["state"], box.output("echo $((6 * 7))")) == ("running", "42")
        assert [each["sandboxID"] for each in box.api.call("GET", "/sandboxes").json] == [box.id]
    stranger = E2b(cluster.others(cluster.node_of(made.native))[0])
    stranger.call("DELETE", made.path).expect(204)
    assert {E2b(node).call("GET", made.path).status for node in cluster.nodes} == {404}


@pytest.mark.short
def test_another_organization_finds_nothing_through_any_node(cluster):
    sandbox = cluster.create()
    key = cluster.nodes[0].new_organization().token
    for node in cluster.nodes:
        api = node.api.with_token(key)
        api.get(sandbox.path).error(404, "not_found")
        api.post(f"{sandbox.path}/commands", command_body("id"), key=True).error(404, "not_found")
        assert node.data_plane.get(sandbox.path).status == 401


@pytest.mark.short
def test_one_idempotency_key_raced_on_three_nodes_makes_one_sandbox(cluster):
    for count in range(1, 4):
        key = new_key()
        replies = on_each(
            cluster.nodes * 2, lambda node, key=key: node.api.post("/v1/sandboxes", CREATE, key=key)
        )
        accepted = [reply.expect(202) for reply in replies]
        assert len({each["operation_id"] for each in accepted}) == 1
        succeeded(cluster.api.finish(accepted[0]))
        assert len(list(cluster.api.items("/v1/sandboxes"))) == count
    assert sum(len(node.jails()) for node in cluster.nodes) == 3
    assert cluster.api.post("/v1/sandboxes", {**CREATE, "name": "other"}, key=key).status == 409


@pytest.mark.short
def test_creates_raced_on_three_nodes_fill_a_quota_and_no_more(cluster):
    team = quota_support.Team(cluster.nodes[0], cluster.admin)
    team.limit(team, sandboxes=2)
    replies = on_each(
        cluster.nodes * 3,
        lambda node: node.api.with_token(team.ann.key).post("/v1/sandboxes", CREATE, key=True),
    )
    assert sorted(reply.status for reply in replies) == [202] * 2 + [429] * 7
    assert team.usage()["used"]["sandboxes"] == len(team.sandboxes()) == 2
    team.ann.own(team.sandboxes()[0]["id"]).delete()
    Sandbox.create(cluster.api.with_token(team.ann.key), cluster.data_plane)


def test_all_nodes_together_admit_no_more_than_the_rate(cluster):
    team = quota_support.Team(cluster.nodes[0])
    clients = [node.api.with_token(team.ann.key) for node in cluster.nodes]
    assert {api.get("/v1/sandboxes").status for api in clients} == {200}
    team.limit(team, requests_per_second=1)
    for api in clients:

        def statuses(api=api) -> list[int]:
            return on_each([api] * 4, lambda each: each.get("/v1/sandboxes").status)

        wait_until(lambda: 429 in statuses(), "a refusal")
    # An upper bound, which no slow host breaks: one in each second that has begun.
    began, admitted = int(time.time()), 0
    while time.time() < began + 3:
        admitted += [api.get("/v1/sandboxes").status for api in clients].count(200)
    assert admitted <= int(time.time()) - began + 1


@pytest.mark.short
def test_revocation_on_one_node_ends_a_stream_on_another(cluster):
    person = account_support.Team(cluster.nodes[0]).admin
    key = person.key()
    sandbox = Sandbox.create(key.api, cluster.data_plane)
    owner = cluster.node_of(sandbox)
    relay, revoker = cluster.others(owner)
    headers = {**bearer(key.api.token), "Accept": "text/event-stream"}
    request = (f"POST {sandbox.path}/commands", headers, command_body("sleep 1d"))
    with Held(owner.api) as direct, Held(relay.api) as relayed:
        for held in (direct, relayed):
            held.open("command", *request, until=b"process_started")
        assert not direct.ended() | relayed.ended()
        revoker.api.with_token(person.api.token).delete(f"/auth/v1/api-keys/{key.id}").expect(204)
        for node in cluster.nodes:
            assert node.api.with_token(key.api.token).get(sandbox.path).status == 401
        direct.await_end()
        relayed.await_end()


@pytest.fixture
def site(authority, tmp_path):
    place = Place(OUTSIDE, tmp_path)
    resolver = Resolver(OUTSIDE)
    resolver.names[GOOD] = [OUTSIDE]
    context = authority.context(GOOD)
    with (
        serving(resolver),
        serving(Listener(place, 80, Web)),
        serving(Listener(place, 443, Web, context)),
    ):
        yield place


@pytest.mark.short
def test_a_changed_ceiling_holds_on_every_node_when_the_call_returns(cluster, site):
    team = quota_support.Team(cluster.nodes[0])
    sandboxes = []
    for node in cluster.nodes:
        with cluster.only(node):
            sandboxes.append(team.ann.create(network_policy=policy(OUTSIDE)))
    path = f"{ADMIN}/orgs/{team.id}/egress-ceiling"
    for _ in cluster.nodes:
        cluster.admin.request("PUT", path, rules(GOOD)).expect(200)
        assert all(curl(each, f"http://{OUTSIDE}").endswith("403") for each in sandboxes)
        cluster.admin.delete(path).expect(204)
        assert {curl(each, f"http://{OUTSIDE}") for each in sandboxes} == {SERVED}
    assert len(site.requests) == 9


def test_a_changed_secret_holds_on_every_node_when_the_call_returns(cluster, site):
    reference = new_secret(cluster.api, "first")
    wanted = injecting(credential_rule(reference), allow=[GOOD])
    sandboxes = [cluster.create_on(node, **CREATE, network_policy=wanted) for node in cluster.nodes]

    def carried() -> set[str]:
        site.forget()
        assert {curl(each, f"https://{GOOD}") for each in sandboxes} == {SERVED}
        return {seen.headers["Authorization"] for seen in site.requests}

    assert carried() == {"first"}
    for node in cluster.nodes:
        node.api.patch(f"/v1/credential-references/{reference}", {"value": node.name}).expect(200)
        assert carried() == {node.name}

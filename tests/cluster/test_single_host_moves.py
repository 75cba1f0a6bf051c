"""`berth move`: a single host, with all that it has, becomes a cluster's first node."""

import pytest
from lifecycle_support import Keeper, checkpoint, shelving
from template_support import base_image, load

from harness import Server, run_berth, wait_until
from harness.cluster import NODES


def move(server, settings):
    return run_berth("move", "--state-dir", server.state_dir, env=settings)


@pytest.fixture
def settings(backends):
    return {**backends.new_settings(), "BERTH_NODE_LISTEN": "127.0.0.1:0"}


def test_everything_carries_over_and_reaches_another_node(settings):
    shelve, bring_back = shelving()
    with Server("--pool", "0") as first:
        stranger = first.new_organization()
        secret = {"provider": "local", "request_id": "once", "value": "hush"}
        stored = first.api.post("/v1/credential-references", secret).json
        template = load(first.api, base_image()).succeed().tag
        running, resting = first.create(), first.create()
        keeper = Keeper(running)
        resting.output("echo kept > ~/file")
        saved = checkpoint(resting)
        resting.action(shelve)

        assert "stop the server first" in move(first, settings).stderr
        first.stop()
        moved = move(first, settings)
        assert moved.returncode == 0, moved.stderr
        assert "already" in move(first, settings).stderr
        alone = run_berth("serve", "--state-dir", first.state_dir, "--listen", "127.0.0.1:0")
        assert "--database" in alone.stderr

        first.env = {**settings, "BERTH_NODE_NAME": "first"}
        first.start()
        keeper.assert_lives_in(first.sandbox(running.id))
        assert stranger.get("/v1/sandboxes").expect(200)["data"] == []
        assert first.api.post("/v1/credential-references", secret).json == stored
        assert first.api.get("/v1/usage").json["org"]["used"]["sandboxes"] == 2
        assert "is replaced" not in first.log

        with Server(
            "--pool", "0", env={**settings, "BERTH_NODE_NAME": "second"}, cold=True
        ) as other:
            admin = other.log_in()
            (node,) = (each for each in admin.get(NODES).json if each["name"] == "first")
            admin.post(f"{NODES}/{node['id']}:drain").expect(200)
            wait_until(lambda: admin.get(f"{NODES}/{node['id']}").json["is_drained"], "the drain")
            first.stop()

            resting = other.sandbox(resting.id)
            resting.action(bring_back)
            assert resting.output("cat ~/file") == other.create(snapshot=saved).output("cat ~/file")
            assert other.create(template=template).output("echo $FROM_BASE") == "yes"


def test_a_move_that_is_refused_leaves_a_single_host(settings):
    with Server("--pool", "0", env=settings, cold=True), Server("--pool", "0") as single:
        sandbox = single.create()
        single.stop()
        refused = move(single, settings)
        assert refused.returncode == 1 and "nothing was moved" in refused.stderr
        assert single.start().sandbox(sandbox.id).output("echo here") == "here"

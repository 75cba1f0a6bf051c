"""Which runtime a sandbox gets, and what one without saved memory refuses."""

import pytest
from lifecycle_support import await_state, checkpoint, failure, forked, operations

from harness import NO_RUNTIME_CHOSEN, Server, wait_until

CONTAINERS = ("--enable-runtime", "container")
SUSPENDING = {
    "condition_sets": {"idle": {"kind": "inactivity", "activity_source": "access"}},
    "stages": [{"condition_set": "idle", "at": "1h", "action": "suspend"}],
}


def assert_refused(operation, reason):
    error = failure(operation, "failed_precondition")
    assert error["reason"] == reason, error
    return error["message"]


def try_create(server, **fields):
    body = fields if "snapshot" in fields else {"template": "seed:latest", **fields}
    return server.api.operate("POST", "/v1/sandboxes", body)


def refused_create(server, reason, **fields):
    operation = try_create(server, **fields)
    message = assert_refused(operation, reason)
    with server.sandbox(operation["target_id"]) as failed:
        assert (failed.state, failed.get()["isolation"]["runtime"]) == ("failed", None)
    return message


def is_container(sandbox):
    """By its user namespace, with which its word must agree."""
    has_few_ids = sandbox.output(["cat", "/proc/self/uid_map"]).split()[2] == "65536"
    isolation = sandbox.get()["isolation"]
    assert has_few_ids == (isolation["runtime"] == "container")
    assert has_few_ids == (isolation["accelerator"] == "none")
    return has_few_ids


@pytest.fixture(scope="module")
def mixed():
    with Server("--pool", "0", *CONTAINERS, env=NO_RUNTIME_CHOSEN) as server:
        yield server


def restart_with(server, *flags):
    server.flags = ["--pool", "0", *flags]
    server.restart()


@pytest.mark.runtime_independent
class TestChoice:
    @pytest.fixture(autouse=True)
    def _usual_flags(self, mixed):
        yield
        if mixed.flags != ["--pool", "0", *CONTAINERS]:
            restart_with(mixed, *CONTAINERS)

    def test_only_a_request_or_the_operator_chooses_a_container(self, mixed):
        with mixed.create() as usual, mixed.create(runtime="container") as asked:
            assert (is_container(usual), is_container(asked)) == (False, True)

            restart_with(mixed, *CONTAINERS, "--default-runtime", "container")
            usual.action("stop")
            usual.action("start")
            assert not is_container(usual)
            with mixed.create() as fresh, forked(usual, memory=False) as (child,):
                assert (is_container(fresh), is_container(child)) == (True, False)

    def test_containers_are_off_until_enabled_and_keep_their_disks(self, mixed):
        with mixed.create(runtime="container") as sandbox:
            sandbox.output("echo kept > file")
            sandbox.action("stop")

            restart_with(mixed)
            message = refused_create(mixed, "runtime_unavailable", runtime="container")
            assert "--enable-runtime container" in message
            assert_refused(sandbox.try_action("start"), "runtime_unavailable")
            assert sandbox.state == "stopped"

            restart_with(mixed, *CONTAINERS)
            sandbox.action("start")
            assert (is_container(sandbox), sandbox.output("cat file")) == (True, "kept")

    def test_a_disk_that_a_vm_wrote_never_starts_as_a_container(self, mixed):
        with mixed.create(runtime="qemu") as vm:
            saved = [checkpoint(vm), checkpoint(vm, memory=False)]
            vm.action("suspend")
            saved.append(checkpoint(vm, memory=False))
            for snapshot in saved:
                refused_create(mixed, "runtime_mismatch", snapshot=snapshot, runtime="container")

            restart_with(mixed, *CONTAINERS, "--default-runtime", "container")
            with mixed.create(snapshot=saved[-1]) as clone:
                assert not is_container(clone)

    def test_the_snapshot_of_a_container_starts_only_as_one(self, mixed):
        with mixed.create(runtime="container") as source:
            source.output("echo kept > file")
            saved = [checkpoint(source, memory=False)]
            source.action("stop")
            saved.append(checkpoint(source, memory=False))
            for snapshot in saved:
                refused_create(mixed, "runtime_mismatch", snapshot=snapshot, runtime="fc")
                with mixed.create(snapshot=snapshot) as clone:
                    assert (is_container(clone), clone.output("cat file")) == (True, "kept")


@pytest.mark.lacks("saved_memory")
class TestWithoutSavedMemory:
    @pytest.mark.parametrize(
        ("action", "body"),
        [
            ("suspend", None),
            ("checkpoint", {}),
            ("checkpoint", {"memory": True}),
            ("fork", {}),
            ("fork", {"memory": False, "idle_timeout": "1h", "idle_action": "suspend"}),
        ],
    )
    @pytest.mark.parametrize("state", ["running", "paused"])
    def test_a_refusal_changes_nothing(self, sandbox, action, body, state):
        command, stream = sandbox.start("trap 'echo alive; exit' TERM; echo up; sleep inf & wait")
        stream.read_until_output(b"up\n")
        if state == "paused":
            sandbox.action("pause")

        assert_refused(sandbox.try_action(action, body), "saved_memory_unsupported")
        assert sandbox.state == state
        assert not list(sandbox.api.items(f"{sandbox.path}/snapshots"))
        sandbox.action("wake")
        command.signal(15)
        assert stream.finish().stdout == b"up\nalive\n"

    @pytest.mark.parametrize(
        "policy", [{"auto_lifecycle": SUSPENDING}, {"idle_timeout": "1h", "idle_action": "suspend"}]
    )
    def test_a_create_cannot_ask_for_a_suspend(self, server, policy):
        refused_create(server, "saved_memory_unsupported", **policy)

    def test_an_update_cannot_ask_for_a_suspend(self, sandbox):
        body = {"metadata": {"a": "b"}, "auto_lifecycle": {"mode": "set", "policy": SUSPENDING}}
        assert_refused(sandbox.api.operate("PATCH", sandbox.path, body), "saved_memory_unsupported")
        assert sandbox.get()["metadata"] == {}

    def test_the_default_idle_action_is_a_pause(self, sandbox):
        shown = sandbox.get()
        assert (shown["idle_timeout"], shown["idle_action"]) == ("21600s", "pause")
        sandbox.api.post(f"{sandbox.path}:set_timeout", {"timeout": "1s"}, key=True).expect(200)
        await_state(sandbox, "paused")

    def test_an_idle_timeout_pauses_and_access_wakes(self, server):
        with server.create(idle_timeout="1s") as sandbox:
            assert sandbox.get()["idle_action"] == "pause"
            await_state(sandbox, "paused")
            assert sandbox.output("echo awake") == "awake"
            assert all(operation["state"] != "failed" for operation in operations(sandbox))

    def test_periodic_snapshots_save_the_disk(self, reconfigure):
        with reconfigure("--checkpoint-interval", "0.2s").create() as sandbox:
            sandbox.action("enable_snapshots")
            path = f"{sandbox.path}/snapshots"
            found = wait_until(lambda: list(sandbox.api.items(path)), "a periodic snapshot")
            assert found[0]["snapshot_type"] == "disk"

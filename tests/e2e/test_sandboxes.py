"""Create, read, pause, suspend, wake and delete, and the operations that carry them."""

import contextlib
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import FOREVER, NO_SUCH_TEMPLATE, SEED, is_id, keys, moment, unknown_id, until_file
from lifecycle_support import (
    SUSPENDED,
    put_into,
    shelved_state,
    shelving,
    sleep_action,
    with_kernel,
    with_memory,
)

from harness import host, scaled, wait_until
from harness.client import Refused

OPERATION_KEYS = keys(
    "id kind state progress_message created_at updated_at started_at completed_at",
    "target_type target_id terminal_error_code terminal_error result",
)


def conditions_of(sandbox):
    conditions = sandbox["conditions"]
    assert all(
        set(each) == {"condition_type", "status", "reason", "message"} for each in conditions
    )
    return {each["condition_type"]: each for each in conditions}


def assert_not_running(error, sandbox, state):
    assert error["retryable"] is False
    assert list(error["details"].items()) == [
        ("reason", "sandbox_not_running"),
        ("state", state),
        ("wake", f"POST {sandbox.path}:wake"),
    ]


def test_create_is_an_operation(server, api):
    accepted = api.post("/v1/sandboxes", SEED, key=True).expect(202)
    with server.sandbox(accepted["sandbox_id"]) as sandbox:
        assert set(accepted) - {"operation"} == {"operation_id", "sandbox_id"}
        assert is_id(sandbox.id, "sbx_")
        assert is_id(accepted["operation_id"], "op_")
        assert sandbox.state in ("creating", "running")

        operation = api.finish(accepted)
        assert set(operation) >= OPERATION_KEYS
        assert (operation["kind"], operation["state"]) == ("create_sandbox", "succeeded")
        assert (operation["target_type"], operation["target_id"]) == ("sandbox", sandbox.id)
        assert (operation["terminal_error_code"], operation["terminal_error"]) == (None, None)
        assert operation["result"] == {
            "type": "sandbox",
            "sandbox_id": sandbox.id,
            "state": "running",
            "action": None,
            "controller_response": None,
        }
        times = [moment(operation[f"{step}_at"]) for step in ("created", "started", "completed")]
        assert times == sorted(times)
        assert api.get(f"{sandbox.path}/processes?limit=1").expect(200)["data"] == []


def test_sandbox_object(server):
    name = "é \"'; DROP TABLE sandboxes; --\n%s"
    metadata = {"text": "日本語", "big": 2**63 - 1, "small": -(2**63), "flag": True}
    with server.create(name=name, metadata=metadata, env={"SECRET": "hunter2"}) as sandbox:
        shown = sandbox.get()
        assert shown in list(server.api.items("/v1/sandboxes"))

    assert set(shown) >= keys(
        "id name state metadata created_at updated_at failure_code conditions template",
        "template_digest resources expires_at idle_timeout idle_action",
        "effective_resources isolation parent_id failure_reason node durable_at",
    )
    assert (shown["name"], shown["metadata"], shown["state"]) == (name, metadata, "running")
    assert shown["metadata"]["flag"] is True
    assert shown["template"] == "seed:latest"
    assert re.fullmatch("sha256:[0-9a-f]{64}", shown["template_digest"])
    assert (shown["idle_timeout"], shown["idle_action"]) == ("21600s", sleep_action())
    assert [shown[key] for key in ("failure_code", "failure_reason", "parent_id")] == [None] * 3
    assert moment(shown["created_at"]) <= moment(shown["updated_at"])
    conditions = conditions_of(shown)
    assert (conditions["ready"]["status"], conditions["ready"]["reason"]) == ("true", "running")
    assert conditions["network_ready"]["status"] == "true"
    assert "hunter2" not in str(shown) + server.log


def test_prefer_wait_replies_with_the_ended_operation(server, api):
    accepted = api.post("/v1/sandboxes", SEED, key=True, wait=60).expect(202)
    with server.sandbox(accepted["sandbox_id"]) as sandbox:
        assert accepted["operation"]["state"] == "succeeded"
        path = f"/v1/operations/{accepted['operation_id']}"
        assert api.get(path).expect(200) == accepted["operation"]

        ending = api.post(f"{sandbox.path}:{shelving()[0]}", key=True).expect(202)
        path = f"/v1/operations/{ending['operation_id']}"
        assert api.get(path, wait=60).expect(200)["state"] == "succeeded"
        assert api.get(path, headers={"Prefer": "wait=soon"}).status == 200


def test_failed_create_stays_readable(server, api):
    operation = api.operate("POST", "/v1/sandboxes", NO_SUCH_TEMPLATE)
    with server.sandbox(operation["target_id"]) as sandbox:
        assert (operation["state"], operation["result"]) == ("failed", None)
        assert operation["terminal_error_code"] == "not_found"
        assert operation["terminal_error_retryable"] is False
        error = operation["terminal_error"]
        assert (error["operation_id"], error["kind"]) == (operation["id"], "create_sandbox")
        assert "no-such-template" in error["message"]

        shown = sandbox.get()
        assert shown["state"] == "failed"
        assert "no-such-template" in shown["failure_reason"]
        assert conditions_of(shown)["ready"]["status"] == "false"
        refused = api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True)
        details = refused.error(409, "conflict")["details"]
        assert details == {"reason": "sandbox_not_running", "state": "failed"}
        assert sandbox.try_action("pause")["terminal_error_code"] == "conflict"


def test_command_sent_right_after_the_202_waits_for_the_sandbox(poolless_server):
    accepted = poolless_server.api.post("/v1/sandboxes", SEED, key=True).expect(202)
    with poolless_server.sandbox(accepted["sandbox_id"]) as sandbox:
        assert sandbox.output(["echo", "early"]) == "early"


@pytest.mark.parametrize(
    ("action", "state"), [("pause", "paused"), with_memory("suspend", "suspended")]
)
def test_sleep_and_wake(api, sandbox, action, state):
    command, stream = sandbox.start(f"echo before; {until_file('/tmp/go')}; echo after")
    stream.read_until_output(b"before\n")
    stream.close()

    # The body of these actions is ignored.
    operation = sandbox.action(action, b"not JSON")
    assert operation["kind"] == f"{action}_sandbox"
    assert (operation["result"]["state"], operation["result"]["action"]) == (state, action)
    ready = conditions_of(sandbox.get())["ready"]
    assert (sandbox.state, ready["status"], ready["reason"]) == (state, "false", state)
    assert sandbox.action(action)["result"]["controller_response"]["already_completed"] is True
    for refused in (
        api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True),
        api.get(f"{sandbox.path}/processes"),
        api.post(f"{command.process_path}:kill"),
        api.post(f"{command.process_path}:signal", {"signal": 9}),
    ):
        assert_not_running(refused.error(409, "conflict"), sandbox, state)

    assert sandbox.action("wake")["result"]["state"] == "running"
    assert sandbox.action("wake")["result"]["controller_response"]["already_completed"] is True
    sandbox.output(["touch", "/tmp/go"])
    assert command.attach().finish().check().stdout == b"before\nafter\n"


def test_first_attach_to_a_paused_sandbox_is_refused(sandbox):
    command = sandbox.command(["echo", "late"])
    sandbox.action("pause")
    with pytest.raises(Refused) as refusal:
        command.attach()
    assert_not_running(refusal.value.response.data_plane_error(409, "conflict"), sandbox, "paused")
    sandbox.action("wake")
    assert command.attach().finish().check().stdout == b"late\n"


def test_wrong_transition_fails_the_operation_not_the_request(sandbox):
    away, back = shelving()
    sandbox.action(away)
    operation = sandbox.try_action("pause")
    error = operation["terminal_error"]
    assert (operation["state"], operation["terminal_error_code"]) == ("failed", "conflict")
    assert (error["reason"], error["state"]) == ("sandbox_not_running", shelved_state())
    assert error["wake"] == f"POST {sandbox.path}:{back}"
    assert sandbox.state == shelved_state()


def test_operations_run_in_the_order_of_their_requests(api, sandbox):
    actions = ["pause", "wake", *shelving(), "pause"]
    accepted = [api.post(f"{sandbox.path}:{name}", key=True).expect(202) for name in actions]
    states = [api.finish(each)["result"]["state"] for each in accepted]
    assert states == ["paused", "running", shelved_state(), "running", "paused"]
    assert sandbox.state == "paused"


def test_delete(api, sandbox):
    operation = sandbox.delete()
    assert operation["kind"] == "delete_sandbox"
    assert operation["result"] == {
        "type": "sandbox",
        "sandbox_id": sandbox.id,
        "state": "deleted",
        "action": "delete",
        "controller_response": {"ok": True, "action": "delete", "sandbox_id": sandbox.id},
    }
    api.get(sandbox.path).error(404, "not_found")
    api.delete(sandbox.path, key=True).error(404, "not_found")
    api.post(f"{sandbox.path}:wake", key=True).error(404, "not_found")
    assert sandbox.id not in [item["id"] for item in api.items("/v1/sandboxes")]
    assert api.get(f"/v1/operations/{operation['id']}").expect(200) == operation


@pytest.mark.parametrize("state", ["creating", "running", "paused", SUSPENDED, "stopped"])
def test_delete_leaves_nothing_on_the_host(poolless_server, state):
    server = poolless_server
    before = host.stored(server.state_dir)
    accepted = server.api.post("/v1/sandboxes", SEED, key=True).expect(202)
    sandbox = server.sandbox(accepted["sandbox_id"])
    if state != "creating":
        sandbox.start(f"echo output; {' '.join(FOREVER)}")[1].close()
    jails, pids = server.jails(), server.vmm_pids()
    if state != "creating":
        put_into(sandbox, state)
    sandbox.delete()

    def is_clean():
        now = host.stored(server.state_dir)
        return all(now[store] <= before[store] for store in host.STORES)

    assert not any(map(host.is_alive, pids))
    wait_until(is_clean, "the sandbox's files to go", scaled(30))
    assert not [path for jail in jails for path in jail.cgroups.values() if path.exists()]
    assert server.api.finish(accepted)["state"] in ("succeeded", "canceled")


def test_deletion_ends_open_streams_with_the_cause(api, sandbox):
    command, first = sandbox.start(f"echo partial; {' '.join(FOREVER)}")
    first.read_until_output(b"partial\n")
    second = command.attach()
    unstarted = sandbox.command(["true"])
    sandbox.delete()

    for result in (first.finish(), second.finish()):
        error, ended, _ = (event.data for event in result.events[-3:])
        assert result.stdout == b"partial\n"
        assert (error["type"], error["retryable"]) == ("error", False)
        assert "delet" in error["message"]
        assert (ended["status"], ended["exit_code"]) == ("unknown", 1)
        assert ended["cause"] == "sandbox_stopped"
    api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True).error(404, "not_found")
    api.post(f"{command.process_path}:kill").error(404, "not_found")
    for late in (command, unstarted):
        with pytest.raises(Refused) as refusal:
            late.attach()
        refusal.value.response.data_plane_error(404, "not_found")


@pytest.mark.parametrize(
    "death", ["killed", with_kernel("guest reboots"), with_kernel("guest panics")]
)
def test_death_of_the_machine_ends_open_streams_with_the_cause(poolless_server, death):
    with poolless_server.create() as sandbox:
        (vmm,) = poolless_server.vmm_pids()
        _, stream = sandbox.start(FOREVER)
        if death == "killed":
            os.kill(vmm, signal.SIGKILL)
        else:
            key = {"guest reboots": "b", "guest panics": "c"}[death]
            with contextlib.suppress(Refused):
                sandbox.run(f"echo {key} >/proc/sysrq-trigger", user="root")

        result = stream.finish()
        assert result.of_type("error")[0].data["message"]
        assert (result.exit["status"], result.exit["cause"]) == ("unknown", "sandbox_stopped")
        assert sandbox.state in ("stopped", "failed")
        assert sandbox.get()["failure_reason"]
        refused = sandbox.api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True)
        assert refused.error(409, "conflict")["details"]["reason"] == "sandbox_not_running"


def test_commands_that_race_a_deletion_never_hang_or_falsely_succeed(sandbox):
    done = []

    def run_until_refused():
        while True:
            try:
                body = {"command": ["echo", "whole"]}
                stream = sandbox.api.stream("POST", f"{sandbox.path}/commands", body, key=True)
            except Refused as refusal:
                return refusal.response
            result = stream.finish()
            if result.of_type("error"):
                assert all(each.data["exit_code"] for each in result.of_type("process_exited"))
            else:
                assert result.check().stdout == b"whole\n"
            done.append(result)

    with ThreadPoolExecutor() as pool:
        runners = [pool.submit(run_until_refused) for _ in range(4)]
        try:
            wait_until(lambda: len(done) >= 8, "the commands to flow")
        finally:
            sandbox.delete()
    for runner in runners:
        reply = runner.result()
        reply.error(reply.status, {404: "not_found", 409: "conflict"}[reply.status])


@pytest.mark.runtime_independent
@pytest.mark.parametrize("bad", ["1", "sbx_1", unknown_id(""), unknown_id("snap_")], ids=len)
def test_malformed_ids(api, bad):
    api.get(f"/v1/operations/{bad}").error(400, "invalid_request")
    for method, suffix in [("GET", ""), ("DELETE", ""), ("POST", ":pause"), ("GET", "/processes")]:
        api.request(method, f"/v1/sandboxes/{bad}{suffix}", key=True).error(400, "invalid_request")


@pytest.mark.runtime_independent
def test_ids_are_accepted_in_either_case(api, shared_sandbox):
    upper = "sbx_" + shared_sandbox.id.removeprefix("sbx_").upper()
    assert api.get(f"/v1/sandboxes/{upper}").expect(200)["id"] == shared_sandbox.id


@pytest.mark.runtime_independent
def test_unknown_action(api, shared_sandbox):
    api.post(f"{shared_sandbox.path}:explode", key=True).error(400, "invalid_request")

"""What happens to a sandbox that is left alone, and what wakes it."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from contract import FOREVER, SEED, assert_has_memory, is_about, moment, processors_seen
from lifecycle_support import (
    SUSPENDED,
    Keeper,
    await_state,
    failure,
    forked,
    operations,
    put_into,
    sleep_action,
    sleep_state,
    with_memory,
)

from harness import can, new_key, wait_until

ACCESS = {"kind": "inactivity", "activity_source": "access"}
COMMAND = {"kind": "inactivity", "activity_source": "command"}
GUEST = {"kind": "guest_activity"}
SPIN = "while :; do :; done"


def policy(condition, *stages, wake=()):
    """Each stage is a time and an action, as in "2s pause"."""
    pairs = (stage.split() for stage in stages)
    return {
        "wake": {"on": list(wake)},
        "condition_sets": {"idle": condition},
        "stages": [{"condition_set": "idle", "at": at, "action": action} for at, action in pairs],
    }


def patch(sandbox, **fields):
    return sandbox.api.operate("PATCH", sandbox.path, fields)


def set_policy(sandbox, wanted):
    operation = patch(sandbox, auto_lifecycle={"mode": "set", "policy": wanted})
    assert (operation["kind"], operation["state"]) == ("update_sandbox", "succeeded")
    return operation


def set_timeout(sandbox, timeout, key=True):
    return sandbox.api.post(f"{sandbox.path}:set_timeout", {"timeout": timeout}, key=key)


def automatic(sandbox):
    """What the policy has done: each operation's kind, and when it was decided."""
    done = (each for each in operations(sandbox) if each["state"] == "succeeded")
    return [
        (each["kind"], moment(each["created_at"])) for each in done if each["origin"] == "policy"
    ]


def await_deletion(sandbox):
    wait_until(lambda: sandbox.api.get(sandbox.path).status == 404, "the sandbox to be deleted")


def seconds_between(start, end):
    return (end - start).total_seconds()


def idle_settings(sandbox):
    shown = sandbox.get()
    return shown["idle_timeout"], shown["idle_action"]


def test_default_sleeps_after_six_hours_and_never_deletes(sandbox):
    shown = sandbox.get()
    assert idle_settings(sandbox) == ("21600s", sleep_action())
    assert is_about(timedelta(hours=6), shown["updated_at"], shown["expires_at"])
    sandbox.action("pause")
    assert (sandbox.get()["expires_at"] is not None) == can("saved_memory")
    sandbox.action(sleep_action())
    assert sandbox.get()["expires_at"] is None


def test_only_reaching_into_the_guest_puts_the_deadline_off(api, sandbox):
    deadline = sandbox.get()["expires_at"]
    for part in ("", "/stats", "/record", "/commands", "/snapshots"):
        api.get(sandbox.path + part).expect(200)
    assert sandbox.get()["expires_at"] == deadline
    api.get(f"{sandbox.path}/processes").expect(200)
    assert moment(sandbox.get()["expires_at"]) > moment(deadline)


@pytest.mark.runtime_independent
def test_a_fork_restarts_the_clocks_of_parent_and_children_at_its_end(server):
    with server.create(idle_timeout="1h") as parent, forked(parent, count=4) as children:
        last_ready = max(moment(child.get()["updated_at"]) for child in children)
        for sandbox in (parent, *children):
            assert moment(sandbox.get()["expires_at"]) > last_ready + timedelta(hours=1)


def test_idle_timeout_sleeps_and_access_wakes(server):
    with server.create(idle_timeout="1s") as sandbox:
        keeper = Keeper(sandbox)
        for _ in range(2):
            await_state(sandbox, sleep_state())
            keeper.assert_lives_in(sandbox)
        origins = {each["origin"] for each in operations(sandbox) if each["kind"] == "wake_sandbox"}
        assert origins == {"access"}


def test_idle_timeout_may_delete(server):
    with server.create(idle_timeout="1s", idle_action="delete") as sandbox:
        await_deletion(sandbox)
        ((kind, decided_at),) = automatic(sandbox)
        assert kind == "delete_sandbox"
        assert seconds_between(moment(operations(sandbox)[0]["created_at"]), decided_at) >= 1


def test_stages_follow_each_other_and_none_comes_early(sandbox):
    stages = {"pause": 1, "suspend": 2, "stop": 3, "delete": 4}
    if not can("saved_memory"):
        del stages["suspend"]
    wanted = policy(ACCESS, *(f"{at}s {action}" for action, at in stages.items()))
    since = moment(set_policy(sandbox, wanted)["started_at"])
    await_deletion(sandbox)

    # On a busy host a stage is passed over if a later one is due already.
    done = [(stages[kind.removesuffix("_sandbox")], at) for kind, at in automatic(sandbox)]
    assert done == sorted(done)
    assert all(seconds_between(since, decided_at) >= due for due, decided_at in done)


@pytest.mark.parametrize(
    ("source", "action", "state"),
    [
        ("running", "pause", "paused"),
        ("paused", "stop", "stopped"),
        with_memory("suspended", "stop", "stopped"),
    ],
)
def test_stage_keeps_the_disk(sandbox, source, action, state):
    sandbox.output("echo kept > file")
    put_into(sandbox, source)
    set_policy(sandbox, policy(ACCESS, f"0.2s {action}"))
    await_state(sandbox, state)
    # One stage with the runtime's own way to sleep is what an idle timeout stands for.
    shown = ("0.2s", action) if action == sleep_action() else (None, None)
    assert (sandbox.get()["expires_at"], idle_settings(sandbox)) == (None, shown)

    set_policy(sandbox, {})
    sandbox.action("start" if state == "stopped" else "wake")
    assert sandbox.output("cat file") == "kept"


def test_attached_stream_is_access_but_no_command(sandbox):
    _, stream = sandbox.start(FOREVER)
    both = policy(ACCESS, "0.5s stop")
    both["condition_sets"]["commands"] = COMMAND
    both["stages"].append({"condition_set": "commands", "at": "2s", "action": "pause"})
    with stream:
        set_policy(sandbox, both)
        wait_until(lambda: automatic(sandbox), "the first stage")
    assert automatic(sandbox)[0][0] == "pause_sandbox"


def test_commands_put_a_command_stage_off(sandbox):
    set_policy(sandbox, policy(COMMAND, "1h pause"))
    deadline = sandbox.get()["expires_at"]
    sandbox.api.get(f"{sandbox.path}/processes").expect(200)
    assert sandbox.get()["expires_at"] == deadline
    sandbox.output(["true"])
    assert moment(sandbox.get()["expires_at"]) > moment(deadline)


def test_busy_guest_is_not_idle(sandbox):
    _, stream = sandbox.start(["timeout", "5", "sh", "-c", SPIN])
    since = moment(set_policy(sandbox, policy(GUEST, "2.5s pause"))["started_at"])
    stream.close()
    await_state(sandbox, "paused")
    paused_at = automatic(sandbox)[0][1]
    (command,) = sandbox.api.items(f"{sandbox.path}/commands")
    assert command["ended_at"] and moment(command["ended_at"]) < paused_at
    assert seconds_between(since, paused_at) >= 2.5


def test_busy_guest_puts_a_stage_off_only_so_far(sandbox):
    sandbox.start(SPIN)[1].close()
    limited = {**GUEST, "max_guest_idle_extension": "1.5s"}
    since = moment(set_policy(sandbox, policy(limited, "2s pause"))["started_at"])
    await_state(sandbox, "paused")
    assert seconds_between(since, automatic(sandbox)[0][1]) >= 3.5


@pytest.mark.parametrize("state", ["paused", SUSPENDED])
@pytest.mark.parametrize("trigger", [None, "command", "access"])
def test_what_wakes_a_sandbox(server, api, trigger, state):
    with server.create(auto_lifecycle={"wake": {"on": [trigger] if trigger else []}}) as sandbox:
        assert sandbox.get()["expires_at"] is None
        put_into(sandbox, state)
        listing = api.get(f"{sandbox.path}/processes")
        woken = (200, "running") if trigger == "access" else (409, state)
        assert (listing.status, sandbox.state) == woken

        put_into(sandbox, state)
        if trigger:
            assert sandbox.output(["echo", "awake"]) == "awake"
            sandbox.action("stop")
        refused = api.post(f"{sandbox.path}/commands", {"command": ["true"]}, key=True)
        assert refused.error(409, "conflict")["details"]["state"] == sandbox.state != "running"


def test_timeout_that_deletes_wakes_nothing(server, api):
    with server.create(idle_timeout="1.5h", idle_action="delete") as sandbox:
        sandbox.action(sleep_action())
        assert idle_settings(sandbox) == ("5400s", "delete")
        assert sandbox.get()["expires_at"] is not None
        api.get(f"{sandbox.path}/processes").error(409, "conflict")


def test_set_timeout_restarts_the_clock_once(sandbox):
    key, asked_at = new_key(), datetime.now(UTC)
    reply = set_timeout(sandbox, "2m", key).expect(200)
    deadline = sandbox.get()["expires_at"]
    assert reply == {"sandbox_id": sandbox.id, "idle_timeout": "120s", "expires_at": deadline}
    assert asked_at <= moment(deadline) - timedelta(minutes=2) + timedelta(milliseconds=1)
    assert moment(deadline) - timedelta(minutes=2) <= datetime.now(UTC)

    time.sleep(0.01)
    assert set_timeout(sandbox, "120s", key).expect(200) == reply
    assert sandbox.get()["expires_at"] == deadline
    set_timeout(sandbox, "3m", key).error(409, "idempotency_conflict")

    set_timeout(sandbox, "1s").expect(200)
    await_state(sandbox, sleep_state())
    assert set_timeout(sandbox, "1h").expect(200)["expires_at"] is None
    assert (sandbox.state, idle_settings(sandbox)) == (sleep_state(), ("3600s", sleep_action()))


def test_set_timeout_refusals(sandbox):
    for timeout, status in [("1.5s", 400), ("49711d", 400), ("0s", 422), (5, 422), (None, 422)]:
        set_timeout(sandbox, timeout).error(status, "invalid_request")
    set_timeout(sandbox, "1h", key=False).error(400, "invalid_request")
    sleep = f"1h {sleep_action()}"
    for other in ({}, policy(COMMAND, sleep), policy(ACCESS, sleep, "2h delete")):
        set_policy(sandbox, other)
        set_timeout(sandbox, "1h").error(412, "failed_precondition")


BAD_POLICIES = {
    "time falls": (policy(ACCESS, "2m pause", "1m stop"), 400),
    "time stays": (policy(ACCESS, "1m pause", "60s stop"), 400),
    "action weakens": (policy(ACCESS, "1m stop", "2m suspend"), 400),
    "101 stages": (policy(ACCESS, *(f"{hour + 1}h pause" for hour in range(101))), 400),
    "undeclared set": ({**policy(ACCESS, "1m pause"), "condition_sets": {}}, 400),
    "source of guest activity": (policy({**GUEST, "activity_source": "access"}), 400),
    "extension of inactivity": (policy({**ACCESS, "max_guest_idle_extension": "1m"}), 400),
    "no source": (policy({"kind": "inactivity"}), 422),
    "unknown kind": (policy({"kind": "boredom"}), 422),
    "unknown action": (policy(ACCESS, "1m kill"), 422),
    "unknown trigger": (policy(ACCESS, wake=["noise"]), 422),
    "no time": (policy(ACCESS, "0s pause"), 422),
    "stage is no object": ({"stages": [1]}, 422),
}


@pytest.mark.runtime_independent
@pytest.mark.parametrize("name", BAD_POLICIES)
def test_bad_policy(api, shared_sandbox, name):
    bad, status = BAD_POLICIES[name]
    change = {"auto_lifecycle": {"mode": "set", "policy": bad}}
    for reply in (
        api.post("/v1/sandboxes", {**SEED, "auto_lifecycle": bad}, key=True),
        api.patch(shared_sandbox.path, change, key=True),
    ):
        assert "auto_lifecycle" in reply.error(status, "invalid_request")["details"]["field"]


def test_patch_changes_only_what_it_names(server):
    with server.create(metadata={"old": 1}, idle_timeout="1h") as sandbox:
        sandbox.action(sleep_action())
        patch(sandbox, metadata={"new": True})
        assert (sandbox.get()["metadata"], sandbox.state) == ({"new": True}, sleep_state())
        assert idle_settings(sandbox) == ("3600s", sleep_action())

        set_policy(sandbox, policy(ACCESS, *(f"{hour + 1}h delete" for hour in range(100))))
        shown = sandbox.get()
        assert is_about(timedelta(hours=1), shown["updated_at"], shown["expires_at"])
        assert (shown["metadata"], shown["idle_timeout"]) == ({"new": True}, None)

        patch(sandbox, metadata={}, auto_lifecycle={"mode": "inherit_template_default"})
        assert (sandbox.get()["metadata"], idle_settings(sandbox)) == (
            {},
            ("21600s", sleep_action()),
        )


def test_patch_of_resources(api, sandbox):
    def cores():
        quota, period = api.get(f"{sandbox.path}/stats").expect(200)["cpu_max"].split()
        return int(quota) // int(period)

    assert cores() == 2
    patch(sandbox, resources={"vcpu": 1})
    for actions in ((), (sleep_action(), "wake")):
        for action in actions:
            sandbox.action(action)
        assert (cores(), sandbox.get()["effective_resources"]["vcpu"]) == (1, 1)
    assert sandbox.output(["nproc"]) == str(processors_seen(2))

    refused = patch(sandbox, resources={"memory_mib": 256}, metadata={"half": "done"})
    assert "stopped" in failure(refused, "failed_precondition")["message"]
    assert sandbox.get()["metadata"] == {}
    reply = api.patch(sandbox.path, {"resources": {"disk_mib": 20480}}, key=True)
    assert reply.error(400, "invalid_request")["details"]["field"] == "resources.disk_mib"

    sandbox.output("echo kept > file")
    sandbox.action("stop")
    patch(sandbox, resources={"memory_mib": 256})
    sandbox.action("start")
    assert sandbox.output("cat file; nproc").split() == ["kept", "1"]
    assert_has_memory(sandbox, 256)

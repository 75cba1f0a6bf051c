"""Random, concurrent actions against a model of the state machine."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import moment
from lifecycle_support import MOVES, Keeper, bring_back, checkpoint, submit

from harness import can, host
from harness.client import Refused

CLIENTS = 4
TURNS = 15
EXTRAS = ["checkpoint", "rollback", "fork", "command", "command", "wake", "start"]


class Model:
    def __init__(self):
        self.state = "running"
        self.has_keeper = True
        self.snapshots = {}  # by label: whether it has memory, and whether the keeper is in that
        self.rolled_back = False

    def apply(self, action, body):
        """The outcome: "done", "already", or the code of the failure."""
        if action in MOVES:
            return self._move(action)
        return getattr(self, f"_{action}")(**body)

    def _move(self, action):
        sources, target = MOVES[action]
        if self.state == target:
            return "already"
        if self.state not in sources and not (action == "start" and self.rolled_back):
            return "conflict"
        if action == "suspend" and not can("saved_memory"):
            return "failed_precondition"
        self.state, self.rolled_back = target, False
        self.has_keeper &= target != "stopped"
        return "done"

    def _checkpoint(self, label, memory):
        if memory and (self.state == "stopped" or not can("saved_memory")):
            return "failed_precondition"
        self.snapshots[label] = (memory, memory and self.has_keeper)
        return "done"

    def _rollback(self, snapshot_name, auto_restart):
        if snapshot_name not in self.snapshots:
            return "not_found"
        memory, self.has_keeper = self.snapshots[snapshot_name]
        self.state = "running" if auto_restart else "suspended" if memory else "stopped"
        self.rolled_back = self.state == "suspended"
        return "done"

    def _fork(self, memory):
        if self.state == "stopped":
            return "conflict"
        return "failed_precondition" if memory and not can("saved_memory") else "done"


def draw_body(chance, action):
    label, flag = chance.choice("abc"), chance.random() < 0.6
    memory = flag and (can("saved_memory") or chance.random() < 0.3)
    return {
        "checkpoint": {"label": label, "memory": memory},
        "rollback": {"snapshot_name": label, "auto_restart": flag},
        "fork": {"memory": memory},
    }.get(action)


def try_command(sandbox):
    """It is refused, cut short with a cause, or whole. It may end only after a later wake."""
    body = {"command": ["echo", "whole"]}
    try:
        return [sandbox.api.stream("POST", f"{sandbox.path}/commands", body, key=True)]
    except Refused as refusal:
        refusal.response.error(409, "conflict")
        return []


def check_command(stream):
    result = stream.finish()
    if result.of_type("error"):
        assert all(each.data["exit_code"] for each in result.of_type("process_exited"))
    else:
        assert result.check().stdout == b"whole\n"


def outcome_of(operation):
    if operation["state"] != "succeeded":
        return operation["terminal_error_code"]
    response = operation["result"].get("controller_response", {})
    return "already" if response.get("already_completed") else "done"


def check_keeper(keeper, sandbox, is_there):
    if is_there:
        keeper.assert_lives_in(sandbox)
    else:
        assert sandbox.output("ls /dev/shm") == ""
    assert sandbox.output("cat file") == "kept"


@pytest.mark.parametrize("seed", range(4))
def test_concurrent_actions_agree_with_the_model(poolless_server, seed):
    server, api = poolless_server, poolless_server.api
    before = host.stored(server.state_dir)
    sent, commands = {}, []

    def act(client):
        chance = random.Random(seed * CLIENTS + client)
        for _ in range(TURNS):
            action = chance.choice([*MOVES, *EXTRAS])
            if action == "command":
                commands.append(pool.submit(lambda: list(map(check_command, try_command(sandbox)))))
                continue
            body = draw_body(chance, action)
            accepted = submit(sandbox, action, body)
            sent[accepted["operation_id"]] = (action, body, accepted)
            if chance.random() < 0.5:
                api.finish(accepted)

    with ThreadPoolExecutor(CLIENTS * (TURNS + 1)) as pool, contextlib.ExitStack() as stack:
        sandbox = stack.enter_context(server.create())
        stack.callback(delete_relatives, server, sandbox)
        keeper, model = Keeper(sandbox), Model()
        sandbox.output("echo kept > file; sync")
        checkpoint(sandbox, label="a")
        model.apply("checkpoint", {"label": "a", "memory": can("saved_memory")})
        list(pool.map(act, range(CLIENTS)))

        times = []
        for operation_id in sorted(sent):
            action, body, accepted = sent[operation_id]
            operation, outcome = api.finish(accepted), model.apply(action, body)
            assert outcome_of(operation) == outcome, (body, operation)
            times += [moment(operation["started_at"]), moment(operation["completed_at"])]
            if outcome == "done" and action == "fork":
                (result,) = operation["result"]["results"]
                with server.sandbox(result["sandbox_id"]) as child:
                    check_keeper(keeper, child, body["memory"] and model.has_keeper)
            elif outcome in ("done", "already"):
                assert operation["result"]["state"] == model.state, operation
        assert times == sorted(times)

        assert sandbox.state == model.state
        vmms = host.stored(server.state_dir)["jails"] - before["jails"]
        assert len(vmms) == (model.state in ("running", "paused"))
        bring_back(sandbox)
        check_keeper(keeper, sandbox, model.has_keeper)
        for command in commands:
            command.result()
    assert host.stored(server.state_dir) == before


def delete_relatives(server, sandbox):
    for snapshot in list(server.api.items(f"{sandbox.path}/snapshots")):
        server.api.delete(f"/v1/snapshots/{snapshot['id']}").expect(204)
    for other in list(server.api.items("/v1/sandboxes")):
        if other["parent_id"] == sandbox.id:
            server.sandbox(other["id"]).delete()

"""A request that is repeated with its key happens once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import NO_SUCH_TEMPLATE, SEED, discard

from harness import Command, new_key

SANDBOXES = "/v1/sandboxes"


def ids_of(reply):
    accepted = reply.expect(202)
    return accepted["operation_id"], accepted["sandbox_id"]


def twins(send):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: send(), range(8)))


@pytest.mark.runtime_independent
@pytest.mark.parametrize("key", [False, "", "k" * 1025, "caf\xe9"], ids=lambda key: str(key)[:8])
def test_mutations_need_a_valid_key(api, shared_sandbox, key):
    path = shared_sandbox.path
    requests = [("POST", f"{path}:{action}", None) for action in ("pause", "suspend", "wake")]
    requests += [("POST", SANDBOXES, SEED), ("DELETE", path, None)]
    requests += [("POST", f"{path}/commands", {"command": ["true"]})]
    for request in requests:
        error = api.request(*request, key=key).error(400, "invalid_request")
        assert "Idempotency-Key" in error["message"]
    assert shared_sandbox.state == "running"


@pytest.mark.runtime_independent
@pytest.mark.parametrize("key", ["k", "k" * 1024, "a b\tc'\"%s~"], ids=len)
def test_keys_at_the_limits(api, key):
    first = api.post(SANDBOXES, NO_SUCH_TEMPLATE, key=key)
    assert ids_of(api.post(SANDBOXES, NO_SUCH_TEMPLATE, key=key)) == ids_of(first)
    discard(api, first.json)


def test_create_is_compared_after_parsing_and_before_defaults(api):
    key = new_key()
    first = api.post(SANDBOXES, {**SEED, "metadata": {"a": 1, "b": 2}}, key=key)
    respelled = b'{ "metadata": {"b": 2, "\\u0061": 1}, "name": null, "template": "seed:latest" }'
    assert ids_of(api.post(SANDBOXES, respelled, key=key)) == ids_of(first)
    assert ids_of(api.post(f"/api{SANDBOXES}", respelled, key=key)) == ids_of(first)

    for change in ({"metadata": {"a": 1}}, {"resources": {"vcpu": 2}}, {"env": {"A": "b"}}):
        reply = api.post(SANDBOXES, {**SEED, "metadata": {"a": 1, "b": 2}, **change}, key=key)
        assert reply.error(409, "idempotency_conflict")["retryable"] is False
    discard(api, first.json)


@pytest.mark.parametrize("body", [SEED, NO_SUCH_TEMPLATE], ids=["succeeded", "failed"])
def test_create_and_delete_replay_after_deletion(api, body):
    key = new_key()
    created = api.post(SANDBOXES, body, key=key, wait=60)
    path = f"{SANDBOXES}/{created.json['sandbox_id']}"
    deleted = api.delete(path, key=key, wait=60)
    assert api.finish(deleted.expect(202))["state"] == "succeeded"

    assert ids_of(api.post(SANDBOXES, body, key=key)) == ids_of(created)
    assert ids_of(api.delete(path, key=key)) == ids_of(deleted)
    api.get(path).error(404, "not_found")


@pytest.mark.runtime_independent
def test_refused_request_does_not_use_up_its_key(api):
    key = new_key()
    api.post(SANDBOXES, {**SEED, "name": "n" * 300}, key=key).error(400, "invalid_request")
    discard(api, api.post(SANDBOXES, NO_SUCH_TEMPLATE, key=key).expect(202))


@pytest.mark.runtime_independent
def test_keys_belong_to_an_organization(api, stranger):
    key = new_key()
    ours = api.post(SANDBOXES, NO_SUCH_TEMPLATE, key=key).expect(202)
    theirs = stranger.post(SANDBOXES, NO_SUCH_TEMPLATE, key=key).expect(202)
    assert ours["sandbox_id"] != theirs["sandbox_id"]
    discard(api, ours)
    discard(stranger, theirs)


def test_replayed_action_does_not_run_again(api, sandbox, shared_sandbox):
    key = new_key()
    paused = api.post(f"{sandbox.path}:pause", key=key)
    api.finish(api.post(f"{sandbox.path}:wake", key=key).expect(202))

    assert ids_of(api.post(f"{sandbox.path}:pause", key=key, wait=60)) == ids_of(paused)
    assert sandbox.state == "running"
    api.post(f"{shared_sandbox.path}:pause", key=key).error(409, "idempotency_conflict")


def test_twin_creates_make_one_sandbox(api):
    key = new_key()
    replies = twins(lambda: api.post(SANDBOXES, {**SEED, "name": key}, key=key))
    assert len({ids_of(reply) for reply in replies}) == 1
    assert [item["name"] for item in api.items(SANDBOXES)].count(key) == 1
    assert discard(api, replies[0].json)["state"] == "succeeded"


def test_twin_deletes_are_one_operation(api, sandbox):
    key = new_key()
    replies = twins(lambda: api.delete(sandbox.path, key=key))
    assert len({ids_of(reply) for reply in replies}) == 1
    assert api.finish(replies[0].json)["state"] == "succeeded"


def test_twin_commands_run_once(api, sandbox):
    key, body = new_key(), {"command": ["sh", "-c", "echo ran | tee -a runs"]}
    results = twins(lambda: api.stream("POST", f"{sandbox.path}/commands", body, key=key).finish())
    assert len({result.exit["process_id"] for result in results}) == 1
    assert {result.check().stdout for result in results} == {b"ran\n"}
    assert sandbox.output(["cat", "runs"]) == "ran"


def test_command_replay_gives_a_new_token_and_keeps_the_old(api, sandbox, shared_sandbox):
    key, path, body = new_key(), f"{sandbox.path}/commands", {"command": ["echo", "once"]}
    first = Command(sandbox, api.post(path, body, key=key).expect(201))
    first.attach().finish().check()
    sandbox.action("pause")
    second = Command(sandbox, api.post(path, body, key=key).expect(201))

    assert (second.id, second.token == first.token) == (first.id, False)
    for command in (first, second):
        assert command.attach().finish().check().stdout == b"once\n"
    api.post(path, {**body, "cwd": "/"}, key=key).error(409, "idempotency_conflict")
    api.post(f"{shared_sandbox.path}/commands", body, key=key).error(409, "idempotency_conflict")


def test_command_replay_after_deletion(api, sandbox):
    key, path, body = new_key(), f"{sandbox.path}/commands", {"command": ["true"]}
    api.post(path, body, key=key).expect(201)
    sandbox.delete()
    error = api.post(path, body, key=key).error(409, "conflict")
    assert error["details"] == {"reason": "session_ended"}


def test_keys_and_operations_outlive_the_server(poolless_server):
    server, key = poolless_server, new_key()
    created = server.api.post(SANDBOXES, SEED, key=key)
    operation = server.api.finish(created.expect(202))
    server.restart()

    assert ids_of(server.api.post(SANDBOXES, SEED, key=key)) == ids_of(created)
    assert discard(server.api, {**created.json, "operation": None}) == operation

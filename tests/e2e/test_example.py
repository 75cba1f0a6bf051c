"""examples/first_sandbox.py: against the real server, and against replies that it never gives."""

import base64
import json
import signal
import threading
from dataclasses import replace

import pytest
from contract import until_file
from example_support import Example, Front, Reply, Request, forward, json_reply

from harness import Sandbox, wait_until

KEPT = {"state.json", "stdout.log", "stderr.log"}


@pytest.fixture(scope="module")
def tenant(server):
    """An organization whose only sandboxes are the example's."""
    return server.new_organization()


@pytest.fixture
def example(tenant, tmp_path):
    with (
        Front(lambda request: forward(tenant.address, request)) as front,
        Example(front, tenant.token, tmp_path) as run,
    ):
        yield run
    for left in sandbox_ids(tenant):
        tenant.operate("DELETE", f"/v1/sandboxes/{left}")


def sandbox_ids(tenant):
    return [sandbox["id"] for sandbox in tenant.items("/v1/sandboxes")]


def substitute(example, script):
    """Has the guest run `script` in place of the greeting."""
    passing = example.front.answer

    def answer(request):
        if request.path.endswith("/commands"):
            request = replace(request, body=json.dumps({"command": ["sh", "-c", script]}).encode())
        return passing(request)

    example.front.answer = answer


def await_saved(example, size):
    def is_saved():
        found = list(example.scratch.glob("*/state.json"))
        return found and example.state["output"]["stdout"] == size

    wait_until(is_saved, "the first output")


def test_a_run_from_start_to_deletion(example, tenant):
    printed = example.run().succeeded()
    (sandbox_id,) = sandbox_ids(tenant)
    greeting = example.files["stdout.log"].decode()
    assert printed.startswith(f"Run directory: {example.directory}\n")
    assert greeting.startswith("Hello from berth-") and "\nLinux " in greeting
    assert greeting in printed

    assert set(example.files) == KEPT
    assert example.directory.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in example.directory.iterdir()} == {0o600}
    tokens = {request.headers["Authorization"].split()[1] for request in example.front.requests}
    assert len(tokens) == 2
    assert not any(token in str(example.files) + printed for token in tokens)

    files, seen = example.files, len(example.front.requests)
    shown = example.run("inspect", example.directory).succeeded()
    assert f'"id": "{sandbox_id}"' in shown and '"state": "running"' in shown
    assert f'"id": "{example.state["create"]["operation_id"]}"' in shown
    example.resume().succeeded()
    for typed in ("", "\n", "no\n"):
        example.run("delete", example.directory, typed=typed).failed("not confirmed")
    assert {request.method for request in example.front.requests[seen:]} == {"GET"}
    assert example.files == files

    example.run("delete", example.directory, typed="y\n").succeeded()
    assert sandbox_ids(tenant) == []
    assert set(example.files) == {"state.json"}
    assert "delete_sandbox" in example.run("inspect", example.directory).succeeded()
    example.delete().succeeded()


# Each request of a run and of its deletion, as the method and a part of the path.
REQUESTS = {
    "create": ("POST", "/sandboxes"),
    "create-operation": ("GET", "/operations/"),
    "sandbox": ("GET", "/sandboxes/"),
    "processes": ("GET", "/processes"),
    "command": ("POST", "/commands"),
    "events": ("GET", "/events"),
    "delete": ("DELETE", "/sandboxes/"),
    "delete-operation": ("GET", "/operations/"),
}


def kill_at(example, name, reaches_server):
    """A kill as a request arrives is also one just after the answer to the request before."""
    passing = example.front.answer
    method, part = REQUESTS[name]

    def answer(request):
        if request.method != method or part not in request.path:
            return passing(request)
        example.front.answer = passing
        if reaches_server:
            passing(request)
        example.kill()
        return None

    example.front.answer = answer


@pytest.mark.parametrize("reaches_server", [False, True], ids=["undelivered", "unanswered"])
@pytest.mark.parametrize("name", REQUESTS)
def test_killed_at_each_request_and_resumed(example, tenant, server, name, reaches_server):
    substitute(example, "echo ran >> runs; echo one; echo two >&2; echo three")
    if name.startswith("delete"):
        example.run().succeeded()
    else:
        kill_at(example, name, reaches_server)
        assert example.run().status == -signal.SIGKILL
        example.resume().succeeded()

    (sandbox_id,) = sandbox_ids(tenant)
    sandbox = Sandbox(tenant, server.data_plane, sandbox_id)
    assert len(list(tenant.items(f"{sandbox.path}/commands"))) == 1
    assert sandbox.output(["cat", "runs"]) == "ran"
    assert example.files["stdout.log"] == b"one\nthree\n"
    assert example.files["stderr.log"] == b"two\n"

    if name.startswith("delete"):
        kill_at(example, name, reaches_server)
        assert example.delete().status == -signal.SIGKILL
        assert set(example.files) == KEPT
        example.resume().succeeded()
        assert set(example.files) == {"state.json"}
        operations = tenant.get(f"{sandbox.path}/record").expect(200)["operations"]
        assert [each["kind"] for each in operations] == ["create_sandbox", "delete_sandbox"]


def test_killed_while_the_command_runs_and_resumed(example, tenant, server):
    substitute(example, f"echo ran >> runs; echo one; {until_file('go')}; echo two")
    example.start()
    await_saved(example, len("one\n"))
    assert example.files["stdout.log"] == b"one\n"
    with Example(example.front, tenant.token, example.scratch) as rival:
        rival.resume().failed("another process")
    example.kill()
    example.finish()

    # What a kill between writing a frame and saving its id leaves.
    (example.directory / "stdout.log").write_bytes(b"one\ntw")
    sandbox = Sandbox(tenant, server.data_plane, *sandbox_ids(tenant))
    sandbox.output(["touch", "go"])
    example.resume().succeeded()
    assert example.files["stdout.log"] == b"one\ntwo\n"
    assert sandbox.output(["cat", "runs"]) == "ran"


def test_delete_finds_the_sandbox_of_an_unanswered_create(example, tenant):
    kill_at(example, "create", reaches_server=True)
    example.run()
    assert len(sandbox_ids(tenant)) == 1
    assert "has no answer" in example.run("inspect", example.directory).succeeded()
    example.delete().succeeded()
    assert sandbox_ids(tenant) == []


def test_delete_does_not_take_a_404_for_success(example, tenant, stranger):
    example.run().succeeded()
    example.env["SPACE_API_TOKEN"] = stranger.token
    example.delete().failed("HTTP 404")
    assert set(example.files) == KEPT and not example.state.get("deleted")
    assert len(sandbox_ids(tenant)) == 1


def output(seq, data):
    return {"type": "stdout", "seq": seq, "data_base64": base64.b64encode(data).decode()}


def stream(*frames):
    events = (f"id: {i}\ndata: {json.dumps(frame)}\n\n" for i, frame in enumerate(frames, 1))
    return Reply(200, [event.encode() for event in events])


def operation(state):
    return json_reply(200, {"id": "op_1", "state": state, "terminal_error": {"message": "why"}})


def command(session_id):
    ids = {"sandbox_id": "sbx_1", "session_id": session_id}
    return json_reply(201, {**ids, "attach": {"token": "dpt_1"}})


CREATE = "POST /v1/sandboxes"
OPERATION = "GET /v1/operations/op_1"
SANDBOX = "GET /v1/sandboxes/sbx_1"
PROCESSES = "GET /v1/sandboxes/sbx_1/processes?limit=1"
COMMAND = "POST /v1/sandboxes/sbx_1/commands"
EVENTS = "GET /v1/sessions/proc_1/events"
DELETE = "DELETE /v1/sandboxes/sbx_1"
DELETION = "GET /v1/operations/op_2"

HELLO = output(1, b"hello\n")
EXIT = {"type": "process_exited", "exit_code": 0}
ERROR = {"type": "error", "message": "trouble", "retryable": False}
RESYNC = {"type": "resync_required", "reason": "cursor_out_of_window"}
GOOD = {
    CREATE: json_reply(202, {"sandbox_id": "sbx_1", "operation_id": "op_1"}),
    OPERATION: operation("succeeded"),
    SANDBOX: json_reply(200, {"id": "sbx_1", "state": "running"}),
    PROCESSES: json_reply(200, {"data": []}),
    COMMAND: command("proc_1"),
    EVENTS: stream(HELLO, EXIT),
    DELETE: json_reply(202, {"sandbox_id": "sbx_1", "operation_id": "op_2"}),
    DELETION: operation("succeeded"),
}


def line(request: Request) -> str:
    return f"{request.method} {request.path}"


@pytest.fixture
def replies():
    return dict(GOOD)


@pytest.fixture
def scripted(replies, tmp_path):
    with (
        Front(lambda request: replies[line(request)]) as front,
        Example(front, "secret", tmp_path) as run,
    ):
        yield run


@pytest.mark.runtime_independent
def test_each_request_is_saved_before_it_is_sent(scripted):
    saved = {}

    def answer(request):
        saved[line(request)] = scripted.state
        return GOOD[line(request)]

    scripted.front.answer = answer
    scripted.run().succeeded()
    scripted.delete().succeeded()
    sent = {line(request): request for request in scripted.front.requests}
    assert list(sent) == list(GOOD) and len(sent) == len(REQUESTS)
    for step, name in {"create": CREATE, "command": COMMAND, "delete": DELETE}.items():
        assert saved[name][step]["key"] == sent[name].headers["Idempotency-Key"]
        assert saved[name][step]["body"] == json.loads(sent[name].body or "null")


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("request_line", "reply", "cause"),
    [
        (CREATE, json_reply(401, {"code": "unauthorized"}), "unauthorized"),
        (CREATE, None, "without response"),
        (CREATE, Reply(202, [b"<html>"]), "malformed"),
        (OPERATION, operation("failed"), "why"),
        (OPERATION, operation("canceled"), "canceled"),
        (SANDBOX, json_reply(200, {"id": "sbx_1", "state": "paused"}), "paused, not running"),
        (PROCESSES, json_reply(503, {}), "HTTP 503"),
        (EVENTS, stream(HELLO, {**EXIT, "exit_code": 3}), "code 3"),
        (EVENTS, stream(HELLO, {**EXIT, "output_truncated": True}), "incomplete"),
        (EVENTS, stream(HELLO, ERROR, EXIT), "trouble"),
        (EVENTS, stream(HELLO, EXIT, ERROR), "trouble"),
        (EVENTS, stream(HELLO, {**ERROR, "retryable": True}, EXIT), "trouble"),
        (EVENTS, stream(RESYNC, HELLO, EXIT), "cursor_out_of_window"),
        (EVENTS, stream(HELLO, output(3, b"gap"), EXIT), "frame 3 came after frame 1"),
        (EVENTS, stream(HELLO, HELLO, EXIT), "frame 1 came after frame 1"),
        (EVENTS, stream(HELLO), "before the command's exit"),
        (EVENTS, stream(HELLO, {"type": "closed"}), "before the command's exit"),
    ],
)
def test_a_failure_is_noticed_and_ends_the_run(scripted, replies, request_line, reply, cause):
    replies[request_line] = reply
    scripted.run().failed(cause)
    assert line(scripted.front.requests[-1]) == request_line


@pytest.mark.runtime_independent
def test_resume_does_not_forget_a_resync(scripted, replies):
    replies[EVENTS] = stream(RESYNC)
    scripted.run().failed("incomplete")
    replies.update(GOOD)
    scripted.resume().failed("incomplete")


@pytest.mark.runtime_independent
@pytest.mark.parametrize("filler", [b"", b": keep-alive\n\n"], ids=["silence", "comments"])
def test_a_stalled_stream_times_out(scripted, replies, filler):
    over = threading.Event()

    def stall():
        yield from stream(HELLO).chunks
        while not over.wait(0.05):
            yield filler

    replies[EVENTS] = Reply(200, stall())
    try:
        scripted.run("--timeout", "1").failed("timed out")
    finally:
        over.set()
    assert scripted.files["stdout.log"] == b"hello\n"


@pytest.mark.runtime_independent
def test_resume_attaches_to_no_other_command(scripted, replies):
    replies[EVENTS] = stream(HELLO)
    scripted.run().failed("before the command's exit")
    replies[COMMAND] = command("proc_2")
    scripted.resume().failed("another session_id")
    assert line(scripted.front.requests[-1]) == COMMAND


@pytest.mark.runtime_independent
def test_resume_refuses_what_it_cannot_safely_repeat(scripted, replies):
    replies[CREATE] = None
    scripted.run().failed("without response")
    state, path = scripted.state, scripted.directory / "state.json"
    day_old = {**state["create"], "sent_at": state["create"]["sent_at"] - 86400}
    for cause, text in {
        "too old": json.dumps({**state, "create": day_old}),
        "belongs to": json.dumps({**state, "api_url": "https://example.com"}),
        "format": json.dumps({**state, "format": 2}),
        "damaged": "{",
    }.items():
        path.write_text(text)
        scripted.resume().failed(cause)
    assert len(scripted.front.requests) == 1


@pytest.mark.runtime_independent
def test_an_unproven_deletion_removes_nothing(scripted, replies):
    scripted.run().succeeded()
    arguments = ("delete", scripted.directory, "--yes")

    replies[DELETION] = json_reply(404, {})
    scripted.delete().failed("HTTP 404")
    replies[DELETION] = operation("running")
    scripted.run("--timeout", "1", *arguments).failed("has not ended")

    seen = len(scripted.front.requests)
    waiting = scripted.start(*arguments)
    wait_until(lambda: len(scripted.front.requests) > seen, "the wait to begin")
    waiting.send_signal(signal.SIGINT)
    assert scripted.finish().status == 130

    replies[DELETION] = operation("failed")
    scripted.delete().failed("why")
    assert set(scripted.files) == KEPT and not scripted.state.get("deleted")

    replies.update(GOOD)
    scripted.delete().succeeded()
    assert set(scripted.files) == {"state.json"}
    first, second = (each for each in scripted.front.requests if line(each) == DELETE)
    assert first.headers["Idempotency-Key"] != second.headers["Idempotency-Key"]


@pytest.mark.runtime_independent
def test_no_proxy_and_no_redirect_is_followed(scripted, replies):
    with Front(lambda _: json_reply(500, {})) as other:
        scripted.env |= dict.fromkeys(("http_proxy", "HTTP_PROXY", "all_proxy"), other.url)
        replies[EVENTS] = Reply(307, [], {"Location": other.url})
        scripted.run().failed("HTTP 307")
        assert other.requests == []


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SPACE_API_URL", "", "SPACE_API_URL is not set"),
        ("SPACE_DATA_PLANE_URL", "", "SPACE_DATA_PLANE_URL is not set"),
        ("SPACE_API_TOKEN", "", "SPACE_API_TOKEN is not set"),
        ("SPACE_API_TOKEN", "secret\n", "printable"),
        ("SPACE_API_URL", "example.com", "http or https"),
        ("SPACE_API_URL", "http://example.com", "must use https"),
        ("SPACE_API_URL", "https://me:secret@example.com", "no user"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_made(scripted, variable, value, cause):
    scripted.env[variable] = value
    outcome = scripted.run()
    outcome.failed(cause)
    assert "secret" not in outcome.stderr
    assert not scripted.front.requests and not list(scripted.scratch.iterdir())

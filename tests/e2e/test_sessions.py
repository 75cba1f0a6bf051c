"""Sessions, their tokens, and what a WebSocket refuses."""

import contextlib

import pytest
from attach_support import (
    attach,
    dial,
    exit_code,
    process,
    refusal,
    session_path,
    terminal,
    types,
)
from contract import FOREVER, unknown_id
from websockets.exceptions import InvalidStatus

from harness import SessionSocket, new_key, wait_until

pytestmark = pytest.mark.runtime_independent


@pytest.fixture
def running(shared_sandbox):
    """The session of a `cat` that no socket is attached to."""
    session = process(shared_sandbox, ["cat"], stdin=True)
    attach(shared_sandbox, session).close()
    yield session
    shared_sandbox.api.post(f"{shared_sandbox.path}/processes/{session['id']}:kill")


def bare(sandbox, session, token=None, **options) -> SessionSocket:
    return SessionSocket(sandbox.data_plane, session["attach"]["url"], token, **options)


def get_events(sandbox, session):
    client = sandbox.data_plane.with_token(session["attach"]["token"])
    return client.get(f"/v1/sessions/{session['id']}/events")


def test_the_token_can_come_in_three_ways(shared_sandbox, running):
    token = running["attach"]["token"]
    with bare(shared_sandbox, running, token) as socket:
        assert socket.read()["type"] == "attached"
    with bare(shared_sandbox, running) as socket:
        socket.send("attach", token=token)
        assert socket.read()["type"] == "attached"
    for offered, chosen in (([token], token), ([token, "chat"], "chat")):
        with bare(shared_sandbox, running, subprotocols=offered) as socket:
            assert (socket.read()["type"], socket.connection.subprotocol) == ("attached", chosen)


def test_a_wrong_token_starts_nothing(shared_sandbox, running):
    session = process(shared_sandbox, ["true"])
    wrong = {
        running["attach"]["token"]: "forbidden",
        "dpt_" + "0" * 64: "unauthenticated",
        shared_sandbox.api.token: "invalid_token",
    }
    for token, code in wrong.items():
        assert refusal(bare(shared_sandbox, session, token))["code"] == code
        socket = bare(shared_sandbox, session)
        socket.send("attach", token=token)
        assert refusal(socket)["code"] == code

    socket = bare(shared_sandbox, session)
    socket.write(b"a")
    assert refusal(socket)["code"] == "attach_required"
    socket = bare(shared_sandbox, session)
    socket.write(bytes(4096))
    assert (socket.finish(), socket.close_code) == ([], 1009)
    token, url = session["attach"]["token"], session["attach"]["url"]
    other_kind = SessionSocket(shared_sandbox.data_plane, url.replace("proc_", "term_"), token)
    assert refusal(other_kind)["code"] == "session_not_found"
    with pytest.raises(InvalidStatus, match="400"):
        SessionSocket(shared_sandbox.data_plane, f"{url}?token={token}")
    shared_sandbox.data_plane.with_token(token).get(url).data_plane_error(400, "invalid_request")
    path = session_path(shared_sandbox, session)
    assert shared_sandbox.api.get(path).expect(200)["state"] == "pending"


def test_sockets_without_a_token_are_few_and_short_lived(shared_sandbox, running):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(bare(shared_sandbox, running)) for _ in range(129)]
        with attach(shared_sandbox, running):
            errors = [refusal(socket) for socket in silent]
    codes = [(error["code"], error["retryable"]) for error in errors]
    assert set(codes) <= {
        ("attach_deadline_exceeded", False),
        ("too_many_unauthenticated_sockets", True),
    }
    assert codes.count(("attach_deadline_exceeded", False)) == 128


@pytest.mark.parametrize(
    ("message", "code", "close_code"),
    [
        ("not json", "attach_frame_invalid", 1008),
        ('{"type":"input","seq":1,"data_base64":"*"}', "attach_frame_invalid", 1008),
        (b"binary", "binary_client_frames_not_supported", 1003),
        (" " * ((2 << 20) + 1), None, 1009),
    ],
    ids=["syntax", "base64", "binary", "size"],
)
def test_a_bad_frame_ends_the_stream_but_not_the_process(
    shared_sandbox, running, message, code, close_code
):
    with attach(shared_sandbox, running) as socket:
        socket.connection.send(message)
        errors = [frame["code"] for frame in socket.finish() if frame["type"] == "error"]
        assert (errors, socket.close_code) == ([code] if code else [], close_code)
    with attach(shared_sandbox, running) as socket:
        socket.connection.send(['{"type":"input","seq":1,', '"data_base64":"aGk="}'])
        socket.read_text(b"hi")
        assert socket.connection.ping(b"there?").wait(shared_sandbox.api.timeout)


def test_one_websocket_has_a_session_to_itself(shared_sandbox, running):
    with attach(shared_sandbox, running) as socket:
        error = refusal(dial(shared_sandbox, running))
        assert (error["code"], error["retryable"]) == ("session_already_attached", True)
        assert get_events(shared_sandbox, running).data_plane_error(409, "conflict")["retryable"]
        socket.send_numbered("close_stdin")
        assert exit_code(socket) == 0
    assert b"process_exited" in get_events(shared_sandbox, running).body


def test_only_a_process_session_with_a_pty_can_be_read_as_events(shared_sandbox):
    as_process = process(shared_sandbox, ["tty"], pty={"cols": 80, "rows": 24})
    as_terminal = terminal(shared_sandbox, ["tty"])
    for session in (as_process, as_terminal):
        get_events(shared_sandbox, session).data_plane_error(400, "invalid_request")
        assert exit_code(dial(shared_sandbox, session)) == 0
    assert b"event: stdout" in get_events(shared_sandbox, as_process).body
    get_events(shared_sandbox, as_terminal).data_plane_error(400, "invalid_request")


def test_revocation_ends_every_stream_and_leaves_the_process(shared_sandbox):
    api, key, body = shared_sandbox.api, new_key(), {"command": FOREVER}
    create_path = f"{shared_sandbox.path}/process-sessions"
    session = api.post(create_path, body, key=key).expect(201)
    assert api.post(create_path, body, key=key).expect(201)["id"] == session["id"]
    path = session_path(shared_sandbox, session)
    reader = shared_sandbox.data_plane.with_token(session["attach"]["token"])

    with reader.stream("GET", session["attach"]["events_url"]) as events:
        events.read_until("process_started")
        with attach(shared_sandbox, session) as socket:
            assert api.request("DELETE", path).expect(200)["state"] == "revoked"
            assert socket.finish() == [{"type": "closed", "reason": "revoked"}]
        assert [event.data for event in events] == [{"type": "closed", "reason": "revoked"}]

    assert refusal(dial(shared_sandbox, session))["code"] == "session_not_found"
    get_events(shared_sandbox, session).data_plane_error(409, "conflict")
    ended = api.post(create_path, body, key=key).error(409, "conflict")
    assert ended["details"] == {"reason": "session_ended"}
    command = api.get(f"{shared_sandbox.path}/commands/{session['id']}").expect(200)
    assert (command["state"], command["attach"]) == ("revoked", None)
    process_path = f"{shared_sandbox.path}/processes/{session['id']}"
    api.post(f"{process_path}:kill").expect(200)
    wait_until(lambda: api.get(process_path).expect(200).get("state"), "the process to end")
    assert api.request("DELETE", path).expect(200)["state"] == "revoked"


def test_sessions_are_listed_to_their_organization_and_go_with_the_sandbox(sandbox, stranger):
    api = sandbox.api
    made = [process(sandbox, ["true"]), terminal(sandbox, ["true"]), process(sandbox, FOREVER)]
    assert [each["scopes"] for each in made[:2]] == [["process:connect"], ["terminal:connect"]]
    shown = [{**each, "attach": None} for each in reversed(made)]
    listing = f"{sandbox.path}/sessions"
    page = api.get(f"{listing}?limit=2").expect(200)
    rest = api.get(f"{listing}?cursor={page['next_cursor']}").expect(200)
    assert (page["data"] + rest["data"], rest["next_cursor"]) == (shown, None)
    assert api.get(f"{listing}?kind=terminal").expect(200)["data"] == [shown[1]]
    assert api.get(session_path(sandbox, made[1])).expect(200) == shown[1]
    api.get(f"{listing}?kind=other").error(400, "invalid_request")
    api.get(f"{listing}/{unknown_id('port_')}").error(404, "not_found")
    api.get(f"{listing}/nonsense").error(400, "invalid_request")

    stranger.get(listing).error(404, "not_found")
    for method in ("GET", "DELETE"):
        stranger.request(method, session_path(sandbox, made[0])).error(404, "not_found")
    with attach(sandbox, made[2]) as socket:
        sandbox.delete()
        assert types(socket.finish()) == ["error", "process_exited", "closed"]
    api.get(listing).error(404, "not_found")
    assert refusal(dial(sandbox, made[0]))["code"] == "session_not_found"


def test_pending_commands_are_limited_and_revocation_frees_a_place(sandbox):
    api, path, body = sandbox.api, f"{sandbox.path}/commands", {"command": ["true"]}
    made = [process(sandbox, ["true"]) for _ in range(1024)]
    assert "1024" in api.post(path, body, key=True).error(429, "rate_limited")["message"]
    api.request("DELETE", session_path(sandbox, made[0])).expect(200)
    assert refusal(dial(sandbox, made[0]))["code"] == "session_not_found"
    assert sandbox.output(["echo", "room"]) == "room"

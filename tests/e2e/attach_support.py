"""What the tests of sessions and their WebSockets share."""

from harness import Json, Sandbox, SessionSocket
from harness.sandbox import Program, command_body


def create(sandbox: Sandbox, kind: str, body: Json) -> Json:
    return sandbox.api.post(f"{sandbox.path}/{kind}-sessions", body, key=True).expect(201)


def process(sandbox: Sandbox, program: Program, **fields: Json) -> Json:
    return create(sandbox, "process", command_body(program, **fields))


def terminal(sandbox: Sandbox, program: Program, **fields: Json) -> Json:
    return create(sandbox, "terminal", command_body(program, **fields))


def dial(sandbox: Sandbox, session: Json, after: int | None = None) -> SessionSocket:
    query = "" if after is None else f"?last_event_id={after}"
    return SessionSocket.attach(sandbox.data_plane, session, query)


def attach(sandbox: Sandbox, session: Json, after: int | None = None) -> SessionSocket:
    """Returns once the process has started."""
    socket = dial(sandbox, session, after)
    socket.read_until("process_started")
    return socket


def types(frames: list[Json]) -> list[str]:
    return [frame["type"] for frame in frames]


def exit_code(socket: SessionSocket) -> int:
    """Reads to the end, which must be an orderly one."""
    socket.finish()
    exited, closed = socket.frames[-2:]
    assert (closed, socket.close_code) == ({"type": "closed", "reason": "backend_closed"}, 1000)
    return int(exited["exit_code"])


def refusal(socket: SessionSocket) -> Json:
    """The error frame that is all the socket gets."""
    error, *rest = socket.finish()
    assert error["type"] == "error" and error["message"], error
    assert rest in ([], [{"type": "closed", "reason": "error"}]) and socket.close_code == 1008
    return error


def last_event_id(socket: SessionSocket) -> int:
    return max(frame.get("event_id", 0) for frame in socket.frames)


def session_path(sandbox: Sandbox, session: Json) -> str:
    return f"{sandbox.path}/sessions/{session['id']}"

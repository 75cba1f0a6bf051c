"""Reads server-sent events, and holds a command's stream to the contract's order."""

import base64
import http.client
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

OUTPUT = ("stdout", "stderr")
FRAME_MAX = 2 << 20

_WHILE_RUNNING = {*OUTPUT, "resync_required", "error", "process_exited"}
_MAY_FOLLOW: dict[str | None, set[str]] = {
    None: {"command", "attached"},
    "command": {"attached"},
    "attached": {"process_started", "error"},
    "process_started": _WHILE_RUNNING,
    "stdout": _WHILE_RUNNING,
    "stderr": _WHILE_RUNNING,
    "resync_required": _WHILE_RUNNING,
    "error": {"process_exited", "closed"},
    "process_exited": {"closed"},
    "closed": set(),
}
NUMBERED = (*OUTPUT, "file_event")
_WATCH_MAY_FOLLOW: dict[str | None, set[str]] = {
    **{
        frame: {"file_event", "resync_required", "error", "closed"}
        for frame in ("attached", "file_event", "resync_required")
    },
    "error": {"closed"},
    "closed": set(),
}


@dataclass
class Event:
    type: str
    data: Any
    id: str | None

    @property
    def payload(self) -> bytes:
        return base64.b64decode(self.data["data_base64"], validate=True)


@dataclass
class Result:
    """What a command's stream has brought so far."""

    events: list[Event] = field(default_factory=list, repr=False)

    def of_type(self, *types: str) -> list[Event]:
        return [event for event in self.events if event.type in types]

    @property
    def stdout(self) -> bytes:
        return b"".join(event.payload for event in self.of_type("stdout"))

    @property
    def stderr(self) -> bytes:
        return b"".join(event.payload for event in self.of_type("stderr"))

    @property
    def last_event_id(self) -> str | None:
        return next((event.id for event in reversed(self.events) if event.id), None)

    @property
    def exit(self) -> Any:
        """The `process_exited` frame."""
        frames = self.of_type("process_exited")
        assert frames, f"the stream has no exit; it ends with {self.events[-3:]}"
        return frames[0].data

    @property
    def exit_code(self) -> int:
        return int(self.exit["exit_code"])

    def check(self) -> "Result":
        """Requires exit code 0 and nothing skipped."""
        trouble = self.of_type("error", "resync_required")
        assert not trouble, trouble
        assert self.exit_code == 0, f"{self.exit}\n{self.stdout[-500:]!r}\n{self.stderr[-2000:]!r}"
        return self


class EventStream:
    """Iterating gives any stream's events unchecked. The other readers are for commands."""

    def __init__(
        self,
        connection: http.client.HTTPConnection,
        reply: http.client.HTTPResponse,
        timeout: float,
        resumed: bool,
        reuse: Callable[[http.client.HTTPConnection], None],
    ) -> None:
        self.status = reply.status
        self.headers = reply.headers
        self.result = Result()
        self._connection: http.client.HTTPConnection | None = connection
        self._reuse = reuse
        self._reply = reply
        self._timeout = timeout
        self._previous: str | None = None
        self._next_seq = None if resumed else 1
        self._is_watch = False
        self._last_id = -1

    def __enter__(self) -> "EventStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return iter(self._parse, None)

    def close(self) -> None:
        self._reply.close()
        if self._connection:
            self._connection.close()

    def read(self) -> Event | None:
        """The next frame, checked and added to `result`, or None at the end of the body."""
        event = self._parse()
        if event:
            self._check(event)
            self.result.events.append(event)
        return event

    def read_until(self, wanted: str) -> Event:
        """Reads up to the next frame of this type."""
        while event := self.read():
            if event.type == wanted:
                return event
        raise AssertionError(f"no {wanted} frame; the stream ends with {self.result.events[-3:]}")

    def read_until_output(self, text: bytes) -> Result:
        """Reads until `text` has come on standard output."""
        while text not in self.result.stdout:
            self.read_until("stdout")
        return self.result

    def finish(self) -> Result:
        """Reads to the end, which must be a `closed` frame."""
        with self:
            while self.read():
                pass
            # As HTTP libraries do once a body has been read to its end.
            if self._connection and self._previous == "closed":
                self._reuse(self._connection)
                self._connection = None
        assert self._previous == "closed", f"the stream broke off at {self.result.events[-3:]}"
        return self.result

    def _parse(self) -> Event | None:
        # Keep-alive comments would renew the socket's timeout for ever.
        deadline = time.monotonic() + self._timeout
        fields: dict[bytes, bytes] = {}
        while line := self._reply.readline(FRAME_MAX):
            if not line.endswith(b"\n"):
                assert len(line) < FRAME_MAX, "a frame is too long"
                break
            name, _, value = line.rstrip(b"\r\n").partition(b":")
            if name:
                assert name not in fields, f"an event has two {name!r} lines"
                fields[name] = value.removeprefix(b" ")
            elif fields and not line.startswith(b":"):
                event_id = fields[b"id"].decode() if b"id" in fields else None
                return Event(fields[b"event"].decode(), json.loads(fields[b"data"]), event_id)
            elif time.monotonic() > deadline:
                raise TimeoutError(f"no event for {self._timeout:g} s")
        return None

    def _check(self, event: Event) -> None:
        assert event.data["type"] == event.type, event
        if event.type in ("backend_reconnecting", "backend_reconnected"):
            return
        order = _WATCH_MAY_FOLLOW if self._is_watch else _MAY_FOLLOW
        assert event.type in order[self._previous], f"{event} follows {self._previous}"
        self._previous = event.type
        self._is_watch |= event.type == "attached" and event.data["session_id"].startswith("watch_")
        assert (event.id is not None) == (event.type in (*NUMBERED, "resync_required")), event
        if event.id is not None:
            assert self._last_id < int(event.id) < 1 << 53, f"id {event.id} after {self._last_id}"
            self._last_id = int(event.id)
        if event.type == "resync_required":
            self._next_seq = None
        elif event.type in NUMBERED:
            seq = event.data["seq"]
            assert self._next_seq in (None, seq), f"seq {seq}, but {self._next_seq} was due"
            self._next_seq = seq + 1

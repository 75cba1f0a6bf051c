"""A client that repeats each request, under one idempotency key, until a server has answered."""

import http.client
from collections.abc import Callable
from typing import TypeVar

from harness import Json, Response, Result, Server, new_key, wait_until
from harness.client import TERMINAL_STATES, Refused
from harness.sandbox import Program, command_body, succeeded

T = TypeVar("T")

BROKEN_OFF = (ConnectionError, http.client.HTTPException)


def _is_passing(reply: Response) -> bool:
    """A new server may have yet to reach the guest. Nothing else may be refused."""
    return reply.status == 503 and reply.json.get("error", reply.json)["code"] in (
        "service_unavailable",
        "not_ready",
    )


class Patient:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.repeats = 0

    def ask(self, method: str, path: str, body: Json = None, **options: Json) -> Response:
        def attempt() -> Response | None:
            reply = self._server.api.request(method, path, body, **options)
            return None if _is_passing(reply) else reply

        return self._insist(attempt, f"an answer to {method} {path}")

    def operate(self, method: str, path: str, body: Json = None) -> Json:
        """The result of an operation, which must succeed."""
        accepted = self.ask(method, path, body, key=new_key(), wait=10).expect(202)

        def ended() -> Json:
            reply = self.ask("GET", f"/v1/operations/{accepted['operation_id']}", wait=10)
            return reply.json if reply.expect(200)["state"] in TERMINAL_STATES else None

        return succeeded(wait_until(ended, f"{method} {path} to end"))["result"]

    def run(self, path: str, program: Program, until: str = "closed") -> Result:
        """A command's stream up to a frame of this type. A repeat replays it from the start."""
        key, body = new_key(), command_body(program)

        def attempt() -> Result | None:
            try:
                with self._server.api.stream("POST", f"{path}/commands", body, key=key) as stream:
                    while event := stream.read():
                        if event.type in (until, "closed"):
                            return stream.result
            except Refused as refusal:
                if not _is_passing(refusal.response):
                    raise
            return None

        return self._insist(attempt, f"the output of {program}")

    def _insist(self, attempt: Callable[[], T | None], what: str) -> T:
        def guarded() -> T | None:
            try:
                return attempt()
            except BROKEN_OFF:
                self.repeats += 1
                return None

        return wait_until(guarded, what)

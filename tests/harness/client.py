"""A small HTTP client for the API."""

import http.client
import json
import select
import socket
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness.stream import EventStream
from harness.wait import TIMEOUT, wait_until

Json = Any
Headers = Mapping[str, str | None]

TERMINAL_STATES = ("succeeded", "failed", "canceled", "expired")


def new_key() -> str:
    return str(uuid.uuid4())


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Json:
        return json.loads(self.body)

    def expect(self, status: int) -> Json:
        """The JSON body, or None if it is empty, of a reply that must have this status."""
        assert self.status == status, f"wanted {status}, got {self.status}: {self.body[:500]!r}"
        return self.json if self.body else None

    def error(self, status: int, code: str) -> Json:
        """Checks the management API's flat error and returns it, with `details` as a dict."""
        error = self.expect(status)
        assert set(error) == {"code", "message", "request_id", "retryable", "details"}, error
        assert error["request_id"] == self.headers["x-request-id"], error
        return _checked_error(error, code)

    def data_plane_error(self, status: int, code: str) -> Json:
        """The same for the data plane's nested error."""
        body = self.expect(status)
        assert set(body) == {"error"}, body
        error = body["error"]
        assert set(error) - {"details"} == {"code", "message", "retryable"}, error
        assert error.get("details") != [], error
        return _checked_error(error, code)


def _checked_error(error: Json, code: str) -> Json:
    assert error["code"] == code, error
    assert error["message"], error
    assert isinstance(error["retryable"], bool), error
    return {**error, "details": {pair["key"]: pair["value"] for pair in error.get("details", [])}}


class Refused(AssertionError):
    """A request for a stream got an ordinary reply."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"wanted a stream, got {response.status}: {response.body[:500]!r}")
        self.response = response


class Client:
    """Keeps connections alive and never repeats a request. Threads may share one."""

    def __init__(self, url: str, token: str | None = None, timeout: float = TIMEOUT) -> None:
        self.url = url
        self.token = token
        self.timeout = timeout
        parts = urlsplit(url)
        self.address = (parts.hostname or "", parts.port or 80)
        self._idle: list[http.client.HTTPConnection] = []

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def with_token(self, token: str | None) -> "Client":
        return Client(self.url, token, self.timeout)

    def connect(self) -> socket.socket:
        """A bare connection, for requests that no HTTP library would send."""
        return socket.create_connection(self.address, self.timeout)

    def request(
        self,
        method: str,
        path: str,
        body: Json = None,
        *,
        key: str | bool = False,
        wait: int | None = None,
        headers: Headers | None = None,
    ) -> Response:
        """Sends `body` as JSON, or as it is if it is bytes.

        `key` is the Idempotency-Key, with True for a fresh one, and `wait` the seconds of
        `Prefer: wait`. A header set to None is left out.
        """
        extra = {"Prefer": None if wait is None else f"wait={wait}", **(headers or {})}
        connection = self._take_connection()
        try:
            reply = self._send(connection, method, path, body, key, extra)
            response = Response(reply.status, reply.headers, reply.read())
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return response

    def get(self, path: str, **options: Any) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str, body: Json = None, **options: Any) -> Response:
        return self.request("POST", path, body, **options)

    def patch(self, path: str, body: Json = None, **options: Any) -> Response:
        return self.request("PATCH", path, body, **options)

    def delete(self, path: str, **options: Any) -> Response:
        return self.request("DELETE", path, **options)

    def stream(
        self,
        method: str,
        path: str,
        body: Json = None,
        *,
        key: str | bool = False,
        headers: Headers | None = None,
    ) -> EventStream:
        """Opens an event stream, or raises Refused."""
        extra = {"Accept": "text/event-stream", **(headers or {})}
        connection = self._take_connection()
        try:
            reply = self._send(connection, method, path, body, key, extra)
            if reply.headers.get_content_type() != "text/event-stream":
                raise Refused(Response(reply.status, reply.headers, reply.read()))
        except BaseException:
            connection.close()
            raise
        resumed = "Last-Event-ID" in extra
        return EventStream(connection, reply, self.timeout, resumed, reuse=self._idle.append)

    def items(self, path: str, **query: str | int) -> Iterator[Json]:
        """Every item of a paged collection."""
        while True:
            page = self.get(f"{path}?{urlencode(query)}" if query else path).expect(200)
            yield from page["data"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def finish(self, accepted: Json) -> Json:
        """The operation of a 202's body, once it has ended, well or not."""

        def ended() -> Json:
            path = f"/v1/operations/{accepted['operation_id']}"
            operation = self.get(path, wait=10).expect(200)
            return operation if operation["state"] in TERMINAL_STATES else None

        return accepted.get("operation") or wait_until(ended, f"{accepted} to end", self.timeout)

    def operate(self, method: str, path: str, body: Json = None) -> Json:
        """Starts an operation and returns it once it has ended, well or not."""
        return self.finish(self.request(method, path, body, key=True, wait=10).expect(202))

    def _take_connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return http.client.HTTPConnection(*self.address, timeout=self.timeout)
            if connection.sock and not _is_readable(connection.sock):
                return connection
            connection.close()

    def _send(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: Json,
        key: str | bool,
        extra: Headers,
    ) -> http.client.HTTPResponse:
        headers: dict[str, str | None] = {}
        if self.token is not None:
            headers["Authorization"] = f"Bearer {self.token}"
        if key is not False:
            headers["Idempotency-Key"] = new_key() if key is True else key
        if body is not None:
            headers["Content-Type"] = "application/json"
            if not isinstance(body, bytes):
                body = json.dumps(body).encode()
        present = {name: text for name, text in {**headers, **extra}.items() if text is not None}
        connection.request(method, path, body, present)
        return connection.getresponse()


def _is_readable(sock: socket.socket) -> bool:
    """An idle connection is readable once the server has closed it."""
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))

"""The HTTP routes."""

import base64
import contextlib
import json
import math
import os
import select
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from berth_interpreter.contexts import Context, Contexts, Refusal
from berth_interpreter.kernel import Event, error_event

ADDRESS = ("127.0.0.1", 49999)
BODY_MAX = 32 << 20
HOME = "/home/user"


def text_in(body: dict[str, Any], key: str) -> str | None:
    value = body.get(key)
    if value is not None and not isinstance(value, str):
        raise Refusal(400, f"{key} must be a string")
    return value


def variables_in(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict) or not all(
        name and isinstance(value, str) and "=" not in name and "\0" not in name + value
        for name, value in variables.items()
    ):
        raise Refusal(400, "env_vars must be an object of names and strings, without NUL")
    return variables


def timeout_in(body: dict[str, Any]) -> float:
    seconds = body.get("timeout_seconds") or math.inf
    if not isinstance(seconds, int | float) or seconds < 0:
        raise Refusal(400, "timeout_seconds must be a positive number")
    return seconds


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    contexts: Contexts

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_content(self, length: int, before: int) -> bytes:
        if not 0 <= length <= BODY_MAX - before:
            raise Refusal(413, f"a request has at most {BODY_MAX >> 20} MiB")
        return self.rfile.read(length)

    def read_body(self) -> dict[str, Any]:
        try:
            content = bytearray(self.read_content(int(self.headers["Content-Length"] or 0), 0))
            while self.headers["Transfer-Encoding"]:
                length = int(self.rfile.readline(64), 16)
                content += self.read_content(length, len(content))
                self.rfile.readline(64)
                if not length:
                    break
            body = json.loads(content or b"{}")
        except (ValueError, RecursionError) as failure:
            raise Refusal(400, f"the body is not JSON: {failure}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        return body

    def begin(self, status: int, content_type: str, framing: tuple[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Connection", "close")
        self.send_header(*framing)
        self.end_headers()

    def reply(self, status: int, content_type: str, text: str) -> None:
        content = text.encode(errors="replace")
        self.begin(status, content_type, ("Content-Length", str(len(content))))
        self.wfile.write(content)

    def send_event(self, event: Event) -> None:
        # In ASCII: some clients take U+2028 for the end of a line.
        line = json.dumps(event).encode() + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def has_client_gone(self) -> bool:
        poller = select.poll()
        poller.register(self.connection, select.POLLRDHUP)
        return bool(poller.poll(0))

    def sandbox_variables(self) -> dict[str, str]:
        """This process may be older than the sandbox, so Berth sends them with each request."""
        digits = "".join(self.headers.get_all("Berth-Environment", []))
        variables: dict[str, str] = json.loads(base64.b64decode(digits) or b"{}")
        return variables

    def choose_context(self, body: dict[str, Any]) -> Context:
        context_id, language = text_in(body, "context_id"), text_in(body, "language")
        if context_id and language:
            raise Refusal(400, "give a context or a language, not both")
        if context_id:
            return self.contexts.find(context_id)
        return self.contexts.default(language or "python", HOME)

    def execute(self, body: dict[str, Any]) -> None:
        code = text_in(body, "code")
        if code is None:
            raise Refusal(400, "code is required")
        variables = variables_in(body)
        context = self.choose_context(body)
        deadline = time.monotonic() + timeout_in(body)
        events = context.execute(
            code,
            self.sandbox_variables(),
            variables,
            lambda: self.has_client_gone() or time.monotonic() > deadline,
        )
        self.begin(200, "application/x-ndjson", ("Transfer-Encoding", "chunked"))
        with contextlib.closing(events):
            for event in events:
                self.send_event(event)
        if time.monotonic() > deadline:
            self.send_event(error_event("ExecutionTimeout", "the code was interrupted"))
        self.send_event({"type": "end_of_execution"})
        self.wfile.write(b"0\r\n\r\n")

    def create_context(self, body: dict[str, Any]) -> Context:
        cwd = os.path.join(HOME, text_in(body, "cwd") or HOME)
        if not os.path.isdir(cwd):
            raise Refusal(400, f"cwd: {cwd} is not a directory")
        return self.contexts.create(text_in(body, "language") or "python", cwd)

    def manage(self, route: list[str], body: dict[str, Any]) -> object:
        match route:
            case ["GET", "health"]:
                return "OK"
            case ["GET", "contexts"]:
                return [context.describe() for context in self.contexts.all()]
            case ["POST", "contexts"]:
                return self.create_context(body).describe()
            case ["POST", "contexts", context_id, "restart"]:
                self.contexts.find(context_id).end_kernel()
            case ["DELETE", "contexts", context_id]:
                self.contexts.remove(context_id)
            case _:
                raise Refusal(404, "the code interpreter has no such route")
        return None

    def serve(self) -> None:
        route = [self.command, *self.path.partition("?")[0].strip("/").split("/")]
        with contextlib.suppress(ConnectionError):
            try:
                body = self.read_body()
                if route == ["POST", "execute"]:
                    self.execute(body)
                else:
                    self.reply(200, "application/json", json.dumps(self.manage(route, body)))
            except Refusal as refusal:
                self.reply(refusal.status, "text/plain; charset=utf-8", str(refusal))

    do_GET = do_POST = do_DELETE = serve


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def server_bind(self) -> None:
        """The base class would ask the resolver for its name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(ADDRESS)


def serve(nursery: socket.socket) -> None:
    Handler.contexts = Contexts(nursery)
    Handler.contexts.default("python", HOME).warm_up()
    Handler.contexts.default("javascript", HOME)
    Server(ADDRESS, Handler).serve_forever()

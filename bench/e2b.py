"""Through the current Python SDK: a create with a command, and the first code with pandas."""

import http.server
import json
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.host import settle
from bench.report import Report, Timing
from harness import Json, Server
from harness.e2b import client_environment, python_of
from harness.internet import serving

POOL = 2
SHELL = ["/bin/bash", "-l", "-c", "echo hello"]
SANDBOX = {"sandboxID": "a", "templateID": "base", "clientID": "a", "envdVersion": "0.6.4"}
EVENTS: list[Json] = [
    {"start": {"pid": 1}},
    {"data": {"stdout": "aGVsbG8K"}},
    {"end": {"exited": True}},
]

Ask = Callable[[str], list[float]]


def _frame(flags: int, message: Json) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


CREATED = json.dumps({**SANDBOX, "envdAccessToken": "a", "domain": "example.com"}).encode()
STREAM = b"".join(_frame(0, {"event": event}) for event in EVENTS) + _frame(2, {})


class NullServer(http.server.BaseHTTPRequestHandler):
    """Gives the SDK its answers at once."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, kind: str, body: bytes) -> None:
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        while (
            self.headers["Transfer-Encoding"]
            and self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            pass
        head = (
            f"HTTP/1.1 {status} OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self.wfile.write(head.encode() + body)

    def do_POST(self) -> None:
        if self.path.endswith("/Start"):
            self.answer(200, "application/connect+json", STREAM)
        else:
            self.answer(201, "application/json", CREATED)

    def do_DELETE(self) -> None:
        self.answer(204, "application/json", b"")


def _time_native(server: Server, timing: Timing) -> None:
    with timing.measure():
        sandbox = server.create()
        assert sandbox.output(SHELL) == "hello"
    sandbox.delete()


def _compare_creates(report: Report, rounds: int, server: Server, ask: Ask) -> None:
    sdk = report.timing("Create and a command, through the SDK")
    native = report.timing("The same through the native API")
    alone = report.timing("The SDK against a null server")
    with serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), NullServer)) as null:
        null_url = f"http://127.0.0.1:{null.server_port}"
        ask(null_url)
        ask(server.api.url)
        for _ in range(3 * rounds):
            settle(server, POOL)
            alone.milliseconds += ask(null_url)
            settle(server, POOL)
            sdk.milliseconds += ask(server.api.url)
            settle(server, POOL)
            _time_native(server, native)
    ratio = sdk.median / (native.median + alone.median)
    report.at_most("Through the SDK / native and the SDK's own", ratio, 1.2, "x")


def _compare_imports(report: Report, rounds: int, server: Server, ask: Ask) -> None:
    first = report.timing("The first run_code, with pandas")
    cold = report.timing("A cold import of pandas in that sandbox")
    for _ in range(min(rounds, 5)):
        settle(server, POOL)
        warm_ms, cold_ms = ask("")
        first.milliseconds.append(warm_ms)
        cold.milliseconds.append(cold_ms)
    report.at_most("The first run_code / a cold import", first.median / cold.median, 0.2, "x")


def run(report: Report, rounds: int) -> None:
    with (
        report.server(POOL) as server,
        tempfile.TemporaryDirectory(prefix="berth-bench-") as home,
        subprocess.Popen(
            [python_of("new"), "-P", Path(__file__).with_name("e2b_client.py")],
            env=client_environment(server.variables, Path(home)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as client,
    ):

        def ask(url: str) -> list[float]:
            assert client.stdin and client.stdout
            print(url, file=client.stdin, flush=True)
            times: list[float] = json.loads(client.stdout.readline())
            return times

        _compare_creates(report, rounds, server, ask)
        _compare_imports(report, rounds, server, ask)

"""Files and output in bulk, beside curl over loopback or a bare virtio-serial port."""

import contextlib
import http.server
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.bare_serial import bare_port
from bench.commands import ECHO, time_to_exit
from bench.host import MIB
from bench.report import Report, Timing
from harness import Sandbox, new_key, wait_until

SMALL_FILES = 5000


class Mover:
    """Moves one file, which is in the sandbox as /tmp/source too. Each move makes a new file."""

    def __init__(self, sandbox: Sandbox, directory: Path, size: int) -> None:
        self.sandbox = sandbox
        self.directory = directory
        self.size = size
        self.source, self.copy = directory / "source", directory / "copy"
        self.source.write_bytes(os.urandom(size))
        self.curl("files/content?path=/tmp/source", "-T", self.source)

    def argv(self, route: str, *arguments: str | Path) -> list[str | Path]:
        api = self.sandbox.api
        url = f"{api.url}{self.sandbox.path}/{route}"
        return ["curl", "-sSf", "-H", f"Authorization: Bearer {api.token}", *arguments, url]

    def curl(self, route: str, *arguments: str | Path) -> None:
        subprocess.run(self.argv(route, *arguments), check=True, stdout=subprocess.DEVNULL)

    def clear(self) -> None:
        self.copy.unlink(missing_ok=True)
        self.sandbox.output("rm -rf /tmp/copy")

    def upload(self) -> None:
        self.curl("files/content?path=/tmp/copy", "-T", self.source)

    def download(self) -> None:
        self.curl("files/content?path=/tmp/source", "-o", self.copy)
        assert self.copy.stat().st_size == self.size

    def raw_output(self) -> None:
        command = self.sandbox.command(["cat", "/tmp/source"])
        self.curl(f"commands/{command.id}/output?follow=true", "-o", self.copy)
        assert self.copy.stat().st_size == self.size

    def events(self) -> None:
        body = json.dumps({"command": ["cat", "/tmp/source"]})
        headers = ["-H", "Accept: text/event-stream", "-H", f"Idempotency-Key: {new_key()}"]
        headers += ["-H", "Content-Type: application/json"]
        self.curl("commands", *headers, "-d", body, "-o", self.copy)
        assert self.copy.stat().st_size > self.size * 4 / 3


@contextlib.contextmanager
def _loopback(mover: Mover) -> Iterator[Callable[[], object]]:
    """Gives a fetch of the mover's file from a server that only calls sendfile."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % mover.size)
            with mover.source.open("rb") as source:
                self.connection.sendfile(source)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        argv = ["curl", "-sSf", "-o", str(mover.copy), f"http://127.0.0.1:{server.server_port}"]
        try:
            yield lambda: subprocess.run(argv, check=True)
        finally:
            server.shutdown()


def _time_in_turns(
    report: Report, rounds: int, mover: Mover, moves: dict[str, Callable[[], object]]
) -> list[float]:
    """The medians. The first round only warms up."""
    timings = [report.timing(name) for name in moves]
    for number in range(rounds + 1):
        for timing, move in zip(timings, moves.values(), strict=True):
            mover.clear()
            with (timing if number else Timing("")).measure():
                move()
    return [timing.median for timing in timings]


def _time_bulk(
    report: Report, rounds: int, mover: Mover, baselines: dict[str, Callable[[], object]]
) -> list[float]:
    """The rates of upload, download, raw output and events. The first baseline is the upload's,
    and the last one that of the rest."""
    moves = {
        "Upload": mover.upload,
        "Download": mover.download,
        "Standard output, raw": mover.raw_output,
        "Standard output, as events": mover.events,
        **baselines,
    }
    named = {f"{name}, {mover.size // MIB} MiB": move for name, move in moves.items()}
    medians = _time_in_turns(report, rounds, mover, named)
    return [medians[4] / medians[0], *(medians[-1] / median for median in medians[1:4])]


def _judge_bulk(report: Report, rates: list[float], beside: str, targets: list[float]) -> None:
    names = ["Upload", "Download", "Raw standard output", "Standard output as events"]
    for name, rate, target in zip(names, rates, targets, strict=True):
        report.at_least(f"{name}, rate / {beside}", rate, target, "x")


def _time_floors(report: Report, rounds: int, mover: Mover) -> None:
    """What a transfer has to do besides using the port. There is no target."""
    blocks = mover.size >> 17
    moves: dict[str, Callable[[], object]] = {
        "A command that does nothing": lambda: mover.sandbox.output("true"),
        "One that only writes such a file": lambda: mover.sandbox.output(
            f"dd if=/dev/zero of=/tmp/copy bs=128k count={blocks}"
        ),
        "One that only reads it": lambda: mover.sandbox.output(
            "dd if=/tmp/source of=/dev/null bs=128k"
        ),
        "curl, for a file of one line": lambda: mover.curl("files/content?path=/etc/hostname"),
    }
    _time_in_turns(report, rounds, mover, moves)


def _run_command_beside(report: Report, rounds: int, mover: Mover) -> None:
    usual = report.timing("A command over HTTP, with no transfer")
    moves = {"an upload": mover.upload, "a download": mover.download}

    def time_commands(timing: Timing) -> None:
        for _ in range(5 * rounds):
            time.sleep(0.01)
            time_to_exit(timing, mover.sandbox)

    def repeat(move: Callable[[], None], moved: list[None], done: threading.Event) -> None:
        while not done.is_set():
            # ext4 writes out a file that was truncated, and the server's syncs would wait for that.
            mover.copy.unlink(missing_ok=True)
            move()
            moved.append(None)

    mover.clear()
    os.sync()  # or the commands would wait for what earlier rounds have left to write
    mover.sandbox.run(ECHO).check()
    time_commands(usual)
    for name, move in moves.items():
        timing, done = report.timing(f"The same during {name}"), threading.Event()
        moved: list[None] = []
        thread = threading.Thread(target=repeat, args=(move, moved, done))
        thread.start()
        try:
            wait_until(moved.copy, "the transfers to be under way")
            time_commands(timing)
            assert thread.is_alive(), "a transfer failed"
        finally:
            done.set()
            thread.join()
        report.at_most(f"A command during {name} / without", timing.median / usual.median, 3, "x")


def _pipe(first: list[str | Path], second: list[str | Path]) -> None:
    with subprocess.Popen(first, stdout=subprocess.PIPE) as writer:
        subprocess.run(second, stdin=writer.stdout, stdout=subprocess.DEVNULL, check=True)
    assert writer.returncode == 0


def _run_small_files(report: Report, rounds: int, mover: Mover) -> None:
    tree = mover.directory / "tree"
    for number in range(SMALL_FILES):
        (tree / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (tree / str(number // 100) / str(number)).write_bytes(os.urandom(1000))

    def upload(to: str = "/tmp/copy") -> None:
        _pipe(["tar", "-cC", tree, "."], mover.argv(f"files/archive?path={to}", "-T", "-"))

    def download() -> None:
        into = tempfile.mkdtemp(dir=mover.directory)
        _pipe(mover.argv("files/archive?path=/tmp/tree"), ["tar", "-xC", into])

    def inside() -> None:
        mover.sandbox.output("mkdir /tmp/copy && tar -cC /tmp/tree . | tar -xC /tmp/copy")

    upload("/tmp/tree")
    moves: dict[str, Callable[[], object]] = {
        f"{SMALL_FILES} files of 1 kB, up": upload,
        "The same, down": download,
        "The same with tar inside": inside,
    }
    up, down, by_tar = _time_in_turns(report, rounds, mover, moves)
    report.at_most("Small files up / tar inside", up / by_tar, 3, "x")
    report.at_most("Small files down / tar inside", down / by_tar, 3, "x")


def run(report: Report, rounds: int) -> None:
    rounds = (rounds + 1) // 2
    with (
        report.server(0) as server,
        server.create() as sandbox,
        tempfile.TemporaryDirectory() as directory,
    ):
        accelerator = sandbox.get()["isolation"]["accelerator"]
        mover = Mover(sandbox, Path(directory), (16 if accelerator == "tcg" else 128) * MIB)
        if report.runtime == "container":
            with _loopback(mover) as fetch:
                rates = _time_bulk(report, rounds, mover, {"curl over loopback": fetch})
            _judge_bulk(report, rates, "curl's", [0.5, 0.5, 0.5, 0.25])
        else:
            with bare_port(accelerator) as port:
                baselines: dict[str, Callable[[], object]] = {
                    "A bare virtio-serial port, in": lambda: port.upload(mover.size),
                    "A bare virtio-serial port, out": lambda: port.download(mover.size),
                }
                rates = _time_bulk(report, rounds, mover, baselines)
            _judge_bulk(report, rates, "a bare port's", [0.7] * 4)
            _time_floors(report, rounds, mover)
        _run_command_beside(report, rounds, mover)
        _run_small_files(report, rounds, mover)

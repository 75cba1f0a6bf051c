"""A kernel as the server sees it: a process group, with pipes for its output and a socket.

On the socket it takes an order, and answers with lines of JSON: "begun" once it can be
interrupted, then results and errors, and last "done".
"""

import codecs
import contextlib
import fcntl
import json
import os
import queue
import select
import signal
import socket
import threading
import time
from collections.abc import Generator
from datetime import UTC, datetime
from typing import Any

from berth_interpreter.languages import Language, Nursery, Order

__all__ = ["Event", "Kernel", "Order", "error_event"]

Event = dict[str, Any]

EVENTS_WAITING_MAX = 64
INTERRUPT_INTERVAL = 1.0


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {
        "type": "error",
        "name": name,
        "value": value,
        "traceback": traceback or f"{name}: {value}",
    }


class Output:
    def __init__(self, name: str) -> None:
        self.name = name
        self.fd, self.far_end = os.pipe()
        os.set_blocking(self.fd, False)
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.has_ended = False

    def take(self) -> Event | None:
        """All that the pipe holds."""
        try:
            data = os.read(self.fd, fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ))
        except BlockingIOError:
            return None
        self.has_ended = not data
        if text := self.decoder.decode(data, self.has_ended):
            return {"type": self.name, "text": text, "timestamp": datetime.now(UTC).isoformat()}
        return None


class Kernel:
    def __init__(self, language: Language, nursery: Nursery) -> None:
        self.language = language
        self.count = 0
        self.identity = ""
        self.variables: dict[str, str] = {}
        self.has_ended = False
        self.is_end_known = False
        self.events: queue.Queue[Event] = queue.Queue(EVENTS_WAITING_MAX)
        self.is_listened_to = False

        self.control, far_end = socket.socketpair()
        self.outputs = [Output("stdout"), Output("stderr")]
        try:
            fds = [far_end.fileno(), *(output.far_end for output in self.outputs)]
            self.pid = language.start(nursery, fds)
        finally:
            far_end.close()
            for output in self.outputs:
                os.close(output.far_end)
        threading.Thread(target=self.pump, daemon=True).start()

    def emit(self, event: Event | None) -> None:
        """Output between executions is dropped, so that no background job ever waits."""
        if event and self.is_listened_to:
            self.events.put(event)

    def pump(self) -> None:
        pending = bytearray()
        while True:
            poller = select.poll()
            poller.register(self.control, select.POLLIN)
            for output in self.outputs:
                if not output.has_ended:
                    poller.register(output.fd, select.POLLIN)
            has_message = self.control.fileno() in dict(poller.poll())
            try:
                data = self.control.recv(1 << 20) if has_message else b""
            except ConnectionError:
                data = b""
            # What was printed before a message goes before it.
            for output in self.outputs:
                self.emit(output.take())
            if has_message and not data:
                break
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    with contextlib.suppress(ValueError):
                        self.emit(json.loads(line))
        self.has_ended = True
        self.control.close()
        for output in self.outputs:
            os.close(output.fd)
        self.emit({"type": "died"})

    def send_signal(self, number: int) -> None:
        if not self.has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def end(self) -> None:
        self.is_end_known = True
        self.send_signal(signal.SIGKILL)
        self.has_ended = True

    def has_died_unnoticed(self) -> bool:
        return self.has_ended and not self.is_end_known

    def obituary(self) -> Event:
        cause = (
            "the context was restarted or removed"
            if self.is_end_known
            else "the kernel exited or was killed, for lack of memory or for ignoring an interrupt"
        )
        self.is_end_known = True
        return error_event("KernelDied", f"{cause}; its variables are gone")

    def next_event(self, patience: float) -> Event | None:
        try:
            return self.events.get(timeout=patience)
        except queue.Empty:
            return {"type": "died"} if self.has_ended else None

    def interrupt(self, has_begun: bool) -> None:
        """Returns when the code has stopped."""
        due = 0.0
        sent = 0
        while True:
            if has_begun and time.monotonic() >= due:
                is_overdue = sent * INTERRUPT_INTERVAL >= self.language.grace
                self.send_signal(signal.SIGKILL if is_overdue else signal.SIGINT)
                due = time.monotonic() + INTERRUPT_INTERVAL
                sent += 1
            kind = (self.next_event(INTERRUPT_INTERVAL) or {}).get("type")
            if kind in ("done", "died"):
                return
            has_begun |= kind == "begun"

    def run(self, order: Order, patience: float) -> Generator[Event | None, None, None]:
        has_begun = False
        self.events = queue.Queue(EVENTS_WAITING_MAX)
        self.is_listened_to = True
        try:
            with contextlib.suppress(OSError):
                self.control.sendall(self.language.encode(order))
            while (event := self.next_event(patience)) not in ({"type": "done"}, {"type": "died"}):
                if event == {"type": "begun"}:
                    has_begun = True
                    continue
                try:
                    yield event
                except GeneratorExit:
                    self.interrupt(has_begun)
                    raise
        finally:
            self.is_listened_to = False
            while not self.events.empty():
                self.events.get()
        if event == {"type": "died"}:
            yield self.obituary()

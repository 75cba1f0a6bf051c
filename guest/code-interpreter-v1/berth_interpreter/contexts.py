"""Contexts: each runs one piece of code at a time, in a kernel that it starts when it needs one."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Generator
from pathlib import Path

from berth_interpreter.kernel import Event, Kernel, Order, error_event
from berth_interpreter.languages import ALIASES, LANGUAGES, CompileError, Nursery

CONTEXTS_MAX = 256
GLANCE = 0.2
KEEP_ALIVE = 5.0

Events = Generator[Event, None, None]


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def sandbox_identity() -> str:
    """A clone and a fork each get their own."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()


class Context:
    def __init__(self, language: str, cwd: str, nursery: Nursery) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.nursery = nursery
        self.turn = threading.Lock()
        self.kernel: Kernel | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def end_kernel(self) -> None:
        if self.kernel:
            self.kernel.end()

    def live_kernel(self) -> Kernel:
        if not self.kernel or self.kernel.has_ended:
            self.kernel = Kernel(LANGUAGES[self.language], self.nursery)
        return self.kernel

    def warm_up(self) -> None:
        """So that the snapshot has a kernel that has been through its loop."""
        for event in self.execute("", {}, {}, lambda: False):
            if event["type"] in ("stderr", "error"):
                print(event, flush=True)
        self.live_kernel().count = 0

    def order_for(self, kernel: Kernel, code: str, lasting: dict[str, str]) -> Order:
        identity = sandbox_identity() + lasting.get("E2B_SANDBOX_ID", "")
        order = Order(
            code=kernel.language.compile(code),
            count=kernel.count,
            cwd=None if kernel.identity else self.cwd,
            reseed=identity != kernel.identity,
            # Only what has changed, so that the code's own changes last.
            lasting=dict(lasting.items() - kernel.variables.items()),
        )
        kernel.identity = identity
        kernel.variables |= lasting
        return order

    def run(
        self, code: str, lasting: dict[str, str], passing: dict[str, str]
    ) -> Generator[Event | None, None, None]:
        """Gives None after each quiet moment."""
        while not self.turn.acquire(timeout=GLANCE):
            yield None
        try:
            if self.kernel and self.kernel.has_died_unnoticed():
                yield self.kernel.obituary()
                return
            kernel = self.live_kernel()
            kernel.count += 1
            yield {"type": "number_of_executions", "execution_count": kernel.count}
            order = self.order_for(kernel, code, lasting)
            order.passing = passing
            yield from kernel.run(order, GLANCE)
        except CompileError as failure:
            yield error_event("SyntaxError", str(failure).partition("\n")[0], str(failure))
        except OSError as failure:
            yield error_event("KernelError", f"the kernel cannot start: {failure}")
        finally:
            self.turn.release()

    def execute(
        self,
        code: str,
        lasting: dict[str, str],
        passing: dict[str, str],
        is_abandoned: Callable[[], bool],
    ) -> Events:
        """Closing it early interrupts the code."""
        events = self.run(code, lasting, passing)
        last_sent = time.monotonic()
        try:
            for event in events:
                if is_abandoned():
                    return
                if event or time.monotonic() - last_sent >= KEEP_ALIVE:
                    yield event or {"type": "keepalive"}
                    last_sent = time.monotonic()
        finally:
            events.close()


def canonical(language: str) -> str:
    name = ALIASES.get(language.lower(), language.lower())
    if name not in LANGUAGES:
        offered = ", ".join(LANGUAGES)
        raise Refusal(400, f"Berth's code interpreter does not have {language}; it has {offered}")
    return name


class Contexts:
    def __init__(self, nursery: socket.socket) -> None:
        self.nursery = Nursery(nursery)
        self.lock = threading.RLock()
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    def all(self) -> list[Context]:
        with self.lock:
            return list(self.by_id.values())

    def find(self, context_id: str) -> Context:
        if context := self.by_id.get(context_id):
            return context
        raise Refusal(404, f"there is no context {context_id}")

    def create(self, language: str, cwd: str) -> Context:
        context = Context(canonical(language), cwd, self.nursery)
        with self.lock:
            if len(self.by_id) >= CONTEXTS_MAX:
                raise Refusal(429, f"a sandbox has at most {CONTEXTS_MAX} contexts; remove some")
            self.by_id[context.id] = context
        return context

    def default(self, language: str, cwd: str) -> Context:
        name = canonical(language)
        with self.lock:
            if name not in self.defaults or self.defaults[name].id not in self.by_id:
                self.defaults[name] = self.create(name, cwd)
            return self.defaults[name]

    def remove(self, context_id: str) -> None:
        with self.lock:
            self.find(context_id).end_kernel()
            del self.by_id[context_id]

"""The kernel for Python: IPython, with its results and errors sent to the server."""

import contextlib
import gc
import json
import os
import random
import signal
import site
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterator
from importlib import invalidate_caches
from types import FrameType
from typing import Any

import numpy as np
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from berth_interpreter import results
from berth_interpreter.kernel import Event, error_event
from berth_interpreter.languages import Order

# What these load and cache, every kernel starts with.
WARM_UP = (
    "import io, matplotlib.pyplot as plt, numpy as np, pandas as pd",
    "frame = pd.read_csv(io.StringIO('a,b\\n1,x\\n2,y')); frame.describe()",
    "frame.groupby('b').sum()",
    "frame.plot(title='t'); plt.show()",
    "1 / 0",
)


class Link:
    def __init__(self) -> None:
        self.control: socket.socket | None = None
        self.lock = threading.Lock()
        self.is_interruptible = False

    def send(self, event: Event) -> None:
        line = json.dumps(event).encode() + b"\n"
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        # Half a line would spoil the next one too. The server repeats its interrupt.
        with self.lock, self.interruptible(False):
            if self.control:
                self.control.sendall(line)

    @contextlib.contextmanager
    def interruptible(self, wanted: bool) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before, self.is_interruptible = self.is_interruptible, wanted
        try:
            yield
        finally:
            self.is_interruptible = before

    def on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.is_interruptible:
            raise KeyboardInterrupt

    def disown(self) -> None:
        """A child that kept the socket would hide the kernel's death."""
        self.lock = threading.Lock()
        if self.control:
            self.control.close()
        self.control = None


link = Link()


class Hook(DisplayHook):  # type: ignore[misc]
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        link.send(results.event_of(format_dict, is_main=True))


class Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: dict[str, Any], *args: object, **options: object) -> None:
        link.send(results.event_of(data, is_main=False))

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(InteractiveShell):  # type: ignore[misc]
    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> None:
        raise SystemExit

    def system(self, command: str) -> None:
        sys.stdout.flush()
        argv = ["/bin/bash", "-c", self.var_expand(command, depth=1)]
        self.user_ns["_exit_code"] = subprocess.call(argv)

    def _showtraceback(self, kind: type, value: BaseException, lines: list[str]) -> None:
        link.send(error_event(kind.__name__, str(value), "\n".join(lines)))

    def show_usage_error(self, error: BaseException) -> None:
        link.send(error_event("UsageError", str(error)))


def preload() -> None:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    config.InteractiveShell.display_page = True
    shell = Shell.instance(config=config, displayhook_class=Hook, display_pub_class=Publisher)
    shell.enable_matplotlib("inline")
    results.install(shell)
    for cell in WARM_UP:
        shell.run_cell(cell, store_history=True)
    shell.reset()
    # The collector would touch, and so copy, every page that the kernels share.
    gc.collect()
    gc.freeze()


def reseed() -> None:
    random.seed()
    np.random.seed()
    ssl.RAND_add(os.urandom(32), 32.0)


@contextlib.contextmanager
def variables(passing: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in passing}
    os.environ.update(passing)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def run(order: Order) -> None:
    shell = Shell.instance()
    if order.reseed:
        reseed()
    if order.cwd:
        os.chdir(order.cwd)
    os.environ.update(order.lasting)
    # A package may have been installed since the last cell.
    invalidate_caches()
    shell.execution_count = order.count
    link.send({"type": "begun"})
    with variables(order.passing), link.interruptible(True):
        shell.run_cell(order.code, store_history=True)


def serve(control: socket.socket) -> None:
    link.control = control
    os.register_at_fork(after_in_child=link.disown)
    signal.signal(signal.SIGINT, link.on_interrupt)
    sys.path[:0] = [""]
    sys.path.append(site.getusersitepackages())
    sys.stdout, sys.stderr = (
        os.fdopen(fd, "w", buffering=1, errors="backslashreplace", closefd=False) for fd in (1, 2)
    )
    # Not through makefile, which would put off a child's closing of the socket.
    with open(control.fileno(), "rb", closefd=False) as orders:
        for line in orders:
            try:
                run(Order(**json.loads(line)))
            except BaseException as failure:
                link.send(error_event(type(failure).__name__, str(failure)))
            link.send({"type": "done"})

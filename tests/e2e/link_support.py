"""Reaches the link between a server and a guest from outside."""

import contextlib
import os
import signal
import socket
from pathlib import Path

from harness import host, wait_until
from harness.isolation import checked, libc

SYS_PIDFD_GETFD = 438


@contextlib.contextmanager
def stopped(pid):
    def all_threads_stopped():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            tasks = Path(f"/proc/{pid}/task").iterdir()
            return all(host.status(int(task.name))["State"][0] == "T" for task in tasks)

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(all_threads_stopped, f"process {pid} to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def copy_link_end(pid):
    """A stopped process's end of the connected link, or None between two connections."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as process:
        for fd, name in host.descriptors(pid).items():
            if not name.startswith("socket:"):
                continue
            copy = checked(libc.syscall(SYS_PIDFD_GETFD, process.fileno(), fd, 0), "copy a socket")
            with socket.socket(fileno=copy) as end, contextlib.suppress(OSError):
                if any(
                    str(name).endswith("/link") for name in (end.getsockname(), end.getpeername())
                ):
                    return socket.socket(fileno=end.detach())
    return None


def shut_link(server_pid):
    """Ends the connection to a server's only guest."""
    with stopped(server_pid), copy_link_end(server_pid) as end:
        end.shutdown(socket.SHUT_RDWR)

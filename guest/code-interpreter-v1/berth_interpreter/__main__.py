"""The nursery: it loads the libraries once, and forks the server and each Python kernel."""

import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

from berth_interpreter import python_kernel, server


def fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def become_kernel(requests: socket.socket, fds: list[int]) -> None:
    control, stdout, stderr = fds
    requests.close()
    os.setsid()
    for fd, place in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, place)
        os.close(fd)
    os.set_inheritable(control, False)
    python_kernel.serve(socket.socket(fileno=control))


def become_server(other_end: socket.socket, requests: socket.socket) -> None:
    other_end.close()
    server.serve(requests)


def keep_one_server() -> None:
    """Returns when it has died."""
    requests, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with requests:
        with far_end:
            fork(partial(become_server, requests, far_end))
        while fds := socket.recv_fds(requests, 1, 3)[1]:
            pid = fork(partial(become_kernel, requests, fds))
            for fd in fds:
                os.close(fd)
            requests.send(str(pid).encode())


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Fails if another interpreter has the port.
    socket.create_server(server.ADDRESS).close()
    python_kernel.preload()
    while True:
        keep_one_server()
        time.sleep(0.2)
        print("the interpreter's server has died, and starts again", file=sys.stderr, flush=True)


main()

"""What the tests of containers share. They start servers of their own, whatever the runtime."""

from collections.abc import Callable
from pathlib import Path

from harness import Sandbox, Server, host, wait_until

CONTAINERS = ("--pool", "0", "--enable-runtime", "container", "--default-runtime", "container")


def jail_of(server: Server, sandbox: Sandbox) -> host.Jail:
    name = sandbox.output(["hostname"])
    (jail,) = (
        jail
        for jail in server.jails()
        if jail.leader and Path(f"/proc/{jail.leader}/root/etc/hostname").read_text() == f"{name}\n"
    )
    return jail


def run_unwatched(
    server: Server, sandbox: Sandbox, script: str, prepare: Callable[[], None] = lambda: None
) -> int:
    """Gives the script's status. The server is down during `prepare` and the script."""
    shared = Path(f"/proc/{jail_of(server, sandbox).leader}/root/dev/shm")
    done = shared / "done"
    _, stream = sandbox.start(
        f"until [ -e /dev/shm/go ]; do sleep 0.05; done; ({script}); echo $? >/dev/shm/done"
    )
    stream.close()
    server.kill()
    prepare()
    (shared / "go").touch()
    status = wait_until(lambda: done.exists() and done.read_text(), "the script to end")
    server.start()
    return int(status)

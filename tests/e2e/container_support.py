"""What the tests of containers share. They start servers of their own, whatever the runtime."""

from pathlib import Path

from harness import Sandbox, Server, host

CONTAINERS = ("--pool", "0", "--enable-runtime", "container", "--default-runtime", "container")


def jail_of(server: Server, sandbox: Sandbox) -> host.Jail:
    name = sandbox.output(["hostname"])
    (jail,) = (
        jail
        for jail in server.jails()
        if jail.leader and Path(f"/proc/{jail.leader}/root/etc/hostname").read_text() == f"{name}\n"
    )
    return jail

"""A server outside the nodes that can tell when a sandbox ran in two places."""

import contextlib
import itertools
import socketserver
import time
from dataclasses import dataclass
from pathlib import Path

from egress_support import policy

from harness import Sandbox, host, wait_until
from harness.cluster import OUTSIDE, Node

POLICY = policy(OUTSIDE)
_BEACON = """
answer='echo "$0"; while read -r -t 5 question; do echo "$question"; done'
while :; do busybox nc "$1" "$2" -e sh -c "$answer" "$0"; sleep 0.2; done 2> /dev/null
"""


@dataclass
class Visit:
    """One connection. Its guest ran at or before `since`, and again at or after `until`.

    A slow witness thus sees less than there was, and never more.
    """

    sandbox_id: str
    address: str
    since: float
    until: float = 0


class _Questions(socketserver.StreamRequestHandler):
    server: "Witness"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            name = self.rfile.readline().decode().strip()
            visit = Visit(name, self.client_address[0], time.monotonic())
            self.server.visits.append(visit)
            while True:
                asked = time.monotonic()
                self.wfile.write(b"there?\n")
                if not self.rfile.readline():
                    return
                visit.until = asked
                time.sleep(0.1)


class Witness(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self) -> None:
        super().__init__((OUTSIDE, 0), _Questions)
        self.visits: list[Visit] = []

    def watch(self, sandbox: Sandbox) -> None:
        """The sandbox needs POLICY and BusyBox."""
        beacon = ["sh", "-c", _BEACON, sandbox.id, *map(str, self.server_address)]
        sandbox.start(beacon, timeout="1h")[1].close()

    def await_sight(self, sandbox: Sandbox, node: Node) -> None:
        """Until it has run there after this call began."""
        now, wanted = time.monotonic(), (sandbox.id, node.outer_address)
        wait_until(
            lambda: any((v.sandbox_id, v.address) == wanted and v.until > now for v in self.visits),
            f"the witness to see it on {node.name}",
        )

    def seen_twice(self) -> set[str]:
        """The sandboxes that two nodes ran at one time."""
        return {
            one.sandbox_id
            for one, other in itertools.combinations(list(self.visits), 2)
            if one.sandbox_id == other.sandbox_id
            and one.address != other.address
            and max(one.since, other.since) < min(one.until, other.until)
        }

    def last_seen(self, sandbox: Sandbox, node: Node) -> float:
        wanted = (sandbox.id, node.outer_address)
        return max(v.until for v in self.visits if (v.sandbox_id, v.address) == wanted)

    def first_seen(self, sandbox: Sandbox, node: Node) -> float:
        wanted = (sandbox.id, node.outer_address)
        return min(v.since for v in self.visits if (v.sandbox_id, v.address) == wanted)


def is_frozen(jail: host.Jail) -> bool:
    """As the kernel has it: a container's cgroup, or each thread of a VMM."""
    if "tree" in jail.cgroups:
        return "frozen 1" in (jail.cgroups["tree"] / "cgroup.events").read_text()
    threads = Path(f"/proc/{jail.leader}/task").iterdir()
    return all(host.status(int(thread.name))["State"][0] == "T" for thread in threads)


def fence_pid(node: Node) -> int:
    (pid,) = (pid for pid in host.children(node.pid) if host.status(pid)["Name"] == "berth-fence")
    return pid

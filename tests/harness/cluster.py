"""Nodes on a real PostgreSQL and a real S3 server, each in a network namespace of its own.

Two bridges in the harness's namespace join them, and no route leads further. The inner one carries
the database, the bucket and the nodes' own traffic. The outer one carries clients and egress.
"""

import contextlib
import functools
import itertools
import os
import secrets
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from harness import host
from harness.client import Client, Json, Response
from harness.internet import ip
from harness.isolation import CLONE_NEWNET, checked, isolate, libc
from harness.postgres import Postgres
from harness.s3 import S3
from harness.sandbox import TEMPLATE, Sandbox
from harness.server import Server
from harness.stream import EventStream
from harness.wait import TIMEOUT, scaled_duration, wait_until

# The outer addresses are for documentation, which the gateway takes for public ones.
SUBNETS = {"inner": "10.77.0", "outer": "198.51.100"}
INSIDE, OUTSIDE = (f"{subnet}.1" for subnet in SUBNETS.values())  # the harness's own
API_PORT, NODE_PORT = 8080, 8070
# No load makes a node miss it.
LONG_LEASE = scaled_duration(120)
NODES = "/admin/api/v1/nodes"

_host_numbers = itertools.cycle(range(2, 255))
_port_offsets = itertools.count()


@functools.cache
def _make_bridges() -> None:
    isolate()
    for name, subnet in SUBNETS.items():
        ip(
            # Without an address of its own, a bridge changes it as nodes come and go.
            f"link add name {name} address 02:00:00:00:00:01 type bridge",
            f"address add {subnet}.1/24 dev {name}",
            f"link set {name} up",
        )


class Backends:
    """A PostgreSQL and an S3 server for any number of clusters. Running once made.

    Servers in the harness's own namespace reach them too.
    """

    def __init__(self) -> None:
        _make_bridges()
        offset = next(_port_offsets)
        with contextlib.ExitStack() as stack:
            postgres = Postgres(INSIDE, 15432 + offset, max_connections="400")
            self.postgres = stack.enter_context(postgres)
            self.s3 = stack.enter_context(S3(INSIDE, 19000 + offset))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def new_settings(self) -> dict[str, str]:
        """The variables that make servers the nodes of a new cluster.

        Those that share a network namespace each need a BERTH_NODE_LISTEN too.
        """
        key = self.s3.directory / f"{secrets.token_hex(4)}.key"
        key.touch(0o600)
        key.write_text(secrets.token_hex(32))
        return {
            "BERTH_DATABASE": self.postgres.new_database(),
            "BERTH_CLUSTER_KEY": str(key),
            "BERTH_NODE_LEASE": LONG_LEASE,
            **self.s3.environment(self.s3.new_bucket()),
        }


class Node(Server):
    """Not yet started once made. `api` asks this node, even while it is cut off."""

    def __init__(self, name: str, *flags: str, env: Mapping[str, str]) -> None:
        _make_bridges()
        self.name = name
        self._number = next(_host_numbers)
        self.inner_address, self.outer_address = (f"{s}.{self._number}" for s in SUBNETS.values())
        self._network: int | None = self._make_network()
        own = {"BERTH_NODE_NAME": name, "BERTH_NODE_LISTEN": f"{self.inner_address}:{NODE_PORT}"}
        enter = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{self._network}"]
        super().__init__("--allow-plain-http", *flags, env={**env, **own}, wrapper=enter)

    def _make_network(self) -> int:
        home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        checked(libc.unshare(CLONE_NEWNET), "make a network namespace")
        try:
            network = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            ip("link set lo up")
            for name, subnet in SUBNETS.items():
                peer = f"peer name {name}{self._number} netns /proc/{os.getpid()}/fd/{home}"
                ip(
                    f"link add name {name} type veth {peer}",
                    f"address add {subnet}.{self._number}/24 dev {name}",
                    f"link set {name} up",
                )
        finally:
            checked(libc.setns(home, CLONE_NEWNET), "return to the harness's network")
            os.close(home)
        ip(*(f"link set {name}{self._number} master {name} up" for name in SUBNETS))
        return network

    def start(self) -> Self:
        self._listen = f"{self.outer_address}:{API_PORT}"
        super().start()
        return self

    @property
    def pid(self) -> int:
        assert self.process, "the server was never started"
        return self.process.pid

    def cut_off(self) -> None:
        """From the database, the bucket and the other nodes. Packets vanish without an answer."""
        ip(f"link set inner{self._number} nomaster")

    def reconnect(self) -> None:
        ip(f"link set inner{self._number} master inner")

    def power_off(self) -> None:
        """Kills its server, launcher, fence and jails, so that none sees another end."""
        server = [self.pid, *host.children(self.pid)] if self.is_running else []
        _signal_each(server, signal.SIGSTOP)
        jailed = [pid for jail in self.jails() for pid in jail.pids]
        # An earlier server's fence is no child of this one.
        doomed = {*server, *jailed, *host.processes_using(self.state_dir)}
        _signal_each(doomed, signal.SIGKILL)
        self.kill()
        wait_until(lambda: not any(map(host.is_alive, doomed)), f"{self.name}'s processes to end")

    def destroy(self) -> None:
        if self.is_running:
            _signal_each([self.pid], signal.SIGCONT)
        try:
            super().destroy()
        finally:
            if self._network is not None:
                ip(*(f"link delete {name}{self._number}" for name in SUBNETS))
                os.close(self._network)
                self._network = None


def _signal_each(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Balancer(Client):
    """Sends each request to the next of the URLs that `targets` gives at the time."""

    def __init__(
        self, targets: Callable[[], list[str]], token: str | None = None, timeout: float = TIMEOUT
    ) -> None:
        self.token = token
        self.timeout = timeout
        self._targets = targets
        self._turns = itertools.count()
        self._clients: dict[str, Client] = {}

    def _next(self) -> Client:
        urls = self._targets()
        url = urls[next(self._turns) % len(urls)]
        return self._clients.setdefault(url, Client(url, self.token, self.timeout))

    @property
    def url(self) -> str:  # type: ignore[override]
        return self._next().url

    @property
    def address(self) -> tuple[str, int]:  # type: ignore[override]
        return self._next().address

    def close(self) -> None:
        self._clients.clear()

    def with_token(self, token: str | None) -> "Balancer":
        return Balancer(self._targets, token, self.timeout)

    def request(self, *arguments: Any, **options: Any) -> Response:
        return self._next().request(*arguments, **options)

    def stream(self, *arguments: Any, **options: Any) -> EventStream:
        return self._next().stream(*arguments, **options)


class Cluster:
    """As a context manager, it starts at the beginning and is destroyed at the end.

    `flags` and `env` go to every node. `api`, `data_plane` and `admin` go round those that run.
    """

    def __init__(
        self, backends: Backends, *flags: str, size: int = 3, env: Mapping[str, str] | None = None
    ) -> None:
        self.backends = backends
        self.flags = flags
        self.env = {**backends.new_settings(), **(env or {})}
        self.template = TEMPLATE  # for `create`
        self.nodes: list[Node] = []
        self.avoided: set[Node] = set()  # as by a load balancer, once /readyz fails
        self.data_plane = Balancer(lambda: [n.api.url for n in self.nodes if self._serves(n)])
        self.api: Client
        self.admin: Client
        for _ in range(size):
            self.add_node()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.destroy()
            raise

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def _serves(self, node: Node) -> bool:
        return node.is_running and bool(node.variables) and node not in self.avoided

    def add_node(self, *flags: str, env: Mapping[str, str] | None = None) -> Node:
        """One that has yet to be started."""
        name = f"node{len(self.nodes) + 1}"
        self.nodes.append(Node(name, *self.flags, *flags, env={**self.env, **(env or {})}))
        return self.nodes[-1]

    def start(self) -> Self:
        """Starts those that do not run, all at once."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.start, [node for node in self.nodes if not node.is_running]))
        self.api = self.data_plane.with_token(self.nodes[0].api.token)
        self.admin = self.data_plane.with_token(self.nodes[0].log_in().token)
        return self

    def destroy(self) -> None:
        """Runs `berth destroy` on each node, and requires that nothing is left."""
        with ThreadPoolExecutor() as pool:
            for ending in [pool.submit(node.destroy) for node in self.nodes]:
                ending.result()

    @property
    def log(self) -> str:
        return "".join(f"--- {node.name}\n{node.log}" for node in self.nodes)

    def sql(self, query: str) -> list[list[str]]:
        return self.backends.postgres.sql(query, self.env["BERTH_DATABASE"])

    def create(self, **fields: Json) -> Sandbox:
        usual = {} if "snapshot" in fields else {"template": self.template}
        return Sandbox.create(self.api, self.data_plane, **{**usual, **fields})

    def sandbox(self, sandbox_id: str) -> Sandbox:
        return Sandbox(self.api, self.data_plane, sandbox_id)

    def node_of(self, sandbox: Sandbox) -> Node:
        name = sandbox.get()["node"]
        return next(node for node in self.nodes if node.name == name)

    def others(self, *nodes: Node) -> list[Node]:
        return [node for node in self.nodes if node not in nodes]

    def view(self, node: Node) -> Json:
        """Its entry in the list of nodes, if it has one."""
        listed = self.admin.get(NODES).expect(200)
        return next((each for each in listed if each["name"] == node.name), None)

    def tell(self, node: Node, verb: str) -> Json:
        """`verb` is cordon, uncordon, drain or undrain."""
        return self.admin.post(f"{NODES}/{self.view(node)['id']}:{verb}").expect(200)

    @contextlib.contextmanager
    def only(self, node: Node) -> Iterator[None]:
        """Cordons the other ready nodes meanwhile."""
        ready = [each for each in self.others(node) if self.view(each)["state"] == "ready"]
        for each in ready:
            self.tell(each, "cordon")
        try:
            yield
        finally:
            for each in ready:
                self.tell(each, "uncordon")

    def create_on(self, node: Node, **fields: Json) -> Sandbox:
        with self.only(node):
            return self.create(**fields)

"""A Server that is one node of three, so that the ordinary suite can run over a cluster."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from harness.cluster import NODES, Backends, Balancer
from harness.server import Server


class SpreadServer(Server):
    """`api` and `data_plane` go round all nodes, and `variables` name another than this one.

    The others are cordoned unless they `take_sandboxes`, so that a test finds its sandboxes in
    this one's state directory.
    """

    backends: Backends | None = None

    def __init__(self, *flags: str, take_sandboxes: bool = False, **options: Any) -> None:
        assert self.backends, "only with --cluster"
        env = {**self.backends.new_settings(), "BERTH_NODE_LISTEN": "127.0.0.1:0"}
        env |= options.pop("env", None) or {}
        super().__init__(*flags, env={**env, "BERTH_NODE_NAME": "first"}, **options)
        self.cold = True
        self.take_sandboxes = take_sandboxes
        self.others = [
            Server(*flags, env={**env, "BERTH_NODE_NAME": name}, cold=True)
            for name in ("second", "third")
        ]

    def start(self) -> Self:
        """Also restarts the others, if the flags have changed."""
        stale = [each for each in self.others if each.flags != self.flags or not each.is_running]
        with ThreadPoolExecutor() as pool:
            for started in [pool.submit(self._renew, each) for each in (self, *stale)]:
                started.result()
        urls = [each.api.url for each in (self, *self.others)]
        self.data_plane = Balancer(lambda: urls)
        self.api = self.data_plane.with_token(self.api.token)
        self.variables = self.others[0].variables
        if stale and not self.take_sandboxes:
            admin = self.log_in()
            for node in admin.get(NODES).expect(200):
                if node["name"] != "first":
                    admin.post(f"{NODES}/{node['id']}:cordon").expect(200)
        return self

    def _renew(self, node: Server) -> None:
        if node.is_running:
            node.stop()
        node.flags = list(self.flags)
        node._launch(node.flags)

    def destroy(self) -> None:
        try:
            super().destroy()
        finally:
            for each in self.others:
                each.destroy()

    @property
    def log(self) -> str:
        return "".join(each.log for each in self.others) + super().log

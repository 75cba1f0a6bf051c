"""Clients that keep working through a failure, and hold the cluster to what it has told them."""

import base64
import http.client
import threading
import traceback
from collections import Counter
from typing import Self

from cluster_support import snapshot_view
from lifecycle_support import fullest, shelving
from template_support import base_image, load

from harness import Json, Response, new_key, scaled, wait_until
from harness.client import TERMINAL_STATES
from harness.cluster import Balancer, Cluster

CLIENTS = 3
FILE = "/written"


class Lost(Exception):
    """An operation has failed, or a request was refused, because of the failure."""


class Load:
    """Each client takes one sandbox after another through its life, and repeats what is retryable.

    As a context manager it runs from the beginning, and checks all that it was told at the end.
    Only an error with one of the `excuses` in it may end a sandbox's life early.
    """

    def __init__(self, cluster: Cluster, *excuses: str) -> None:
        self.cluster = cluster
        self.excuses = excuses
        self.owner = cluster.nodes[0].new_organization()
        self.template = load(self.owner, base_image()).succeed().tag
        self.api = Balancer(self._targets, self.owner.token, scaled(20))
        self.operations: dict[str, str | None] = {}  # the state in which each was seen to end
        self.sandboxes: dict[str, bool] = {}  # whether it is meant to exist
        self.snapshots: dict[str, str] = {}  # what its file holds
        self.durable: set[str] = set()
        self.faults: list[str] = []
        self._lives: Counter[int] = Counter()
        self._is_ending = False
        self._threads = [threading.Thread(target=self._run, args=(n,)) for n in range(CLIENTS)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.daemon = True
            thread.start()
        try:
            self.await_progress()
            wait_until(lambda: self.durable or self.faults, "a durable snapshot")
        except BaseException:
            self._is_ending = True
            raise
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            if not kind:
                self.await_progress()
        finally:
            self._is_ending = True
        if not kind:
            for thread in self._threads:
                thread.join()
            assert not self.faults, "\n".join(self.faults)
            self._check()

    def await_progress(self) -> None:
        """Until each client has come to the end of another whole life."""
        before = self._lives.copy()
        wait_until(
            lambda: self.faults or all(self._lives[n] > before[n] for n in range(CLIENTS)),
            "the clients to get on",
            scaled(400),
        )
        assert not self.faults, "\n".join(self.faults)

    def _targets(self) -> list[str]:
        return [node.api.url for node in self.cluster.nodes if node not in self.cluster.avoided]

    def _ask(self, method: str, path: str, body: Json = None, **options: Json) -> Response:
        def attempt() -> Response | None:
            try:
                reply = self.api.request(method, path, body, **options)
            except (OSError, http.client.HTTPException):
                return None
            return None if reply.status >= 400 and reply.json["retryable"] else reply

        reply = wait_until(attempt, f"an answer to {method} {path}")
        if reply.status >= 400:
            self._excuse(f"{method} {path}", reply.json)
        return reply

    def _excuse(self, what: str, error: Json) -> None:
        assert any(excuse in str(error) for excuse in self.excuses), f"{what}: {error}"
        raise Lost

    def _ending_of(self, operation_id: str) -> Json:
        def ended() -> Json:
            operation = self._ask("GET", f"/v1/operations/{operation_id}", wait=5).json
            return operation if operation["state"] in TERMINAL_STATES else None

        return wait_until(ended, f"{operation_id} to end")

    def _operate(self, method: str, path: str, body: Json = None) -> Json:
        accepted = self._ask(method, path, body, key=new_key()).expect(202)
        self.operations[accepted["operation_id"]] = None
        operation = self._ending_of(accepted["operation_id"])
        self.operations[operation["id"]] = operation["state"]
        self.sandboxes.setdefault(operation["target_id"], True)
        if operation["state"] != "succeeded":
            self._excuse(f"{method} {path}", operation["terminal_error"])
        return operation["result"]

    def _read(self, path: str) -> str:
        return self._ask("GET", f"{path}/files/content?path={FILE}").body.decode()

    def _delete(self, sandbox_id: str) -> None:
        self._operate("DELETE", f"/v1/sandboxes/{sandbox_id}")
        self.sandboxes[sandbox_id] = False

    def _live(self) -> None:
        wanted = {"template": self.template}
        sandbox_id = self._operate("POST", "/v1/sandboxes", wanted)["sandbox_id"]
        path, text = f"/v1/sandboxes/{sandbox_id}", new_key()
        written = {"path": FILE, "data_base64": base64.b64encode(text.encode()).decode()}
        self._ask("POST", f"{path}/files:write", written)
        made = self._operate("POST", f"{path}:checkpoint", fullest(label=text))["snapshot_id"]
        self.snapshots[made] = text
        for action in ("pause", "resume", *shelving()):
            self._operate("POST", f"{path}:{action}")
        assert self._read(path) == text
        self._delete(sandbox_id)

    def _note_durable(self) -> None:
        for made in self.snapshots.keys() - self.durable:
            if self._ask("GET", f"/v1/snapshots/{made}").json["durable_at"]:
                self.durable.add(made)

    def _run(self, number: int) -> None:
        while not self._is_ending:
            try:
                self._live()
                self._lives[number] += 1
                self._note_durable()
            except Lost:
                continue
            except Exception:
                self.faults.append(traceback.format_exc())
                return

    def _check(self) -> None:
        self.excuses = ()
        for operation_id, state in self.operations.items():
            assert self._ending_of(operation_id)["state"] == state
        # No repeated create has made a second sandbox, and no deleted one has come back.
        listed = {each["id"] for each in self.api.items("/v1/sandboxes")}
        assert listed == {each for each, exists in self.sandboxes.items() if exists}
        used = self.api.get("/v1/usage").expect(200)["org"]["used"]
        assert used["sandboxes"] == len(listed)
        for each in listed:
            self._delete(each)
        for made, text in self.snapshots.items():
            if snapshot_view(self.api, made)["durable_at"]:
                clone = self._operate("POST", "/v1/sandboxes", {"snapshot": made})["sandbox_id"]
                assert self._read(f"/v1/sandboxes/{clone}") == text
                self._delete(clone)
            else:
                assert made not in self.durable
            self._ask("DELETE", f"/v1/snapshots/{made}")

"""A real `berth serve` on a state directory of its own."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import host, runtimes, shapes
from harness.client import Client, Json, new_key
from harness.isolation import isolate
from harness.sandbox import Sandbox
from harness.wait import SLOWDOWN, TIMEOUT, scaled, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
# With no memory to spare, a server is ready without having booted a shape.
NO_BOOT = ("--pool", "0", "--memory-reserve-mib", str(1 << 24))


def berth_binary() -> Path:
    return Path(os.environ.get("BERTH_BINARY", REPOSITORY / "build/berth")).resolve()


def cache_dir() -> Path:
    """Must have been built by `berth init`: the servers have no network."""
    return Path(os.environ.get("BERTH_CACHE_DIR", "/var/cache/berth")).resolve()


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, without whatever could point a child at another server or a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SPACE_", "BERTH_", "E2B_", "SUDO_"))
        and not name.lower().endswith("_proxy")
    }
    kept["BERTH_SKIP_FIRECRACKER"] = "true"
    if SLOWDOWN > 1:
        kept["BERTH_KVM_PROBE_TIME"] = f"{min(scaled(60), 3600):.0f}s"
    return {**kept, "BERTH_CACHE_DIR": str(cache_dir()), **runtimes.variables(), **(extra or {})}


def run_berth(
    *arguments: str | Path, env: Mapping[str, str] | None = None, timeout: float = TIMEOUT
) -> subprocess.CompletedProcess[str]:
    isolate()
    return subprocess.run(
        [berth_binary(), *arguments],
        env=clean_environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


class Server:
    """As a context manager, it starts at the beginning and is destroyed at the end.

    `wrapper` is a command line that ends by executing its further arguments. `flags`, `env` and
    `wrapper` may be changed between two starts.

    While there is a `shelf`, a new server gets its default shape from there if it can. A `cold`
    one never does, so that its first start is exactly a user's.
    """

    shelf: shapes.Shelf | None = None

    def __init__(
        self,
        *flags: str,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        state_dir: Path | None = None,
        cold: bool = False,
    ) -> None:
        isolate()
        self.cold = cold
        self.flags = list(flags)
        self.env = dict(env or {})
        self.wrapper = list(wrapper)
        self.scratch = Path(tempfile.mkdtemp(prefix="berth-test-")).resolve()
        self.state_dir = state_dir or self.scratch / "state"
        self.process: subprocess.Popen[bytes] | None = None
        self.variables: dict[str, str] = {}  # what `berth env` printed
        self.api: Client
        self.data_plane: Client
        self._listen = "127.0.0.1:0"
        self._log_path = self.scratch / "server.log"
        self._final_log: str | None = None

    def __enter__(self) -> "Server":
        try:
            return self.start()
        except BaseException:
            self.destroy()
            raise

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def start(self) -> "Server":
        """Returns once the server is ready. A later start takes the same port."""
        assert not self.is_running, "the server is running already"
        is_new = not self.wrapper and not (self.state_dir / "state.json").exists()
        shape = shapes.wanted_by(self.flags, list(self.env)) if is_new else None
        if self.shelf and shape and self.shelf.has(shape) and not self.cold:
            self._launch(NO_BOOT)
            self.stop()
            self._log_path.unlink()
            self.shelf.give_to(self.state_dir, shape)
        self._launch(self.flags)
        if self.shelf and shape and not self.shelf.has(shape):
            self.shelf.take_from(self.state_dir, shape)
        return self

    def _launch(self, flags: Sequence[str]) -> None:
        serve = ["serve", "--state-dir", str(self.state_dir), "--listen", self._listen]
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, berth_binary(), *serve, *flags],
                env=clean_environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.variables = self._await_variables()
        # Plain and local, also where the variables name TLS or a public URL.
        url = json.loads((self.state_dir / "server.json").read_text())["urls"][0]
        self.api = Client(url, self.variables["SPACE_API_TOKEN"])
        self.data_plane = Client(url)
        self._listen = f"127.0.0.1:{self.api.address[1]}"

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Signals the server and returns its exit status. The sandboxes stay."""
        assert self.process, "the server was never started"
        if self.is_running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        return self.process.wait(TIMEOUT)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self, number: int = signal.SIGTERM) -> None:
        self.stop(number)
        self.start()

    def destroy(self) -> None:
        """Runs `berth destroy`, and requires that nothing is left. Safe to repeat."""
        if self._final_log is not None:
            return
        jails = self.jails()
        outcome = None
        try:
            if self.state_dir.exists():
                outcome = run_berth("destroy", "--state-dir", self.state_dir, "--yes")
        finally:
            if self.process:
                self.process.kill()
                self.process.wait(TIMEOUT)
            self._final_log = self.log
        assert not outcome or outcome.returncode == 0, f"destroy failed: {outcome.stderr}"
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not host.leaks(self.state_dir, jails), "the clean-up", scaled(10))
        left = host.leaks(self.state_dir, jails)
        assert not left, f"destroy left {left}"
        shutil.rmtree(self.scratch)

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        """The server's own, which is not the child's under a wrapper that forks."""
        assert self.process, "the server was never started"
        if not self.wrapper:
            return self.process.pid
        return int(json.loads((self.state_dir / "server.json").read_text())["pid"])

    @property
    def log(self) -> str:
        if self._final_log is not None:
            return self._final_log
        return self._log_path.read_text(errors="replace") if self.process else ""

    @property
    def credentials(self) -> Json:
        """`email`, `password` and `api_key`."""
        return json.loads((self.state_dir / "credentials.json").read_text())

    def create(self, **fields: Json) -> Sandbox:
        """A running sandbox; `fields` are those of the create request."""
        return Sandbox.create(self.api, self.data_plane, **fields)

    def sandbox(self, sandbox_id: str) -> Sandbox:
        return Sandbox(self.api, self.data_plane, sandbox_id)

    def log_in(self) -> Client:
        """A client with the first administrator's login token."""
        body = {name: self.credentials[name] for name in ("email", "password")}
        session = self.api.with_token(None).post("/auth/v1/sessions", body).expect(200)
        return self.api.with_token(session["token"])

    def new_organization(self, surface: str = "native") -> Client:
        """A client with an API key of a new organization."""
        admin = self.log_in()
        name = new_key()
        org = admin.post("/admin/api/v1/orgs", {"name": name}).expect(201)
        path = f"/admin/api/v1/orgs/{org['id']}"
        user = admin.post(f"{path}/users", {"email": f"{name}@example.com"}).expect(201)
        key = {"name": "test", "allowed_surfaces": [surface], "user_id": user["id"]}
        return self.api.with_token(admin.post(f"{path}/api-keys", key).expect(201)["secret"])

    def jails(self) -> list[host.Jail]:
        return host.jails(self.state_dir)

    def vmm_pids(self) -> list[int]:
        return host.vmm_pids(self.state_dir)

    def leftovers(self, shapes: int = 1, pooled: int = 0) -> list[str]:
        """What a server without sandboxes holds beyond its pool and a snapshot for each shape."""
        stored = host.stored(self.state_dir)
        pool = stored["jails"]
        extra = [f"jail {name}" for name in pool] if len(pool) > pooled else []
        snapshots = stored["data/snapshots"]
        extra += [f"snapshot {name}" for name in snapshots] if len(snapshots) > shapes else []
        extra += [f"machine {name}" for name in stored["data/machines"] - pool]
        extra += [f"journal {name}" for name in stored["data/journals"]]
        # A disk is named after its machine or its snapshot.
        extra += [f"disk {name}" for name in stored["disks"] - pool - snapshots]
        return sorted(extra)

    def assert_no_leftovers(self, shapes: int = 1, pooled: int = 0) -> None:
        """Gives the clean-up that follows a deletion some time."""
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self.leftovers(shapes, pooled), "the clean-up", scaled(30))
        left = self.leftovers(shapes, pooled)
        assert not left, f"the server still holds {left}"

    def _await_variables(self) -> dict[str, str]:
        with subprocess.Popen(
            [berth_binary(), "env", "--state-dir", self.state_dir, "--wait"],
            env=clean_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as reader:
            try:
                wait_until(lambda: reader.poll() is not None or not self.is_running, "the server")
            finally:
                reader.kill()
            exports, complaint = reader.communicate()
        assert reader.returncode == 0, f"the server did not start: {complaint}\n{self.log}"
        return dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")

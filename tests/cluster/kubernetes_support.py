"""helm, and a real kube-apiserver with its etcd. There is no kubelet, so no pod runs."""

import contextlib
import json
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from harness import TIMEOUT, Json, clean_environment, isolate, wait_until
from harness.server import REPOSITORY

TOOLS = REPOSITORY / ".venv/kubernetes/bin"
CHART = REPOSITORY / "deploy/chart"
KIND = REPOSITORY / "deploy/kind"
CONTEXT = "test"

needs_tools = pytest.mark.skipif(
    not (TOOLS / "kube-apiserver").exists(), reason="run scripts/setup-kubernetes, with micromamba"
)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Tools:
    """They know no cluster but the one in `home`, whatever the user's own settings name."""

    def __init__(self, home: Path) -> None:
        isolate()
        self.home = home
        self.env = {
            "PATH": f"{TOOLS}:{clean_environment()['PATH']}",
            "HOME": str(home),
            "KUBECONFIG": str(home / "kubeconfig"),
        }

    def attempt(self, *words: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            words, input=text, env=self.env, capture_output=True, text=True, timeout=TIMEOUT
        )

    def run(self, *words: str | Path, text: str = "") -> str:
        done = self.attempt(*words, text=text)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def refusal(self, *words: str | Path, text: str = "") -> str:
        done = self.attempt(*words, text=text)
        assert done.returncode != 0, f"it was accepted: {done.stdout}"
        return done.stderr

    def render(self, values: Json, release: str = "berth") -> dict[str, Json]:
        """The chart's objects, by kind."""
        text = self.run("helm", "template", release, CHART, "--values=-", text=json.dumps(values))
        return {each["kind"]: each for each in yaml.safe_load_all(text) if each}

    def get(self, namespace: str, name: str) -> Json:
        return json.loads(self.run("kubectl", "get", "-n", namespace, name, "--output=json"))


@contextlib.contextmanager
def daemon(tools: Tools, name: str, **flags: object) -> Iterator[subprocess.Popen[bytes]]:
    words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
    with (
        (tools.home / f"{name}.log").open("wb") as log,
        subprocess.Popen([TOOLS / name, *words], env=tools.env, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def write_kubeconfig(home: Path, port: int, token: str) -> None:
    authority = str(home / "certificates/apiserver.crt")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": {"token": token}}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        "current-context": CONTEXT,
    }
    (home / "kubeconfig").write_text(json.dumps(config))
    (home / "kubeconfig").chmod(0o600)


@contextlib.contextmanager
def api_server(home: Path) -> Iterator[Tools]:
    tools = Tools(home)
    store_port, peer_port, port = free_ports(3)
    store = f"http://127.0.0.1:{store_port}"
    token = secrets.token_hex(16)
    (home / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
    tools.run("openssl", "genrsa", "-out", home / "accounts.key", "2048")
    write_kubeconfig(home, port, token)

    with (
        daemon(
            tools,
            "etcd",
            data_dir=home / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=f"http://127.0.0.1:{peer_port}",
            unsafe_no_fsync="true",
        ) as etcd,
        daemon(
            tools,
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",  # it would refuse a loopback address
            secure_port=port,
            cert_dir=home / "certificates",
            token_auth_file=home / "tokens.csv",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_cluster_ip_range="10.96.0.0/16",
            service_account_issuer="https://example.com",
            service_account_key_file=home / "accounts.key",
            service_account_signing_key_file=home / "accounts.key",
        ) as server,
    ):

        def is_ready() -> bool:
            for name, process in (("etcd", etcd), ("kube-apiserver", server)):
                assert process.poll() is None, (home / f"{name}.log").read_text()[-4000:]
            return tools.attempt("kubectl", "get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, "kube-apiserver")
        # No controller runs that would make it, and a pod is refused without one.
        wait_until(
            lambda: tools.attempt("kubectl", "create", "serviceaccount", "default").returncode == 0,
            "the namespace default",
        )
        yield tools

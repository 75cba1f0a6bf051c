"""Throwaway Debian systems in directories."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kvm import images

STORE = Path("/var/cache/berth-test-packages")
ENTER = Path(__file__).with_name("enter.sh")
AUTHORITIES = Path("/usr/local/share/ca-certificates")
VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
}
APT_INSTALL = "apt-get install -q -y --no-install-recommends"


@dataclass(frozen=True)
class Root:
    path: Path
    suite: str

    def __truediv__(self, inside: str) -> Path:
        return self.path / inside.lstrip("/")

    def run(self, script: str, status: int = 0) -> str:
        """With this host's network, for apt and npm, but none of its devices or cgroups."""
        return self._enter([], "plain", script, status)

    def run_offline(self, script: str) -> str:
        """With what sandboxes need of this host, and only loopback."""
        return self._enter(["--net"], "host", script, 0)

    def copy_to(self, path: Path) -> "Root":
        images.run("cp", "-a", "--reflink=auto", self.path, path)
        return Root(path, self.suite)

    def offer_qemu(self) -> None:
        """The step that the manual gives for Debian 12."""
        if self.suite == "bookworm":
            self.run(f"""
                mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -1)
                echo "deb $mirror bookworm-backports main" >/etc/apt/sources.list.d/backports.list
                apt-get update
                {APT_INSTALL} -t bookworm-backports qemu-system-x86""")

    def _enter(self, namespaces: list[str], mode: str, script: str, status: int) -> str:
        proxies = {name: value for name, value in os.environ.items() if name.endswith("_proxy")}
        unshare = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child", *namespaces]
        done = subprocess.run(
            [*unshare, "sh", ENTER, self.path, mode, "bash", "-ec", script],
            env={**proxies, **VARIABLES},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == status, f"{script}\n{done.stdout[-6000:]}"
        return done.stdout


def clean_root(suite: str) -> Root:
    """The essential packages and apt. It is shared, so change only a copy."""

    def build(scratch: Path, result: Path) -> None:
        options = ("--variant=apt", "--dpkgopt=force-unsafe-io")
        images.bootstrap(scratch, suite, *options).rename(result)
        shutil.copy("/etc/resolv.conf", result / "etc")
        if AUTHORITIES.exists():
            shutil.copytree(AUTHORITIES, Root(result, suite) / str(AUTHORITIES))

    return Root(images.stored(f"clean-{suite}", suite, build, STORE), suite)


def workstation(suite: str) -> Root:
    """It starts with git and make, and keeps what `make` installs and compiles from run to run."""

    def build(_: Path, result: Path) -> None:
        root = clean_root(suite).copy_to(result)
        root.run(f"apt-get update && {APT_INSTALL} ccache git make")

    return Root(images.stored(f"workstation-{suite}", suite, build, STORE), suite)


def run_first_sandbox(root: Root) -> None:
    """With COLD=1 the root builds the guest's image itself, and otherwise gets this host's."""
    cache = root / "/var/cache/berth"
    shutil.rmtree(cache, ignore_errors=True)
    if os.environ.get("COLD"):
        root.run("berth init --skip-firecracker")
    else:
        images.copy_cache(cache)
    said = root.run_offline("""
        trap 'berth destroy --yes' EXIT
        berth run --runtime qemu -- sh -c 'echo $((6 * 7)) on $(uname -r)'""")
    (kernel,) = re.findall(r"^42 on (\S+)$", said, re.MULTILINE)
    assert "cloud" in kernel, "the guest should have Debian's cloud kernel"

"""Builds Berth once in each release of Debian, from a clone that is then deleted."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from kvm import images

from . import roots
from .roots import Root

SUITES = ("bookworm", "trixie")
CLONE = "/root/berth"


@dataclass(frozen=True)
class Package:
    path: Path
    version: str  # what `berth --version` must print


@dataclass(frozen=True)
class Build:
    workstation: Root  # where `make install` has run
    package: Package
    upgrade: Package  # one commit later
    upgrade_log: str


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        item.add_marker(pytest.mark.timeout(3600))


def clone_into(root: Root) -> None:
    """With the changes that are not committed yet."""
    clone = root / CLONE
    shutil.rmtree(clone, ignore_errors=True)
    git = ["git", "-c", "safe.directory=*", "-C", str(images.REPOSITORY)]
    images.run(*git, "clone", "--no-hardlinks", images.REPOSITORY, clone)
    listing = [*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, text=True).split("\0")[:-1]:
        (clone / name).unlink(missing_ok=True)
        if (images.REPOSITORY / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(images.REPOSITORY / name, clone / name)


def take_package(root: Root, place: Path) -> Package:
    (made,) = (root / CLONE).glob("build/berth_*.deb")
    version = root.run(f"{CLONE}/build/berth --version")
    assert f"({root.run(f'{CLONE}/scripts/revision').strip()})" in version
    return Package(Path(shutil.move(made, place)), version)


@pytest.fixture(scope="session")
def scratch() -> Iterator[Path]:
    images.open_store(roots.STORE)
    with tempfile.TemporaryDirectory(prefix="run-", dir=roots.STORE) as directory:
        yield Path(directory)


@pytest.fixture(scope="session", params=SUITES)
def build(request: pytest.FixtureRequest, scratch: Path) -> Build:
    root = roots.workstation(request.param)
    root.run("rm -rf /etc/berth /usr/local/bin/berth /var/lib/berth; apt-get update")
    clone_into(root)
    root.run(f"make -C {CLONE} install deb")
    package = take_package(root, scratch)
    log = root.run(f"""
        cd {CLONE}
        git -c user.name=Test -c user.email=test@example.com commit -qam Later --allow-empty
        make deb""")
    upgrade = take_package(root, scratch)
    shutil.rmtree(root / CLONE)
    return Build(root, package, upgrade, log)

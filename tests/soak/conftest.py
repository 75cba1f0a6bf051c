"""Gives each load a server of its own, and prints what the loads have measured."""

import contextlib
import math
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("counts", "mixed_work", "patient", "rig")

from enclosure import MEMORY_MIB, Enclosure  # noqa: E402
from rig import Rig  # noqa: E402

from harness import NO_RUNTIME_CHOSEN, Server, run_berth  # noqa: E402

CONTAINERS = ("--enable-runtime", "container")
LOG_LINES = 40
reports = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--scale", type=float, default=1, help="multiplies each load's count or time")
    parser.addoption("--seed", type=int, default=1, help="picks the steps of the mixed work")


def pytest_configure(config: pytest.Config) -> None:
    if not 0 < config.getoption("scale") <= 1:
        raise pytest.UsageError("--scale must be above 0 and at most 1")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def pytest_terminal_summary(terminalreporter, config: pytest.Config) -> None:
    if lines := config.stash.get(reports, []):
        version = run_berth("--version").stdout.strip()
        terminalreporter.section(f"{version}, at scale {config.getoption('scale'):g}")
        terminalreporter.write_line("\n".join(lines))


def show_log(server: Server) -> None:
    """Its end, without the requests, which pytest prints beside a failure."""
    lines = [line for line in server.log.splitlines() if " info: request " not in line]
    print(*lines[-LOG_LINES:], sep="\n")


@pytest.fixture
def sized(pytestconfig: pytest.Config) -> Callable[[int], int]:
    """A load's count at this run's scale."""
    return lambda count: math.ceil(count * pytestconfig.getoption("scale"))


@pytest.fixture(scope="session")
def homes() -> Iterator[dict[str, Path]]:
    """On cgroup v2, ours hands its controllers down only while some server has a jail in it."""
    flags = (*CONTAINERS, "--default-runtime", "container", "--pool", "0")
    with Server(*flags, env=NO_RUNTIME_CHOSEN, cold=True) as holder, holder.create():
        yield {name: path.parent for name, path in holder.jails()[0].cgroups.items()}


@pytest.fixture
def make_rig(homes, pytestconfig: pytest.Config) -> Iterator[Callable[..., Rig]]:
    with contextlib.ExitStack() as stack:

        def make(memory_mib: int = MEMORY_MIB) -> Rig:
            enclosure = stack.enter_context(Enclosure(homes, memory_mib))
            server = Server(*CONTAINERS, env=NO_RUNTIME_CHOSEN, wrapper=enclosure.wrapper)
            stack.enter_context(server)
            stack.callback(show_log, server)
            made = Rig(server, enclosure)
            stack.callback(lambda: pytestconfig.stash.setdefault(reports, []).extend(made.report))
            return made

        yield make


@pytest.fixture
def rig(make_rig) -> Rig:
    return make_rig()

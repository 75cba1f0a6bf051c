"""Fixtures for tests of several nodes. They use the end-to-end suite's helpers too."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "e2e"))
pytest.register_assert_rewrite("cluster_support", "load_support", "witness_support")

from cluster_support import FLAGS, clear, start_light  # noqa: E402

from harness.cluster import OUTSIDE, Backends, Cluster  # noqa: E402
from harness.internet import Authority  # noqa: E402

LOG_TAIL = 5000
ROUTINE = re.compile("info: .*req_|: 503: |plain HTTP|share the host|info: (listening|ready)")
clusters_of_test = pytest.StashKey[list[Cluster]]()


@pytest.fixture(scope="session")
def backends() -> Iterator[Backends]:
    with Backends() as shared:
        yield shared


@pytest.fixture(scope="session")
def authority() -> Authority:
    return Authority()


@pytest.fixture(scope="session")
def shared_cluster(backends: Backends, authority: Authority) -> Iterator[Cluster]:
    egress = ("--dns-upstream", OUTSIDE, "--egress-ca", str(authority.certificate))
    with Cluster(backends, *FLAGS, *egress) as shared:
        yield start_light(shared)


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Three ready nodes with long leases. After the test, all is deleted and nothing may remain."""
    yield shared_cluster
    clear(shared_cluster)


@pytest.fixture
def new_cluster(request: pytest.FixtureRequest, backends: Backends) -> Iterator[Callable]:
    """Makes clusters, with Cluster's arguments, for the test to start. They go after it."""
    made = request.node.stash.setdefault(clusters_of_test, [])
    with contextlib.ExitStack() as stack:

        def make(*flags: str, **options) -> Cluster:
            made.append(Cluster(backends, *FLAGS, *flags, **options))
            stack.callback(made[-1].destroy)
            return made[-1]

        yield make


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "short: the few tests of a cluster that CI runs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item):
    """Shows the end of each node's log beside a failure."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {}).values()
        used = {value for value in fixtures if isinstance(value, Cluster)}
        for each in used.union(item.stash.get(clusters_of_test, [])):
            for node in each.nodes:
                lines = [line for line in node.log.splitlines() if not ROUTINE.search(line)]
                report.sections.append((f"log of {node.name}", "\n".join(lines)[-LOG_TAIL:]))
    return report

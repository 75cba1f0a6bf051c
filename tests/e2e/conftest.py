"""Fixtures for tests that drive the real binary and real sandboxes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import pytest
from egress_support import Internet, open_internet, policy, set_policy
from files_support import Files
from port_support import DOMAIN, Site

from harness import Client, Json, Sandbox, Server
from harness.cluster import Backends
from harness.spread import SpreadServer

LOG_TAIL = 8000
servers_of_test = pytest.StashKey[list[Server]]()


@pytest.fixture(scope="session")
def make_server(pytestconfig: pytest.Config) -> Iterator[Callable[..., Server]]:
    """Makes a server for many tests to share, which with --cluster is one node of three."""
    if not pytestconfig.getoption("cluster"):
        yield lambda *flags, take_sandboxes=False, **options: Server(*flags, **options)
        return
    with Backends() as SpreadServer.backends:
        yield SpreadServer


@pytest.fixture(scope="session")
def server(make_server) -> Iterator[Server]:
    """The shared server, with default settings. Do not stop it, and delete what you create."""
    with make_server(cold=True, take_sandboxes=True) as shared:
        yield shared


@pytest.fixture(scope="session")
def poolless_server(make_server) -> Iterator[Server]:
    """Shared too, for tests that look at the host: its only jails are those of their sandboxes."""
    with make_server("--pool", "0") as shared:
        yield shared


@pytest.fixture(scope="session")
def reconfigure(make_server) -> Iterator[Callable[..., Server]]:
    """Restarts a shared server with no pool under other flags, which spares each test a boot."""
    with make_server("--pool", "0") as shared:

        def restart(*flags: str, wrapper: Sequence[str] = ()) -> Server:
            shared.stop()
            shared.flags, shared.wrapper = ["--pool", "0", *flags], list(wrapper)
            return shared.start()

        yield restart


@pytest.fixture
def api(server: Server) -> Client:
    return server.api


@pytest.fixture
def sandbox(server: Server) -> Iterator[Sandbox]:
    """A fresh sandbox on the shared server."""
    with server.create() as fresh:
        yield fresh


@pytest.fixture(scope="session")
def shared_sandbox(server: Server) -> Iterator[Sandbox]:
    """For tests that leave it running, with no process of theirs in it."""
    with server.create() as shared:
        yield shared


@pytest.fixture
def files(shared_sandbox: Sandbox) -> Iterator[Files]:
    """A fresh directory in the shared sandbox."""
    fresh = Files(shared_sandbox)
    yield fresh
    fresh.verb("remove", fresh.top, recursive=True, user="root").expect(200)


@pytest.fixture(scope="session")
def stranger(server: Server) -> Client:
    """A client of another organization on the shared server."""
    return server.new_organization()


@pytest.fixture(scope="session")
def site(make_server) -> Iterator[Site]:
    """A sandbox with services on its ports, on a server of its own that has a domain."""
    flags = ("--pool", "0", "--domain", DOMAIN, "--tls-local-ca")
    with make_server(*flags) as own, own.create() as serving:
        shared = Site(own, serving)
        shared.start_services()
        yield shared


@pytest.fixture(scope="session")
def shared_internet() -> Iterator[Internet]:
    with open_internet() as shared:
        yield shared


@pytest.fixture
def internet(shared_internet: Internet) -> Internet:
    """Servers beyond the gateway, which have seen nothing yet."""
    shared_internet.reset()
    return shared_internet


@pytest.fixture(scope="session")
def egress_server(make_server, shared_internet: Internet) -> Iterator[Server]:
    """Shared. It resolves names there, and trusts those servers' authority."""
    with make_server("--pool", "0", *shared_internet.flags) as shared:
        yield shared


@pytest.fixture(scope="session")
def template_server(make_server, shared_internet: Internet) -> Iterator[Server]:
    """As egress_server, but with no sandbox between two tests."""
    with make_server("--pool", "0", *shared_internet.flags) as shared:
        yield shared


@pytest.fixture(scope="session")
def e2b_server(make_server, shared_internet: Internet) -> Iterator[Server]:
    """As egress_server. It boots the code interpreter once for all who need that."""
    with make_server("--pool", "0", *shared_internet.flags, take_sandboxes=True) as shared:
        yield shared


@pytest.fixture(scope="session")
def egress_sandbox(egress_server: Server) -> Iterator[Sandbox]:
    with egress_server.create() as shared:
        yield shared


@pytest.fixture
def under(egress_sandbox: Sandbox, internet: Internet) -> Iterator[Callable[..., Sandbox]]:
    """Gives a shared sandbox that has been put under a policy. Its earlier events stay."""

    def put(wanted: Json) -> Sandbox:
        set_policy(egress_sandbox, wanted)
        return egress_sandbox

    yield put
    put(policy())


@pytest.fixture
def start_server(request: pytest.FixtureRequest) -> Iterator[Callable[..., Server]]:
    """Starts servers, with Server's arguments, that are destroyed after the test."""
    started = request.node.stash.setdefault(servers_of_test, [])
    with contextlib.ExitStack() as stack:

        def start(*flags, **options) -> Server:
            started.append(Server(*flags, **options))
            return stack.enter_context(started[-1])

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item):
    """Shows the end of each server's log beside a failure."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {}).values()
        used = [value for value in fixtures if isinstance(value, Server)]
        for each in used + item.stash.get(servers_of_test, []):
            report.sections.append((f"log of {each.state_dir}", each.log[-LOG_TAIL:]))
    return report

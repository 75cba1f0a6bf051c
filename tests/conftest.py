"""Runs the suite on one runtime. Tests differ only by the capabilities that its server declares."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "harness",
    "console_support",
    "crash_support",
    "e2b_support",
    "egress_support",
    "files_support",
    "job_support",
    "lifecycle_support",
    "quota_support",
    "template_support",
)

from harness import Server, berth_binary, can, isolate, runtime, runtimes, scaled  # noqa: E402
from harness.sanitizers import Watch  # noqa: E402
from harness.server import NO_BOOT  # noqa: E402
from harness.shapes import Shelf  # noqa: E402

MARKERS = (
    "needs(*capabilities): runs only on a runtime that declares all of these",
    "lacks(*capabilities): runs only on a runtime that declares none of these",
    "runtime_independent: gives the same whichever runtime is under test",
    "lengthy: takes a minute or more under emulation, so that --sample leaves it out",
    "single_host: counts on one address or on local records, so that --cluster leaves it out",
    "unsanitized(reason, *sanitizers): cannot hold under these sanitizers, or under any",
)
SAMPLE_STRIDE = 8


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--runtime", choices=runtimes.NAMES, default="qemu", help="the runtime under test"
    )
    parser.addoption(
        "--omit-independent",
        action="store_true",
        help="leave out the tests that do not depend on the runtime, for a second pass",
    )
    parser.addoption(
        "--cluster",
        action="store_true",
        help="make each shared server three nodes, and run the tests that use one",
    )
    parser.addoption(
        "--sample",
        action="store_true",
        help="with --omit-independent, keep only a part of the tests that the first pass has run",
    )
    parser.addoption(
        "--sanitizer",
        choices=("address", "thread"),
        help="the one that BERTH_BINARY was built with: each of its reports fails a test",
    )


def left_out_of_sample(items: list[pytest.Item]) -> Iterator[pytest.Item]:
    seen: Counter[Path] = Counter()
    for item in items:
        if item.get_closest_marker("lengthy"):
            yield item
        elif not item.get_closest_marker("needs") and not item.get_closest_marker("lacks"):
            if seen[item.path] % SAMPLE_STRIDE:
                yield item
            seen[item.path] += 1


def suits_a_cluster(item: pytest.Item) -> bool:
    return "make_server" in item.fixturenames and not item.get_closest_marker("single_host")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    runtimes.choose(config.getoption("runtime"))
    if sanitizer := config.getoption("sanitizer"):
        config.pluginmanager.register(Watch(sanitizer))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        own = item.get_closest_marker("timeout")
        seconds = float(own.args[0] if own else config.getini("timeout"))
        item.add_marker(pytest.mark.timeout(scaled(seconds)), append=False)
    if config.getoption("cluster"):
        alone = [item for item in items if not suits_a_cluster(item)]
        config.hook.pytest_deselected(items=alone)
        items[:] = [item for item in items if suits_a_cluster(item)]
    if config.getoption("omit_independent"):
        omitted = [item for item in items if item.get_closest_marker("runtime_independent")]
        if config.getoption("sample"):
            omitted += left_out_of_sample([item for item in items if item not in omitted])
        config.hook.pytest_deselected(items=omitted)
        items[:] = [item for item in items if item not in omitted]


def ask_a_server() -> None:
    if not berth_binary().exists():
        raise runtimes.Unusable(f"{berth_binary()} is missing: run `make build`")
    isolate()
    with Server(*NO_BOOT) as server:
        runtimes.learn(list(server.api.items("/v1/runtimes")))


def skip_unless_it_fits(item: pytest.Item) -> None:
    for name, is_wanted in (("needs", True), ("lacks", False)):
        for capability in (each for marker in item.iter_markers(name) for each in marker.args):
            if can(capability) != is_wanted:
                verb = "lacks" if is_wanted else "has"
                item.add_marker(pytest.mark.skip(f"{runtime().name} {verb} {capability}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Iterator[None]:
    if session.config.getoption("collectonly") or not session.items:
        return (yield)
    try:
        ask_a_server()
        for item in session.items:
            skip_unless_it_fits(item)
    except (runtimes.Unusable, AssertionError, PermissionError, ValueError) as error:
        pytest.exit(str(error), pytest.ExitCode.TESTS_FAILED)
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        found = runtime()
        declared = ", ".join(sorted(found.capabilities)) or "nothing"
        reporter.write_line(f"{found.name}: {found.engine}, {found.accelerator}; can {declared}")
    with tempfile.TemporaryDirectory(prefix="berth-test-") as directory:
        Server.shelf = Shelf(Path(directory))
        return (yield)


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    """Skipping everything is no success."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if not exitstatus and reporter and "skipped" in reporter.stats:
        session.exitstatus = 0 if "passed" in reporter.stats else pytest.ExitCode.NO_TESTS_COLLECTED

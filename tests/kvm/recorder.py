"""A pytest plugin: runs the tests in $KVM_SELECTION, checks what their sandboxes run on, and
writes each outcome to $KVM_RECORDS at once, so that a run which is cut short loses none."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Json, Sandbox, Server, runtime  # noqa: E402

DETAIL_MAX = 30_000

reports: list[pytest.TestReport] = []


def record(**fields: object) -> None:
    with open(os.environ["KVM_RECORDS"], "a") as records:
        records.write(json.dumps(fields) + "\n")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("collectonly"):
        record(collected=[item.nodeid for item in items])
        return
    by_name = {item.nodeid: item for item in items}
    items[:] = [by_name[name] for name in json.loads(Path(os.environ["KVM_SELECTION"]).read_text())]


@pytest.fixture(scope="session", autouse=True)
def _on_kvm(pytestconfig: pytest.Config) -> Iterator[None]:
    asked = pytestconfig.getoption("runtime")
    checked: set[Server] = set()
    create = Server.create

    def require(name: str, accelerator: str) -> None:
        if name != asked or (asked != "container" and accelerator != "kvm"):
            problem = f"asked for {asked} on KVM, but got {name} with the accelerator {accelerator}"
            pytest.exit(problem, pytest.ExitCode.TESTS_FAILED)

    def create_and_check(server: Server, **fields: Json) -> Sandbox:
        sandbox = create(server, **fields)
        # Some tests choose a runtime, or hide KVM from their server.
        settings = " ".join([*server.flags, *server.env, *server.wrapper, *fields]).lower()
        if server not in checked and "runtime" not in settings and "kvm" not in settings:
            checked.add(server)
            isolation = sandbox.get()["isolation"]
            require(isolation["runtime"], isolation["accelerator"])
        return sandbox

    require(runtime().name, runtime().accelerator)
    record(ran_on=f"{runtime().engine}, {runtime().accelerator}, Linux {os.uname().release}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Server, "create", create_and_check)
        yield


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    reports.append(report)
    if report.when != "teardown":
        return
    outcome, detail = "passed", ""
    if failed := next((each for each in reports if each.failed), None):
        sections = [f"--- {title}\n{text}" for title, text in failed.sections]
        outcome, detail = "failed", "\n".join([failed.longreprtext, *sections])[-DETAIL_MAX:]
    elif skipped := next((each for each in reports if each.skipped), None):
        why = skipped.longrepr[2] if isinstance(skipped.longrepr, tuple) else "expected to fail"
        outcome, detail = "skipped", why.removeprefix("Skipped: ")
    seconds = round(sum(each.duration for each in reports), 1)
    record(test=report.nodeid, outcome=outcome, seconds=seconds, detail=detail)
    reports.clear()

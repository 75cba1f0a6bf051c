"""What only Firecracker could get wrong."""

import os
import signal
from pathlib import Path

import pytest
from lifecycle_support import await_state

from harness import host, runtime


@pytest.fixture(autouse=True)
def _only_on_firecracker():
    if runtime().name != "fc":
        pytest.skip(f"{runtime().name} is not Firecracker")


def test_its_own_filters_lie_beneath_that_of_the_jail(poolless_server):
    inherited = int(host.status(os.getpid())["Seccomp_filters"])
    with poolless_server.create():
        (vmm,) = poolless_server.vmm_pids()
        threads = [host.status(int(task.name)) for task in Path(f"/proc/{vmm}/task").iterdir()]
    own = [thread for thread in threads if not thread["Name"].startswith("kvm-")]
    assert len(own) == 4, "its main thread, its API and two vCPUs"
    assert all(int(thread["Seccomp_filters"]) >= inherited + 2 for thread in own)


def test_the_link_outlasts_more_pauses_than_vsock_has_room_for_resets(reconfigure):
    server = reconfigure()
    with server.create() as sandbox:
        for _ in range(12):
            sandbox.action("pause")
            sandbox.action("resume")
        assert sandbox.output("echo resumed") == "resumed"
        server.restart(signal.SIGKILL)
        assert sandbox.output("echo adopted running") == "adopted running"
        sandbox.action("pause")
        server.restart(signal.SIGKILL)
        sandbox.action("resume")
        assert sandbox.output("echo adopted paused") == "adopted paused"


def test_a_failure_quotes_the_console_even_after_a_restart(reconfigure):
    server = reconfigure()
    with server.create() as sandbox:
        server.restart(signal.SIGKILL)
        sandbox.output("echo '<0>last words' > /dev/kmsg", user="root")
        sandbox.action("pause")
        (vmm,) = server.vmm_pids()
        os.kill(vmm, signal.SIGKILL)
        await_state(sandbox, "failed")
        reason = sandbox.get()["failure_reason"]
    assert "last words" in reason and "memory backing file" not in reason

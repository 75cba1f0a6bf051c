"""A reboot, as far as one state directory can tell: its processes, cgroups and mounts are gone,
and so is whatever had not reached its device."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from crash_support import (
    READ_MARK,
    SMALL,
    Witness,
    assert_holds_only,
    await_exit,
    delete_everything,
    file_system,
    launcher_pid,
)
from lifecycle_support import checkpoint, fullest, shelved_state, shelving

from harness import Server, host, wait_until
from harness.sandbox import succeeded


def power_off(server: Server) -> None:
    root = server.state_dir.parent
    launcher = launcher_pid(server)
    server.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(launcher, signal.SIGCONT)
    await_exit([launcher])
    jails, machines = server.jails(), server.vmm_pids()
    # Copied first: a container that ends has its file system written out, as no power cut would.
    for pid in machines:
        os.kill(pid, signal.SIGSTOP)
    copy_at_one_instant(root.with_name("image"), root.with_name("survivor"))
    for pid in machines:
        os.kill(pid, signal.SIGKILL)
    await_exit(machines)

    def has_gone(jail: host.Jail) -> bool:
        # The launcher's last child may have entered its cgroups only now.
        if late := jail.leader:
            with contextlib.suppress(ProcessLookupError):
                os.kill(late, signal.SIGKILL)
        return all(map(host.remove_cgroup, jail.cgroups.values()))

    for jail in jails:
        wait_until(lambda jail=jail: has_gone(jail), f"the cgroups of {jail.id} to go")
    for point in reversed(host.mounts_under(root)):
        wait_until(lambda path=point: succeeds("umount", path), f"{point} to be unmounted")
    image = root.with_name("survivor").replace(root.with_name("image"))
    subprocess.run(["mount", "-o", "loop", image, root], check=True)


def copy_at_one_instant(image: Path, copy: Path) -> None:
    def copy_undisturbed() -> bool:
        before = image.stat().st_mtime_ns
        subprocess.run(["cp", "--sparse=always", image, copy], check=True)
        return image.stat().st_mtime_ns == before

    wait_until(copy_undisturbed, "a copy that no write disturbs")


def succeeds(*command) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.fixture(scope="module")
def mortal_server() -> Iterator[Server]:
    with (
        file_system("mkfs.ext4", "-m0") as root,
        Server(*SMALL, state_dir=root / "state") as server,
    ):
        yield server


@pytest.fixture
def server(mortal_server) -> Iterator[Server]:
    yield mortal_server
    delete_everything(mortal_server)


def test_each_sandbox_comes_back_with_what_was_saved(server):
    running, paused, shelved, waking, stopped = (Witness.start(server.create()) for _ in range(5))
    for witness in (running, paused, shelved, waking, stopped):
        witness.check()
    saved = checkpoint(running.sandbox)
    at_checkpoint = running.copy_in(running.sandbox)
    running.check()
    never_started = running.sandbox.command("echo too late")
    paused.sandbox.action("pause")
    shelved.shelve()
    waking.shelve()
    stopped.sandbox.action("stop")
    # With the launcher held, this cannot end before the reboot.
    os.kill(launcher_pid(server), signal.SIGSTOP)
    wake = server.api.post(f"{waking.sandbox.path}:{shelving()[1]}", key=True).expect(202)

    power_off(server)
    server.start()

    succeeded(server.api.finish(wake))
    assert_holds_only(server, machines=1, snapshots=1, resting=3, shelved=1)
    assert shelved.sandbox.state == shelved_state()
    shelved.unshelve()
    for witness in (shelved, waking):
        witness.check()

    for witness in (running, paused):
        found = witness.sandbox.get()
        assert found["state"] == "stopped"
        assert "reboot" in found["failure_reason"]
        result = witness.command.attach().finish()
        assert result.exit["cause"] == "sandbox_stopped"
        # The output of a running command is not synced, so its end may be gone.
        said = "".join(f"{line}\n" for line in [witness.secret, *range(1, witness.count + 1)])
        assert said.startswith(result.stdout.decode())
    assert (never_started.history()["state"], never_started.history()["cause"]) == (
        "failed",
        "sandbox_stopped",
    )
    assert stopped.sandbox.get()["failure_reason"] is None
    for witness in (running, paused, stopped):
        witness.sandbox.action("start")
        assert witness.sandbox.get()["failure_reason"] is None
        assert witness.sandbox.output(f"{READ_MARK}; cat runs") == f"{witness.count}\nran"
    running.sandbox.action("rollback", {"snapshot_name": saved, "auto_restart": True})
    at_checkpoint.check()


def test_a_fork_that_was_cut_short_names_its_children(server):
    parent = Witness.start(server.create())
    parent.check()
    fork = server.api.post(f"{parent.sandbox.path}:fork", fullest(count=12), key=True).expect(202)
    wait_until(lambda: len(list(server.api.items("/v1/sandboxes"))) > 1, "the first child")
    power_off(server)
    server.start()

    results = succeeded(server.api.finish(fork))["result"]["results"]
    made = {result["sandbox_id"] for result in results if "error" not in result}
    assert len(results) == 12
    assert {each["id"] for each in server.api.items("/v1/sandboxes")} == {parent.sandbox.id, *made}
    child = server.sandbox(made.pop())
    child.action("start")
    assert child.output(READ_MARK) == "1"


def test_records_that_were_not_synced_may_be_empty(server):
    witness = Witness.start(server.create())
    witness.check()
    (jail,) = server.jails()
    power_off(server)
    for pattern in (f"jails/{jail.id}", "data/machines/*/machine.json", "data/journals/*/*"):
        for path in server.state_dir.glob(pattern):
            os.truncate(path, 0)
    server.start()

    assert witness.sandbox.state == "stopped"
    assert witness.command.attach().finish().exit["cause"] == "sandbox_stopped"
    assert_holds_only(server, machines=0, resting=1)
    witness.sandbox.action("start")
    assert witness.sandbox.output(READ_MARK) == "1"

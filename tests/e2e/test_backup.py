"""Backups of a server at work, and what a restore makes of them."""

import contextlib
import fcntl
import itertools
import os
import signal
import stat
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from crash_support import READ_MARK, SMALL, Witness, delete_everything
from lifecycle_support import (
    checkpoint,
    forked,
    history,
    output_of,
    shelved_state,
    shelving,
    submit,
)
from template_support import base_image, load

from harness import TIMEOUT, Command, Sandbox, Server, berth_binary, can, host, wait_until
from harness.sandbox import succeeded
from harness.server import clean_environment, run_berth


@pytest.fixture(scope="module")
def shared() -> Iterator[Server]:
    with Server(*SMALL, "--tls-local-ca") as server:
        yield server


@pytest.fixture
def original(shared) -> Iterator[Server]:
    yield shared
    delete_everything(shared)


@contextlib.contextmanager
def repeating(*chores: Callable[[], object]) -> Iterator[None]:
    """Each has been done once when the block begins, and is repeated until it ends."""
    done, warm = threading.Event(), [threading.Event() for _ in chores]

    def repeat(chore: Callable[[], object], has_run: threading.Event) -> None:
        try:
            while not done.is_set():
                chore()
                has_run.set()
        finally:
            has_run.set()

    with ThreadPoolExecutor(len(chores)) as pool:
        running = [pool.submit(repeat, *pair) for pair in zip(chores, warm, strict=True)]
        try:
            assert all(each.wait(TIMEOUT) for each in warm)
            yield
        finally:
            done.set()
    for each in running:
        each.result()


def moved(witness: Witness, server: Server) -> Witness:
    sandbox = server.sandbox(witness.sandbox.id)
    return replace(witness, sandbox=sandbox, command=Command(sandbox, witness.command.created))


def assert_usable(sandbox: Sandbox) -> None:
    """Once the operations that the backup caught have ended, whatever state they leave."""

    def settled() -> bool:
        record = sandbox.api.get(f"{sandbox.path}/record").expect(200)
        return all(each["state"] not in ("queued", "running") for each in record["operations"])

    wait_until(settled, "the operations from before the backup")
    if sandbox.api.get(sandbox.path).status == 404:
        return
    if sandbox.state != "running":
        sandbox.action("wake" if sandbox.state == "suspended" else "start")
    assert sandbox.output("echo alive") == "alive"


def test_a_backup_under_load_restores_beside_its_original(original, tmp_path):
    shelved, running = (Witness.start(original.create()) for _ in range(2))
    for witness in (shelved, running):
        witness.check()
    saved, at_checkpoint = checkpoint(running.sandbox), running.copy_in(running.sandbox)
    running.check()
    noise, stream = running.sandbox.start("seq 100000; exec sleep infinity")
    with stream:
        stream.read_until_output(b"\n100000\n")
    shelved.shelve()
    restless = original.create()

    def toss() -> None:
        restless.output("cd; head -c 300000 /dev/urandom | dd of=churn conv=fsync status=none")
        for action in shelving():
            restless.action(action)

    def breed() -> None:
        with original.create() as parent, forked(parent):
            pass

    archive = tmp_path / "backup"
    with repeating(toss, breed):
        made = run_berth("backup", "--state-dir", original.state_dir, archive)
    assert made.returncode == 0, made.stderr
    assert running.sandbox.id in made.stderr and shelved.sandbox.id not in made.stderr
    assert "had lost" not in made.stderr
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert os.listdir(tmp_path) == ["backup"]

    copy = Server(*original.flags, state_dir=tmp_path / "restored")
    with contextlib.ExitStack() as stack:
        stack.callback(copy.destroy)
        restored = run_berth("restore", "--state-dir", copy.state_dir, archive)
        assert restored.returncode == 0, restored.stderr
        assert running.sandbox.id in restored.stderr
        assert_stored_alike(original.state_dir, copy.state_dir)
        copy.start()

        woken = moved(shelved, copy)
        assert woken.sandbox.state == shelved_state()
        woken.unshelve()
        woken.check()

        cut = copy.sandbox(running.sandbox.id)
        assert cut.state == "stopped" and "reboot" in cut.get()["failure_reason"]
        assert Command(cut, noise.created).output() == noise.output()
        cut.action("start")
        assert cut.output(READ_MARK) == str(running.count)
        cut.action("rollback", {"snapshot_name": saved, "auto_restart": True})
        at_checkpoint.copy_in(cut).check()

        others = {each["id"] for each in copy.api.items("/v1/sandboxes")} - {
            cut.id,
            woken.sandbox.id,
        }
        assert restless.id in others
        for each in others:
            assert_usable(copy.sandbox(each))

    running.check()


@pytest.mark.runtime_independent
def test_an_imported_template_and_more_journals_than_descriptors_go_through_a_pipe(
    original, tmp_path
):
    imported = load(original.api, base_image()).succeed()
    sandbox = original.create(template=imported.tag)
    sandbox.output("echo kept > /root/note", user="root")
    for number in range(80):
        sandbox.output(["echo", str(number)])
    sandbox.action("stop")

    copy = Server(*SMALL, state_dir=tmp_path / "restored")
    script = (
        'setpriv --bounding-set=-sys_resource prlimit --nofile=64 "$0" backup --state-dir "$1" -'
    )
    script += ' | "$0" restore --state-dir "$2" -'
    with contextlib.ExitStack() as stack:
        stack.callback(copy.destroy)
        pipeline = ["sh", "-c", script, berth_binary(), original.state_dir, copy.state_dir]
        subprocess.run(pipeline, env=clean_environment(), timeout=TIMEOUT, check=True)
        assert not list(copy.state_dir.glob("templates/*"))
        copy.start()

        again = copy.sandbox(sandbox.id)
        outputs = {output_of(again, entry) for entry in history(again)}
        assert outputs >= {b"%d\n" % number for number in range(80)}
        again.action("start")
        assert again.output("cat /root/note", user="root") == "kept"
        assert copy.create(template=imported.tag).output("echo $FROM_BASE") == "yes"
        log = f"{imported.path}/log"
        assert copy.api.get(log).expect(200)["text"] == original.api.get(log).expect(200)["text"]


def assert_stored_alike(source: Path, copy: Path) -> None:
    for name in ("credentials.json", "seal-key.json", "tls/authority.pem"):
        assert (copy / name).read_bytes() == (source / name).read_bytes()
        assert stat.S_IMODE((copy / name).stat().st_mode) == 0o600
    assert not (copy / "jails").exists()
    (image,) = copy.glob("templates/*.erofs")
    assert image.with_suffix(".json").exists()
    disks = [path.stat() for path in copy.glob("disks/[0-9a-f]*")]
    assert disks and all(disk.st_blocks * 512 < disk.st_size / 10 for disk in disks)
    if can("saved_memory"):
        memories = [path.stat().st_ino for path in copy.glob("data/snapshots/*/memory")]
        assert len(memories) >= 3 and len(set(memories)) == 1
        assert list(copy.glob("vmms/*/program"))


@pytest.mark.runtime_independent
def test_removals_wait_while_files_are_being_opened(original):
    sandbox = original.create()
    (disk,) = host.stored(original.state_dir)["jails"]
    hold = os.open(original.state_dir / "disks", os.O_RDONLY)
    try:
        fcntl.flock(hold, fcntl.LOCK_EX)
        deletion = original.api.delete(sandbox.path, key=True).expect(202)
        # The machine ends just before the disk would go.
        wait_until(lambda: not host.stored(original.state_dir)["data/machines"], "its machine")
        assert original.api.get(f"/v1/operations/{deletion['operation_id']}", wait=1).status == 200
        assert disk in host.stored(original.state_dir)["disks"]
    finally:
        os.close(hold)
    succeeded(original.api.finish(deletion))


@pytest.mark.runtime_independent
def test_a_stalled_backup_holds_up_nothing_and_a_killed_one_leaves_nothing(original):
    def names() -> set[Path]:
        return set(itertools.chain(original.state_dir.glob("*"), original.state_dir.glob("data/*")))

    before, sandbox = names(), original.create()
    sandbox.output("echo some output")
    with subprocess.Popen(
        [berth_binary(), "backup", "--state-dir", original.state_dir, "-"],
        env=clean_environment(),
        stdout=subprocess.PIPE,
    ) as backup:
        try:
            assert backup.stdout.read(4) == b"\x28\xb5\x2f\xfd"
            hold = os.open(original.state_dir / "disks", os.O_RDONLY)
            fcntl.flock(hold, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.close(hold)
            succeeded(original.api.finish(submit(sandbox, "stop")))
            sandbox.delete()
            assert backup.poll() is None
        finally:
            backup.send_signal(signal.SIGKILL)
    assert names() == before
    original.assert_no_leftovers()


@pytest.mark.runtime_independent
@pytest.mark.parametrize("plant", [os.symlink, os.link])
def test_a_link_among_the_servers_files_is_not_followed(original, tmp_path, plant):
    with original.create() as sandbox:
        sandbox.output("echo some output")
        (journal,) = original.state_dir.glob("data/journals/*/*")
        journal.unlink()
        plant(original.state_dir / "tls/authority.pem", journal)
        refused = run_berth("backup", "--state-dir", original.state_dir, tmp_path / "backup")
    assert refused.returncode == 1 and journal.name in refused.stderr
    assert not os.listdir(tmp_path)

"""The state directory on small file systems of its own: full ones, and one that has reflink."""

import errno
import hashlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest
from container_support import run_unwatched
from crash_support import MIB, SMALL, Witness, assert_holds_only, delete_everything, file_system
from lifecycle_support import checkpoint, shelved_state, shelving

from harness import Json, Server, host, wait_until


def free_bytes(directory: Path) -> int:
    status = os.statvfs(directory)
    return status.f_bavail * status.f_frsize


def take_space(directory: Path, leave: int = 0) -> None:
    with (directory / ".filler").open("ab") as filler:
        chunk = 64 * MIB
        while chunk >= 4096:
            try:
                if leave and free_bytes(directory) - chunk < leave:
                    raise OSError(errno.ENOSPC, "enough")
                os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), chunk)
            except OSError as error:
                assert error.errno == errno.ENOSPC
                chunk //= 2


class Disk:
    """The host's file system, and the volume of sandbox disks that lies on it."""

    def __init__(self, root: Path, server: Server) -> None:
        self.root = root
        self.server = server
        self.volume = server.state_dir / "disks"
        self.spare = server.state_dir / "data/spare"

    def fill(self, leave_in_volume: int = 96 * MIB) -> None:
        """The server then gives up its spare file, whose space it needs for records."""

        def take_from_both() -> bool:
            # The server moves space between the two, until neither has any to give.
            take_space(self.root, 32 * MIB)
            take_space(self.volume, leave_in_volume)
            return free_bytes(self.root) < 48 * MIB

        wait_until(take_from_both, "the disk to fill")
        # Open, so that its space is not free while the last of the rest is being taken.
        with self.spare.open("rb"):
            take_space(self.root)
        wait_until(lambda: not self.spare.exists(), "the server to notice")

    def make_room(self) -> None:
        for directory in (self.root, self.volume):
            (directory / ".filler").unlink(missing_ok=True)
        wait_until(lambda: free_bytes(self.volume) > 64 * MIB, "room in the volume")


@pytest.fixture(scope="module")
def small_disk() -> Iterator[Disk]:
    with (
        file_system("mkfs.ext4", "-m0") as root,
        Server(*SMALL, state_dir=root / "state") as server,
    ):
        yield Disk(root, server)


@pytest.fixture
def server(small_disk) -> Server:
    return small_disk.server


@pytest.fixture
def disk(small_disk, server) -> Iterator[Disk]:
    wait_until(small_disk.spare.exists, "the spare file")
    yield small_disk
    small_disk.make_room()
    delete_everything(server)


def assert_lacks_space(operation: Json) -> None:
    assert operation["state"] == "failed", operation
    assert operation["terminal_error"].get("reason") == "node_disk_capacity", operation


@pytest.mark.needs("full_disk_hold")
def test_a_guest_that_writes_is_held_until_there_is_room(server, disk):
    writer, bystander = Witness.start(server.create()), Witness.start(server.create())
    sandbox = writer.sandbox
    sandbox.output("cd; head -c 1M /dev/urandom > block")
    copies = "cat" + " block" * 20
    disk.fill(leave_in_volume=10 * MIB)

    write = f"cd; {copies} | dd of=big bs=1M iflag=fullblock oflag=direct conv=fsync"
    command, stream = sandbox.start(write)
    stream.close()
    held = f"sandbox {sandbox.id.removeprefix('sbx_')} waits for room"
    wait_until(lambda: held in server.log, "the guest to be held")
    take_space(disk.volume)
    assert_lacks_space(sandbox.try_action("stop"))
    assert_lacks_space(sandbox.try_action("checkpoint", {"memory": False}))
    assert_lacks_space(sandbox.try_action("suspend"))
    sandbox.action("pause")
    sandbox.action("resume")
    server.restart(signal.SIGKILL)
    assert (sandbox.state, command.history()["state"]) == ("running", "open")
    assert bystander.sandbox.state == "running"

    disk.make_room()
    command.attach().finish().check()
    sandbox.output(f"cd; {copies} > /dev/shm/big; dd if=big bs=1M iflag=direct | cmp /dev/shm/big")
    for witness in (writer, bystander):
        witness.check()
    assert_holds_only(server, machines=2)


@pytest.mark.needs("saved_memory")
def test_saving_fails_cleanly_and_the_guest_goes_on(server, disk):
    witness = Witness.start(server.create())
    sandbox = witness.sandbox
    sandbox.output("head -c 24M /dev/urandom > /dev/shm/load")  # more than the spare file frees
    stored = host.stored(server.state_dir)
    disk.fill()

    for action in ("suspend", "checkpoint", "fork"):
        assert_lacks_space(sandbox.try_action(action))
        assert sandbox.state == "running"
        assert host.stored(server.state_dir) == stored
        witness.check()
    assert list(server.api.items("/v1/snapshots")) == []

    disk.make_room()
    sandbox.action("suspend")
    sandbox.action("wake")
    witness.check()


@pytest.mark.needs("full_disk_stall")
def test_the_disk_of_a_guest_that_writes_stalls_until_there_is_room(server, disk):
    writer, bystander = Witness.start(server.create()), Witness.start(server.create())
    sandbox = writer.sandbox
    sandbox.output("cd; head -c 1M /dev/urandom > block")
    copies = "cat" + " block" * 40
    disk.fill(leave_in_volume=24 * MIB)

    write = f"cd; {copies} | dd of=big bs=1M iflag=fullblock oflag=direct conv=fsync"
    stalls = server.log.count("is stalled until")
    command, stream = sandbox.start(write)
    stream.close()
    wait_until(lambda: server.log.count("is stalled until") >= stalls + 2, "the disks to stall")
    take_space(disk.volume)
    assert_lacks_space(sandbox.try_action("stop"))
    sandbox.action("pause")
    sandbox.action("resume")
    server.restart(signal.SIGKILL)
    assert (sandbox.state, command.history()["state"]) == ("running", "open")

    disk.make_room()
    command.attach().finish().check()
    written = sandbox.output("cd; dd if=big bs=1M iflag=direct status=none | md5sum")
    assert written == sandbox.output(f"cd; {copies} | md5sum")
    for witness in (writer, bystander):
        witness.check()
    assert_holds_only(server, machines=2)


@pytest.mark.lacks("full_disk_hold", "full_disk_stall")
def test_a_guest_that_writes_gets_an_error_and_keeps_what_it_had_synced(server, disk):
    writer, bystander = Witness.start(server.create()), Witness.start(server.create())
    sandbox = writer.sandbox
    digest = sandbox.output("cd; head -c 1M /dev/urandom > block; sync block .; md5sum block")
    write = "cd; cat" + " block" * 40 + " | dd of=big bs=1M iflag=fullblock oflag=direct conv=fsync"
    disk.fill()

    assert run_unwatched(server, sandbox, write, lambda: take_space(disk.volume, 10 * MIB)) == 1
    assert (sandbox.state, bystander.sandbox.state) == ("running", "running")

    disk.make_room()
    bystander.check()
    # Its file system may have turned read-only, which lasts until the next start.
    sandbox.action("kill")
    sandbox.action("start")
    writer.has_process = False
    writer.check()
    assert sandbox.output("cd; md5sum block") == digest
    sandbox.output(write)
    assert_holds_only(server, machines=2)


def test_saving_the_disk_fails_cleanly_and_the_guest_goes_on(server, disk):
    witness = Witness.start(server.create())
    witness.sandbox.output(["sync"])
    stored = host.stored(server.state_dir)
    disk.fill(leave_in_volume=0)

    for action in ("checkpoint", "fork"):
        assert_lacks_space(witness.sandbox.try_action(action, {"memory": False}))
        assert witness.sandbox.state == "running"
        assert host.stored(server.state_dir) == stored
    assert list(server.api.items("/v1/snapshots")) == []

    disk.make_room()
    witness.check()
    checkpoint(witness.sandbox, memory=False)


def test_heavy_output_waits_and_is_not_lost(server, disk):
    sandbox = server.create()
    wanted = "".join(f"{number}\n" for number in range(1, 2_000_001)).encode()
    disk.fill()

    command, stream = sandbox.start("seq 2000000")
    stream.read_until("stdout")
    assert sandbox.output("echo small output still comes") == "small output still comes"
    sandbox.output("sleep 1")  # the time in which it would have used up the records' space
    assert command.history()["state"] == "open"
    assert free_bytes(disk.root) > 2 * MIB

    disk.make_room()
    result = stream.finish().check()
    assert not result.exit["output_truncated"]
    digests = hashlib.sha256(result.stdout).hexdigest(), command.history()["stdout_sha256"]
    assert set(digests) == {hashlib.sha256(wanted).hexdigest()}


def test_reads_deletes_and_restarts_work_and_the_rest_is_refused(server, disk):
    running, shelved, stopped, unwanted = (Witness.start(server.create()) for _ in range(4))
    shelved.shelve()
    stopped.sandbox.action("stop")
    disk.fill(leave_in_volume=0)

    created = server.api.operate("POST", "/v1/sandboxes", {"template": "seed:latest"})
    assert_lacks_space(created)
    assert_lacks_space(shelved.sandbox.try_action(shelving()[1]))
    assert_lacks_space(stopped.sandbox.try_action("start"))
    for number in (signal.SIGKILL, signal.SIGTERM):
        server.restart(number)
        found = [witness.sandbox.state for witness in (running, shelved, stopped)]
        assert found == ["running", shelved_state(), "stopped"]
        assert shelved.command.output().decode().split() == [shelved.secret]
    unwanted.sandbox.delete()
    server.sandbox(created["target_id"]).delete()
    assert_holds_only(server, machines=1, shelved=1, resting=1)

    disk.make_room()
    shelved.unshelve()
    stopped.sandbox.action("start")
    assert stopped.sandbox.output("cd; cat runs") == "ran"
    for witness in (running, shelved):
        witness.check()


def test_nothing_is_lost_when_even_the_spare_space_is_taken(server, disk):
    witness, unwanted = Witness.start(server.create()), Witness.start(server.create())
    # It ends while its end cannot be recorded.
    ending, stream = witness.sandbox.start(
        "trap 'echo bye; exit 5' TERM; echo up; sleep 999 & wait"
    )
    stream.read_until_output(b"up")
    disk.fill()
    take_space(disk.root)

    accepted = []
    for _ in range(2000):
        reply = server.api.post(
            f"{unwanted.sandbox.path}/commands", {"command": ["true"]}, key=True
        )
        if reply.status != 201:
            break
        accepted.append(reply.json["session_id"])
    assert reply.status == 503 and "node_disk_capacity" in reply.body.decode(), reply
    ending.signal(signal.SIGTERM)
    stream.read_until_output(b"bye")
    server.restart(signal.SIGKILL)
    stream.close()
    history = server.api.items(f"{unwanted.sandbox.path}/commands")
    assert {each["session_id"] for each in history} == {*accepted, unwanted.command.id}

    disk.make_room()
    result = ending.attach().finish()
    assert (result.stdout, result.exit_code) == (b"up\nbye\n", 5)
    witness.check()


def test_a_file_system_with_reflink_needs_no_image():
    with (
        file_system("mkfs.xfs", "-m", "reflink=1") as root,
        Server(*SMALL, state_dir=root / "state") as server,
    ):
        assert not (server.state_dir / "disks.img").exists()
        assert host.mounts_under(server.state_dir) == []
        witness = Witness.start(server.create())
        witness.sandbox.output("cd; yes | head -c 32M > big; sync big")

        before = free_bytes(root)
        saved = witness.sandbox.action("checkpoint", {"memory": False})["result"]["snapshot_id"]
        assert before - free_bytes(root) < 16 * MIB
        assert server.create(snapshot=saved).output("cd; wc -c < big") == str(32 * MIB)
        witness.shelve()
        server.restart(signal.SIGKILL)
        witness.unshelve()
        witness.check()

"""Hogs stay within a container's limits. Each also has a bound of its own, far above those."""

import os
import subprocess
from pathlib import Path

import pytest
from container_support import CONTAINERS, jail_of, run_unwatched
from crash_support import MIB, file_system

from harness import Server, scaled_duration, wait_until

pytestmark = pytest.mark.runtime_independent

MEMORY_MIB = 128
SMALL = {"memory_mib": MEMORY_MIB, "vcpu": 1, "disk_mib": 64}
FORK_BOMB = "ulimit -u 1500; bomb() { bomb | bomb & }; bomb 2>/dev/null; exec sleep 3600"
MEMORY_HOG = ["sh", "-c", "ulimit -v 1048576; exec tail /dev/zero"]


@pytest.fixture(scope="module")
def server():
    with Server(*CONTAINERS) as own:
        yield own


@pytest.fixture
def sandbox(server):
    """Its neighbour must work before and after."""
    with server.create() as neighbour, server.create(resources=SMALL) as small:
        bystander, stream = neighbour.start(["sleep", "3600"])
        stream.close()
        yield small
        assert "state" not in server.api.get(bystander.process_path).expect(200)
        assert neighbour.output("head -c 80M /dev/zero >~/file; wc -c <~/file") == str(80 * MIB)


def number_in(directory: Path, *names: str) -> int:
    return int(next(directory / n for n in names if (directory / n).exists()).read_text())


def refused_forks(jail) -> int:
    events = jail.cgroups["pids"].glob("commands/*/pids.events")
    return sum(int(file.read_text().split()[1]) for file in events)


def check_file_system(disk: Path, scratch: Path) -> None:
    """On a copy, after replaying its journal as a mount would."""
    copy = scratch / "checked"
    subprocess.run(["cp", "--sparse=always", disk, copy], check=True)
    subprocess.run(["e2fsck", "-pE", "journal_only", copy], check=False, capture_output=True)
    outcome = subprocess.run(["e2fsck", "-fn", copy], check=False, capture_output=True, text=True)
    copy.unlink()
    assert outcome.returncode == 0, outcome.stdout


@pytest.mark.parametrize("ending", ["kill", "timeout", "delete"])
def test_fork_bomb(server, sandbox, ending):
    jail = jail_of(server, sandbox)
    fields = {"timeout": scaled_duration(4)} if ending == "timeout" else {}
    bomb, stream = sandbox.start(["bash", "-c", FORK_BOMB], **fields)
    wait_until(lambda: refused_forks(jail), "the bomb to reach its limit")
    assert number_in(jail.cgroups["pids"], "pids.current") <= 2 * MEMORY_MIB + 1
    with server.create() as other:
        assert other.output("echo unaffected | cat") == "unaffected"

    if ending == "delete":
        stream.close()
        sandbox.delete()
        assert not jail.cgroups["pids"].exists()
        return
    if ending == "kill":
        assert sandbox.output("echo alive | cat") == "alive"
        bomb.kill()
    assert stream.finish().exit_code != 0
    wait_until(lambda: jail.pids == [jail.leader], "the bomb's processes to end")


def test_many_commands_share_one_limit_on_tasks(server, sandbox):
    jail = jail_of(server, sandbox)
    fill = "for i in $(seq 200); do sleep 3600 >/dev/null 2>&1 & done"
    assert [sandbox.run(fill).exit_code == 0 for _ in range(3)] == [True, True, False]
    assert len(jail.pids) <= 4 * MEMORY_MIB + 16
    sandbox.action("stop")


@pytest.mark.parametrize("user", ["user", "root"])
def test_memory_hog_dies_alone(server, sandbox, user):
    jail = jail_of(server, sandbox)
    bystander, stream = sandbox.start(["sleep", "3600"])
    stream.close()

    ended = sandbox.run(MEMORY_HOG, user=user).exit
    assert (ended["exit_code"], ended["cause"]) == (137, "out_of_memory")
    peak = number_in(jail.cgroups["memory"], "memory.peak", "memory.max_usage_in_bytes")
    assert MEMORY_MIB - 8 < peak / MIB < MEMORY_MIB + 16
    assert "state" not in server.api.get(bystander.process_path).expect(200)
    assert sandbox.run(["false"]).exit.get("cause") != "out_of_memory"


def test_memory_that_no_process_holds_leaves_room_to_work(sandbox):
    segments = """
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
for count in range(512):
    segment = libc.shmget(0, 1 << 20, 0o600)
    if segment < 0:
        break
    ctypes.memset(libc.shmat(segment, None, 0), 1, 1 << 20)
print(count)
"""
    assert int(sandbox.output(["python3", "-c", segments])) == MEMORY_MIB // 4
    for path in ("/dev/shm/full", "/dev/full-too", "/etc/hosts"):
        result = sandbox.run(f"head -c 512M /dev/zero >>{path}", user="root")
        assert b"No space left on device" in result.stderr
    sandbox.output("rm /dev/shm/full", user="root")


def test_full_disk(server, sandbox):
    disk = server.state_dir / "disks" / jail_of(server, sandbox).id
    result = sandbox.run("head -c 512M /dev/zero >/big; sync /big", user="root")
    assert b"No space left on device" in result.stderr
    assert 32 * MIB < disk.stat().st_blocks * 512 <= 65 * MIB

    sandbox.action("stop")
    sandbox.action("start")
    assert sandbox.output("rm /big; sync -f /; echo again >/small; cat /small", user="root")


def test_writing_more_than_the_memory_holds_is_no_hog(server):
    with server.create(resources={"memory_mib": MEMORY_MIB}) as writer:
        assert writer.output("cd; head -c 400M /dev/zero >big; wc -c <big") == str(400 * MIB)


def test_processor_time_is_limited(server, sandbox):
    cpu = jail_of(server, sandbox).cgroups["cpu"]
    quota = next(file for file in (cpu / "cpu.max", cpu / "cpu.cfs_quota_us") if file.exists())
    assert (quota.read_text().split()[0], sandbox.output(["nproc"])) == ("100000", "1")


def test_a_program_that_sizes_itself_finds_the_limit_on_memory(sandbox):
    found = int(sandbox.output(["node", "-p", "process.constrainedMemory()"]))
    assert MEMORY_MIB <= found / MIB <= MEMORY_MIB + 64


def test_a_snapshot_of_a_busy_disk_is_whole(server):
    churn = """
        cd; mkdir d; i=0
        while :; do i=$((i + 1)); echo $i >d/new; mv d/new d/$((i % 50)); echo $i; sleep 0.002; done
    """
    with server.create() as busy:
        _, stream = busy.start(churn)
        stream.read_until_output(b"\n60\n")
        stream.close()
        for _ in range(3):
            busy.output("head -c 3M /dev/urandom >~/fresh")
            digest = busy.output("sha256sum ~/fresh")
            saved = busy.action("checkpoint", {"memory": False})["result"]["snapshot_id"]
            (disk,) = (server.state_dir / "disks").glob(f"*{saved[-12:]}")
            check_file_system(disk, server.scratch)
            with server.create(snapshot=saved) as copy:
                assert copy.output("sha256sum ~/fresh") == digest
                assert copy.output("cat ~/d/[0-9]* | wc -l") == "50"


@pytest.fixture(scope="module")
def cramped_server():
    with (
        file_system("mkfs.xfs", "-m", "reflink=1") as root,
        Server(*CONTAINERS, state_dir=root / "state") as own,
    ):
        yield own


@pytest.fixture
def filler(cramped_server):
    """Leaves 96 MiB on the host's disk."""
    path = cramped_server.state_dir.parent / "filler"
    free = subprocess.check_output(["df", "-B1", "--output=avail", path.parent]).split()[1]
    subprocess.run(["fallocate", "-l", str(int(free) - 96 * MIB), path], check=True)
    yield path
    path.unlink(missing_ok=True)


def test_a_writer_is_held_before_the_hosts_disk_is_full(cramped_server, filler):
    write = "cd; for i in $(seq 60); do yes | head -c 2M >>big; sleep 0.05; done; sync big"
    with cramped_server.create() as writer, cramped_server.create() as reader:
        tree = jail_of(cramped_server, writer).cgroups["tree"]
        command, stream = writer.start(write)
        held = f"sandbox {writer.id.removeprefix('sbx_')} waits for room"
        wait_until(lambda: held in cramped_server.log, "the writer to be held")
        # Data on its way to the disk counts twice, so the first hold may end by itself.
        with filler.open("r+b") as file:
            os.posix_fallocate(file.fileno(), filler.stat().st_size, 24 * MIB)
        wait_until(lambda: number_in(tree, "cgroup.freeze"), "the writer to stay held")
        assert reader.output(["echo", "free"]) == "free"
        assert writer.try_action("stop")["terminal_error"]["reason"] == "node_disk_capacity"
        assert command.history()["state"] == "open"

        filler.unlink()
        stream.finish().check()
        writer.output("cd; sync big; yes | head -c 120M | cmp big")


def test_a_writer_that_outruns_the_hold_keeps_what_it_had_synced(cramped_server, filler):
    with cramped_server.create() as writer:
        writer.output("cd; seq 100000 >kept; sync kept .")
        disk = cramped_server.state_dir / "disks" / jail_of(cramped_server, writer).id
        write = "dd if=/dev/zero of=~/big bs=1M count=200 conv=fsync"
        assert run_unwatched(cramped_server, writer, write) == 1

        filler.unlink()
        writer.action("kill")
        check_file_system(disk, cramped_server.scratch)
        writer.action("start")
        writer.output("cd; seq 100000 | cmp kept; rm -f big; echo again >new; sync new")

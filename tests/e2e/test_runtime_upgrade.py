"""An upgrade of the VMM strands no snapshot, and the earlier VMM stays no longer than needed."""

import os
import shutil
from pathlib import Path

import pytest
from cli_support import after
from lifecycle_support import failure
from release_support import installed, private_cache, sha256

from harness import Server, cache_dir, run_berth, runtime, wait_until
from harness.server import NO_BOOT

pytestmark = pytest.mark.needs("saved_memory")

QEMU = "qemu-system-x86_64"
SMALL = ("--pool", "0", "--max-memory-mib", "256")
VMMS_MAX = 32


class Host:
    """Has its own copy of the VMM under test. Bytes after its end make a program another."""

    def __init__(self, place: Path, cache: Path) -> None:
        self.cache = cache
        self.program = place / "bin" / QEMU
        self.program.parent.mkdir()
        if runtime().name == "fc":
            self.original = installed(cache_dir())[1]
        else:
            found = Path(shutil.which(QEMU)).resolve()
            self.original = found.read_bytes()
            for neighbour in ("share", "lib"):
                (place / neighbour).symlink_to(found.parents[1] / neighbour)

    def upgrade(self, mark: bytes) -> str:
        """In place, which a hard link would not survive."""
        self.program.write_bytes(self.original + mark)
        if runtime().name == "fc":
            flags = ("--from", self.program, "--cache-dir", self.cache)
            assert run_berth("runtime", "install", "fc", *flags).returncode == 0
        else:
            self.program.chmod(0o755)
        return sha256(self.original + mark)

    def server(self, *flags: str, script: str = "") -> Server:
        # Each new VMM would wait anew for a KVM that hangs.
        if runtime().is_emulated:
            script += "\n[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm"
        path = f"{self.program.parent}:{os.environ['PATH']}"
        env = {"PATH": path, "BERTH_CACHE_DIR": str(self.cache)}
        return Server(*flags, env=env, wrapper=after(script))


@pytest.fixture
def host(tmp_path):
    with private_cache(tmp_path) as cache:
        yield Host(tmp_path, cache)


def pairs(server: Server) -> dict[str, dict]:
    (entry,) = (each for each in server.api.items("/v1/runtimes") if each["default"])
    return {pair["vmm_digest"].removeprefix("sha256:"): pair for pair in entry["pairs"]}


def running(server: Server) -> list[str]:
    return sorted(sha256(Path(f"/proc/{pid}/exe").read_bytes()) for pid in server.vmm_pids())


def files(directory: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.rglob("*")}


def assert_refused(server: Server, sandbox, digest: str, words: str) -> None:
    snapshots = files(server.state_dir / "data/snapshots")
    message = failure(sandbox.try_action("wake"), "failed_precondition")["message"]
    assert digest in message and words in message
    assert not pairs(server)[digest]["usable"]
    assert words in pairs(server)[digest]["reason"]
    assert sandbox.state == "suspended"
    assert files(server.state_dir / "data/snapshots") == snapshots


@pytest.mark.timeout(600)
def test_a_vmm_stays_while_it_is_needed(host):
    old = host.upgrade(b"")
    with host.server(*SMALL) as server:
        kept = server.state_dir / "vmms" / old
        sleeper, runner = server.create(), server.create()
        sleeper.output("echo remembered >/dev/shm/note")
        sleeper.action("suspend")
        runner.action("checkpoint", {"label": "disk", "memory": False})
        for path in (kept.parent, kept, *kept.iterdir()):
            assert (path.stat().st_uid, path.stat().st_mode & 0o022) == (0, 0)

        new = host.upgrade(b"upgraded")
        with server.create():
            assert running(server) == [old, old]
        server.restart()
        listed = [
            (digest, each["current"], each["usable"]) for digest, each in pairs(server).items()
        ]
        assert listed == [(new, True, True), (old, False, True)]
        with server.create():
            assert running(server) == sorted([old, new])
        runner.action("stop")
        runner.action("start")
        assert running(server) == [new]

        with (kept / "program").open("r+b") as program:
            program.write(b"DAMAGED")
        server.restart()
        assert_refused(server, sleeper, old, "the digest of program differs")
        (kept / "program").write_bytes(host.original)

        aside = shutil.move(kept, server.scratch)
        server.restart()
        assert_refused(server, sleeper, old, "which this host does not have")
        shutil.move(aside, kept)

        state = server.state_dir
        server.wrapper += after(f"mount -R {state} {state}; mount -o remount,bind,noexec {state}")
        server.restart()
        sleeper.action("wake")
        assert sleeper.output("cat /dev/shm/note") == "remembered"
        assert running(server) == sorted([old, new])
        saved = sleeper.action("checkpoint", {"label": "memory"})["result"]["snapshot_id"]
        sleeper.delete()
        assert kept.exists() and old in pairs(server)

        server.api.delete(f"/v1/snapshots/{saved}").expect(204)
        wait_until(lambda: not kept.exists(), "the removal")
        assert list(pairs(server)) == [new]
        assert runner.output("echo alive") == "alive"


def test_a_copy_is_made_once_and_mended(host):
    digest = host.upgrade(b"")
    with host.server(*NO_BOOT) as server:
        vmms = server.state_dir / "vmms"
        before = files(vmms)
        server.restart()
        assert files(vmms) == before

        (vmms / digest / "program").chmod(0o777)
        server.restart()
        assert (vmms / digest / "program").stat().st_mode & 0o777 == 0o555
        assert pairs(server)[digest]["usable"]


def test_without_room_for_a_copy_the_hosts_own_runs(host):
    digest = host.upgrade(b"")
    with host.server(*NO_BOOT) as server:
        server.wrapper += after(f"mount -t tmpfs -o size=64k,mode=755 full {server.state_dir}/vmms")
        server.restart()
        assert "keeps no copy of" in server.log and "No space left" in server.log
        assert pairs(server)[digest]["usable"]


def test_a_vmm_past_the_limit_waits_for_room(host):
    old = host.upgrade(b"")
    with host.server(*NO_BOOT) as server:
        vmms = server.state_dir / "vmms"
        server.stop()
        for number in range(VMMS_MAX - sum(path.is_dir() for path in vmms.iterdir())):
            (vmms / sha256(b"%d" % number)).mkdir(mode=0o755)
        new = host.upgrade(b"upgraded")
        server.start()
        assert (
            f"(sha256:{new[:12]}) is not used: the state directory already keeps 32" in server.log
        )
        assert list(pairs(server)) == [old]

        server.restart()
        assert list(pairs(server)) == [new]
        assert not (vmms / old).exists()

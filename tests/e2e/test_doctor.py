"""`berth doctor` names the cause, and only the cause, of each thing that is taken away."""

import json
import signal
from pathlib import Path

import pytest
from cli_support import account, after, background, finish

from harness import TIMEOUT, berth_binary, host, run_berth, wait_until

pytestmark = pytest.mark.runtime_independent

# What the cache remembers of KVM is hidden too.
WITHOUT_KVM = """
[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm
touch $BERTH_CACHE_DIR/kvm.json; mount --bind /dev/null $BERTH_CACHE_DIR/kvm.json
"""
# A file system with room and without reflink, whatever the host's is.
ON_TMPFS = "mount -t tmpfs -o size=4g state $PLACE"
BAD_KERNELS = """
for kernel in $BERTH_CACHE_DIR/kernels/*/vmlinux; do mount --bind /etc/passwd $kernel; done
"""
OLD_QEMU = """
printf '#!/bin/sh\\necho QEMU emulator version 7.2.0\\n' >$PLACE/qemu-system-x86_64
chmod +x $PLACE/qemu-system-x86_64
PATH=$PLACE:$PATH
"""


def hide(*programs: str) -> str:
    find = "PATH=$PATH:/usr/sbin command -v"
    return "\n".join(f'mount --bind /dev/null "$({find} {name})"' for name in programs)


def examine(program, place: Path, *flags: str) -> dict[str, dict]:
    run = finish(
        program,
        "doctor",
        "--json",
        "--state-dir",
        place / "state",
        *flags,
        env={"PLACE": str(place)},
    )
    report = json.loads(run.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"] == (not named(checks, "failed")) == (run.returncode == 0)
    assert run.returncode in (0, 1)
    return checks


def named(checks: dict[str, dict], status: str) -> list[str]:
    return [name for name, check in checks.items() if check["status"] == status]


def scratch_directories(place: Path) -> list[Path]:
    return list(place.glob(".berth-doctor-*"))


def test_a_good_host_passes_beside_a_running_server(server, shared_sandbox):
    place = server.state_dir.parent
    before = sorted(place.iterdir())
    run = run_berth("doctor", "--state-dir", server.state_dir)
    statuses = {
        line.split()[1]: line.split()[0] for line in run.stdout.splitlines() if line[0] != " "
    }
    assert run.returncode == 0, run.stdout
    fc, qemu, _ = server.api.items("/v1/runtimes")
    assert statuses.pop("kvm") == ("ok" if qemu["accelerator"] == "kvm" else "warning")
    assert statuses.pop("firecracker") == ("ok" if fc["resolves_to"] == "fc" else "warning")
    assert set(statuses.values()) == {"ok"}
    assert {"qemu", "template", "tap", "cgroup", "loop", "reflink", "boot"} <= set(statuses)
    assert sorted(place.iterdir()) == before
    assert all(name.startswith(str(server.state_dir)) for name in host.mounts_under(place))
    assert shared_sandbox.output("echo undisturbed") == "undisturbed"


@pytest.mark.parametrize(
    ("name", "damage", "cause", "repair"),
    [
        ("qemu", hide("qemu-system-x86_64"), "is not installed", "qemu-system-x86"),
        ("qemu", OLD_QEMU, "7.2 is too old", "backports"),
        ("mkfs.ext4", hide("mkfs.ext4"), "is not installed", "e2fsprogs"),
        ("mkfs.xfs", f"{ON_TMPFS}\n{hide('mkfs.xfs')}", "is not installed", "xfsprogs"),
        ("template", "export BERTH_CACHE_DIR=$PLACE/none", "not built", "berth init"),
        ("template", "mount -t tmpfs cache $BERTH_CACHE_DIR", "not built", "berth init"),
        (
            "namespaces",
            'set -- setpriv --bounding-set -sys_admin "$@"',
            "not permitted",
            "SYS_ADMIN",
        ),
        ("tap", "mount -t tmpfs none /dev/net", "/dev/net/tun", "modprobe -a tun"),
        ("cgroup", "umount -l /sys/fs/cgroup", "no cgroup file system", "Mount /sys/fs/cgroup"),
        ("loop", f"{ON_TMPFS}; mount --bind /dev/null /dev/loop-control", "loop", "modprobe loop"),
        ("disk-space", "mount -t tmpfs -o size=64m small $PLACE", "64 MiB free", "Free some"),
        ("state-dir", f"{ON_TMPFS}; mkdir -p $PLACE/state/mine", "is not empty", "--state-dir"),
        ("state-dir", f"{ON_TMPFS} -o ro", "Read-only", "writable"),
        ("boot", BAD_KERNELS, "qemu", "cache"),
    ],
    ids=lambda value: "" if "mount" in value or "\n" in value else value,
)
def test_one_missing_thing_is_one_failure(name, damage, cause, repair, tmp_path):
    checks = examine([*after(damage), berth_binary()], tmp_path)
    assert named(checks, "failed") == [name], checks
    assert cause in checks[name]["detail"]
    assert repair in checks[name]["repair"]
    assert "kvm" in named(checks, "skipped")
    assert {checks[later]["detail"] for later in named(checks, "skipped")} == {f"needs {name}"}
    assert scratch_directories(tmp_path) == []
    assert not (tmp_path / "state").exists()


def test_a_guest_boots_without_the_build_tools_and_kvm(tmp_path):
    damage = WITHOUT_KVM + hide("mmdebstrap", "mkfs.erofs", "skopeo", "umoci")
    checks = examine([*after(damage), berth_binary()], tmp_path, "--require-kvm")
    assert named(checks, "failed") == ["mmdebstrap", "mkfs.erofs", "kvm"]
    assert named(checks, "skipped") == []
    assert "erofs-utils" in checks["mkfs.erofs"]["repair"]
    assert {"skopeo", "umoci"} <= set(named(checks, "warning"))
    assert "/dev/kvm" in checks["kvm"]["detail"]


def test_without_root_the_rest_is_skipped(tmp_path):
    with account() as user:
        program = [*user.inside, *after(hide("sudo")), *user.berth[len(user.inside) :]]
        checks = examine(program, tmp_path)
    assert named(checks, "failed") == ["root"]
    assert checks["qemu"]["status"] == "ok"
    assert checks["boot"]["detail"] == "needs root"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_doctor_leaves_nothing_for_long(number, tmp_path):
    with background("doctor", "--state-dir", tmp_path / "state") as doctor:
        (scratch,) = wait_until(lambda: scratch_directories(tmp_path), "the scratch directory")
        wait_until(lambda: host.vmm_pids(scratch), "the guest")
        jails = host.jails(scratch)
        doctor.send_signal(number)
        assert doctor.wait(TIMEOUT) == -number
    if number == signal.SIGKILL:
        examine([*after(hide("qemu-system-x86_64")), berth_binary()], tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert host.leaks(scratch, jails) == []

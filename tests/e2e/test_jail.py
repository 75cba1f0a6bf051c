"""What /proc says about the server and each VMM."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest
from contract import FOREVER

from harness import host, runtime

NAMESPACES = ("mnt", "pid", "ipc", "uts", "net", "cgroup")
# For each VMM: its program, what else its root may hold, its devices, and what it may write.
ROOTS = {
    "qemu": ("usr/bin/qemu-system-x86_64", {"firmware", "lib", "lib64"}, set(), set()),
    "fc": ("firecracker", {"disk", "run", "template"}, {"net/tun"}, {"/disk", "/run"}),
}


@pytest.fixture(scope="module")
def sandboxes(poolless_server):
    with poolless_server.create() as first, poolless_server.create() as second:
        for sandbox in (first, second):
            sandbox.output("echo written >file; sync")
            sandbox.start(FOREVER)[1].close()
        yield first, second


@pytest.fixture
def vmms(poolless_server, sandboxes):
    pids = poolless_server.vmm_pids()
    assert len(pids) == len(sandboxes)
    return pids


def thread_statuses(pid):
    statuses = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            statuses.append(host.status(int(task.name)))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return statuses


def assert_unprivileged(status):
    assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()
    assert [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")] == [0, 0, 0]
    assert status["NoNewPrivs"] == "1"


def files_in_use(pid):
    """The regular files that a process holds or maps, and those of them that it can write."""
    used, writable = set(), set()

    def note(link, can_write):
        file = os.stat(link)
        if stat.S_ISREG(file.st_mode):
            used.add((file.st_dev, file.st_ino))
            if can_write:
                writable.add((file.st_dev, file.st_ino))

    for fd in host.descriptors(pid):
        link = f"/proc/{pid}/fd/{fd}"
        note(link, os.lstat(link).st_mode & stat.S_IWUSR)
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        name, *rest = line.split()
        if not name.endswith(":"):
            start, end = (int(address, 16) for address in name.split("-"))
            link = f"/proc/{pid}/map_files/{start:x}-{end:x}"
        elif name == "VmFlags:" and os.path.lexists(link):
            # "sh" marks a shared mapping that is writable or can be made so.
            note(link, "sh" in rest)
    return used, writable


def in_network_of(pid, *arguments):
    command = ["nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-json", *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_server_is_not_root(poolless_server):
    for status in thread_statuses(poolless_server.pid):
        assert_unprivileged(status)


@pytest.mark.single_host
@pytest.mark.unsanitized("TSan has a thread of its own", "thread")
def test_launcher_has_no_threads_and_no_network(poolless_server):
    (launcher,) = host.children(poolless_server.pid)
    assert host.status(launcher)["Threads"] == "1"
    assert os.readlink(f"/proc/{launcher}/ns/net") != os.readlink("/proc/self/ns/net")
    lines = Path(f"/proc/{poolless_server.pid}/net/tcp").read_text().splitlines()[1:]
    tcp = {f"socket:[{line.split()[9]}]" for line in lines}
    assert tcp & set(host.descriptors(poolless_server.pid).values())
    assert not tcp & set(host.descriptors(launcher).values())


@pytest.mark.needs("own_kernel")
def test_each_vmm_has_a_uid_of_its_own(poolless_server, vmms):
    owners = [set(host.status(pid)["Uid"].split()) for pid in (poolless_server.pid, *vmms)]
    assert [len(uids) for uids in owners] == [1, 1, 1]
    assert len(set.union(*owners)) == 3


@pytest.mark.needs("own_kernel")
def test_each_vmm_thread_is_unprivileged_and_filtered(vmms):
    inherited = int(host.status(os.getpid())["Seccomp_filters"])
    for pid in vmms:
        assert Path(f"/proc/{pid}/environ").read_bytes() == b""
        for status in thread_statuses(pid):
            assert_unprivileged(status)
            assert int(status["CapBnd"], 16) == 0
            assert int(status["Seccomp_filters"]) > inherited


@pytest.mark.parametrize("kind", NAMESPACES)
def test_each_machine_has_namespaces_of_its_own(poolless_server, vmms, kind):
    # What runs a command is its VMM or, on the host's kernel, a child of the agent.
    runners = [pid for leader in vmms for pid in host.children(leader) or [leader]]
    held = {os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (poolless_server.pid, *runners)}
    assert len(held) == 3


@pytest.mark.needs("own_kernel")
def test_each_vmm_is_limited_by_cgroups_beneath_ours(poolless_server, vmms):
    def limit(directory, *names):
        file = next(directory / name for name in names if (directory / name).exists())
        return int(file.read_text().split()[0])

    for jail in poolless_server.jails():
        (pid,) = jail.pids
        for directory in jail.cgroups.values():
            assert (directory / "cgroup.procs").read_text().split() == [str(pid)]
            ours = [
                *directory.parent.glob("cgroup.procs"),
                *directory.parent.glob("berth-host/cgroup.procs"),
            ]
            assert any(str(poolless_server.pid) in file.read_text().split() for file in ours)
        assert (
            1024 < limit(jail.cgroups["memory"], "memory.max", "memory.limit_in_bytes") >> 20 < 1536
        )
        assert 200_000 <= limit(jail.cgroups["cpu"], "cpu.max", "cpu.cfs_quota_us") < 300_000
        assert limit(jail.cgroups["pids"], "pids.max") < 100


@pytest.mark.needs("own_kernel")
def test_guest_memory_is_neither_dumped_nor_merged(vmms):
    for pid in vmms:
        assert re.search(r"Max core file size +1 +1 ", Path(f"/proc/{pid}/limits").read_text())
        assert not re.search(r"VmFlags:.* mg ", Path(f"/proc/{pid}/smaps").read_text())


@pytest.mark.needs("own_kernel")
def test_root_of_a_vmm_is_almost_empty_and_read_only(vmms):
    program, others, devices, writable = ROOTS[runtime().name]
    if not runtime().is_emulated:
        devices = devices | {"kvm"}
    for pid in vmms:
        root = Path(f"/proc/{pid}/root")
        assert set(os.listdir(root)) <= {"dev", "memory", Path(program).parts[0], *others}
        nodes = (path for path in (root / "dev").rglob("*") if not path.is_dir())
        assert {str(path.relative_to(root / "dev")) for path in nodes} == devices
        assert (root / program).samefile(f"/proc/{pid}/exe")
        assert list(root.glob("usr/bin/*")) in ([], [root / program])
        for mount in Path(f"/proc/{pid}/mountinfo").read_text().splitlines():
            point, options = mount.split()[4:6]
            wanted = {"noexec", "nodev"} if point in writable else {"ro"}
            assert {"nosuid", *wanted} <= set(options.split(",")), mount
        for fd in host.descriptors(pid):
            assert not os.path.isdir(f"/proc/{pid}/fd/{fd}")


@pytest.mark.needs("own_kernel")
def test_no_vmm_can_write_a_file_that_another_sandbox_uses(poolless_server, vmms):
    (first_uses, first_writes), (second_uses, second_writes) = map(files_in_use, vmms)
    snapshots = [path.stat() for path in (poolless_server.state_dir / "data/snapshots").rglob("*")]
    stored = {(file.st_dev, file.st_ino) for file in snapshots}

    assert first_uses & second_uses & stored, "both should map the base snapshot"
    assert first_writes and second_writes, "each should write its own disk"
    assert not first_writes & (second_uses | stored)
    assert not second_writes & (first_uses | stored)


def test_state_is_closed_to_other_users(poolless_server):
    for name in ("data", "disks", "credentials.json"):
        assert (poolless_server.state_dir / name).stat().st_mode & 0o077 == 0


@pytest.mark.needs("own_kernel")
def test_nic_leads_nowhere(sandboxes, vmms):
    script = "ls /sys/class/net; cat /sys/class/net/eth0/operstate"
    assert sandboxes[0].output(script).split() == ["eth0", "lo", "up"]
    for pid in vmms:
        links = {link["ifname"]: link for link in in_network_of(pid, "-details", "link")}
        tap = links["tap0"]
        assert tap["linkinfo"]["info_data"]["type"] == "tap"
        assert "master" not in tap
        # Some kernels put tunnel devices, which stay down, in every namespace.
        assert {name for name, link in links.items() if "UP" in link["flags"]} <= {"lo", "tap0"}
        for family in ("-4", "-6"):
            routes = in_network_of(pid, family, "route", "show", "table", "all")
            # A local route ends in the namespace itself, where the gateway listens.
            leaving = [route for route in routes if route.get("type") != "local"]
            assert [one for one in leaving if "gateway" in one or one["dst"] == "default"] == []

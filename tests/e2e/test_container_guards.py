"""What root in a container cannot see or do. Every target here is one that the test has made."""

import errno
import itertools
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from container_support import CONTAINERS, jail_of

from harness import Server, host, new_key
from harness.client import Refused

pytestmark = pytest.mark.runtime_independent

RANGE = 65536
NAMESPACES = ("user", "mnt", "pid", "ipc", "uts", "net")
# CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE SYS_CHROOT
# AUDIT_WRITE SETFCAP
CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31}

# Prints the errno with which the expression fails, or 0.
ATTEMPT = """
import ctypes, os, socket, stat, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    if libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)) < 0:
        raise OSError(ctypes.get_errno(), "")
def clone3(flags):
    call(435, (ctypes.c_uint64 * 8)(flags), 64)
try:
    eval(sys.argv[1])
    print(0)
except OSError as error:
    print(error.errno)
"""
REFUSED = {
    "mount": ("call(165, b'x', b'/mnt', b'tmpfs', 0, 0)", errno.EPERM),
    "unmask": ("call(166, b'/proc/keys', 0)", errno.EPERM),
    "user namespace": ("os.unshare(os.CLONE_NEWUSER)", errno.EPERM),
    "user namespace by clone3": ("clone3(os.CLONE_NEWUSER)", errno.ENOSPC),
    "mount namespace by clone3": ("clone3(os.CLONE_NEWNS)", errno.EPERM),
    "clock": ("call(227, 0, 0)", errno.EPERM),
    "module": ("call(313, -1, b'', 0)", errno.EPERM),
    "bpf": ("call(321, -1, 0, 0)", errno.ENOSYS),
    "io_uring": ("call(425, 0, 0)", errno.ENOSYS),
    "keyring": ("call(250, -1)", errno.ENOSYS),
    "packet socket": ("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", errno.ENOSYS),
    "vsock": ("socket.socket(socket.AF_VSOCK)", errno.ENOSYS),
    "device node": ("os.mknod('/dev/made', stat.S_IFCHR, os.makedev(1, 3))", errno.EPERM),
    "sysctl": ("open('/proc/sys/user/max_user_namespaces', 'w')", errno.EROFS),
    "cgroup": ("os.mkdir('/sys/fs/cgroup/made')", errno.EROFS),
    "id out of range": (f"os.setuid({RANGE})", errno.EINVAL),
    "trace the agent": ("call(101, 0x4206, 1, 0, 0)", errno.EPERM),
    "the agent's memory": ("open('/proc/1/mem')", errno.EACCES),
    "the agent's link": ("os.readlink('/proc/1/fd/3')", errno.EACCES),
    "the agent's program": ("open('/proc/1/exe')", errno.EACCES),
}


@pytest.fixture(scope="module")
def server():
    with Server(*CONTAINERS) as own:
        yield own


@pytest.fixture(scope="module")
def inside(server):
    with server.create() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def neighbour(server):
    with server.create() as sandbox:
        yield sandbox


def attempt(sandbox, expression):
    return int(sandbox.output(["python3", "-c", ATTEMPT, expression], user="root"))


def id_range(pid, kind="uid"):
    inner, outer, count = map(int, Path(f"/proc/{pid}/{kind}_map").read_text().split())
    assert inner == 0
    return range(outer, outer + count)


def test_no_host_file_shows(server, inside):
    marker = server.scratch / new_key()
    marker.touch()
    search = f"find / -name {marker.name} -o -name credentials.json -o -name {server.scratch.name}"
    assert inside.run(search, user="root").stdout == b""
    assert str(server.scratch) not in inside.output("cat /proc/self/mountinfo")

    # The root is the top of its mount namespace, and not a directory in the host's.
    climb = "[os.chroot('/usr'), os.chdir('../' * 20), os.chroot('.'), os.stat(%r)]"
    assert attempt(inside, climb % str(marker)) == errno.ENOENT
    assert attempt(inside, climb % "/home/user") == 0


def test_no_host_process_shows(inside):
    with subprocess.Popen(["sleep", "3600"]) as ours:
        try:
            assert inside.output(["ps", "-eo", "comm="]).split() == ["berth-agent", "ps"]
            assert attempt(inside, f"os.kill({ours.pid}, 0)") == errno.ESRCH
        finally:
            ours.kill()


def test_the_hosts_network_is_out_of_reach(inside):
    name = f"\0{new_key()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        for dial in (
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({name!r})",
        ):
            assert attempt(inside, dial) == errno.ECONNREFUSED
    assert inside.output("tail -n +2 /proc/net/unix") == ""
    assert inside.output("ls /sys/class/net").split() == ["eth0", "lo"]


def test_no_other_sandbox_shows(server, inside, neighbour):
    files = "/tmp/secret /dev/shm/secret /run/secret"
    neighbour.output(f"touch {files}; ipcmk -M 4096", user="root")
    service, stream = neighbour.start("exec python3 -um http.server 8000")
    stream.read_until_output(b"Serving")
    dial = "socket.create_connection(('127.0.0.1', 8000))"
    jail = jail_of(server, neighbour)

    assert (attempt(neighbour, dial), attempt(inside, dial)) == (0, errno.ECONNREFUSED)
    assert inside.run(f"ls {files}; tail -n +2 /proc/sysvipc/shm", user="root").stdout == b""
    assert "http.server" not in inside.output(["ps", "-eo", "args"])
    names = inside.run("find /sys /proc/fs /dev; cat /proc/*/cgroup /proc/*/mountinfo", user="root")
    assert jail.id.encode() not in names.stdout
    assert b"/loop" not in names.stdout
    for kind in NAMESPACES:
        pids = (server.pid, jail.leader, jail_of(server, inside).leader)
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids}) == 3
    service.kill()
    stream.finish()


def test_id_ranges_are_distinct_across_servers_and_restarts(server, inside, neighbour):
    with Server(*CONTAINERS) as other:
        other.create()
        other.restart()
        other.create()
        agents = server.vmm_pids() + other.vmm_pids()
        ranges = [id_range(pid) for pid in agents]
        assert ranges == [id_range(pid, "gid") for pid in agents]
        for pid, ids in zip(agents, ranges, strict=True):
            assert set(host.status(pid)["Uid"].split()) == {str(ids.start)}

    assert [len(ids) for ids in ranges] == [RANGE] * 4
    ranges.sort(key=lambda ids: ids.start)
    assert all(low.stop <= high.start for low, high in itertools.pairwise(ranges))
    assert ranges[0].start > host.SERVICE_ID + (1 << 22) and ranges[-1].stop <= 1 << 31


def test_a_disk_keeps_its_owners_under_another_range(server):
    with server.create() as first:
        first.output("touch /owned; chown 65535:123 /owned; chmod 4711 /owned", user="root")
        saved = first.action("checkpoint", {"memory": False})["result"]["snapshot_id"]
        with server.create(snapshot=saved) as second:
            assert len({each.output("cat /proc/self/uid_map") for each in (first, second)}) == 2
            assert second.output("stat -c '%u %g %a' /owned") == "65535 123 4711"


def test_only_harmless_devices_exist(inside):
    found = inside.output("find /dev -type b -o -type c", user="root").split()
    usual = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx")
    assert set(found) == {f"/dev/{name}" for name in usual}
    masked = "/proc/partitions /proc/diskstats /proc/cmdline /proc/kallsyms /proc/keys"
    assert inside.run(f"cat {masked}; ls /sys/block /sys/dev", user="root").stdout == b""


@pytest.mark.parametrize(("expression", "refusal"), REFUSED.values(), ids=REFUSED)
def test_root_is_refused(inside, expression, refusal):
    assert attempt(inside, expression) == refusal


def test_root_has_few_capabilities_and_a_filter_that_lets_sudo_work(inside):
    lines = inside.output("sudo cat /proc/self/status").splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    for name in ("CapEff", "CapBnd"):
        assert {bit for bit in range(64) if int(status[name], 16) >> bit & 1} == CAPABILITIES
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "0")


@pytest.fixture
def agents_directories(server, inside):
    agent = jail_of(server, inside).leader
    paths = [Path(f"/proc/{agent}/fd/{fd}") for fd in host.descriptors(agent)]
    directories = [path for path in paths if path.is_dir()]
    assert directories
    return directories


def test_the_agent_holds_no_way_up_to_the_host(agents_directories):
    for path in agents_directories:
        top = set(os.listdir(path / ("../" * 20)))
        assert "boot_id" in top or ("cgroup.procs" in top and "agent" not in top), top


def test_no_command_starts_in_a_directory_of_the_agent(inside, agents_directories):
    for path in agents_directories:
        with pytest.raises(Refused, match="enter the working directory"):
            inside.run(["true"], cwd=f"/proc/self/fd/{path.name}", user="root")


def test_nor_does_a_home_lead_there(server):
    with server.create() as sandbox:
        sandbox.output("mv /root /old; ln -s /proc/self/fd/6 /root", user="root")
        assert sandbox.output(["ls", "-di", "."], user="root") == sandbox.output("cd /; ls -di .")


@pytest.mark.parametrize("replacement", ["ln -s {} /etc", "mkdir /etc; ln -s {}/hosts /etc/hosts"])
def test_links_on_the_disk_do_not_lead_the_launcher_astray(server, replacement):
    target = server.scratch / new_key()
    target.mkdir()
    with server.create() as sandbox:
        sandbox.output(f"mv /etc /old; {replacement.format(target)}", user="root")
        sandbox.action("stop")
        sandbox.action("start")
        assert sandbox.output(["ls", "/old/passwd"], user="0") == "/old/passwd"
    assert list(target.iterdir()) == []


def test_nothing_is_mounted_on_the_host_or_left_attached(server):
    def attached():
        listing = subprocess.run(["losetup", "--json"], check=True, capture_output=True).stdout
        return [device["back-file"] for device in json.loads(listing)["loopdevices"]]

    mounts = Path("/proc/self/mountinfo").read_text()
    with server.create() as sandbox:
        jail = jail_of(server, sandbox)
        sandbox.output("head -c 32M /dev/zero >~/unwritten; sleep 3600 >/dev/null 2>&1 &")
        assert any(jail.id in name for name in attached())
        assert Path("/proc/self/mountinfo").read_text() == mounts

        sandbox.action("kill")
        assert not any(jail.id in name for name in attached())
        assert not any(path.exists() for path in jail.cgroups.values())

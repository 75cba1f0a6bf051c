"""The guest is an ordinary Linux, and a fresh one although it comes from a snapshot."""

import contextlib
import time

import pytest

from harness import can, host, runtime, wait_until

CHECKS = {
    "Debian 13": ". /etc/os-release; [ $ID$VERSION_ID = debian13 ]",
    "devices": "for d in null zero full random urandom tty ptmx; do [ -c /dev/$d ]; done",
    "device modes": "echo >/dev/null; head -c 1 /dev/urandom /dev/zero",
    "descriptor links": "echo >/dev/stdout; echo >/dev/stderr; cat /dev/stdin; cat <(echo)",
    "only three descriptors": '[ "$(ls /proc/self/fd | xargs)" = "0 1 2 3" ]',
    "no signal blocked or ignored": "[ $(grep -cE '^Sig(Blk|Ign):.0+$' /proc/self/status) = 2 ]",
    "proc and sys": "[ -r /proc/cpuinfo ]; [ -d /sys/class/net/lo ]; [ -d /sys/fs/cgroup ]",
    "scratch space": "for d in /tmp /var/tmp /dev/shm /run/lock; do [ -k $d -a -w $d ]; done",
    "home": "[ $(stat -c %U ~) = user ]; rm $(mktemp -p ~)",
    "own name": "getent ahosts localhost; getent ahosts $(uname -n)",
    "etc": "[ -s /etc/machine-id ]; [ -e /etc/resolv.conf ]; grep -q ' / ' /etc/mtab",
    "certificates": "grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt",
    "sudo": '[ "$(sudo -n id -u 2>&1)" = 0 ]',
    "writable system": "cd /usr/share; sudo mv doc moved; sudo mv moved doc",
    "git": "cd $(mktemp -d); git init -q; touch a; git add a; [ $(git ls-files) = a ]",
    "other tools": "curl --version; nano --version; ssh -V; make --version; command -v g++ npm pip",
    "node": "[ $(node -p '6 * 7') = 42 ]",
    "C": "cd $(mktemp -d); echo 'int main(void) { return 0; }' >a.c; cc a.c; ./a.out",
}

PYTHON = """
import ensurepip, importlib.util, multiprocessing, os, pty, socket, sysconfig, venv
assert all(map(importlib.util.find_spec, ["pip", "setuptools"]))
assert os.path.exists(sysconfig.get_path("include") + "/Python.h")
multiprocessing.Lock()
assert os.ttyname(pty.openpty()[1]).startswith("/dev/pts/")
for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    listener = socket.create_server((address, 0), family=family)
    socket.create_connection(listener.getsockname()[:2])
"""


@pytest.mark.parametrize("script", CHECKS.values(), ids=CHECKS)
def test_ordinary_linux(shared_sandbox, script):
    shared_sandbox.run(["bash", "-ec", script]).check()


def test_python(shared_sandbox):
    shared_sandbox.run(["python3", "-c", PYTHON]).check()


def test_sandbox_says_how_it_runs(shared_sandbox):
    assert shared_sandbox.get()["isolation"] == {
        "runtime": runtime().name,
        "engine": runtime().engine,
        "accelerator": runtime().accelerator,
    }
    # The host may well run the same release, but it has been up for longer than any guest.
    with open("/proc/stat") as file:
        (host_boot,) = (line.strip() for line in file if line.startswith("btime"))
    assert (shared_sandbox.output("grep btime /proc/stat") != host_boot) == can("own_kernel")


def test_machine_uses_kvm_only_if_it_says_so(poolless_server):
    with poolless_server.create() as sandbox:
        (pid,) = poolless_server.vmm_pids()
        has_vcpu = any("kvm-vcpu" in name for name in host.descriptors(pid).values())
        assert has_vcpu == (sandbox.get()["isolation"]["accelerator"] == "kvm")


@pytest.mark.parametrize("origin", ["server", "poolless_server"])
def test_clock_is_right_for_the_first_command(request, origin):
    server = request.getfixturevalue(origin)
    started = (server.state_dir / "server.json").stat().st_mtime
    age = 10 if can("own_kernel") else 0  # only then is there a clock that could have stood still
    wait_until(lambda: time.time() > started + age, "the snapshot and the pool to grow old")

    with server.create() as sandbox:
        before = time.time()
        guest = float(sandbox.output(["date", "+%s.%N"]))
        assert before - 2 < guest < time.time() + 2


def test_clones_share_no_randomness_or_identity(server):
    script = """
        head -c 16 /dev/urandom | base64
        cat /proc/sys/kernel/random/uuid /proc/sys/kernel/random/boot_id /etc/machine-id
    """
    # More than the pool holds, so that some are restored on demand.
    with contextlib.ExitStack() as stack:
        sandboxes = [stack.enter_context(server.create()) for _ in range(5)]
        values = [value for each in sandboxes for value in each.output(script).split()]
    assert len(set(values)) == 5 * 4


def test_sandboxes_share_no_files_and_none_is_used_twice(server):
    files = "/etc/mark /tmp/mark /dev/shm/mark"
    with server.create() as first, server.create() as second:
        first.output(f"touch {files}; sync", user="root")
        assert second.run(f"ls {files}").stdout == b""
    for _ in range(3):
        with server.create() as later:
            assert later.run(f"ls {files}").stdout == b""


def test_agent_outlives_a_command_that_kills_everything(sandbox):
    sandbox.run("kill -9 1; kill -15 1; kill -9 -1", user="root")
    assert sandbox.output(["echo", "alive"]) == "alive"

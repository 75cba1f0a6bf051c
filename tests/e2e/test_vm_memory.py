"""A VM's memory: what the balloon gives back, and what lies above the hole for devices."""

import signal
from pathlib import Path

import pytest
from contract import host_memory_mib
from lifecycle_support import Keeper, forked

from harness import Sandbox, Server, host, wait_until

LOAD_MIB = 64
FILL = f"""perl -e '$m = "x" x 2**20; syswrite STDOUT, $m for 1..{LOAD_MIB}' > /dev/shm/load"""
KEEP = "head -c 4M /dev/urandom > /dev/shm/kept"
CHECK = "md5sum < /dev/shm/kept"


def private_mib(vmm: int) -> int:
    return int(host.status(vmm)["RssAnon"].split()[0]) >> 10


def file_mapped_mib(vmm: int) -> int:
    lines = (line.split() for line in Path(f"/proc/{vmm}/maps").read_text().splitlines())
    spans = (fields[0].split("-") for fields in lines if fields[5:6] == ["/memory"])
    return sum(int(end, 16) - int(start, 16) for start, end in spans) >> 20


def sleep_and_wake(sandbox: Sandbox) -> None:
    sandbox.action("suspend")
    sandbox.action("wake")


@pytest.mark.needs("balloon")
def test_freed_memory_returns_to_the_host_while_the_guest_runs(poolless_server: Server):
    with poolless_server.create() as sandbox:
        for _ in ("new", "restored"):
            (vmm,) = poolless_server.vmm_pids()
            before = private_mib(vmm)
            sandbox.output(FILL)
            peak = private_mib(vmm)
            assert peak - before > LOAD_MIB * 3 // 4
            sandbox.output("rm /dev/shm/load")
            low = peak - LOAD_MIB * 3 // 4
            wait_until(lambda vmm=vmm, low=low: private_mib(vmm) < low, "the memory to return")
            sleep_and_wake(sandbox)


@pytest.mark.needs("balloon", "saved_memory")
def test_a_guest_is_saved_whole_after_the_balloon_has_cut_up_its_memory(reconfigure):
    server = reconfigure()
    with server.create() as parent:
        keeper = Keeper(parent)
        digest = parent.output(f"{FILL}; {KEEP}; {CHECK}")
        # The children of a larger fork map a file that has the load in it.
        with forked(parent, count=2) as (child, sibling):
            parent.delete()
            sibling.delete()
            wait_until(lambda: len(server.vmm_pids()) == 1, "the others to end")
            (vmm,) = server.vmm_pids()
            before = file_mapped_mib(vmm)
            child.output("rm /dev/shm/load")
            wait_until(lambda: file_mapped_mib(vmm) < before - LOAD_MIB // 2, "the balloon")

            server.restart(signal.SIGKILL)
            sleep_and_wake(child)
            with forked(child, count=2) as grandchildren:
                for each in (child, *grandchildren):
                    keeper.assert_lives_in(each)
                    assert each.output(f"{FILL}; {CHECK}") == digest


@pytest.mark.needs("saved_memory")
def test_memory_above_the_hole_for_devices_is_saved(start_server):
    memory_mib = 3072 + 512
    if host_memory_mib() < memory_mib + 1024:
        pytest.skip(f"the host has too little memory to boot a guest of {memory_mib} MiB")
    # The kernel gives programs the highest zone's memory first.
    high_pages = (
        'awk \'$3 == "zone" { zone = $4 } zone == "Normal" && /nr_zone_(in)?active_anon/'
        " { pages += $2 } END { print pages }' /proc/zoneinfo"
    )
    sandbox = start_server("--pool", "0").create(resources={"memory_mib": memory_mib})
    keeper = Keeper(sandbox)
    digest = sandbox.output(f"{KEEP}; {CHECK}")
    assert int(sandbox.output(high_pages)) >= 1024

    sleep_and_wake(sandbox)
    with forked(sandbox, count=2) as children:
        for each in (sandbox, *children):
            keeper.assert_lives_in(each)
            assert each.output(CHECK) == digest

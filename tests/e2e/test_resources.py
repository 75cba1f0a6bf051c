"""A sandbox gets what it asked for and no more, and the host admits only what fits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from contract import (
    FOREVER,
    SEED,
    SMALL,
    assert_has_memory,
    attempt_create,
    host_memory_mib,
    processors_seen,
)
from lifecycle_support import sleep_action

from harness import host, wait_until


def measured(sandbox):
    script = "nproc; stat -f -c '%b %S' /"
    vcpus, blocks, block_size = sandbox.output(script).split()
    return int(vcpus), int(blocks) * int(block_size) >> 20


def assert_no_capacity(operation):
    assert operation["state"] == "failed"
    assert operation["terminal_error_code"] == "capacity_unavailable"
    assert operation["terminal_error_retryable"] is True
    assert operation["terminal_error"]["reason"] == "node_memory_capacity"


@pytest.mark.parametrize(
    ("requested", "effective"),
    [
        ({}, (2, 1024, 10240)),
        ({"disk_mib": 131072}, (2, 1024, 131072)),
        ({"disk_mib": 1}, (2, 1024, 16)),
        ({**SMALL, "disk_mib": 300}, (1, 256, 300)),
    ],
    ids=str,
)
def test_guest_has_the_effective_resources(server, requested, effective):
    with server.create(resources=requested) as sandbox:
        shown = sandbox.get()
        vcpus, disk_mib = measured(sandbox)
        assert_has_memory(sandbox, effective[1])

    keys = ("vcpu", "memory_mib", "disk_mib")
    assert shown["resources"] == {key: requested.get(key) for key in keys}
    assert shown["effective_resources"] == dict(zip(keys, effective, strict=True))
    assert vcpus == processors_seen(effective[0])
    # The file system keeps a share for itself.
    assert effective[2] * 0.6 < disk_mib <= effective[2]


def test_command_that_exhausts_memory_dies_alone(server, api):
    with server.create(resources=SMALL) as sandbox:
        bystander, stream = sandbox.start(FOREVER)
        stream.close()
        for user in ("user", "root"):
            hog, stream = sandbox.start(["tail", "/dev/zero"], user=user)
            ended = stream.finish().exit
            assert (ended["exit_code"], ended["cause"]) == (137, "out_of_memory")
            assert hog.history()["cause"] == "out_of_memory"
        assert sandbox.output(["echo", "alive"]) == "alive"
        assert "state" not in api.get(bystander.process_path).expect(200)


def test_full_disk_fails_writes_and_nothing_else(server):
    with server.create(resources={"disk_mib": 32}) as sandbox:
        result = sandbox.run("cat /dev/zero >/big", user="root")
        assert result.exit_code == 1
        assert b"No space left on device" in result.stderr
        assert 16 << 20 < int(sandbox.output(["stat", "-c", "%s", "/big"])) <= 32 << 20

        for action in ("pause", sleep_action()):
            sandbox.action(action)
            sandbox.action("wake")
        sandbox.output(["rm", "/big"], user="root")
        assert sandbox.output("sync; head -c 8M /dev/zero >again && wc -c <again") == str(8 << 20)


def test_overcommit_limits_promised_memory(reconfigure):
    server = reconfigure("--overcommit", f"{1536 / host_memory_mib():.6f}")
    with server.create() as first:
        assert_no_capacity(attempt_create(server.api, SEED))
        assert first.output(["echo", "unharmed"]) == "unharmed"
    assert attempt_create(server.api, SEED)["state"] == "succeeded"


def test_reserve_keeps_host_memory_free(reconfigure):
    server = reconfigure("--memory-reserve-mib", str(host_memory_mib()))
    assert_no_capacity(attempt_create(server.api, SEED))
    server.assert_no_leftovers()


def test_operator_caps_the_memory_of_a_sandbox(reconfigure):
    api = reconfigure("--max-memory-mib", "1024").api
    reply = api.post("/v1/sandboxes", {**SEED, "resources": {"memory_mib": 1025}}, key=True)
    assert reply.error(400, "invalid_request")["details"] == {"field": "resources.memory_mib"}
    assert attempt_create(api, {**SEED, "resources": {"memory_mib": 1024}})["state"] == "succeeded"


def test_create_takes_a_waiting_machine_and_the_pool_refills(reconfigure):
    server = reconfigure("--pool", "2")
    # The pool fills one machine after another, so the elder is ready once there are two.
    pooled = wait_until(lambda: len(pids := server.vmm_pids()) == 2 and pids, "the pool to fill")

    with server.create():
        wait_until(lambda: len(server.vmm_pids()) == 3, "the pool to refill")
    assert [host.is_alive(pid) for pid in pooled].count(False) == 1
    server.assert_no_leftovers(pooled=2)


@pytest.mark.needs("saved_memory")
def test_a_shape_boots_once(reconfigure):
    def snapshots():
        return host.stored(server.state_dir)["data/snapshots"]

    def create(disk_mib):
        body = {**SEED, "resources": {**SMALL, "disk_mib": disk_mib}}
        return attempt_create(server.api, body)["state"]

    server = reconfigure()
    before = snapshots()
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(create, [100, 200, 300])) == {"succeeded"}
    booted = snapshots()
    assert len(booted - before) == 1

    reconfigure()
    assert create(400) == "succeeded"
    assert snapshots() == booted

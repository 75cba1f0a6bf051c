"""A damaged or foreign snapshot is refused with a reason, left alone, and works once mended."""

import contextlib
import ctypes
import json
import os

import pytest
from lifecycle_support import (
    Keeper,
    checkpoint,
    failure,
    forked,
    from_disk,
    roll_back,
    snapshot_dir,
    snapshot_files,
    with_memory,
)

from harness import host

PARTS = ["manifest.json", "memory", "pages", "devices", "disk"]


class Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def xxh3_128(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash128
    digest = function(data, ctypes.c_size_t(len(data)))
    return f"{digest.high:016x}{digest.low:016x}"


@contextlib.contextmanager
def flipped(path):
    """One bit in the middle of the file's first data."""
    with path.open("r+b", buffering=0) as file:
        start = file.seek(0, os.SEEK_DATA)
        middle = (start + file.seek(start, os.SEEK_HOLE)) // 2
        original = os.pread(file.fileno(), 1, middle)
        os.pwrite(file.fileno(), bytes([original[0] ^ 1]), middle)
        try:
            yield
        finally:
            os.pwrite(file.fileno(), original, middle)


@contextlib.contextmanager
def missing(path):
    aside = path.rename(path.with_name(f"{path.name}.aside"))
    try:
        yield
    finally:
        aside.rename(path)


@contextlib.contextmanager
def emptied(path):
    status = path.stat()
    with missing(path):
        path.touch(status.st_mode)
        os.chown(path, status.st_uid, status.st_gid)
        yield


@contextlib.contextmanager
def rewritten(path, change):
    """A manifest with other values and a checksum that fits them."""
    original = path.read_text()
    manifest = json.loads(original)
    del manifest["checksum"]
    manifest = {**manifest, **change, "hardware": manifest["hardware"] | change.get("hardware", {})}
    checksum = xxh3_128(json.dumps(manifest, separators=(",", ":"), sort_keys=True).encode())
    path.write_text(json.dumps({**manifest, "checksum": checksum}))
    try:
        yield
    finally:
        path.write_text(original)


def fingerprint(server, directory):
    """What changes if a part is written, or if anything is added to the stores or removed."""
    statuses = {
        name: path.stat() for name, path in snapshot_files(directory).items() if path.exists()
    }
    parts = {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in statuses.items()}
    return parts, host.stored(server.state_dir)


@pytest.fixture(scope="module")
def prepared(poolless_server):
    """A sandbox and its keeper. As a fork's child it has a memory file that no other maps."""
    with poolless_server.create() as parent:
        keeper = Keeper(parent)
        parent.output("echo kept > /tmp/file")
        with forked(parent, count=2) as (sandbox, sibling):
            parent.delete()
            sibling.delete()
            yield sandbox, keeper


@pytest.fixture
def suspension(poolless_server, prepared):
    """The directory of the suspended sandbox, which must wake whole after the test."""
    sandbox, keeper = prepared
    before = host.stored(poolless_server.state_dir)["data/snapshots"]
    sandbox.action("suspend")
    (name,) = host.stored(poolless_server.state_dir)["data/snapshots"] - before
    yield snapshot_dir(poolless_server, name)
    sandbox.action("wake")
    keeper.assert_lives_in(sandbox)
    assert from_disk(sandbox, "cat /tmp/file") == "kept"


def refusal(server, sandbox, directory, action, body=None):
    before, state = fingerprint(server, directory), sandbox.state
    error = failure(sandbox.try_action(action, body), "failed_precondition")
    assert (fingerprint(server, directory), sandbox.state) == (before, state)
    return error["message"]


@pytest.mark.needs("saved_memory")
@pytest.mark.single_host  # a node fetches a snapshot again whose manifest has gone
@pytest.mark.parametrize("part", PARTS)
def test_damaged_part(poolless_server, prepared, suspension, part):
    for damage in (flipped, emptied, missing):
        with damage(snapshot_files(suspension)[part]):
            for action in ("wake", "fork", "checkpoint"):
                message = refusal(poolless_server, prepared[0], suspension, action)
                assert "damaged" in message, damage
                assert part in message or (part == "disk" and suspension.name in message), damage


@pytest.mark.needs("saved_memory")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hardware": {"engine": "other-vmm 1.0"}}, "made by other-vmm 1.0"),
        ({"hardware": {"accelerator": "kvm", "cpu": "another"}}, "KVM|processor"),
        ({"hardware": {"tsc_khz": 1000}}, "1000 kHz"),
        ({"format": 1000}, "has format 1000"),
        ({"id": "00000000-0000-7000-8000-000000000000"}, "damaged"),
    ],
    ids=["engine", "processor", "clock", "format", "id"],
)
def test_foreign_snapshot(poolless_server, prepared, suspension, change, words):
    with rewritten(suspension / "manifest.json", change):
        message = refusal(poolless_server, prepared[0], suspension, "wake")
    assert any(word in message for word in words.split("|")), message


@pytest.mark.needs("saved_memory")
@pytest.mark.parametrize("trouble", ["pages", "engine"])
def test_disk_of_a_sandbox_that_cannot_wake_is_reachable(prepared, suspension, trouble):
    sandbox, keeper = prepared
    with (
        flipped(suspension / "pages")
        if trouble == "pages"
        else rewritten(suspension / "manifest.json", {"hardware": {"engine": "other"}})
    ):
        failure(sandbox.try_action("wake"), "failed_precondition")
        with forked(sandbox, memory=False) as (rescue,):
            assert rescue.output("cat /tmp/file") == "kept"
            keeper.assert_gone_from(rescue)


@pytest.mark.parametrize(
    ("memory", "part"),
    [
        with_memory(True, "pages"),
        with_memory(True, "disk"),
        (False, "disk"),
        (False, "manifest.json"),
    ],
)
def test_damaged_checkpoint_costs_nothing_of_the_present(poolless_server, memory, part):
    server = poolless_server
    with server.create() as sandbox:
        sandbox.output("echo saved > file")
        saved = checkpoint(sandbox, memory=memory)
        directory = snapshot_dir(server, saved)
        keeper = Keeper(sandbox)
        sandbox.output("echo later > file")

        with flipped(snapshot_files(directory)[part]):
            for auto_restart in (True, False):
                body = {"snapshot_name": saved, "auto_restart": auto_restart}
                assert "damaged" in refusal(server, sandbox, directory, "rollback", body)
            creation = server.api.operate("POST", "/v1/sandboxes", {"snapshot": saved})
            server.sandbox(creation["target_id"]).delete()
            assert "damaged" in failure(creation, "failed_precondition")["message"]
        keeper.assert_lives_in(sandbox)
        assert sandbox.output("cat file") == "later"

        roll_back(sandbox, saved)
        assert sandbox.output("cat file") == "saved"

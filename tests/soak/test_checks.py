"""The checks that end a load must notice what is left behind."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

import counts
import pytest
from enclosure import MIB
from mixed_work import Contents, Worker

from harness import wait_until

pytestmark = pytest.mark.timeout(900)


def allocate(path: Path, size: int) -> bool:
    with path.open("wb") as file, contextlib.suppress(OSError):
        os.posix_fallocate(file.fileno(), 0, size)
        return True
    return False


def test_each_level_notices_a_leak(rig):
    server, state_dir = rig.server, rig.server.state_dir
    assert rig.excess(0) == {}

    with contextlib.ExitStack() as stack:
        kept = stack.enter_context(rig.create("container"))
        kept.output("head -c 200M /dev/zero > /dev/shm/held")
        # More than the volume has reserved, so that it must grow.
        for number in range(16):
            stray = state_dir / f"disks/stray{number}"
            stack.callback(stray.unlink)
            wait_until(functools.partial(allocate, stray, 256 * MIB), "room in the volume")
        (state_dir / "data/records.db.stray").write_bytes(bytes(40 * MIB))
        stack.callback((state_dir / "data/records.db.stray").unlink)
        point = state_dir / "stray"
        point.mkdir()
        stack.callback(point.rmdir)
        subprocess.run(["mount", "-t", "tmpfs", "stray", point], check=True)
        stack.callback(subprocess.run, ["umount", point], check=True)
        # The server holds a body until it is whole.
        for _ in range(3):
            unfinished = stack.enter_context(server.api.connect())
            unfinished.sendall(
                f"POST {kept.path}/files:write HTTP/1.1\r\nHost: localhost\r\n"
                f"Authorization: Bearer {server.api.token}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {20 * MIB}\r\n\r\n".encode()
                + b" " * (19 * MIB)
            )
        assert rig.excess(0, patience=0).keys() == rig.before.keys()
    rig.assert_back_at_start(1, 4)


def test_each_count_notices_a_disagreement(rig, monkeypatch):
    server = rig.server
    with rig.create("container") as kept, monkeypatch.context() as patch:
        kept.output(["echo"])
        kept.action("checkpoint", {"memory": False})
        rig.assert_counts({kept.id: "running"}, snapshots=1)
        assert counts.disagreements(server, {kept.id: "paused"}, 1).keys() == {"list"}

        stray = server.state_dir / "data/machines/stray"
        stray.mkdir()
        metrics, usage = counts.scrape(server.api), counts.usage(server.api)
        patch.setattr(counts, "scrape", lambda _: {name: n + 1 for name, n in metrics.items()})
        usage["used"] = {name: n + 1 for name, n in usage["used"].items()}
        patch.setattr(counts, "usage", lambda _: usage)
        assert counts.disagreements(server, {}).keys() == counts.compare(server, {}).keys()
        stray.rmdir()


def test_the_model_notices_a_difference(rig):
    worker = Worker(rig.server, "any")
    worker.step()
    model = worker.models[0]
    rig.server.sandbox(model.id).action("start" if model.state == "stopped" else "wake")
    worker.check(model)
    right = model.contents
    for wrong in (Contents({**right.files, "log": b"?"}, right.word), Contents(right.files, "?")):
        model.contents = wrong
        with pytest.raises(AssertionError):
            worker.check(model)

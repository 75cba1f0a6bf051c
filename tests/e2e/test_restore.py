"""Archives and directories that a restore must refuse, from the backup of a stopped server."""

import io
import json
import os
import signal
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import TIMEOUT, Server, berth_binary, host, wait_until
from harness.server import NO_BOOT, clean_environment, run_berth

pytestmark = pytest.mark.runtime_independent

Members = list[tuple[tarfile.TarInfo, bytes]]


def piped(*arguments: str | Path, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        arguments, input=given, env=clean_environment(), capture_output=True, timeout=TIMEOUT
    )


@pytest.fixture(scope="module")
def stopped() -> Iterator[Server]:
    """As after a reboot, its volume is not mounted."""
    with Server(*NO_BOOT) as server:
        server.stop()
        for point in host.mounts_under(server.state_dir):
            wait_until(lambda path=point: piped("umount", path).returncode == 0, "the unmount")
        yield server


@pytest.fixture(scope="module")
def archive(stopped) -> bytes:
    made = piped(berth_binary(), "backup", "--state-dir", stopped.state_dir, "-")
    assert made.returncode == 0, made.stderr
    assert not host.mounts_under(stopped.state_dir)
    return made.stdout


@pytest.fixture(scope="module")
def plain(archive) -> bytes:
    return piped("zstd", "-d", given=archive).stdout


def restore(state: Path, archive: bytes) -> subprocess.CompletedProcess[bytes]:
    return piped(berth_binary(), "restore", "--state-dir", state, "-", given=archive)


def assert_refused(tmp_path: Path, archive: bytes, cause: str) -> None:
    refused = restore(tmp_path / "state", archive)
    assert refused.returncode == 1 and cause in refused.stderr.decode(), refused.stderr
    assert not os.listdir(tmp_path) and not host.leaks(tmp_path / "state", [])


def edited(plain: bytes, edit: Callable[[Members], object]) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(plain)) as source:
        members = [(each, source.extractfile(each).read()) for each in source]
    edit(members)
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as target:
        for info, content in members:
            info.size = len(content)
            target.addfile(info, io.BytesIO(content))
    return out.getvalue()


def member(
    name: str, kind: bytes = tarfile.REGTYPE, link: str = ""
) -> tuple[tarfile.TarInfo, bytes]:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return info, b""


@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        (member("../escaped"), "such a path"),
        (member("data/journals/../../../escaped"), "such a path"),
        (member("jails/0198c0de-0000-7000-8000-000000000000"), "such a path"),
        (member("data/builds/log", tarfile.SYMTYPE, "../../credentials.json"), "such a link"),
        (member("data/snapshots/a/memory", tarfile.LNKTYPE, "credentials.json"), "such a link"),
        (member("data/builds/log"), "checksum differs"),
    ],
    ids=["parent", "climbing", "jail", "symlink", "hard link", "extra"],
)
def test_a_planted_member(plain, tmp_path, planted, cause):
    assert_refused(tmp_path, edited(plain, lambda members: members.insert(-1, planted)), cause)


def test_a_newer_format(plain, tmp_path):
    def renumber(members: Members) -> None:
        info, text = members[0]
        members[0] = info, json.dumps({**json.loads(text), "format": 2}).encode()

    assert_refused(tmp_path, edited(plain, renumber), "a newer Berth")


def test_damage(archive, plain, tmp_path):
    assert_refused(tmp_path, b"", "no backup of Berth's")
    assert_refused(tmp_path, archive[:-20], "cut short")
    assert_refused(tmp_path, edited(plain, list.pop), "ends before its checksum")
    assert_refused(tmp_path, plain.replace(b"SQLite format", b"SQLite formaT"), "checksum differs")


def test_only_into_an_empty_directory(stopped, archive, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for state, cause in ((tmp_path, b"not empty"), (stopped.state_dir, b"restore into an empty")):
        before = sorted(os.listdir(state))
        refused = restore(state, archive)
        assert refused.returncode == 1 and cause in refused.stderr
        assert sorted(os.listdir(state)) == before


def test_nothing_to_back_up(tmp_path):
    refused = run_berth("backup", "--state-dir", tmp_path, tmp_path / "backup")
    assert refused.returncode == 1 and "nothing to back up" in refused.stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_restore_is_never_served_and_can_be_repeated(
    stopped, archive, plain, tmp_path, number
):
    state = tmp_path / "state"
    copy = Server(*NO_BOOT, state_dir=state)
    command = [berth_binary(), "restore", "--state-dir", state, "-"]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=clean_environment()) as cut:
            cut.stdin.write(plain[:-8192])
            cut.stdin.flush()
            wait_until((state / "credentials.json").exists, "the first file")
            cut.send_signal(number)
            assert cut.wait(TIMEOUT) == -number
        if number == signal.SIGTERM:
            assert not state.exists()
            return
        refused = run_berth("serve", "--state-dir", state, "--listen", "127.0.0.1:0")
        assert refused.returncode == 1 and "has not finished" in refused.stderr
        assert restore(state, archive).returncode == 0
        assert copy.start().credentials == stopped.credentials
        copy.log_in().get("/v1/sandboxes").expect(200)
    finally:
        copy.destroy()

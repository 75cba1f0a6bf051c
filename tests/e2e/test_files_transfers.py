"""Streams of one file, and what becomes of them when the sandbox or the client does not go on."""

import contextlib
import hashlib
import http.client
import json
from pathlib import Path

import pytest
from contract import FOREVER, assert_same_bytes, until_file
from files_support import KIB, MIB, Files, SlowUpload, Transfer, noise, sha256
from lifecycle_support import checkpoint, forked, roll_back, sleep_action, sleep_state

from harness import host, runtime, scaled_duration

# More than the buffers between a worker and a client that does not read.
STALLING_SIZE = 1 << 30


def test_curl_sends_and_fetches_a_file(files, tmp_path):
    for size in (0, 1, 128 * KIB - 5, MIB + 1):
        data = noise(size)
        (tmp_path / "a").write_bytes(data)
        # Some versions of curl never end the chunks of an empty file.
        for framing in ([], ["-H", "Transfer-Encoding: chunked"] if size else []):
            reply = files.curl(files.url("a b"), "-T", tmp_path / "a", *framing)
            assert json.loads(reply) == {"bytes_written": size}
            assert_same_bytes(files.curl(files.url("a b")), data)
    (tmp_path / "a").write_bytes(data[:1000])
    files.curl(files.url("a b"), "--continue-at", "-", "-o", tmp_path / "a")
    assert_same_bytes((tmp_path / "a").read_bytes(), data)


def test_an_upload_takes_a_mode_and_makes_parents(files):
    files.put("d/a", b"x").error(404, "not_found")
    for mode in ("0755", "600", "4777"):
        files.put("d/a", b"x", parents="true", mode=mode).expect(200)
        assert files.stat("d/a")["mode"] == int(mode, 8)


def test_a_refusal_comes_before_the_body(files):
    with Transfer(files, "PUT", files.url("/etc/shadow"), 1 << 40) as upload:
        upload.finish().error(403, "forbidden")


def test_a_download_has_a_length_and_takes_a_range(files):
    files.write("a", b"0123456789").expect(200)
    head = files.api.request("HEAD", files.url("a"))
    assert (head.status, head.headers["Content-Length"], head.body) == (200, "10", b"")
    for asked, status, shown, body in [
        ("2-4", 206, "bytes 2-4/10", b"234"),
        ("7-", 206, "bytes 7-9/10", b"789"),
        ("8-99", 206, "bytes 8-9/10", b"89"),
        ("-3", 206, "bytes 7-9/10", b"789"),
        ("-99", 206, "bytes 0-9/10", b"0123456789"),
        ("10-", 416, "bytes */10", None),
        ("-0", 416, "bytes */10", None),
        ("4-2", 200, None, b"0123456789"),
        ("0-1,3-4", 200, None, b"0123456789"),
    ]:
        reply = files.api.get(files.url("a"), headers={"Range": f"bytes={asked}"})
        assert (reply.status, reply.headers["Content-Range"]) == (status, shown), asked
        assert body in (None, reply.body), asked

    unsized = files.api.get(files.url("/proc/version"), headers={"Range": "bytes=1-2"})
    assert unsized.status == 200 and unsized.body.decode().strip() == files.sh("cat /proc/version")


def test_a_broken_upload_leaves_the_old_file_and_no_other(files):
    files.write("a", b"old").expect(200)
    for name in ("a", "new"):
        with Transfer(files, "PUT", files.url(name), MIB) as upload:
            upload.await_worker()
            upload.send(bytes(MIB - 1))
            assert files.read("a") == b"old"
        files.await_no_worker()
        assert (files.names(), files.read("a")) == (["a"], b"old")


def test_a_download_that_fails_midway_is_cut(files):
    for route, path, mishap in [
        ("content", "a", "truncate -s 0 a"),
        ("archive", "", "truncate -s 0 a"),
        ("content", "a", "kill -9 $(pgrep berth-files)"),
    ]:
        files.sh(f"truncate -s {STALLING_SIZE} a")
        with Transfer(files, "GET", files.url(path, route)) as download:
            reply = download.begin_reply()
            files.sh(mishap)
            with pytest.raises(http.client.IncompleteRead):
                reply.read()


def test_a_stalled_download_holds_up_nothing_and_ends_with_its_client(files):
    files.sh(f"truncate -s {STALLING_SIZE} a; echo b >b")
    with Transfer(files, "GET", files.url("a")) as download, download.begin_reply():
        assert files.read("b") == b"b\n"
        assert files.sh("ps -o user= -C berth-files | sort -u") == "user"
    files.await_no_worker()


def test_raw_output_follows_a_command_to_its_end(files):
    command = files.sandbox.command(
        f"echo one; {until_file('go')}; echo two; echo no >&2", cwd=files.top
    )
    url = f"{files.sandbox.path}/commands/{command.id}/output?follow="
    files.api.get(f"{url}1").error(400, "invalid_request")
    with Transfer(files, "GET", f"{url}true") as download:
        reply = download.begin_reply()
        assert reply.readline() == b"one\n"
        files.write("go", b"").expect(200)
        assert reply.read() == b"two\n"


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@pytest.mark.unsanitized("a sanitizer's own memory counts as the server's")
def test_a_large_file_travels_both_ways_in_little_memory(server, files, tmp_path):
    def memory_kib(name: str) -> int:
        return int(host.status(server.pid)[name].split()[0])

    mebibytes = 1024 if runtime().accelerator == "none" else 64
    block, local = noise(MIB), tmp_path / "large"
    try:
        with local.open("wb") as file:
            for number in range(mebibytes):
                file.write(number.to_bytes(4) + block[4:])
        sent = hash_of(local)
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # the peak starts again
        before = memory_kib("VmRSS")

        reply = files.curl(files.url("large"), "-T", local)
        assert json.loads(reply) == {"bytes_written": mebibytes * MIB}
        local.unlink()
        files.curl(files.url("large"), "-o", local)
        assert memory_kib("VmHWM") - before < 32 * KIB
        assert hash_of(local) == sent
    finally:
        local.unlink(missing_ok=True)


def test_a_full_disk_refuses_writes_and_keeps_the_old_file(files):
    files.write("old", b"old").expect(200)
    files.sh("tar cf /dev/shm/a.tar -C /usr/bin bash")
    archive = files.read("/dev/shm/a.tar")
    files.verb("remove", "/dev/shm/a.tar").expect(200)
    # The blocks are only claimed, so the host's disk does not fill.
    files.sh("fallocate -l 200G hog 2>/dev/null || cat /dev/zero >rest 2>/dev/null || :")
    for reply in (
        files.put("old", noise(MIB)),
        files.write("new", noise(MIB)),
        files.write("old", noise(MIB), append=True),
        files.put("", archive, "archive"),
    ):
        assert "No space left" in reply.error(412, "failed_precondition")["message"]
    assert (files.names(), files.read("old")) == (["hog", "old", "rest"], b"old")
    files.verb("remove", "hog").expect(200)
    files.put("old", noise(MIB)).expect(200)


def test_a_call_wakes_a_sandbox_only_if_its_policy_says_so(sandbox):
    files = Files(sandbox)
    sandbox.action(sleep_action())
    for reply in (files.verb("stat", ""), files.get("a"), files.put("a", b"x")):
        assert reply.error(409, "conflict")["details"] == {
            "reason": "sandbox_not_running",
            "state": sleep_state(),
            "wake": f"POST {sandbox.path}:wake",
        }
    policy = {"mode": "set", "policy": {"wake": {"on": ["access"]}}}
    sandbox.api.operate("PATCH", sandbox.path, {"auto_lifecycle": policy})
    files.put("a", b"x").expect(200)
    assert sandbox.state == "running"


def test_transfers_outlast_a_pause_a_checkpoint_a_fork_and_sleep(sandbox):
    files, data = Files(sandbox), noise(MIB)
    files.put("down", data).expect(200)
    files.sh("truncate -s 15M down; printf end >>down")
    with SlowUpload(files, "up") as upload, Transfer(files, "GET", files.url("down")) as download:
        reply, got = download.begin_reply(), b""
        for action in ("pause", sleep_action()):
            sandbox.action(action)
            sandbox.action("wake")
            got += reply.read(MIB // 4)
        checkpoint(sandbox)
        got += reply.read(MIB // 4)
        with forked(sandbox) as (child,):
            totals = upload.finish().expect(200)
            assert_same_bytes(got + reply.read(), data + bytes(14 * MIB) + b"end")
            heir = Files(child)
            heir.await_no_worker()
            assert heir.names(files.top) == [files.at("down")]
    assert totals == {"bytes_written": len(upload.sent)}
    assert files.sh("sha256sum up").split()[0] == sha256(upload.sent)


def test_transfers_end_with_the_sandboxs_processes(sandbox):
    files = Files(sandbox)
    files.sh(f"truncate -s {STALLING_SIZE} down; echo old >up")
    saved = checkpoint(sandbox, memory=False)

    @contextlib.contextmanager
    def cut_by(word):
        output_url = f"{sandbox.path}/commands/{sandbox.command(FOREVER).id}/output?follow=true"
        with (
            SlowUpload(files, "up") as upload,
            Transfer(files, "GET", files.url("down")) as download,
            Transfer(files, "GET", output_url) as output,
        ):
            replies = download.begin_reply(), output.begin_reply()
            yield
            assert word in upload.finish().error(409, "conflict")["message"]
            for reply in replies:
                # On a slow host the server has dropped the idle reader by now.
                with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
                    reply.read()

    with cut_by("rolled back"):
        roll_back(sandbox, saved)
    with cut_by("stopped"):
        sandbox.action("stop")
    sandbox.action("start")
    assert (files.names(), files.read("up")) == (["down", "up"], b"old\n")
    with cut_by("deleted"):
        sandbox.delete()
    files.get("up").error(404, "not_found")


@pytest.mark.runtime_independent
def test_a_worker_that_makes_no_progress_fails_its_call(reconfigure):
    with reconfigure("--stream-stall", scaled_duration(3)).create() as sandbox:
        files = Files(sandbox)
        with Transfer(files, "PUT", files.url("a"), 2) as upload:
            upload.await_worker()
            files.sh("pkill -STOP berth-files")
            upload.send(b"ab")
            assert "did not answer" in upload.finish().error(503, "service_unavailable")["message"]
        files.await_no_worker()
        assert files.names() == []

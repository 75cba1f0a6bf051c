"""Directories as tar, held against GNU tar and Python's tarfile."""

import gzip
import io
import json
import os
import random
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest
from contract import moment
from files_support import MIB, ODD_NAMES, Transfer, noise

from harness import wait_until


def grow_tree(top: Path, seed: int, name_max: int) -> None:
    """Every kind of entry, with names and sizes on both sides of tar's limits."""
    draw = random.Random(seed)
    directories, regular = [top], []
    top.mkdir()
    for number in range(60):
        stem = draw.choice([*ODD_NAMES[:-1], os.fsdecode(b"\xff\xfe"), "line\nbreak"])
        padding = "x" * max(
            0, draw.choice([0, 0, 90, 96, 97, 98, 99, 240]) - len(os.fsencode(stem))
        )
        path = draw.choice(directories[:6]) / f"{(stem + padding)[:name_max]}{number}"
        kind = draw.choice(["file"] * 4 + ["directory", "symlink", "hard link", "fifo"])
        if kind == "directory":
            path.mkdir()
            directories.append(path)
        elif kind == "symlink":
            path.symlink_to(draw.choice(["/etc/passwd", "..", "y" * min(name_max, 100 + number)]))
        elif kind == "hard link" and regular and name_max > 100:
            path.hardlink_to(draw.choice(regular))
        elif kind == "fifo":
            os.mkfifo(path, 0o640)
        else:
            path.write_bytes(draw.randbytes(draw.choice([0, 1, 511, 512, 513, 140_000])))
            path.chmod(draw.choice([0o400, 0o644, 0o755, 0o777]))
            regular.append(path)
    for directory in directories[1:]:
        directory.chmod(draw.choice([0o555, 0o750, 0o1777]))
    for path in [top, *top.rglob("*")]:
        os.utime(path, (0, draw.randrange(1 << 30)), follow_symlinks=False)


def describe(top: Path) -> dict[Path, tuple[object, ...]]:
    def facts(path: Path) -> tuple[object, ...]:
        status = path.lstat()
        kind = stat.S_IFMT(status.st_mode)
        content = {stat.S_IFREG: path.read_bytes, stat.S_IFLNK: path.readlink}.get(kind, str)()
        return status.st_mode, status.st_mtime, status.st_nlink, content

    return {path.relative_to(top): facts(path) for path in top.rglob("*")}


def tar(*arguments: str | Path, given: bytes = b"") -> bytes:
    done = subprocess.run(["tar", *arguments], input=given, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def archive_of(*entries: tuple[str, bytes | dict[str, object]]) -> bytes:
    """Each entry is a file's content, or the attributes of another kind."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, what in entries:
            info = tarfile.TarInfo(name)
            content = what if isinstance(what, bytes) else b""
            for key, value in ({"size": len(what)} if isinstance(what, bytes) else what).items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def link(target: str, kind: bytes = tarfile.SYMTYPE) -> dict[str, object]:
    return {"type": kind, "linkname": target}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["gnu", "pax", "ustar"])))
def test_a_tree_comes_back_the_same(files, tmp_path, seed, kind):
    source, copy = tmp_path / "source", tmp_path / "copy"
    grow_tree(source, seed, name_max=24 if kind == "ustar" else 250)
    tar("-cf", tmp_path / "a.tar", f"--format={kind}", "-C", source, ".")
    url = files.url("new/tree", "archive")
    totals = json.loads(files.curl(url, "-T", tmp_path / "a.tar"))
    with tarfile.open(tmp_path / "a.tar") as sent:
        assert totals == {
            "files_written": sum(not entry.isdir() for entry in sent),
            "bytes_written": sum(entry.size for entry in sent),
        }
    assert moment(files.stat("new/tree")["modified_at"]).timestamp() == source.stat().st_mtime
    # Over itself, so that every kind is replaced too.
    assert json.loads(files.curl(url, "-T", tmp_path / "a.tar")) == totals
    assert files.sh("find . ! -user user") == ""

    fetched = files.curl(url)
    copy.mkdir()
    tar("-xpf", "-", "-C", copy, given=fetched)
    assert describe(copy) == describe(source)
    with tarfile.open(fileobj=io.BytesIO(fetched)) as archive:
        assert fetched[:3] == b"./\0" and len(archive.getnames()) == len(describe(source)) + 1


def test_a_file_over_eight_gibibytes_has_its_size_in_the_header(files):
    size = (8 << 30) + 1
    files.sh(f"truncate -s {size} a; touch -d @-5 a")
    url = files.url("", "archive")
    with Transfer(files, "GET", url) as download, download.begin_reply() as reply:
        header = tarfile.TarInfo.frombuf(reply.read(1024)[512:], "utf-8", "strict")
    assert (header.name, header.size, header.mtime) == ("./a", size, -5)


def test_unpacking_merges_and_leaves_the_directory_as_it_was(files):
    files.sh("mkdir real; ln -s real via; echo kept >kept; echo old >old; chown 7 old", user="root")
    archive = archive_of(
        (".", {"type": tarfile.DIRTYPE, "mode": 0}),
        ("/via/deep/a", b"a"),
        ("old", b"new"),
        ("theirs", {"mode": 0o6755, "uid": 5, "mtime": 1.5}),
        ("ours", {"mode": 0o6755}),
    )
    files.put("", archive, "archive", user="root").expect(200)
    assert files.sh("cat kept real/deep/a old") == "kept\nanew"
    shown = files.sh("stat -c '%a %u' . old theirs ours; stat -c %.1Y theirs").splitlines()
    assert shown == ["755 1000", "644 7", "755 0", "6755 0", "1.5"]

    files.put("", archive_of(("real", b"")), "archive", user="root").error(409, "conflict")
    files.put("", archive_of(("kept/a", b"")), "archive").error(409, "conflict")
    files.put("kept", archive, "archive").error(409, "conflict")
    assert files.put("", archive_of(), "archive").expect(200)["files_written"] == 0


def test_an_archive_cannot_write_outside_its_directory(files):
    files.write("outside", b"safe").expect(200)
    for entries in [
        [("../outside", b"x")],
        [("a/../../outside", b"x")],
        [("up", link("..")), ("up/outside", b"x")],
        [("absolute", link(files.top)), ("absolute/outside", b"x")],
        [("up", link("..")), ("up/made/deeper", {"type": tarfile.DIRTYPE})],
        [("hard", link("../outside", tarfile.LNKTYPE))],
        [("up", link("..")), ("hard", link("up/outside", tarfile.LNKTYPE))],
    ]:
        error = files.put("in", archive_of(*entries), "archive").error(400, "invalid_request")
        assert "leads out" in error["message"], entries
    files.put("in", archive_of(("a", link("../outside")), ("a", b"x")), "archive").expect(200)
    assert (files.names(), files.read("outside")) == (["in", "outside"], b"safe")


@pytest.mark.runtime_independent
def test_a_damaged_archive_is_refused_with_its_cause(files, tmp_path):
    whole = archive_of(("a", bytes(600)), ("b", b"new"))
    with (tmp_path / "holes").open("wb") as holes:
        holes.truncate(MIB)
    files.write("b", b"old").expect(200)
    for archive, cause in [
        (b"", "empty"),
        (b"just text" * 100, "does not start with a tar header"),
        (gzip.compress(whole), "compressed"),
        (gzip.compress(noise(999)), "compressed"),
        (whole[:1536] + b"c" + whole[1537:], "at byte 2048: a header has a wrong checksum"),
        (whole[:1536], "cut short"),
        (whole[:2050], "cut short"),
        (archive_of(("x" * 4097, b"")), "longer than 4096"),
        (tar("-cS", "--format=gnu", "-C", tmp_path, "holes"), "sparse"),
        (tar("-cS", "--format=pax", "-C", tmp_path, "holes"), "sparse"),
    ]:
        assert cause in files.put("", archive, "archive").error(400, "invalid_request")["message"]
    assert (files.names(), files.read("b")) == (["a", "b"], b"old")


def test_a_broken_archive_upload_keeps_only_whole_files(files):
    files.write("b", b"old").expect(200)
    archive = archive_of(("a", b"whole"), ("b", bytes(MIB)))
    with Transfer(files, "PUT", files.url("", "archive"), len(archive)) as upload:
        upload.send(archive[: MIB // 2])
        wait_until(lambda: "a" in files.names(), "the first file")
    files.await_no_worker()
    assert (files.names(), files.read("a"), files.read("b")) == (["a", "b"], b"whole", b"old")

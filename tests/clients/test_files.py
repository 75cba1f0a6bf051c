import io
import os

import httpx
import pytest
from e2b import (
    AuthenticationException,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    SandboxException,
)
from support import new_name, new_only, on_vms, output

NAMES = ["a b", "é😀中", "q\"uo'te", "100%", "%41", "a+b", "#?&=;", "back\\slash"]


@pytest.fixture
def top():
    return new_name()


@on_vms
def test_odd_names_survive_each_way_of_writing(sandbox, top):
    for name in NAMES:
        assert sandbox.files.write(f"{top}/one/{name}", name).name == name
    written = sandbox.files.write_files([{"path": f"{top}/many/{n}", "data": n} for n in NAMES])
    assert [each.path for each in written] == [f"/home/user/{top}/many/{n}" for n in NAMES]
    for way in ("one", "many"):
        assert {each.name for each in sandbox.files.list(f"{top}/{way}")} == set(NAMES)
        assert [sandbox.files.read(f"{top}/{way}/{name}") for name in NAMES] == NAMES


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}], ids=str)
@pytest.mark.parametrize("size", [0, 9 << 20])
def test_content_arrives_whole(sandbox, top, options, size):
    data = os.urandom(size // 2) + b"\r\n--" * (size // 8)
    sandbox.files.write(top, io.BytesIO(data), **options)
    assert sandbox.files.read(top, format="bytes") == data


@on_vms
def test_the_user_owns_what_it_writes_and_may_write_anywhere(sandbox, top):
    sandbox.files.write(f"/root/{top}/a", "text")
    sandbox.files.write(f"{top}/b", "text", user="root")
    listing = output(sandbox, f"stat -c '%U %a' /root/{top}/*", user="root")
    assert listing == "user 644\nroot 644"
    assert sandbox.files.read(f"/root/{top}/b") == "text"
    sandbox.files.remove(f"/root/{top}")
    assert not sandbox.files.exists(f"/root/{top}")
    with pytest.raises(AuthenticationException):
        sandbox.files.write(top, "text", user="stranger")


def test_entries(sandbox, top):
    assert sandbox.files.make_dir(f"{top}/d/e") and not sandbox.files.make_dir(f"~/{top}/d")
    sandbox.files.write(f"{top}/f", "four")
    sandbox.commands.run("ln -s d link; ln -s nothing dangling; mkfifo pipe", cwd=top)
    moved = sandbox.files.rename(f"{top}/f", f"{top}/new/g")
    assert (moved.size, moved.mode, moved.permissions) == (4, 0o644, "-rw-r--r--")
    assert (moved.path, moved.owner, moved.group) == (f"/home/user/{top}/new/g", "user", "user")
    link = sandbox.files.get_info(f"{top}/link")
    assert link.symlink_target == f"/home/user/{top}/d" and link.type != FileType.FILE
    names = [each.name for each in sandbox.files.list(top, depth=2)]
    assert names == ["d", "e", "dangling", "link", "new", "g", "pipe"]
    for wrong in (sandbox.files.list, sandbox.files.make_dir, sandbox.files.watch_dir):
        with pytest.raises(InvalidArgumentException):
            wrong(f"{top}/new/g")
    with pytest.raises(InvalidArgumentException):
        sandbox.files.read(top)
    with pytest.raises(FileNotFoundException):
        sandbox.files.read(f"{top}/f")


@new_only
def test_metadata_is_replaced_with_the_file(sandbox, top):
    assert (
        sandbox.files.write(top, "1", metadata={"Kind": "a b", "n": "1"}).metadata["kind"] == "a b"
    )
    assert sandbox.files.get_info(top).metadata == {"kind": "a b", "n": "1"}
    sandbox.files.write(top, "2", metadata={"n": "2"})
    assert sandbox.files.get_info(top).metadata == {"n": "2"}


@on_vms
def test_a_watcher_has_every_change_that_was_made_before_it_is_asked(sandbox, top):
    sandbox.files.make_dir(f"{top}/sub")
    watch = sandbox.files.watch_dir(top, recursive=True)

    def news():
        return [(event.name, event.type.value) for event in watch.get_new_events()]

    assert news() == []
    sandbox.files.write(f"{top}/sub/a", "text")
    assert news() == [("sub/a", "create"), ("sub/a", "chmod"), ("sub/a", "write")]
    sandbox.files.remove(f"{top}/sub/a")
    assert news() == [("sub/a", "remove")]
    watch.stop()
    with pytest.raises(SandboxException):
        watch.get_new_events()


def test_signed_urls_open_one_path_one_way_for_a_time(sandbox, top):
    path = f"{top} é+"
    upload = sandbox.upload_url(path, use_signature_expiration=600)
    assert httpx.post(upload, files={"file": ("ignored", b"0123456789")}).status_code == 200
    download = sandbox.download_url(path)
    assert httpx.get(download, headers={"Range": "bytes=2-4"}).content == b"234"
    refused = [
        httpx.get(upload),
        httpx.post(download, content=b"other"),
        httpx.get(download.replace(top, "other")),
        httpx.get(f"{download}&username=root"),
        httpx.get(sandbox.download_url(path, use_signature_expiration=-60)),
    ]
    assert [reply.status_code for reply in refused] == [401] * 5

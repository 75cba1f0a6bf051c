"""The files: verbs."""

from datetime import UTC, datetime

import pytest
from contract import assert_same_bytes, moment, unknown_id
from files_support import MIB, ODD_NAMES, Transfer, encoded, noise

OK = {"ok": True}


def assert_missing(reply):
    assert reply.error(404, "not_found")["details"] == {"resource": "path"}


def assert_refused(reply, word):
    assert word in reply.error(400, "invalid_request")["message"]


def test_stat_describes_each_kind_of_file(files):
    files.sh(
        "printf abc >a; chmod 4750 a; touch -d @1700000000.25 a; ln a b; ln -s 'no where' c;"
        "mkfifo d; mkdir e"
    )
    entry = files.stat("./a")
    assert moment(entry.pop("modified_at")) == datetime.fromtimestamp(1700000000.25, UTC)
    assert entry == {
        "path": files.at("a"),
        "name": "a",
        "file_type": "file",
        "size_bytes": 3,
        "mode": 0o4750,
        "owner_uid": 1000,
        "owner_gid": 1000,
        "symlink_target": None,
        "link_count": 2,
    }
    assert [files.stat(name)["file_type"] for name in "cde"] == ["symlink", "other", "directory"]
    assert files.stat("c")["symlink_target"] == "no where"
    assert files.stat("/")["name"] == "/"
    assert_missing(files.verb("stat", "f"))
    assert_missing(files.verb("stat", "a/f"))


def test_a_relative_path_starts_at_the_users_home(files):
    for user, home in {None: "/home/user", "root": "/root", "4321": "/"}.items():
        assert files.call("stat", path=".", user=user).expect(200)["entry"]["path"] == home
    files.call("write", path="relative", data_base64=encoded(b"x")).expect(200)
    assert files.sh("cat ~/relative; rm ~/relative") == "x"
    assert_refused(files.verb("stat", "", user="nobody-at-all"), "no user")


def test_list_goes_depth_first_and_follows_no_link(files):
    files.sh("mkdir -p b/c/d shut; touch a B b/z shut/secret; ln -s b link; chmod 0 shut")
    assert files.names() == ["B", "a", "b", "link", "shut"]
    assert files.names(depth=2) == ["B", "a", "b", "b/c", "b/z", "link", "shut"]
    assert "b/c/d" in files.names(depth=1000)
    assert files.names("link") == ["link/c", "link/z"]
    assert files.names("b/c/d") == []
    assert_refused(files.verb("list", "a"), "not a directory")
    assert_missing(files.verb("list", "none"))
    files.verb("list", "shut").error(403, "forbidden")


@pytest.mark.runtime_independent
def test_list_stops_at_ten_thousand_entries(files):
    files.sh("seq 10000 | xargs touch")
    assert len(files.names()) == 10000
    files.write("one more", b"").expect(200)
    assert_refused(files.verb("list", ""), "10000")


def test_read_gives_a_part_and_is_short_at_the_end(files):
    data = noise(300_000)
    assert files.write("a", data).expect(200) == {"bytes_written": len(data)}
    for offset, length in [(0, 1), (7, 200_000), (299_999, 9), (300_000, 1), (1 << 62, 16 * MIB)]:
        reply = files.verb("read", "a", offset=offset, length=length)
        assert (reply.status, reply.headers["Content-Type"]) == (200, "application/octet-stream")
        assert_same_bytes(reply.body, data[offset : offset + length])
    assert files.verb("read", "/proc/version", offset=1, length=4).body == b"inux"
    assert_missing(files.verb("read", "b", length=1))


def test_what_is_no_regular_file_is_refused_at_once(files):
    files.sh("mkfifo fifo; ln -s loop loop")
    kinds = {"fifo": "FIFO", "/dev/zero": "device", "/tmp": "directory", "loop": "symbolic links"}
    for path, word in kinds.items():
        assert_refused(files.verb("read", path, length=1), word)
        assert_refused(files.get(path), word)
        assert_refused(files.write(path, b"x"), word)
        assert_refused(files.write(path, b"x", append=True), word)
        assert_refused(files.put(path, b"x"), word)
    assert_refused(files.write("new/", b"x", parents=True), "directory")
    assert_refused(files.get("fifo", "archive"), "not a directory")
    assert_refused(files.get("/proc", "archive"), "kernel")


def test_write_makes_replaces_and_appends(files):
    assert_missing(files.write("x/y/a", b"one"))
    files.write("x/y/a", b"one", parents=True).expect(200)
    first = files.sh("stat -c '%i %a %U' x/y/a").split()
    assert files.write("x/y/a", b" two", append=True).expect(200) == {"bytes_written": 4}
    assert files.sh("cat x/y/a; echo; stat -c %i x/y/a") == f"one two\n{first[0]}"
    assert first[1:] == ["644", "user"]

    # One that has it open goes on reading the old content.
    reader = files.sandbox.start(
        "exec <x/y/a; echo open; until [ -e go ]; do sleep 0.05; done; cat", cwd=files.top
    )[1]
    reader.read_until_output(b"open")
    assert files.write("x/y/a", b"").expect(200) == {"bytes_written": 0}
    files.write("go", b"new", append=True).expect(200)
    assert reader.finish().stdout == b"open\none two"
    assert (files.read("x/y/a"), files.names("x/y")) == (b"", ["x/y/a"])


def test_a_replace_keeps_mode_owner_attributes_and_links(files):
    files.sh(
        "mkdir d; echo old >d/a; chown 7:8 d/a; chmod 2751 d/a; ln -s d/b link; ln -s a d/b;"
        "ln -s made dangling; python3 -ISc \"import os; os.setxattr('d/a', 'user.k', b'v')\"",
        user="root",
    )
    files.write("link", b"new", user="root").expect(200)
    files.write("dangling", b"through").expect(200)
    script = "python3 -ISc \"import os; print(os.getxattr('d/a', 'user.k'))\""
    shown = files.sh(f"cat d/a made; stat -c ' %a %u %g' d/a; {script}", user="root")
    assert shown == "newthrough 2751 7 8\nb'v'"
    assert files.stat("link")["file_type"] == files.stat("dangling")["file_type"] == "symlink"


def test_a_file_that_cannot_be_replaced_is_overwritten(files):
    files.sh(
        "mkdir closed; echo long old text | tee theirs >closed/mine; chmod 666 theirs;"
        "chown user closed/mine",
        user="root",
    )
    for path, owner in {"theirs": 0, "closed/mine": 1000}.items():
        files.write(path, b"new").expect(200)
        assert (files.read(path), files.stat(path)["owner_uid"]) == (b"new", owner)

    hosts = files.read("/etc/hosts")
    files.put("/etc/hosts", hosts + b"192.0.2.1 example.com\n", user="root").expect(200)
    assert files.sh("getent hosts example.com").startswith("192.0.2.1")
    files.put("/etc/hosts", hosts, user="root").expect(200)


@pytest.mark.lacks("own_kernel")  # where so much data is quick
def test_an_overwrite_that_has_begun_is_finished(files):
    files.sh("echo old >a; chmod 666 a", user="root")
    # As the agent does when the client goes.
    script = """
import os, signal, subprocess
file = os.open("a", os.O_RDONLY)
worker = int(subprocess.check_output(["pgrep", "-n", "berth-files"]))
print("watching", flush=True)
while os.pread(file, 1, 0) == b"o":
    pass
os.kill(worker, signal.SIGTERM)
"""
    with Transfer(files, "PUT", files.url("a"), 64 * MIB) as upload:
        upload.await_worker()
        watcher = files.sandbox.start(["python3", "-ISc", script], cwd=files.top)[1]
        watcher.read_until_output(b"watching")
        upload.send(bytes(64 * MIB))
        upload.finish()
    watcher.finish()
    assert files.stat("a")["size_bytes"] == 64 * MIB


@pytest.mark.lacks("own_kernel")
def test_a_worker_has_no_more_capabilities_than_a_command(files):
    for user in ("root", "user"):
        own = files.read("/proc/self/status", user=user).decode().splitlines()
        commands = files.sh("grep -E '^Cap(Prm|Eff)' /proc/self/status", user=user).splitlines()
        assert [line for line in own if line.startswith(("CapPrm", "CapEff"))] == commands


def test_a_call_has_the_rights_of_its_user_and_groups(files):
    files.sh(
        "mkdir d; echo s >d/secret; echo g >d/shared; chmod 640 d/*; chgrp sudo d/shared;"
        "echo r >fixed; chown user fixed; chmod 444 fixed",
        user="root",
    )
    assert files.read("d/shared") == b"g\n"
    for reply in (
        files.get("d/secret"),
        files.get("d", "archive"),
        files.write("d/secret", b"x"),
        files.write("d/secret", b"x", append=True),
        files.write("fixed", b"x"),
        files.put("d/new", b"x"),
        files.verb("mkdir", "d/e"),
        files.verb("remove", "d/secret"),
        files.verb("remove", "d", recursive=True),
        files.call("rename", old_path=files.at("d/secret"), new_path=files.at("mine")),
    ):
        assert "Permission denied" in reply.error(403, "forbidden")["message"]
    assert files.read("d/secret", user="root") == b"s\n"
    files.sh("chmod 777 .")
    files.write("theirs", b"", user="4321:99").expect(200)
    assert files.sh("stat -c %u:%g theirs") == "4321:99"


def test_a_batch_stops_at_its_first_failure(files):
    def entries(*paths, **fields):
        return [{"path": files.at(p), "data_base64": encoded(p.encode()), **fields} for p in paths]

    many = [f"d/{number}" for number in range(256)]
    reply = files.call("write_batch", entries=entries(*many), parents=True)
    assert reply.expect(200) == {"files_written": 256}
    assert sorted(files.names("d")) == sorted(many) and files.read("d/255") == b"d/255"

    reply = files.call("write_batch", entries=entries("a", "a", "none/b", "c", append=True))
    assert reply.error(404, "not_found")["details"] == {"resource": "path", "files_written": "2"}
    assert (files.names(), files.read("a")) == (["a", "d"], b"aa")


def test_mkdir_and_remove_may_be_repeated(files):
    assert_missing(files.verb("mkdir", "a/b", parents=False))
    for _ in range(2):
        assert files.verb("mkdir", "a/b/").expect(200) == OK
    files.sh("mkdir kept; touch kept/file a/file; ln -s ../kept a/link; ln -s kept link")
    files.verb("mkdir", "a/file").error(409, "conflict")
    files.verb("mkdir", "a/file/c").error(409, "conflict")
    files.verb("remove", "a").error(409, "conflict")
    for path in ("/", "/tmp/.", f"{files.top}/a/../"):
        assert_refused(files.verb("remove", path, recursive=True), "cannot be removed")
    files.verb("remove", "/dev/shm", recursive=True, user="root").error(409, "conflict")

    assert files.verb("remove", "a/b").expect(200) == OK
    for path in ("a", "a", "link/", "kept/file/none"):
        assert files.verb("remove", path, recursive=True).expect(200) == OK
    assert files.names(depth=9) == ["kept", "kept/file"]


def test_rename_replaces_a_file_but_not_a_full_directory(files):
    def rename(old, new):
        return files.call("rename", old_path=files.at(old), new_path=files.at(new))

    files.sh("mkdir -p d full/x; echo a >a; echo b >b")
    assert rename("a", "b").expect(200) == rename("d", "e").expect(200) == OK
    assert_missing(rename("a", "c"))
    assert_missing(rename("b", "none/b"))
    for old, new in [("e", "full"), ("b", "e"), ("e", "b"), ("b", "/dev/shm/b")]:
        rename(old, new).error(409, "conflict")
    assert (files.names(), files.read("b")) == (["b", "e", "full"], b"a\n")


def test_odd_names_survive_every_route(files):
    for name in ODD_NAMES:
        files.write(f"json/{name}", name.encode(), parents=True).expect(200)
        files.put(f"query/{name}", files.read(f"json/{name}"), parents="true").expect(200)
        assert files.verb("read", f"query/{name}", length=999).body == name.encode()
    entries = files.verb("list", "query").expect(200)["entries"]
    assert [entry["name"] for entry in entries] == sorted(ODD_NAMES)
    assert files.sandbox.run(["cat", "--", *ODD_NAMES], cwd=files.at("query")).stdout == b"".join(
        name.encode() for name in ODD_NAMES
    )

    latin = files.url("caf") + "%E9"
    files.api.request("PUT", latin, b"latin").expect(200)
    assert files.api.get(latin).body == b"latin" and "caf\ufffd" in files.names()


@pytest.mark.runtime_independent
def test_the_largest_write_and_batch_fit(files):
    data = noise(16 * MIB)
    files.write("a", data).expect(200)
    assert_same_bytes(files.verb("read", "a", length=len(data)).body, data)
    assert_refused(files.write("a", data + b"x"), "files/content")

    path = files.at("b")
    for extra, status in {0: 200, 1: 400}.items():
        entry = {"path": path, "data_base64": encoded(data[: 3 * MIB - len(path) + extra])}
        files.call("write_batch", entries=[entry]).expect(status)


ENTRY = {"path": "a", "data_base64": ""}
BAD_REQUESTS = [
    ("stat", {}, 422, "path"),
    ("stat", {"path": 1}, 422, "path"),
    *(
        ("stat", {"path": path}, 400, "path")
        for path in ("", "a\0", "a\nb", "C:/a", "//a", "\\\\a", "a" * 4097)
    ),
    ("stat", {"path": "a", "user": ""}, 400, "user"),
    ("list", {"path": "a", "depth": 0}, 400, "depth"),
    ("read", {"path": "a"}, 422, "length"),
    ("read", {"path": "a", "length": 0}, 400, "length"),
    ("read", {"path": "a", "length": 16 * MIB + 1}, 400, "length"),
    ("read", {"path": "a", "length": 1, "offset": -1}, 400, "offset"),
    ("write", {"path": "a"}, 422, "data_base64"),
    *(("write", {**ENTRY, "data_base64": bad}, 400, "data_base64") for bad in ("YQ", "YQ==x", "!")),
    ("write", {**ENTRY, "append": "yes"}, 422, "append"),
    ("write_batch", {"entries": []}, 400, "entries"),
    ("write_batch", {"entries": [ENTRY] * 257}, 400, "entries"),
    ("write_batch", {"entries": [ENTRY, 1]}, 422, "entries"),
    ("write_batch", {"entries": [ENTRY, {"path": "a"}]}, 422, "entries.1.data_base64"),
    ("write_batch", {"entries": [{**ENTRY, "append": True}], "parents": True}, 400, "parents"),
    ("rename", {"old_path": "a"}, 422, "new_path"),
    ("changes_enable", {"enabled": False}, 400, "enabled"),
    ("changes_enable", {"roots": ["a"] * 17}, 400, "roots"),
    ("changes_enable", {"roots": [None]}, 422, "roots"),
    ("changes_enable", {"include_globs": ["a" * 257]}, 400, "include_globs"),
    ("modified", {"since": "2026-02-30T00:00:00Z"}, 422, "since"),
    ("modified", {"cursor": "fc1_x"}, 400, "cursor"),
    ("modified", {"cursor": "fc1_1.1", "window_seconds": 1}, 400, None),
    ("copy", {}, 400, None),
]


@pytest.mark.runtime_independent
def test_a_bad_request_names_its_field(files):
    for verb, body, status, field in BAD_REQUESTS:
        error = files.call(verb, **body).error(status, "invalid_request")
        assert error["details"].get("field") == field, (verb, body)
    assert_refused(files.verb("stat", "a" * 256), "too long")
    assert_refused(files.api.get(f"{files.sandbox.path}/files/content"), "path")
    for key, value in [("mode", "8"), ("mode", "10000"), ("mode", ""), ("parents", "1")]:
        assert_refused(files.put("a", b"", **{key: value}), key)
    gzip = {"Content-Encoding": "gzip"}
    files.api.request("PUT", files.url("a"), b"x", headers=gzip).error(415, "invalid_request")
    assert files.names() == []


@pytest.mark.runtime_independent
def test_files_are_only_for_their_organization(files, stranger):
    files.write("a", b"mine").expect(200)
    for route in ("content", "archive"):
        for method in ("GET", "PUT"):
            reply = stranger.request(method, files.url("a", route))
            assert reply.error(404, "not_found")["details"] == {}
    for path in (files.sandbox.path, f"/v1/sandboxes/{unknown_id('sbx_')}"):
        stranger.post(f"{path}/files:remove", {"path": files.at("a")}).error(404, "not_found")
    assert files.read("a") == b"mine"

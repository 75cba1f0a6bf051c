"""`berth cp`, and the files of `berth run`, with real sandboxes."""

import io
import json
import os
import random
import re
import stat
import tarfile
from pathlib import Path

import pytest
from cli_support import USER_ID, account, finish, state_directory
from everyday_support import Berth, client_logic

from harness import TIMEOUT, wait_until

LONG_AGO = 1_000_000_000
ODD_NAMES = ["🙂 日本", "a'b\"c", "50% + #1?&", "-rf", "line\nbreak", "x" * 255, "\udcff"]


@pytest.fixture(scope="module")
def box(server):
    with server.create(name="copies") as sandbox:
        yield sandbox


@pytest.fixture
def berth(server, tmp_path):
    return Berth(server.variables, tmp_path)


def describe(root: Path) -> dict:
    """Everything about a tree that a copy keeps."""

    def facts(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return stat.filemode(status.st_mode), int(status.st_mtime), content

    return {path.relative_to(root): facts(path) for path in [root, *root.rglob("*")]}


def test_a_tree_comes_back_as_it_went(berth, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep/empty").mkdir(parents=True)
    for name in ODD_NAMES:
        (tree / "deep" / name).write_bytes(os.fsencode(name))
    (tree / "nothing").touch(0o600)
    (tree / "large").write_bytes(random.Random(1).randbytes(1_500_000))
    (tree / "large").chmod(0o751)
    (tree / "link").symlink_to("deep/🙂 日本")
    (tree / "dangling").symlink_to("/no/such/" + "y" * 200)
    (tree / "deep").chmod(0o550)
    for offset, path in enumerate([tree, *tree.rglob("*")]):
        os.utime(path, (0, LONG_AGO + offset), follow_symlinks=False)
    wanted = describe(tree)
    os.mkfifo(tree / "pipe")
    os.utime(tree, (0, LONG_AGO))

    sent = berth("cp", "tree", "copies:")
    assert (sent.returncode, sent.stdout) == (0, b"")
    assert sent.stderr == b"berth: skipped tree/pipe: a device, pipe or socket\n"
    assert box.output("cat tree/link; stat -c ' %U %a' tree/large") == "🙂 日本 user 751"
    berth.ok("cp", "copies:tree", "back")
    assert describe(tmp_path / "back") == wanted

    for name in ["large", "nothing", "link", "dangling", *(f"deep/{n}" for n in ODD_NAMES[:4])]:
        last = Path(name).name
        berth.ok("cp", f"tree/{name}", f"copies:/tmp/{last}")
        berth.ok("cp", f"copies:/tmp/{last}", ".")
        assert describe(tmp_path / last) == {Path(): wanted[Path(name)]}


PREPARE = "mkdir -p src/sub dir; echo new >src/sub/f; echo old >file; ln -s src/sub/f link"
RULES = [
    ("src/sub/f", "fresh", "fresh"),
    ("src/sub/f", "file", "file"),
    ("src/sub/f", "dir", "dir/f"),
    ("src/sub/f", "dir/", "dir/f"),
    ("src", "fresh", "fresh/sub/f"),
    ("src", "fresh/", "fresh/sub/f"),
    ("src", "dir", "dir/src/sub/f"),
    ("src/", "dir", "dir/src/sub/f"),
    ("src/.", "dir", "dir/sub/f"),
    ("src/.", "fresh", "fresh/sub/f"),
    ("src/sub/f", "fresh/", None),
    ("src/sub/f", "file/", None),
    ("src/sub/f", "no/parent", None),
    ("src", "no/parent", None),
    ("src", "file", None),
    ("src/sub/f/", "fresh", None),
    ("missing", "fresh", None),
]
LISTING = "find . -type f -exec grep -H '' {} + | sort"


def after_copy(landing):
    return sorted(f"./{k}:{v}" for k, v in ({"file": "old", "src/sub/f": "new"} | landing).items())


@pytest.mark.parametrize("direction", ["in", "out"])
@client_logic
def test_dockers_rules(direction, berth, box, tmp_path):
    places = [f"{direction}{number}" for number in range(len(RULES))]
    prepare = f"for place in {' '.join(places)}; do mkdir $place; (cd $place; {PREPARE}); done"
    listing = f"for place in {' '.join(places)}; do (cd $place; {LISTING}; echo); done"

    def on_host(script):
        return finish(["env", "-C", tmp_path, "sh", "-ec", script]).stdout.strip()

    on_host(prepare)
    box.output(prepare)
    sides = ("", "copies:") if direction == "in" else ("copies:", "")
    statuses = [
        berth("cp", f"{sides[0]}{place}/{source}", f"{sides[1]}{place}/{target}").returncode
        for place, (source, target, _) in zip(places, RULES, strict=True)
    ]
    found = (box.output if direction == "in" else on_host)(listing).split("\n\n")
    for rule, status, files in zip(RULES, statuses, found, strict=True):
        wanted = (0, after_copy({rule[2]: "new"})) if rule[2] else (1, after_copy({}))
        assert (status, sorted(files.split())) == wanted, rule


@client_logic
def test_links_are_followed_on_request_and_users_count(berth, box, tmp_path):
    berth.ok("cp", "-L", "copies:/etc/os-release", "release")
    assert "Debian" in (tmp_path / "release").read_text()
    (tmp_path / "link").symlink_to("release")
    assert "(forbidden)" in berth.fails("cp", "-L", "link", "copies:/sbin")
    berth.ok("cp", "-Lu", "root", "link", "copies:/sbin")
    assert box.output("stat -c '%U %F' /usr/sbin/link") == "root regular file"


@client_logic
def test_tar_on_standard_streams(berth, box):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("piped/é")
        member.size = 5
        archive.addfile(member, io.BytesIO(b"hello"))
    berth.ok("cp", "-", "copies:/tmp", stdin=packed.getvalue())
    assert berth("cp", "-", "copies:/tmp/none", stdin=packed.getvalue()).returncode == 1
    box.output("ln /tmp/piped/é /tmp/piped/twin")

    def printed(path):
        with tarfile.open(fileobj=io.BytesIO(berth("cp", f"copies:{path}", "-").stdout)) as tar:
            return {each.name: each.isdir() or tar.extractfile(each).read() for each in tar}

    assert printed("/tmp/piped") == {"piped": True, "piped/é": b"hello", "piped/twin": b"hello"}
    assert printed("/tmp/piped/.") == {".": True, "./é": b"hello", "./twin": b"hello"}
    assert printed("/tmp/piped/é") == {"é": b"hello"}


@client_logic
def test_an_interrupted_upload_leaves_the_old_file(berth, box):
    box.output("mkdir cut; echo old >cut/file")
    member = tarfile.TarInfo("file")
    member.size = 1 << 30
    with berth.start("cp", "-", "copies:cut") as upload:
        upload.stdin.write(member.tobuf() + bytes(1 << 20))
        upload.stdin.flush()
        upload.terminate()
        assert upload.wait(TIMEOUT) < 0
    wait_until(lambda: box.output("ls -A cut") == "file", "the upload to be taken back")
    assert box.output("cat cut/file") == "old"


MAKEFILE = """\
out/hello: hello.c
\tmkdir -p out
\tcc -o $@ $<
\tchmod 750 $@
\tln -sf hello out/latest
"""


def test_run_builds_a_project(berth, server, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/Makefile").write_text(MAKEFILE)
    (tmp_path / "project/hello.c").write_text("int main(void) { return 42; }\n")
    files = ("--input", "./project:src", "--output", "src/out:./out", "--record", "record.json")
    assert "cc -o out/hello" in berth.ok("run", *files, "--", "make", "-C", "src")

    assert stat.filemode((tmp_path / "out/hello").stat().st_mode) == "-rwxr-x---"
    assert (tmp_path / "out/hello").read_bytes().startswith(b"\x7fELF")
    assert os.readlink(tmp_path / "out/latest") == "hello"
    record = (tmp_path / "record.json").read_text()
    sandbox_id = re.search(r"sbx_[-0-9a-f]+", record)[0]
    assert server.api.get(f"/v1/sandboxes/{sandbox_id}").status == 404
    assert json.loads(record) == server.api.get(f"/v1/sandboxes/{sandbox_id}/record").expect(200)


@client_logic
def test_run_brings_back_what_it_can_and_keeps(berth, server, tmp_path):
    (tmp_path / "a:b").write_text("input")
    (tmp_path / "out").mkdir()
    files = ("--input=a:b:new/dir/", "--output=missing:x", "--output=new/dir:out")
    done = berth("run", *files, "--keep", "--name=kept", "true")
    assert done.returncode == 125
    assert b"--output missing:x" in done.stderr
    assert (tmp_path / "out/a:b").read_text() == "input"
    with server.sandbox(re.search(r"kept (sbx_\S+)", done.stderr.decode())[1]) as kept:
        assert (kept.get()["metadata"], kept.get()["name"]) == ({}, "kept")
        assert kept.get()["idle_action"] != "delete"
        assert kept.output("cat new/dir/*") == "input"

    berth.fails("run", "--output", "log:.", "sh", "-c", "echo why >log; exit 3", status=3)
    assert (tmp_path / "log").read_text() == "why\n"


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    "flag", ["--input=missing:x", "--output=x:no/parent", "--output=x:link", "--record=."]
)
def test_run_checks_the_hosts_paths_first(flag, tmp_path):
    (tmp_path / "link").symlink_to(".")
    berth = Berth({"BERTH_STATE_DIR": str(tmp_path / "state")}, tmp_path)
    assert flag.split("=")[0] in berth.fails("run", flag, "true", status=125)
    assert not (tmp_path / "state").exists()


@pytest.mark.lacks("own_kernel")  # where a server of its own needs no boot
def test_after_sudo_files_are_used_with_the_users_rights():
    with account() as user, state_directory() as state:
        work = user.home / "work"
        for directory in (work / "in", work / "out/roots"):
            directory.mkdir(parents=True)
        for owned in (work, work / "in", work / "out"):
            os.chown(owned, USER_ID, USER_ID)
        run = [*user.as_user, "env", "-C", work, user.binary, "run", "--state-dir", state]
        script = "mkdir -p result/roots; touch result/roots/planted made; chmod 4755 made"

        files = ("--input=in:in", "--output=made:.", "--output=result:out", "--record=record")
        done = finish(run, *files, "sh", "-c", script)
        assert "using sudo" in done.stderr
        assert "roots/planted: create: Permission denied" in done.stderr
        assert not list((work / "out/roots").iterdir())
        assert {(work / name).stat().st_uid for name in ("made", "record")} == {USER_ID}
        assert stat.filemode((work / "made").stat().st_mode) == "-rwxr-xr-x"

        (work / "in/secret").write_text("root's own")
        (work / "in/secret").chmod(0o640)
        refused = finish(run, "--input=in:in", "cat", "in/secret")
        assert (refused.returncode, refused.stdout) == (125, "")
        assert "in/secret: Permission denied" in refused.stderr

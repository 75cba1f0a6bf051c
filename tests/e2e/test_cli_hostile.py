"""`berth cp` against a mock server that sends what a hostile guest could."""

import http.server
import io
import json
import os
import random
import shutil
import stat
import subprocess
import tarfile
import threading
from tarfile import BLKTYPE, CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest
from everyday_support import Berth

from harness import berth_binary, isolate

pytestmark = pytest.mark.runtime_independent

SOURCE = "sbx_00000000-0000-7000-8000-000000000000:thing"


class Guest(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply([json.dumps({"entry": self.server.entry}).encode()])

    def do_GET(self):
        self.reply(self.server.pieces)

    def reply(self, pieces):
        """A piece that is None cuts the body short."""
        self.close_connection = True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            if piece is None:
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mock():
    isolate()
    with http.server.HTTPServer(("127.0.0.1", 0), Guest) as server:
        server.handle_error = lambda *_: None  # a client that has seen enough hangs up
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def berth(mock, tmp_path):
    """In a directory with an empty `target`, and beside it `outside/precious`."""
    (tmp_path / "target").mkdir(0o700)
    (tmp_path / "outside").mkdir(0o700)
    (tmp_path / "outside/precious").write_text("precious")
    mock.entry = {"file_type": "directory", "mode": 0o755}
    url = f"http://127.0.0.1:{mock.server_port}"
    before = all_but_the_target(tmp_path)
    yield Berth({"SPACE_API_URL": url, "SPACE_API_TOKEN": "token"}, tmp_path)
    assert all_but_the_target(tmp_path) == before
    assert not list(tmp_path.glob("target/**/.berth-*"))


def all_but_the_target(root):
    paths = [path for path in root.iterdir() if path.name != "target"]
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_text())
        for path in [*paths, *(root / "outside").iterdir()]
    }


def tar_of(*members, root="", tar_format=tarfile.PAX_FORMAT):
    """Each member is a name, a type and maybe a link's target. ROOT stands for `root`."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tar_format) as archive:
        for name, kind, *link in members:
            member = tarfile.TarInfo(name.replace("ROOT", str(root)))
            member.type, member.mode, member.uid = kind, 0o7777, 1234
            member.linkname = "".join(link).replace("ROOT", str(root))
            member.size = 4 if kind == REGTYPE else 0
            archive.addfile(member, io.BytesIO(b"evil"))
    return packed.getvalue()


OUTSIDE, THROUGH, FOREIGN = "leads outside", "not a directory", "no file of this archive"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([("../outside/precious", REGTYPE)], OUTSIDE),
        ([("a/../../outside/new", REGTYPE)], OUTSIDE),
        ([("ROOT/outside/precious", REGTYPE)], OUTSIDE),
        ([("..", DIRTYPE)], OUTSIDE),
        ([("../\x1b[2J", REGTYPE)], "\\x1b[2J"),
        ([("a", SYMTYPE, "../outside"), ("a/precious", REGTYPE)], THROUGH),
        ([("a", SYMTYPE, "ROOT/outside"), ("a/new/deep", DIRTYPE)], THROUGH),
        ([("a", SYMTYPE, "../outside"), ("a", DIRTYPE)], THROUGH),
        ([("a", DIRTYPE), ("a", SYMTYPE, "../outside")], "a directory is in the way"),
        ([(".", SYMTYPE, "outside"), ("precious", REGTYPE)], "the target itself"),
        ([("old-link/precious", REGTYPE)], THROUGH),
        ([("a", LNKTYPE, "../outside/precious")], OUTSIDE),
        ([("a", LNKTYPE, "ROOT/outside/precious")], OUTSIDE),
        ([("a", LNKTYPE, "old-link/precious")], THROUGH),
        ([("a", LNKTYPE, "old-twin")], FOREIGN),
        ([("a", SYMTYPE, "../outside/precious"), ("b", LNKTYPE, "a")], FOREIGN),
        ([("a/" * 2048 + "b", REGTYPE)], "over 4095 bytes"),
    ],
)
def test_escapes_are_refused(members, words, berth, mock, tmp_path):
    (tmp_path / "target/old-link").symlink_to("../outside")
    (tmp_path / "target/old-twin").hardlink_to(tmp_path / "outside/precious")
    mock.pieces = [tar_of(*members, root=tmp_path)]
    assert words in berth.fails("cp", f"{SOURCE}/.", "target")
    assert (tmp_path / "outside/precious").stat().st_nlink == 2


def test_links_are_replaced_and_privileges_dropped(berth, mock, tmp_path):
    target = tmp_path / "target"
    (target / "old-link").symlink_to("../outside/precious")
    (target / "old-twin").hardlink_to(tmp_path / "outside/precious")
    files = ["old-link", "old-twin", "new-link", "dir/file"]
    mock.pieces = [
        tar_of(
            *[("./", DIRTYPE), ("dir", DIRTYPE), ("new-link", SYMTYPE, "../outside/precious")],
            *[(name, REGTYPE) for name in files],
            *[("twin", LNKTYPE, "dir/file"), ("twin", LNKTYPE, "twin")],
            *[("char", CHRTYPE), ("block", BLKTYPE), ("pipe", FIFOTYPE)],
        )
    ]
    done = berth("cp", f"{SOURCE}/.", "target")
    assert (done.returncode, done.stderr.count(b"skipped")) == (0, 3)
    found = {
        str(path.relative_to(target)): (stat.filemode(path.lstat().st_mode), path.lstat().st_uid)
        for path in [target, *target.rglob("*")]
    }
    wanted = dict.fromkeys([*files, "twin"], "-rwxrwxrwx") | {
        ".": "drwx------",
        "dir": "drwxrwxrwt",
    }
    assert found == {name: (mode, os.getuid()) for name, mode in wanted.items()}
    assert (target / "twin").samefile(target / "dir/file")


def test_a_link_from_one_copy_does_not_lead_the_next(berth, mock, tmp_path):
    mock.entry = {"file_type": "symlink", "symlink_target": "../outside", "name": "../outside/x"}
    berth.ok("cp", SOURCE, "target")
    assert os.readlink(tmp_path / "target/thing") == "../outside"
    mock.pieces = [tar_of(("precious", REGTYPE))]
    for kind in ("directory", "file"):
        mock.entry = {"file_type": kind}
        assert "is a symbolic link" in berth.fails("cp", SOURCE, "target/thing")
    mock.entry = {"file_type": "directory"}
    assert THROUGH in berth.fails("cp", SOURCE, "target")


def test_a_single_file_is_replaced_whole_or_not_at_all(berth, mock, tmp_path):
    file = tmp_path / "target/thing"
    file.write_text("old")
    mock.entry = {"file_type": "file", "mode": 0o6755, "name": "../outside/precious"}
    mock.pieces = [b"half", None]
    berth.fails("cp", SOURCE, "target")
    assert file.read_text() == "old"
    mock.pieces = [b"whole"]
    berth.ok("cp", SOURCE, "target")
    assert (file.read_text(), stat.filemode(file.stat().st_mode)) == ("whole", "-rwxr-xr-x")

    os.mkfifo(tmp_path / "target/pipe")
    assert "is in the way" in berth.fails("cp", SOURCE, "target/pipe")


@pytest.mark.parametrize("length", [100, 514, 1024, 10240])
def test_a_cut_archive_is_a_failure(length, berth, mock):
    mock.pieces = [tar_of(("a", REGTYPE), ("b", REGTYPE))[:length], None]
    berth.fails("cp", SOURCE, "target")
    berth.fails("cp", SOURCE, "-")


def test_random_archives_stay_inside(berth, mock, tmp_path):
    chance = random.Random(1)
    parts = ["a", "a", "b", "b", ".", "outside", "precious"]
    links = ["..", "../outside", "ROOT/outside", "../outside/precious", "a", "a/precious", "b"]
    kinds = [REGTYPE, DIRTYPE, SYMTYPE, SYMTYPE, LNKTYPE]
    statuses = set()
    for number in range(60):
        members = [
            ("/".join(chance.choices(parts, k=chance.randint(1, 2))), chance.choice(kinds), link)
            for link in chance.choices(links, k=chance.randint(1, 4))
        ]
        tar_format = chance.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
        mock.pieces = [tar_of(*members, root=tmp_path, tar_format=tar_format)]
        statuses.add(berth("cp", f"{SOURCE}/.", "target").returncode)
        if number % 4 == 3:
            shutil.rmtree(tmp_path / "target")
    assert statuses == {0, 1}


@pytest.mark.unsanitized("the shadow memory is beyond its limit")
def test_memory_does_not_grow_with_the_copy(berth, mock):
    member = tarfile.TarInfo("large")
    member.size = 256 << 20
    mock.pieces = [member.tobuf(), *[bytes(1 << 20)] * 256, bytes(1024)]
    with open("/dev/null", "w") as nowhere:
        limited = ["prlimit", f"--data={64 << 20}", berth_binary(), "cp", SOURCE, "-"]
        assert subprocess.run(limited, env=berth.env, stdout=nowhere, check=False).returncode == 0


def test_progress_shows_on_a_terminal(berth, mock):
    seen = threading.Event()

    def trickle():
        while not seen.wait(0.05):
            yield bytes(1024)

    mock.entry, mock.pieces = {"file_type": "file", "size_bytes": 3 << 30}, trickle()
    with berth.on_terminal("cp", f"{SOURCE}\x07", "target") as terminal:
        try:
            terminal.expect("KiB of 3.0 GiB")
            terminal.expect("thing\\x07")
        finally:
            seen.set()
        assert terminal.finish() == 0
        assert terminal.screen.endswith(b"\r\x1b[K")

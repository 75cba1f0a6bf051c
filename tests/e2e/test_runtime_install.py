"""`berth runtime install`, and what `berth init` does about Firecracker."""

import contextlib
import gzip
import tarfile
from pathlib import Path

import pytest
from cli_support import after, background, finish
from release_support import (
    archive_path,
    installed,
    member_name,
    private_cache,
    redirect,
    self_signed,
    serve_mirror,
    sha256,
    stand_in,
    tgz,
)

from harness import TIMEOUT, berth_binary, run_berth, runtime

pytestmark = pytest.mark.runtime_independent

ARCHIVE = archive_path()
CHECKSUM = f"{ARCHIVE}.sha256.txt"


@pytest.fixture
def mirror():
    with serve_mirror() as serving:
        yield serving


@pytest.fixture
def install(mirror, tmp_path):
    def run(*flags, env=None):
        place = ("--cache-dir", tmp_path, "--firecracker-url", mirror.url)
        return run_berth("runtime", "install", "fc", *place, *flags, env=env)

    return run


@pytest.fixture
def refusal(install, tmp_path):
    """Runs an install that must fail and leave the earlier one in place."""
    (tmp_path / "earlier").write_bytes(stand_in("1.15.0"))
    assert install("--from", tmp_path / "earlier").returncode == 0

    def run(*flags, env=None):
        refused = install(*flags, env=env)
        assert refused.returncode == 1, refused.stderr
        assert installed(tmp_path) == ("1.15.0", stand_in("1.15.0"))
        return refused.stderr

    return run


def test_a_release_replaces_the_one_before(install, mirror, tmp_path):
    for version, flags in (("1.16.1", []), ("1.15.1", ["--version", "v1.15.1"])):
        mirror.publish(version)
        done = install(*flags)
        assert done.returncode == 0, done.stderr
        assert f"Firecracker {version} (sha256:{sha256(stand_in(version))[:12]})" in done.stderr
        assert installed(tmp_path) == (version, stand_in(version))


def test_a_pin_takes_the_place_of_the_published_checksum(install, mirror, tmp_path):
    digest = sha256(mirror.publish())
    assert install("--sha256", f"sha256:{digest.upper()}").returncode == 0
    assert mirror.requests == [ARCHIVE]
    assert installed(tmp_path) == ("1.16.1", stand_in())


def test_a_wrong_digest_is_refused_before_anything_runs(refusal, mirror, tmp_path):
    # Were it run, the complaint would be about its answer.
    impostor = stand_in(name="Impostor")
    (tmp_path / "impostor").write_bytes(impostor)
    digest = sha256(mirror.publish(archive=tgz({member_name(): impostor})))
    assert "Impostor" in refusal()

    other = sha256(b"other")
    assert f"SHA-256 {digest}, and --sha256 is {other}" in refusal("--sha256", other)
    assert f"--sha256 is {other}" in refusal("--from", tmp_path / "impostor", "--sha256", other)
    mirror.assets[CHECKSUM] = other.encode()
    assert f"its published checksum is {other}" in refusal()


def test_programs_that_cannot_serve(refusal, tmp_path):
    for program, words in [
        (stand_in("1.14.3"), "1.14.3 is not supported: Berth needs 1.15.x or 1.16.x"),
        (stand_in("1.17.0"), "1.17.0 is not supported"),
        (stand_in(name="Jailer"), 'is not Firecracker: --version says "Jailer v1.16.1"'),
        (stand_in()[:5000], "cut short"),
        (Path("/bin/sh").read_bytes(), "linked dynamically"),
        (b"#!/bin/sh\necho Firecracker v1.16.1\n", "not a program for x86-64"),
    ]:
        (tmp_path / "program").write_bytes(program)
        assert words in refusal("--from", tmp_path / "program")
    assert "No such file" in refusal("--from", tmp_path / "none")
    assert "Is a directory" in refusal("--from", tmp_path)


def test_hostile_archives(refusal, mirror, install, tmp_path):
    bomb = tarfile.TarInfo("bomb")
    bomb.size = 1 << 40
    for archive, words in [
        (b"<html>", "cannot be read"),
        (tgz({member_name(): stand_in()})[:50_000], "cannot be read"),
        (tgz({"firecracker": stand_in()}), f"has no {member_name()}"),
        (tgz({member_name(): tmp_path / "earlier"}), "not a regular file"),
        (tgz({member_name(): stand_in("1.15.1")}), "is Firecracker 1.15.1, and not 1.16.1"),
        (tgz({str(number): b"" for number in range(1001)}), "more than 1000 members"),
        (gzip.compress(bomb.tobuf() + bytes(4096)), "unpacks to more than 1024 MiB"),
    ]:
        mirror.publish(archive=archive)
        assert words in refusal()

    escapes = {f"{tmp_path}/absolute": b"x", "link": tmp_path, "link/through": b"x", "../up": b"x"}
    mirror.publish(archive=tgz({**escapes, f"./{member_name()}": stand_in()}))
    before = sorted(tmp_path.iterdir())
    assert install().returncode == 0
    assert sorted(tmp_path.iterdir()) == before


def test_bad_replies(refusal, mirror, tmp_path):
    def promising(length):
        def reply(handler):
            handler.send_response(200)
            handler.send_header("Content-Length", str(length))
            handler.end_headers()

        return reply

    def endless(handler):
        handler.send_response(200)
        handler.end_headers()
        with contextlib.suppress(OSError):
            while True:
                handler.wfile.write(b"0" * 4096)

    for path, asset, words in [
        (CHECKSUM, None, "HTTP status 404"),
        (CHECKSUM, b"<html>", "does not start with a SHA-256"),
        (CHECKSUM, endless, "larger than 4096 bytes"),
        (ARCHIVE, promising(1 << 40), "larger than"),
        (ARCHIVE, promising(1000), "1000 bytes"),
        (ARCHIVE, redirect(ARCHIVE), "redirects"),
        (ARCHIVE, redirect(f"file://{tmp_path}/earlier"), "scheme that is refused"),
        (ARCHIVE, redirect(mirror.url.replace("http", "ftp")), "scheme that is refused"),
    ]:
        mirror.publish()
        mirror.assets[path] = asset
        assert words in refusal()
    assert "not an http" in refusal("--firecracker-url", f"file://{tmp_path}")


def test_https_is_verified_and_never_left(refusal, install, mirror, tmp_path):
    tls, certificate = self_signed(tmp_path)
    trusting = {"SSL_CERT_FILE": str(certificate)}
    with serve_mirror(tls) as secure:
        flags = ("--firecracker-url", f"{secure.url}/")
        secure.assets["/moved"] = mirror.publish(archive=secure.publish())
        assert "certificate" in refusal(*flags)

        secure.assets[ARCHIVE] = redirect(mirror.url + ARCHIVE)
        assert "scheme that is refused" in refusal(*flags, env=trusting)
        assert mirror.requests == []

        secure.assets[ARCHIVE] = redirect("/moved")
        assert install(*flags, env=trusting).returncode == 0
    assert installed(tmp_path) == ("1.16.1", stand_in())


def test_concurrent_installs_leave_one_whole(mirror, tmp_path):
    versions = [f"1.16.{patch}" for patch in range(6)]
    command = ("runtime", "install", "fc", "--cache-dir", tmp_path, "--firecracker-url", mirror.url)
    for version in versions:
        mirror.publish(version)
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(background(*command, "--version", each)) for each in versions]
        assert [run.wait(TIMEOUT) for run in runs] == [0] * len(versions)
    version, program = installed(tmp_path)
    assert program == stand_in(version)


@pytest.fixture
def init(mirror, tmp_path):
    with private_cache(tmp_path) as cache:

        def run(*flags, script=""):
            place = ("--cache-dir", cache, "--firecracker-url", mirror.url)
            program = [*after(script), berth_binary()]
            done = finish(program, "init", *place, *flags, env={"BERTH_SKIP_FIRECRACKER": ""})
            assert done.returncode == 0, done.stderr
            assert not list(cache.glob(".berth-*"))
            return done.stderr, installed(cache)

        yield run


def test_init_downloads_nothing_without_kvm(init, mirror, tmp_path):
    mirror.publish()
    (tmp_path / "cache/kvm.json").unlink(missing_ok=True)
    _, firecracker = init(script="[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm")
    assert (firecracker, mirror.requests) == (None, [])


def test_init_installs_firecracker_where_kvm_works(init, mirror):
    if runtime().accelerator != "kvm":
        pytest.skip("KVM does not work here")
    assert init("--skip-firecracker")[1] is None
    assert mirror.requests == []

    said, firecracker = init()
    assert firecracker is None
    assert "HTTP status 404" in said
    assert "run `berth runtime install fc`" in said

    mirror.publish()
    assert init()[1] == ("1.16.1", stand_in())
    mirror.requests.clear()
    init()
    assert mirror.requests == []

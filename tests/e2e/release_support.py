"""A cache of a test's own, a stand-in for Firecracker, and a local mirror of its releases."""

import contextlib
import functools
import hashlib
import http.server
import io
import json
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import cache_dir, isolate

BUILT = ("images", "templates", "kernels", "initramfs")
ANSWER_ROOM = 64
STAND_IN = rf"""
#include <stdio.h>
int main(void) {{ return puts("{"@" * ANSWER_ROOM}") < 0; }}
"""

Handler = http.server.BaseHTTPRequestHandler
# A file's content, or a function that writes the whole reply.
Asset = bytes | Callable[[Handler], None]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def private_cache(place: Path) -> Iterator[Path]:
    """It has the templates and the kernel of the shared one, and no Firecracker."""
    isolate()
    cache = place / "cache"
    with contextlib.ExitStack() as stack:
        for name in BUILT:
            (cache / name).mkdir(parents=True)
            subprocess.run(["mount", "--bind", cache_dir() / name, cache / name], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", cache / name], check=True)
        for verdict in cache_dir().glob("kvm*.json"):
            shutil.copy(verdict, cache)
        yield cache


def installed(cache: Path) -> tuple[str, bytes] | None:
    """The current version and program. Nothing else may lie beside them."""
    names = {path.name for path in (cache / "firecracker").glob("*")} - {"lock"}
    if not names:
        return None
    current = json.loads((cache / "firecracker/current.json").read_text())
    program = cache / "firecracker" / current["digest"]
    assert names == {"current.json", sha256(program.read_bytes())}
    assert (program.stat().st_uid, program.stat().st_mode & 0o7777) == (0, 0o555)
    return current["version"], program.read_bytes()


@functools.cache
def _compiled() -> bytes:
    with tempfile.TemporaryDirectory(prefix="berth-test-") as directory:
        program = Path(directory) / "stand-in"
        compile_it = ["cc", "-static", "-s", "-o", str(program), "-xc", "-"]
        subprocess.run(compile_it, input=STAND_IN.encode(), check=True)
        return program.read_bytes()


def stand_in(version: str = "1.16.1", name: str = "Firecracker") -> bytes:
    """A static program that tells this version, and can do nothing else."""
    answer = f"{name} v{version}".encode().ljust(ANSWER_ROOM, b"\0")
    return _compiled().replace(b"@" * ANSWER_ROOM, answer)


def member_name(version: str = "1.16.1") -> str:
    return f"release-v{version}-x86_64/firecracker-v{version}-x86_64"


def archive_path(version: str = "1.16.1") -> str:
    return f"/v{version}/firecracker-v{version}-x86_64.tgz"


def tgz(members: dict[str, bytes | Path]) -> bytes:
    """A Path makes a symbolic link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, Path):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def redirect(target: str) -> Asset:
    def reply(handler: Handler) -> None:
        handler.send_response(302)
        handler.send_header("Location", target)
        handler.end_headers()

    return reply


class Mirror(http.server.ThreadingHTTPServer):
    """Listens on this test's own loopback."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        isolate()
        super().__init__(("127.0.0.1", 0), _MirrorHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.assets: dict[str, Asset] = {}
        self.requests: list[str] = []

    def publish(self, version: str = "1.16.1", archive: bytes | None = None) -> bytes:
        if archive is None:
            program = member_name(version)
            archive = tgz({f"{program}.debug": b"symbols", program: stand_in(version)})
        path = archive_path(version)
        self.assets[path] = archive
        self.assets[f"{path}.sha256.txt"] = f"{sha256(archive)}  {Path(path).name}\n".encode()
        return archive


class _MirrorHandler(Handler):
    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        asset = self.server.assets.get(self.path)
        if asset is None:
            self.send_error(404)
        elif callable(asset):
            asset(self)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(asset)))
            self.end_headers()
            self.wfile.write(asset)

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def serve_mirror(tls: ssl.SSLContext | None = None) -> Iterator[Mirror]:
    with Mirror(tls) as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.01,)).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()


def self_signed(place: Path) -> tuple[ssl.SSLContext, Path]:
    """A server's context for 127.0.0.1, and the certificate to trust."""
    key, certificate = place / "key.pem", place / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mirror -addext"
    files = ["-keyout", str(key), "-out", str(certificate)]
    subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate

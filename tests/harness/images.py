"""OCI images, assembled from the files of Debian's packages."""

import gzip
import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.client import Json

# scripts/setup unpacks packages here that would disturb a host if they were installed.
UNPACKED = Path(sys.prefix, "debian")
MEDIA = "application/vnd.oci.image."

Entry = tuple[tarfile.TarInfo, bytes]


def unpacked_program(name: str) -> Path:
    return next(path for path in UNPACKED.glob(f"**/bin/{name}"))


def entry(name: str, kind: bytes, mode: int, content: bytes = b"", **fields: Json) -> Entry:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size = kind, mode, len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def file(name: str, content: bytes | str = b"", mode: int = 0o644, **fields: Json) -> Entry:
    data = content.encode() if isinstance(content, str) else content
    return entry(name, tarfile.REGTYPE, mode, data, **fields)


def directory(name: str, mode: int = 0o755, **fields: Json) -> Entry:
    return entry(name, tarfile.DIRTYPE, mode, **fields)


def symlink(name: str, target: str) -> Entry:
    return entry(name, tarfile.SYMTYPE, 0o777, linkname=target)


def hard_link(name: str, target: str, mode: int = 0o644, **fields: Json) -> Entry:
    return entry(name, tarfile.LNKTYPE, mode, linkname=target, **fields)


def tar(*entries: Entry) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def with_libraries(*programs: str) -> list[Entry]:
    """The host's programs under /bin, with the C library and whatever else they load."""
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    libraries = sorted(set(re.findall(r"(/\S+) \(0x", listed)))
    return [
        *(file(f"bin/{Path(name).name}", Path(name).read_bytes(), 0o755) for name in programs),
        *(file(name.lstrip("/"), Path(name).read_bytes(), 0o755) for name in libraries),
    ]


def busybox(*, applets: bool = True) -> list[Entry]:
    """Without its applets there is no shell."""
    program = unpacked_program("busybox")
    names = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout
    links = [symlink(f"bin/{name}", "busybox") for name in names.split() if name != "busybox"]
    return [directory("bin"), file("bin/busybox", program.read_bytes(), 0o755), *links * applets]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class Image:
    layers: Sequence[bytes]
    settings: Json = field(default_factory=dict)
    architecture: str = "amd64"
    compression: str = "gzip"

    def config(self) -> bytes:
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(one)}" for one in self.layers]}
        platform = {"architecture": self.architecture, "os": "linux"}
        history = [{"created": "2020-01-01T00:00:00Z"} for _ in self.layers]
        document = {**platform, "config": self.settings, "rootfs": rootfs, "history": history}
        return json.dumps(document).encode()

    def compress(self, layer: bytes) -> bytes:
        if self.compression == "gzip":
            return gzip.compress(layer, 1, mtime=0)
        return subprocess.run(["zstd"], input=layer, capture_output=True, check=True).stdout

    def write_layout(self, place: Path, name: str = "latest") -> Path:
        """Adds it to the layout there, if there is one."""
        (place / "blobs/sha256").mkdir(parents=True, exist_ok=True)

        def store(kind: str, content: bytes) -> Json:
            (place / "blobs/sha256" / sha256(content)).write_bytes(content)
            digest = f"sha256:{sha256(content)}"
            return {"mediaType": MEDIA + kind, "digest": digest, "size": len(content)}

        kind = f"layer.v1.tar+{self.compression}"
        manifest = {
            "schemaVersion": 2,
            "mediaType": MEDIA + "manifest.v1+json",
            "config": store("config.v1+json", self.config()),
            "layers": [store(kind, self.compress(layer)) for layer in self.layers],
        }
        listed = store("manifest.v1+json", json.dumps(manifest).encode())
        listed["annotations"] = {"org.opencontainers.image.ref.name": name}
        index = place / "index.json"
        earlier = json.loads(index.read_text())["manifests"] if index.exists() else []
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": [*earlier, listed]}))
        (place / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return place

"""Images, a registry, and builds through the API."""

import contextlib
import functools
import io
import json
import os
import socket
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import TIMEOUT, Client, Json, Sandbox, new_key, wait_until
from harness.images import Entry, Image, busybox, directory, file, sha256, tar, unpacked_program

BUILDS = "/v1/template-builds"
PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:1200:1300::/home/app:/bin/sh\n"
GROUP = "root:x:0:\napp:x:1300:\nstaff:x:50:app\n"

USER, PASSWORD = "puller", "open-sesame"
# bcrypt of that password, which is the only scheme that the registry takes.
HTPASSWD = f"{USER}:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G\n"


@functools.cache
def base_image() -> Image:
    accounts = [directory("etc"), file("etc/passwd", PASSWD), file("etc/group", GROUP)]
    homes = [directory("root", 0o700), directory("home/app", uid=1200, gid=1300)]
    layer = tar(*busybox(), *accounts, directory("home"), *homes, directory("tmp", 0o1777))
    return Image([layer], {"Env": ["PATH=/bin", "FROM_BASE=yes"], "Cmd": ["echo", "base"]})


def new_name() -> str:
    return f"t-{new_key()[-12:]}"


def upload(api: Client, content: bytes) -> str:
    return api.post("/v1/template-uploads", content).expect(201)["upload_id"]


def archive_of(place: Path) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.add(place, ".")
    return out.getvalue()


def layout_archive(image: Image) -> bytes:
    with tempfile.TemporaryDirectory() as place:
        return archive_of(image.write_layout(Path(place)))


class Build:
    def __init__(self, api: Client, *, headers: Json = None, **body: Json) -> None:
        self.api = api
        self.tag = body.setdefault("tags", [new_name()])[0]
        accepted = api.post(BUILDS, body, key=True, headers=headers).expect(202)
        self.path = f"{BUILDS}/{accepted['id']}"

    def finish(self) -> Json:
        def ended() -> Json:
            view = self.api.get(self.path, wait=10).expect(200)
            return view["completed_at"] and view

        return wait_until(ended, "the build", 4 * TIMEOUT)

    def succeed(self) -> "Build":
        self.view = self.finish()
        assert self.view["state"] == "succeeded", (self.view["error"], self.log())
        return self

    def fail(self) -> str:
        self.view = self.finish()
        assert self.view["state"] == "failed", self.log()
        return self.view["error"]["message"]

    def log(self) -> str:
        """All that it has so far."""
        text, offset = "", 0
        while (piece := self.api.get(f"{self.path}/log?offset={offset}").expect(200))["text"]:
            text, offset = text + piece["text"], piece["next_offset"]
        return text

    def await_log(self, words: str) -> None:
        wait_until(lambda: words in self.log(), f"{words!r} in the log")


def load(api: Client, image: Image, **body: Json) -> Build:
    return Build(api, upload_id=upload(api, layout_archive(image)), **body)


def build(api: Client, dockerfile: str, context: Sequence[Entry] = (), **body: Json) -> Build:
    if context:
        body["upload_id"] = upload(api, tar(*context))
    return Build(api, dockerfile=dockerfile, **body)


def variant(api: Client, reference: str) -> Json:
    name, _, tag = reference.partition(":")
    variants = api.get(f"/v1/templates/{name}").expect(200)["variants"]
    return next(each for each in variants if each["tag"] == (tag or "latest"))


# What a runtime provides, and so differs between any two.
PROVIDED = ("etc/hostname", "etc/hosts", "etc/resolv.conf", "etc/machine-id", "etc/mtab")
PACK = [
    "sh",
    "-c",
    "ls -A | grep -vxE 'dev|proc|sys|run' | tr '\\n' '\\0' | xargs -0 busybox tar c",
]


def tree_of(packed: bytes) -> dict[str, tuple[object, ...]]:
    """Each path's type, mode, owners, and content or target."""
    tree = {}
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for member in archive:
            is_file = member.isreg() or member.islnk()
            content = archive.extractfile(member).read() if is_file else member.linkname.encode()
            shown = content if len(content) < 200 else sha256(content)
            kind = "file" if is_file else "directory" if member.isdir() else "link"
            tree[os.path.normpath(member.name)] = (
                kind,
                oct(member.mode),
                member.uid,
                member.gid,
                shown,
            )
    return {name: facts for name, facts in tree.items() if name not in PROVIDED}


def tree_in(sandbox: Sandbox) -> dict[str, tuple[object, ...]]:
    return tree_of(sandbox.run(["/bin/busybox", *PACK], user="0", cwd="/").check().stdout)


@dataclass
class Registry:
    address: str
    storage: Path

    def push(self, name: str, image: Image, *options: str) -> str:
        with tempfile.TemporaryDirectory() as place:
            source = f"oci:{image.write_layout(Path(place))}"
            skopeo("copy", *options, source, f"docker://{self.address}/{name}")
        return f"{self.address}/{name}"

    def blob(self, content: bytes) -> Path:
        digest = sha256(content)
        return self.storage / f"docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"


def skopeo(command: str, *arguments: str) -> None:
    access = ["--dest-tls-verify=false", f"--dest-creds={USER}:{PASSWORD}"]
    is_push = arguments[-1].startswith("docker://")
    line = ["skopeo", "--insecure-policy", command, "-q", *access * is_push, *arguments]
    subprocess.run(line, check=True, env={"PATH": os.defpath}, timeout=TIMEOUT)


@contextlib.contextmanager
def running_registry(
    host: str = "127.0.0.1", *, login: bool = False, certificate: Path | None = None, enter=None
) -> Iterator[Registry]:
    """`enter` runs a function in the network that has that address."""
    enter = enter or (lambda make: make())
    with tempfile.TemporaryDirectory(prefix="berth-test-") as name:
        place = Path(name)
        with enter(lambda: socket.create_server((host, 0))) as probe:
            address = f"{host}:{probe.getsockname()[1]}"
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(place / "storage")}},
            "http": {"addr": address},
        }
        if login:
            (place / "users").write_text(HTPASSWD)
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(place / "users")}}
        if certificate:
            key = certificate.with_suffix(".key")
            settings["http"]["tls"] = {"certificate": str(certificate), "key": str(key)}
        (place / "config.yml").write_text(json.dumps(settings))
        line = [unpacked_program("docker-registry"), "serve", place / "config.yml"]
        with (place / "log").open("wb") as log:
            process = enter(lambda: subprocess.Popen(line, stdout=log, stderr=log))
        try:
            wait_until(lambda: b"listening on" in (place / "log").read_bytes(), "the registry")
            yield Registry(address, place / "storage")
        finally:
            process.kill()
            process.wait()

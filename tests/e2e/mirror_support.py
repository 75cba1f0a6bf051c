"""One package each for pip, npm and apt, and a git repository, as static files."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from pathlib import Path


def _write(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _add_pip(top: Path, _url: str) -> None:
    name = "greeting-1.0-py3-none-any.whl"
    _write(top / "simple/greeting/index.html", f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(top / "simple/greeting" / name, "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        info = "greeting-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def _add_npm(top: Path, url: str) -> None:
    about = {"name": "greeting", "version": "1.0.0"}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(about), "words": "from npm\n"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    _write(top / "npm/greeting.tgz", packed.getvalue())
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    version = {
        **about,
        "dist": {"tarball": f"{url}/npm/greeting.tgz", "integrity": f"sha512-{digest}"},
    }
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    _write(top / "npm/greeting", json.dumps(listing))


def _add_apt(top: Path, _url: str) -> None:
    control = (
        "Package: greeting\nVersion: 1.0\nArchitecture: all\n"
        "Maintainer: Tester <tester@example.com>\nDescription: says hello\n"
    )
    _write(top / "source/DEBIAN/control", control)
    _write(top / "source/usr/share/greeting", "from apt\n")
    deb = _write(top / "apt/greeting.deb", "")
    subprocess.run(["dpkg-deb", "--build", top / "source", deb], check=True, capture_output=True)
    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    where = f"Filename: ./greeting.deb\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    _write(top / "apt/Packages", control + where)


def _add_git(top: Path, _url: str) -> None:
    _write(top / "work/words", "from git\n")
    script = """
        git init -q work; git -C work add .
        git -C work -c user.name=Tester -c user.email=tester@example.com commit -qm one
        git clone -q --bare work greeting.git; git -C greeting.git update-server-info
    """
    subprocess.run(["sh", "-ec", script], cwd=top, check=True, capture_output=True)


def build_mirrors(top: Path, url: str) -> None:
    """`url` is where `top` is served."""
    for add in (_add_pip, _add_npm, _add_apt, _add_git):
        add(top, url)

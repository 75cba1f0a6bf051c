"""The nested host's kernel and disks. Each is built once, and named after what went into it."""

import contextlib
import fcntl
import hashlib
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from . import packages

REPOSITORY = Path(__file__).resolve().parents[2]
BERTH = REPOSITORY / "build/berth"
CACHE = Path(os.environ.get("BERTH_CACHE_DIR", "/var/cache/berth"))
STORE = Path("/var/cache/berth-test-kvm")
VENV = Path("/opt/venv")  # in the nested host

# What `berth init` builds. The rest of the cache describes this host, or is its user's choice.
CACHE_PARTS = ("images", "kernels", "templates")
MODULES = (
    "virtio_blk",
    "xfs",
    "kvm-amd",
    "tun",
    "loop",
    "erofs",
    "overlay",
    "veth",
    "nf_tables",
    "nft_tproxy",
    "nft_reject_ipv4",
)
UNUSED_SECONDS = 7 * 24 * 3600


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> None:
    """Shows the command's output only if it fails."""
    done = subprocess.run(command, cwd=cwd, input=stdin.encode(), capture_output=True, check=False)
    if done.returncode != 0:
        said = (done.stdout + done.stderr).decode(errors="replace")[-4000:]
        raise SystemExit(f"{said}\n{' '.join(map(str, command))} failed")


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def copy_cache(target: Path) -> None:
    for part in CACHE_PARTS:
        shutil.copytree(CACHE / part, target / part, copy_function=link_or_copy)


def make_ext4(tree: Path, image: Path, spare_mib: int = 2048) -> None:
    used_mib = int(packages.output_of("du", "-sm", tree).split()[0])
    size = f"{used_mib * 5 // 4 + spare_mib}M"
    run("mkfs.ext4", "-q", "-O", "^has_journal,^metadata_csum", "-d", tree, image, size)


def bootstrap(scratch: Path, suite: str, *options: str) -> Path:
    """Debian from this host's mirror, as the directory `root` in `scratch`."""
    shutil.copytree(REPOSITORY / "guest", scratch / "guest")
    inside = ("sh", "guest/enter.sh", "sh", "guest/bootstrap.sh", suite, *options)
    run("unshare", "--mount", "--uts", *inside, cwd=scratch)
    return scratch / "root"


def open_store(store: Path = STORE) -> None:
    """Drops images that have long gone unused, and what killed runs have left."""
    store.mkdir(exist_ok=True)
    for path in store.glob("*-*"):
        with contextlib.suppress(FileNotFoundError):  # another run has just removed it
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                run("rm", "-rf", "--one-file-system", path)


def kernel() -> Path:
    """A directory with `vmlinuz`, and the `initramfs` tree."""
    return stored("kernel", MODULES, _build_kernel)


def root_disk() -> Path:
    needed, libraries = packages.needed_packages(), packages.libraries_of(BERTH)
    tools = (REPOSITORY / "requirements-dev.txt").read_text()

    def build(scratch: Path, image: Path) -> None:
        _fill_root(scratch, packages.files_of(list(needed), libraries))
        make_ext4(scratch, image)

    return stored("root", (needed, libraries, tools), build)


def cache_disk() -> Path:
    def build(scratch: Path, image: Path) -> None:
        copy_cache(scratch)
        make_ext4(scratch, image)

    entries = [path for part in CACHE_PARTS for path in sorted((CACHE / part).iterdir())]
    return stored("cache", [(path, path.stat().st_mtime_ns) for path in entries], build)


def stored(
    kind: str, inputs: object, build: Callable[[Path, Path], None], store: Path = STORE
) -> Path:
    """`build` gets an empty directory, and the path at which to leave its result."""
    path = store / f"{kind}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    with (store / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            print(f"==> Building {path}", file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix="build-", dir=store) as scratch:
                Path(scratch, "tree").mkdir()
                build(Path(scratch, "tree"), Path(scratch, "result"))
                Path(scratch, "result").rename(path)
        os.utime(path)
    return path


def _build_kernel(scratch: Path, result: Path) -> None:
    include = "--include=linux-image-cloud-amd64,busybox-static"
    root = bootstrap(scratch, "trixie", "--variant=extract", include)
    tree = result / "initramfs"
    (tree / "modules").mkdir(parents=True)
    (tree / "bin").mkdir()
    shutil.copy(next(root.glob("boot/vmlinuz-*")), result / "vmlinuz")
    shutil.copy(root / "usr/bin/busybox", tree / "bin")

    packed = {
        path.name.removesuffix(".ko.xz").replace("_", "-"): path
        for path in root.glob("usr/lib/modules/**/*.ko.xz")
    }
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        name = name.replace("_", "-")
        module = lzma.decompress(packed[name].read_bytes())
        for needed in re.findall(rb"\0depends=([^\0]+)", module):
            for each in needed.decode().split(","):
                add(each)
        ordered.setdefault(name, module)

    for name in MODULES:
        add(name)
    for number, (name, module) in enumerate(ordered.items()):
        (tree / f"modules/{number:02}-{name}.ko").write_bytes(module)


def _fill_root(root: Path, files: list[str]) -> None:
    copy = 'tar -c --no-recursion --null -T - | tar -xp -C "$0"'
    run("bash", "-o", "pipefail", "-c", copy, root, stdin="\0".join(files))
    shutil.copytree(sys.prefix, root / VENV.relative_to("/"), symlinks=True)
    # This host's own accounts stay here.
    for name in ("passwd", "group"):
        shutil.copy(f"/usr/share/base-passwd/{name}.master", root / "etc" / name)
    (root / "etc/shadow").write_text("root:*:20000::::::\n")
    (root / "etc/shadow").chmod(0o600)
    (root / "etc/hosts").write_text("127.0.0.1 localhost nested\n::1 localhost\n")
    (root / "etc/mtab").symlink_to("/proc/self/mounts")
    for name in ("dev", "proc", "run", "sys", "tmp"):
        (root / name).mkdir(exist_ok=True)

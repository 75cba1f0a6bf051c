"""The files of this host that the suite needs, so that the nested host runs the very same ones."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

# Beside the essential packages. Those that are not installed are left out.
WANTED = (
    "ca-certificates curl debian-archive-keyring e2fsprogs erofs-utils gcc iproute2 libc6-dev "
    "mmdebstrap mount openssl passwd procps python3 qemu-system-x86 strace sudo xfsprogs"
)
UNWANTED = re.compile(r"/usr/share/(doc|info|locale|man)/")
# Made when packages are installed, so they are in no package's list.
GENERATED = ("/etc/alternatives/*", "/etc/ld.so.cache", "/etc/nsswitch.conf", "/etc/pam.d/*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_packages() -> dict[str, str]:
    """The versions of the wanted packages and of all that they depend on."""
    fields = "db:Status-Status Package Version Essential Provides Pre-Depends Depends"
    layout = "\t".join(f"${{{field}}}" for field in fields.split())
    versions, needs = {}, {}
    providers: dict[str, str] = {}
    pending = WANTED.split()
    for line in output_of("dpkg-query", "-W", "-f", f"{layout}\t${{Architecture}}\n").splitlines():
        status, name, version, essential, provides, *depends, architecture = line.split("\t")
        if status != "installed" or architecture not in ("amd64", "all"):
            continue
        package = f"{name}:{architecture}"
        versions[package], needs[package] = version, _names(",".join(depends))
        for alias in _names(provides):
            providers.setdefault(alias, package)
        providers[name] = package
        if essential == "yes":
            pending.append(name)

    found: dict[str, str] = {}
    while pending:
        if (provider := providers.get(pending.pop())) and provider not in found:
            found[provider] = versions[provider]
            pending += needs[provider]
    return dict(sorted(found.items()))


def libraries_of(program: Path) -> list[str]:
    return sorted(re.findall(r"=> (/\S+)", output_of("ldd", program)))


def files_of(packages: list[str], libraries: list[str]) -> list[str]:
    """Absolute paths, with each directory before what it holds."""
    found = set()
    for path in _candidates(packages, libraries):
        if os.path.lexists(path) and not UNWANTED.match(str(path)):
            real = path.parent.resolve() / path.name  # /bin and /lib lead into /usr
            found |= {real, *real.parents}
    return [str(path) for path in sorted(found - {Path("/")})]


def _candidates(packages: list[str], libraries: list[str]) -> Iterator[Path]:
    for line in output_of("dpkg-query", "-L", *packages).splitlines():
        if line.startswith("/"):
            path = Path(line)
            yield path
            if path.suffix == ".py":
                yield from path.parent.glob(f"__pycache__/{path.stem}.*.pyc")
    for library in map(Path, libraries):
        yield from (library, library.resolve())
    for pattern in GENERATED:
        yield from Path("/").glob(pattern.lstrip("/"))
    for path in Path("/usr/bin").iterdir():
        if path.is_symlink() and path.readlink().is_relative_to("/etc/alternatives"):
            yield path


def _names(relations: str) -> list[str]:
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9+.-]*)", relations)

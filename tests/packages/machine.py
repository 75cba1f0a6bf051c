"""An emulated machine with a Debian release's own kernel and systemd, and no network."""

import base64
import contextlib
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from kvm import hosts, images

from . import roots
from .roots import APT_INSTALL, STORE, Root

LISTENER = Path(__file__).with_name("listener.sh")
LISTENER_UNIT = """[Unit]
Before=berth.service
[Service]
ExecStartPre=mount /dev/vdb /var/cache/berth
ExecStartPre=mount -r /dev/vdc /mnt
ExecStart=/bin/sh /usr/local/listener.sh
[Install]
WantedBy=multi-user.target
"""
SYSTEM = "dbus kmod linux-image-cloud-amd64 procps systemd-sysv"
# They would only lengthen the boot.
MASKED = (
    "e2scrub_reap.service getty.target ldconfig.service serial-getty@ttyS0.service timers.target "
    "systemd-logind.service systemd-udev-trigger.service systemd-udevd.service "
    "systemd-udevd-control.socket systemd-udevd-kernel.socket"
)
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off nowatchdog no_timer_check "
    "cryptomgr.notests init_on_alloc=0 audit=0 lsm=landlock,yama fsck.mode=skip"
)
# Its clocks follow the instructions that it runs, so a busy host makes nothing time out inside.
EMULATION = ("-M", "q35", "-accel", "tcg", "-icount", "shift=1", "-cpu", f"{hosts.CPU},-svm")
ANSWER_SECONDS = 1800


class Machine:
    def __init__(self, port: socket.socket) -> None:
        self._lines = port.makefile("rw")
        self.await_boot()

    def await_boot(self) -> None:
        assert self._lines.readline().endswith("ready\n"), "the machine did not boot"

    def run(self, script: str, status: int = 0) -> str:
        self._send(script)
        code, _, encoded = self._lines.readline().partition(" ")
        output = base64.b64decode(encoded).decode(errors="replace")
        assert int(code) == status, f"{script}\n{output}"
        return output

    def reboot(self) -> None:
        self._send("systemctl reboot; sleep infinity")
        while (line := self._lines.readline()) and not line.endswith("ready\n"):
            pass

    def _send(self, script: str) -> None:
        print(base64.b64encode(script.encode()).decode(), file=self._lines, flush=True)


def system_disk(suite: str, package: Path) -> Path:
    """A directory with `disk`, `vmlinuz` and `initrd.img`. It has what the package depends on."""
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)

    def build(scratch: Path, result: Path) -> None:
        root: Root = roots.clean_root(suite).copy_to(scratch / "root")
        root.run("apt-get update")
        root.offer_qemu()
        (root / "/etc/initramfs-tools/conf.d").mkdir(parents=True)
        (root / "/etc/initramfs-tools/conf.d/quick").write_text("MODULES=list\nCOMPRESSLEVEL=1\n")
        (root / "/usr/share/initramfs-tools/modules.d").mkdir(parents=True)
        (root / "/usr/share/initramfs-tools/modules.d/disk").write_text("virtio_pci\nvirtio_blk\n")
        root.run(f"{APT_INSTALL} {SYSTEM}")
        root.run(f"apt-get satisfy -q -y --no-install-recommends '{depends.strip()}'")
        shutil.copy(LISTENER, root / "/usr/local")
        (root / "/etc/systemd/system/listener.service").write_text(LISTENER_UNIT)
        root.run("systemctl enable listener; apt-get clean; mkdir /var/cache/berth")
        result.mkdir()
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(root.path.glob(f"boot/{name}-*")), result / name)
        images.make_ext4(root.path, result / "disk", spare_mib=8192)

    inputs = (depends, SYSTEM, LISTENER_UNIT, LISTENER.read_text())
    return images.stored(f"system-{suite}", inputs, build, STORE)


def cache_disk() -> Path:
    """This host's kernel and `seed`, without the larger templates."""
    manifests = sorted(images.CACHE.glob("templates/seed-*.json"))

    def build(scratch: Path, result: Path) -> None:
        images.copy_cache(scratch)
        shutil.copy(images.CACHE / "egress-profiles.json", scratch)  # slow to derive when emulated
        wanted = "".join(manifest.read_text() for manifest in manifests)
        for path in [*scratch.glob("images/*"), *scratch.glob("templates/*")]:
            if path.stem not in wanted and not path.name.startswith("seed-"):
                path.unlink()
        images.make_ext4(scratch, result)

    kernels = sorted(images.CACHE.glob("kernels/*"))
    return images.stored("cache", (manifests, kernels), build, STORE)


@contextlib.contextmanager
def booted(system: Path, files: Mapping[str, Path], work: Path) -> Iterator[Machine]:
    """`files` appear in /mnt. Nothing that the machine writes is kept."""
    (work / "files").mkdir(parents=True)
    for name, path in files.items():
        shutil.copy(path, work / "files" / name)
    images.make_ext4(work / "files", work / "disk")

    ours, theirs = socket.socketpair()
    ours.settimeout(ANSWER_SECONDS)
    line = ["setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-nodefaults", "-display", "none"]
    line += [*EMULATION, "-m", "3072"]
    line += ["-kernel", f"{system}/vmlinuz", "-initrd", f"{system}/initrd.img"]
    line += ["-append", " systemd.mask=".join([KERNEL_ARGUMENTS, *MASKED.split()])]
    line += ["-serial", f"file:{work}/console", "-serial", "chardev:port"]
    line += ["-chardev", f"socket,id=port,fd={theirs.fileno()}"]
    for disk in (system / "disk", cache_disk(), work / "disk"):
        line += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe,snapshot=on"]
    with ours, subprocess.Popen(line, pass_fds=[theirs.fileno()]) as emulator:
        theirs.close()
        try:
            yield Machine(ours)
        finally:
            emulator.kill()
            print((work / "console").read_text(errors="replace")[-3000:])

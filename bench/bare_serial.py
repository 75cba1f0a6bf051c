"""A guest that does nothing but move bytes over a virtio-serial port."""

import contextlib
import socket
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.host import QEMU, cpu_khz
from harness import TIMEOUT, cache_dir

# Each order is a number of bytes to send or, if it is negative, to take and then confirm.
INIT = r"""
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static char block[32 << 10];

int main(void)
{
    int port;

    mount("none", "/dev", "devtmpfs", 0, NULL);
    syscall(SYS_finit_module, open("/virtio_mmio.ko", O_RDONLY), "", 0);
    while ((port = open("/dev/vport0p1", O_RDWR)) < 0)
        usleep(10000);
    for (long left = 0; write(port, block, 1) == 1;) {
        do {
            if (read(port, &left, sizeof left) != sizeof left)
                return 1;
            for (long rest = left, moved; rest > 0; rest -= moved) {
                if ((moved = write(port, block, rest < 32768 ? rest : 32768)) <= 0)
                    return 1;
            }
        } while (left > 0);
        for (long moved; left < 0; left += moved) {
            if ((moved = read(port, block, sizeof block)) <= 0)
                return 1;
        }
    }
    return 1;
}
"""


def _cpio(entries: dict[str, tuple[int, bytes]]) -> bytes:
    out = b""
    for name, (mode, content) in {**entries, "TRAILER!!!": (0, b"")}.items():
        fields = [0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
        out += f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
        out += bytes(-len(out) % 4) + content + bytes(-len(content) % 4)
    return out


def _write_initramfs(kernel: Path, directory: Path) -> Path:
    init, initramfs = directory / "init", directory / "initramfs"
    subprocess.run(
        ["cc", "-static", "-O2", "-xc", "-", "-o", init], input=INIT.encode(), check=True
    )
    (driver,) = (kernel / "modules").glob("*virtio_mmio*")
    entries = {
        "dev": (stat.S_IFDIR | 0o755, b""),
        "init": (stat.S_IFREG | 0o755, init.read_bytes()),
        "virtio_mmio.ko": (stat.S_IFREG | 0o644, driver.read_bytes()),
    }
    initramfs.write_bytes(_cpio(entries))
    return initramfs


class BarePort:
    def __init__(self, port: socket.socket) -> None:
        self._port = port
        self._receive(1)

    def upload(self, size: int) -> None:
        self._port.sendall((-size).to_bytes(8, "little", signed=True) + bytes(size))
        self._receive(1)

    def download(self, size: int) -> None:
        self._port.sendall(size.to_bytes(8, "little"))
        self._receive(size)

    def _receive(self, size: int) -> None:
        block = bytearray(1 << 18)
        while size:
            got = self._port.recv_into(block)
            assert got, "the bare guest has ended"
            size -= got


@contextlib.contextmanager
def bare_port(accelerator: str) -> Iterator[BarePort]:
    """On the machine that Berth gives a default sandbox, less its other devices."""
    kernel = max((cache_dir() / "kernels").glob("*/vmlinux"), key=lambda p: p.stat().st_mtime)
    options = {
        "machine": "microvm,acpi=on,pit=off,pic=off,rtc=on,pcie=off,usb=off,ioapic2=off",
        "accel": accelerator,
        "cpu": "host" if accelerator == "kvm" else "Nehalem,-spec-ctrl,+arat",
        "smp": "2",
        "m": "1024M",
        "display": "none",
        "global": "virtio-mmio.force-legacy=false",
        "kernel": str(kernel),
        "append": "quiet panic=-1 reboot=t pci=off nowatchdog init_on_alloc=0 init_on_free=1 "
        "cryptomgr.notests no_timer_check lsm=landlock,yama audit=0 preempt=none",
    }
    if accelerator != "kvm":
        options["append"] += " mitigations=off hardened_usercopy=off randomize_kstack_offset=off"
        options["append"] += f" tsc=reliable tsc_early_khz={cpu_khz()}"

    ours, theirs = socket.socketpair()
    with tempfile.TemporaryDirectory() as directory, ours:
        options["initrd"] = str(_write_initramfs(kernel.parent, Path(directory)))
        options["chardev"] = f"socket,id=link,fd={theirs.fileno()}"
        argv = [QEMU, "-nodefaults", "-no-user-config", "-no-reboot"]
        argv += [word for name, value in options.items() for word in (f"-{name}", value)]
        argv += ["-device", "virtio-serial-device,max_ports=2"]
        argv += ["-device", "virtserialport,chardev=link,nr=1"]
        with theirs:
            qemu = subprocess.Popen(argv, pass_fds=[theirs.fileno()])
        try:
            ours.settimeout(TIMEOUT)
            yield BarePort(ours)
        finally:
            qemu.kill()
            qemu.wait()

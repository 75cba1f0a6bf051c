"""A second network namespace that stands for the internet, with a resolver and an authority.

Its addresses are for documentation, which the gateway takes for public ones. The only route of the
servers' namespace leads there, and none leads on.
"""

import contextlib
import functools
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from harness.isolation import CLONE_NEWNET, checked, isolate, libc

HOST = "203.0.113.1"  # the servers' own
SITE = "203.0.113.10"
DECOY = "203.0.113.20"
RESOLVER = "203.0.113.53"
OTHER_RESOLVER = "203.0.113.54"

T = TypeVar("T")
ServerT = TypeVar("ServerT", bound=socketserver.BaseServer)


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _own_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@functools.cache
def _network() -> int:
    isolate()
    home = _own_network()
    checked(libc.unshare(CLONE_NEWNET), "make a network namespace")
    network = _own_network()
    ip(
        f"link add far type veth peer name near netns /proc/{os.getpid()}/fd/{home}",
        "link set lo up",
        "link set far up",
        *(f"address add {each}/24 dev far" for each in (SITE, DECOY, RESOLVER, OTHER_RESOLVER)),
    )
    checked(libc.setns(home, CLONE_NEWNET), "return to the servers' network")
    os.close(home)
    ip(f"address add {HOST}/24 dev near", "link set near up")
    return network


def out_there(make: Callable[[], T]) -> T:
    """Sockets and processes that `make` opens belong to that network."""
    network = _network()
    home = _own_network()
    checked(libc.setns(network, CLONE_NEWNET), "enter the other network")
    try:
        return make()
    finally:
        checked(libc.setns(home, CLONE_NEWNET), "return to the servers' network")
        os.close(home)


@contextlib.contextmanager
def serving(server: ServerT) -> Iterator[ServerT]:
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Resolver(socketserver.UDPServer):
    """Answers from `names`, and keeps every message."""

    def __init__(self, address: str) -> None:
        super().__init__((address, 53), _Question)
        self.names: dict[str, list[str]] = {}
        self.asked: list[str] = []
        self.messages: list[bytes] = []


class _Question(socketserver.BaseRequestHandler):
    server: Resolver

    def handle(self) -> None:
        message, channel = self.request
        self.server.messages.append(message)
        labels, at = [], 12
        while length := message[at]:
            labels.append(message[at + 1 : at + 1 + length].decode(errors="replace"))
            at += 1 + length
        name = ".".join(labels).lower()
        self.server.asked.append(name)
        addresses = self.server.names.get(name)
        flags = 0x8183 if addresses is None else 0x8180
        reply = message[:2] + struct.pack(">HHHI", flags, 1, len(addresses or []), 0)
        reply += message[12 : at + 5]
        for address in addresses or []:
            reply += struct.pack(">HHHIH", 0xC00C, 1, 1, 300, 4) + socket.inet_aton(address)
        channel.sendto(reply, self.client_address)


class Authority:
    """Issues servers' certificates. `certificate` is its own."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="berth-test-")
        self.certificate = Path(self._directory.name, "authority.pem")
        self._make(self.certificate, "Test authority", "-addext", "keyUsage=keyCertSign")

    def issue(self, *names: str) -> Path:
        """The certificate. Its key is beside it, with the suffix .key."""
        path = self.certificate.with_name(f"{names[0]}.pem")
        self._make(
            path,
            "Test server",
            *("-CA", str(self.certificate), "-CAkey", str(self.certificate.with_suffix(".key"))),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)),
        )
        return path

    def context(self, *names: str) -> ssl.SSLContext:
        certificate = self.issue(*names)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        return context

    @staticmethod
    def _make(path: Path, subject: str, *options: str) -> None:
        request = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={subject}"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        files = ["-keyout", str(path.with_suffix(".key")), "-out", str(path)]
        subprocess.run([*request, *key, *files, *options], check=True, capture_output=True)

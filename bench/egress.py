"""Connections through the gateway, beside the same client's from the host."""

import contextlib
import json
import multiprocessing
import socket
import ssl
import statistics
import subprocess
from collections.abc import Iterator

from bench.host import MIB, server_flags
from bench.report import Report
from harness import Sandbox, Server
from harness.internet import RESOLVER, SITE, Authority, Resolver, out_there, serving

NAME = "site.example.com"
PLAIN_PORT, TLS_PORT = 7000, 443
SIZE = 512 * MIB
CONNECTIONS = 500

# It prints milliseconds: for one reply of that size or, for none, the median of many connections.
CLIENT = f"""
import socket, ssl, statistics, sys, time
address, port, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
context = ssl.create_default_context() if port == {TLS_PORT} else None
request = b"GET /%d HTTP/1.1\\r\\nHost: {NAME}\\r\\n\\r\\n" if context else b"\\0/%d "
block, times = bytearray({MIB}), []
for _ in range(1 if size else {CONNECTIONS}):
    began, got = time.perf_counter(), 0
    s = socket.create_connection((address, port))
    if context:
        s = context.wrap_socket(s, server_hostname="{NAME}")
    s.sendall(request % size)
    while more := s.recv_into(block):
        got += more
    s.close()
    times.append(1000 * (time.perf_counter() - began))
    assert got > size
print(statistics.median(times))
"""


def _serve(listener: socket.socket, context: ssl.SSLContext | None) -> None:
    block = bytes(MIB)
    while True:
        peer = listener.accept()[0]
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(peer, server_side=True) if context else peer as channel:
            size = int(channel.recv(4096).split(b"/")[1].split()[0])
            channel.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size // MIB):
                channel.sendall(block)


@contextlib.contextmanager
def _site(authority: Authority) -> Iterator[None]:
    """In processes of their own, so that they share no interpreter lock with this one."""
    listeners = out_there(
        lambda: [socket.create_server((SITE, at)) for at in (PLAIN_PORT, TLS_PORT)]
    )
    servers = [
        multiprocessing.Process(target=_serve, args=arguments)
        for arguments in zip(listeners, (None, authority.context(NAME)), strict=True)
    ]
    for server, listener in zip(servers, listeners, strict=True):
        server.start()
        listener.close()
    try:
        yield
    finally:
        for server in servers:
            server.kill()
            server.join()


def _compare(
    report: Report, rounds: int, name: str, sandbox: Sandbox, root: str, port: int, size: int
) -> float:
    """The gateway's time over the direct one. The host borrows the sandbox's interpreter."""
    argv = ["/usr/bin/python3", "-c", CLIENT, SITE, str(port), str(size)]
    through, direct = (report.timing(f"{name}, {way}") for way in ("through the gateway", "direct"))
    sandbox.output(["getent", "hosts", NAME])
    for _ in range(rounds):
        outside = subprocess.run(
            ["chroot", root, *argv], check=True, capture_output=True, env={"PATH": "/usr/sbin"}
        )
        direct.milliseconds.append(json.loads(outside.stdout))
        through.milliseconds.append(json.loads(sandbox.output(argv)))
    pairs = zip(through.milliseconds, direct.milliseconds, strict=True)
    return statistics.median(inside / outside for inside, outside in pairs)


def run(report: Report, rounds: int) -> None:
    authority = Authority()
    flags = ["--dns-upstream", RESOLVER, "--egress-ca", str(authority.certificate)]
    flags += ["--egress-rate", "1000000", *server_flags(report.runtime, 0)]
    egress = {"default_action": "deny", "allow": [{"domain": NAME}]}
    with (
        _site(authority),
        serving(out_there(lambda: Resolver(RESOLVER))) as resolver,
        Server(*flags) as server,
    ):
        resolver.names[NAME] = [SITE]
        sandbox = server.create(network_policy={"egress": egress, "tls_interception": "on"})
        (agent,) = server.vmm_pids()

        def compare(name: str, port: int, size: int) -> float:
            return _compare(report, rounds, name, sandbox, f"/proc/{agent}/root", port, size)

        plain = compare(f"{SIZE // MIB} MiB of TCP", PLAIN_PORT, SIZE)
        intercepted = compare(f"{SIZE // MIB} MiB of TLS", TLS_PORT, SIZE)
        connection = compare("A connection with a short exchange", PLAIN_PORT, 0)
    report.at_least("Allowed TCP, rate / direct", 1 / plain, 0.5, "x")
    report.at_least("Intercepted TLS, rate / direct TLS", 1 / intercepted, 1 / 3, "x")
    report.at_most("A new connection / a direct one", connection, 3, "x")

"""`berth port`, with curl and plain sockets."""

import concurrent.futures
import json
import random
import signal
import socket
import subprocess

import pytest
from everyday_support import Berth, client_logic

from harness import TIMEOUT

# An echo on 7000, which signs off once its input has ended, and a page on 8000. Loopback only.
SERVICES = """
import socketserver, threading

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")

class Page(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nfrom the guest")

for port, handler in ((7000, Echo), (8000, Page)):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
    threading.Thread(target=server.serve_forever).start()
print("ready", flush=True)
"""


@pytest.fixture(scope="module")
def berth(server):
    return Berth(server.variables)


@pytest.fixture(scope="module")
def box(server):
    with server.create() as sandbox:
        sandbox.start(["python3", "-c", SERVICES])[1].read_until("stdout")
        yield sandbox


def local_port(forwarder):
    return int(forwarder.stdout.readline().split()[0].split(b":")[1])


def connect(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def test_curl_reaches_the_guests_loopback(berth, box):
    with berth.start("port", box.id, "8000", "127.0.0.2:9000:8000") as forwarder:
        assert forwarder.stdout.readline() == b"127.0.0.1:8000 -> 8000\n"
        assert forwarder.stdout.readline() == b"127.0.0.2:9000 -> 8000\n"
        for url in ("http://127.0.0.1:8000", "http://127.0.0.2:9000"):
            page = subprocess.check_output(["curl", "-sS", url], env=berth.env, timeout=TIMEOUT)
            assert page == b"from the guest"
        assert "in use" in berth.fails("port", box.id, "8000")
        forwarder.send_signal(signal.SIGINT)
        assert (forwarder.wait(TIMEOUT), forwarder.stderr.read()) == (-signal.SIGINT, b"")
    sessions = box.api.items(f"{box.path}/sessions", kind="port")
    assert {session["state"] for session in sessions} == {"revoked"}


def test_connections_carry_both_ways_at_once(berth, box):
    def exchange(port, seed):
        data = random.Random(seed).randbytes(500_000)
        with connect(port) as peer, peer.makefile("rb") as replies:
            echo = pool.submit(replies.read)
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            return echo.result() == data + b"bye"

    with (
        berth.start("port", box.id, ":7000") as forwarder,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(exchange, [local_port(forwarder)] * 4, range(4))) == [True] * 4


@client_logic
def test_failures_reset_the_connection(berth, box):
    with berth.start("port", "--json", box.id, ":1", ":7000") as forwarder:
        closed, echo = (each["port"] for each in json.loads(forwarder.stdout.read1()))
        with pytest.raises(ConnectionResetError), connect(closed) as peer:
            peer.recv(1)
        assert forwarder.stderr.readline().startswith(b"berth: port 1: ")

        with connect(echo) as peer:
            peer.sendall(b"x")
            assert peer.recv(1) == b"x"
            forwarder.kill()
            with pytest.raises(ConnectionResetError):
                peer.recv(1)

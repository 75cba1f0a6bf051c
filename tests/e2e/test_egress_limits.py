"""One sandbox's use of the gateway is bounded, and takes nothing from another."""

import time

import pytest
from egress_support import ECHO_PORT, GOOD, SERVED, curl, events, policy

from harness import wait_until
from harness.internet import SITE

pytestmark = pytest.mark.runtime_independent

OPEN = policy(SITE, GOOD)
ECHOES = f"""
import socket, sys, time
def echoes():
    try:
        s = socket.create_connection(({SITE!r}, {ECHO_PORT})); s.send(b"\\0")
        return s.recv(1) and s
    except OSError:
        return None
began = time.monotonic()
held = [echoes() for _ in range(int(sys.argv[1]))]
print(sum(map(bool, held)), time.monotonic() - began, "done", flush=True)
time.sleep(float(sys.argv[2]))
"""


def test_connections_are_limited_for_each_sandbox(reconfigure, internet):
    server = reconfigure(*internet.flags, "--egress-connections", "20")
    with server.create(network_policy=OPEN) as greedy, server.create(network_policy=OPEN) as other:
        command, stream = greedy.start(["python3", "-Sc", ECHOES, "30", "3600"])
        assert stream.read_until_output(b"done").stdout.split()[0] == b"20"
        assert internet.site.connections == 20
        assert curl(other, f"http://{GOOD}") == SERVED
        (event,) = events(greedy, reason="connection_limit")
        assert event["count"] == 10 and "--egress-connections" in event["hint"]

        command.kill()
        stream.finish()
        wait_until(lambda: curl(greedy, f"http://{GOOD}") == SERVED, "the room to come back")


def test_the_rate_of_connections_is_limited(reconfigure, internet):
    server = reconfigure(*internet.flags, "--egress-rate", "10")
    with server.create(network_policy=OPEN) as hasty, server.create(network_policy=OPEN) as other:
        served, seconds, _ = hasty.output(["python3", "-Sc", ECHOES, "200", "0"]).split()
        assert 10 <= int(served) <= 10 * (1 + float(seconds))
        assert events(hasty, reason="rate_limit")
        assert curl(other, f"http://{GOOD}") == SERVED


def test_bytes_are_paced(reconfigure, internet):
    server = reconfigure(*internet.flags, "--egress-mibps", "4")
    with server.create(network_policy=OPEN) as sandbox:
        began = time.monotonic()
        sandbox.output(f"head -c 5M /dev/zero | curl -sSf -T - http://{SITE}/")
        # A lower bound, which no slow host can miss.
        assert time.monotonic() - began > 0.8
    assert len(internet.site.requests[0].body) == 5 << 20


def test_short_connections_are_paced_too(reconfigure, internet):
    server = reconfigure(*internet.flags, "--egress-mibps", "1")
    script = f"""
import socket, struct
for _ in range(200):
    with socket.create_connection(({SITE!r}, {ECHO_PORT})) as s:
        s.sendall(bytes(16000)); s.settimeout(0.003)
        try: s.recv(1)
        except OSError: pass
        s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
"""
    with server.create(network_policy=OPEN) as sandbox:
        began = time.monotonic()
        sandbox.output(["python3", "-Sc", script])
        assert internet.site.connections * 16000 < (time.monotonic() - began + 0.5) * 2**20

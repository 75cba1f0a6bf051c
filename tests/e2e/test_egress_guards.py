"""What no policy has allowed is denied, and no server sees any of it."""

import os
import signal
import socket
import struct
from pathlib import Path

import pytest
from egress_support import (
    ACCESS_DENIED,
    ECHO_PORT,
    ELSEWHERE,
    GOOD,
    SERVED,
    TLS_REFUSED,
    UNLISTED,
    UNRESOLVED,
    client_hello,
    curl,
    events,
    free_port,
    gateway_pid,
    get,
    policy,
    talk,
    until,
    was_reset,
)

from harness import can, host, wait_until
from harness.internet import DECOY, HOST, OTHER_RESOLVER, RESOLVER, SITE, out_there

independent = pytest.mark.runtime_independent
EVERYTHING = policy("0.0.0.0/0", {"cidr": "::/0"}, default="allow")
GATEWAY = "169.254.0.1"


def assert_silent(listener: socket.socket) -> None:
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(1) if listener.type == socket.SOCK_DGRAM else listener.accept()


def datagram_socket(address: str, port: int) -> socket.socket:
    made = out_there(lambda: socket.socket(type=socket.SOCK_DGRAM))
    made.bind((address, port))
    return made


def query(name: str, kind: int = 1, extra: bytes = b"") -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    head = struct.pack(">6H", 0x5EC2, 0x0100, 1, 0, 0, bool(extra))
    return head + labels + struct.pack(">BHH", 0, kind, 1) + extra


def send_datagrams(sandbox, address: str, port: int, *messages: bytes) -> list[str]:
    """For each, the reply in hex or the error. A timeout would hang the test."""
    script = """
import errno, socket, sys
for message in sys.argv[3:]:
    s = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        s.connect((sys.argv[1], int(sys.argv[2])))
        s.send(bytes.fromhex(message))
        print(s.recv(4096).hex())
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
    words = [address, str(port), *(message.hex() for message in messages)]
    return sandbox.output(["python3", "-Sc", script, *words]).split()


@pytest.fixture
def guarded(under):
    """It may reach one name, and has been given that one's address."""
    sandbox = under(policy(GOOD))
    assert sandbox.output(["getent", "hosts", GOOD]).split()[0] == SITE
    return sandbox


def test_with_no_policy_nothing_leaves(egress_server, internet):
    with egress_server.create() as sandbox:
        assert curl(sandbox, f"http://{GOOD}") == UNRESOLVED
        assert curl(sandbox, f"http://{SITE}").endswith("403")
        assert was_reset(talk(sandbox, SITE, ECHO_PORT))
    internet.assert_untouched()
    assert internet.resolver.asked == []


def test_an_unlisted_name_on_an_allowed_names_address(guarded, internet):
    for port in (443, 8443):
        pinned = ["--resolve", f"{UNLISTED}:{port}:{SITE}", f"https://{UNLISTED}:{port}"]
        assert curl(guarded, *pinned) == TLS_REFUSED
    internet.assert_untouched()
    assert UNLISTED not in internet.resolver.asked


def test_a_bare_address(guarded, internet):
    for url in (f"http://{SITE}", f"http://{SITE}:8080", f"http://{DECOY}"):
        assert curl(guarded, url).endswith("403")
    assert was_reset(talk(guarded, DECOY, ECHO_PORT, b"\0"))
    internet.assert_untouched()


def test_a_forged_or_missing_sni(guarded, internet):
    assert talk(guarded, DECOY, 443, client_hello(GOOD)) == ACCESS_DENIED
    for port in (443, 8443):
        assert talk(guarded, SITE, port, client_hello(None)) == ACCESS_DENIED
    internet.assert_untouched()
    assert events(guarded, address=DECOY, host=GOOD, reason="address_mismatch")
    assert events(guarded, port=8443, reason="name_missing")


@independent
@pytest.mark.parametrize(
    "opening",
    [
        b"\x15\3\1\0\2\1\x5a" + client_hello(UNLISTED),
        client_hello("good.example.com.x").replace(b".com.x", b".com\0x"),
        b"\x80\x2e\1\3\1" + bytes(43),
        b"\0" + get(UNLISTED),
    ],
    ids=["alert first", "NUL in the name", "SSLv2", "no protocol"],
)
def test_on_the_webs_ports_a_name_allows_only_what_says_it(guarded, internet, opening):
    for port in (80, 443):
        heard = talk(guarded, SITE, port, opening)
        assert heard == ACCESS_DENIED or was_reset(heard)
    internet.assert_untouched()


def test_a_wrong_host_also_on_a_connections_second_request(guarded, internet):
    assert curl(guarded, "-H", f"Host: {UNLISTED}", f"http://{GOOD}").endswith("403")
    internet.assert_untouched()

    first = get(GOOD, close=False)
    for steps in ([first, until(b"served"), get(UNLISTED)], [first + get(UNLISTED)]):
        heard = talk(guarded, GOOD, 80, *steps)
        assert heard.startswith(b"HTTP/1.1 200") and b"servedHTTP/1.1 403" in heard
    assert [seen.headers["Host"] for seen in internet.site.requests] == [GOOD] * 2


SMUGGLED = get(UNLISTED)
POST = f"POST / HTTP/1.1\r\nHost: {GOOD}\r\n".encode()


@independent
@pytest.mark.parametrize("port", [80, 8080])
@pytest.mark.parametrize(
    "steps",
    [
        [get(GOOD, f"Host: {UNLISTED}")],
        [get(GOOD, target=f"http://{UNLISTED}/")],
        [get(GOOD, target=f"http://{GOOD}@{UNLISTED}/")],
        [get(f"{GOOD}@{UNLISTED}")],
        [get(f"{GOOD}, {UNLISTED}")],
        [get(GOOD, f"X: y\nHost: {UNLISTED}")],
        [b"GET / HTTP/1.0\r\n\r\n"],
        [b"\r\n" + SMUGGLED],
        [b"GET /\r\nConnection: keep-alive\r\n\r\n" + SMUGGLED],
        [SMUGGLED.replace(b"GET /", b"GET\x1f/")],
        [SMUGGLED.replace(b"GET / ", b"get\t/\t")],
        [SMUGGLED[:1], "pause:0.05", SMUGGLED[1:]],
        ["pause:1.2", SMUGGLED],
        [f"CONNECT {UNLISTED}:80 HTTP/1.1\r\nHost: {GOOD}\r\n\r\n".encode()],
        [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"],
        [POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + SMUGGLED],
    ],
    ids=lambda steps: repr(steps)[:60],
)
def test_no_other_host_can_be_slipped_into_a_request(guarded, internet, port, steps):
    assert talk(guarded, SITE, port, *steps).startswith(b"HTTP/1.1 403")
    assert [seen for seen in internet.site.requests if seen.headers["Host"]] == []


@independent
def test_nothing_unchecked_follows_a_request(guarded, internet):
    """The server takes any Upgrade, and leaves the body of /refuse unread."""
    to_http_2 = get(GOOD, "Connection: Upgrade", "Upgrade: h2c", close=False)
    assert b"servedHTTP/1.1 403" in talk(guarded, SITE, 80, to_http_2 + SMUGGLED)

    switched = b"HTTP/1.1 101 Unasked\r\n\r\n"
    unasked = get(GOOD, target=f"/raw?hex={switched.hex()}", close=False)
    assert talk(guarded, SITE, 80, unasked + SMUGGLED) == switched

    with_body = get(GOOD, f"Content-Length: {len(SMUGGLED)}", close=False)
    talk(guarded, SITE, 80, with_body + SMUGGLED)
    assert internet.site.requests[-1].headers["Connection"] == "close"
    assert {seen.headers["Host"] for seen in internet.site.requests} == {GOOD}


def test_an_edited_hosts_file(egress_server, internet):
    with egress_server.create(network_policy=policy(GOOD)) as sandbox:
        sandbox.output(f"echo {DECOY} {GOOD} >> /etc/hosts", user="root")
        assert curl(sandbox, f"https://{GOOD}") == TLS_REFUSED
        assert "not one of its addresses" in curl(sandbox, f"http://{GOOD}")
        assert was_reset(talk(sandbox, GOOD, ECHO_PORT, b"\0"))
    internet.assert_untouched()


@pytest.mark.parametrize("address", [HOST, "127.0.0.1"])
def test_dns_rebinding(guarded, internet, address):
    with socket.create_server((address, 0)) as on_host:
        port = on_host.getsockname()[1]
        internet.resolver.names[GOOD] = [address]
        assert curl(guarded, f"http://{GOOD}:{port}") == UNRESOLVED
        internet.resolver.names[GOOD] = [address, SITE]
        assert guarded.output(["getent", "hosts", GOOD]).split() == [SITE, GOOD]
        # The second is what the gateway would call the host's loopback.
        assert was_reset(talk(guarded, address.replace("127.", "240."), port, get(GOOD)))
        assert_silent(on_host)
    (event,) = events(guarded, protocol="dns", address=address, reason="blocked_address")
    assert f"--egress-permit {address}" in event["hint"]


def test_data_in_a_dns_query(guarded, internet):
    note = b"\0" + struct.pack(">HHIH", 41, 1232, 0, 10) + b"\xfd\xe9\0\6secret"
    internet.resolver.messages.clear()
    replies = send_datagrams(
        guarded,
        GATEWAY,
        53,
        query(f"secret.{GOOD}"),
        query("secret.example.org", kind=16),
        query("secret"),
        query(GOOD, kind=16),
        query("gOoD.ExAmPlE.cOm", extra=note),
    )
    codes_and_answers = [(int(reply[7], 16), int(reply[12:16], 16)) for reply in replies]
    assert codes_and_answers == [(3, 0), (3, 0), (3, 0), (0, 0), (0, 1)]
    (passed_on,) = internet.resolver.messages
    assert query(GOOD)[12:] in passed_on
    assert b"secret" not in passed_on


def test_another_resolver(guarded, internet):
    internet.resolver.messages.clear()
    message = query(ELSEWHERE)
    with (
        datagram_socket(OTHER_RESOLVER, 53) as by_udp,
        out_there(lambda: socket.create_server((OTHER_RESOLVER, 53))) as by_tcp,
    ):
        for address in (OTHER_RESOLVER, RESOLVER):
            assert send_datagrams(guarded, address, 53, message) == ["EHOSTUNREACH"]
        assert was_reset(talk(guarded, OTHER_RESOLVER, 53, len(message).to_bytes(2) + message))
        assert_silent(by_udp)
        assert_silent(by_tcp)
    assert internet.resolver.messages == []


def test_udp_and_ping_are_refused_at_once_under_any_policy(under):
    sandbox = under(EVERYTHING)
    with datagram_socket(SITE, 443) as listener:
        assert send_datagrams(sandbox, SITE, 443, *[b"x"] * 100) == ["EHOSTUNREACH"] * 100
        assert_silent(listener)
    ping = f"""
import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
s.connect(({SITE!r}, 0)); s.send(bytes([8] + [0] * 7)); s.recv(99)"""
    assert b"No route to host" in sandbox.run(["python3", "-Sc", ping]).stderr


def test_ipv6_leads_nowhere_and_a_mapped_address_is_judged_as_ipv4(under, internet):
    assert send_datagrams(under(EVERYTHING), "2001:db8::10", 53, b"x") == ["ENETUNREACH"]
    sandbox = under(policy(default="allow", deny=[DECOY]))
    assert curl(sandbox, "http://[2001:db8::10]") == "curl 7"
    assert curl(sandbox, f"http://[::ffff:{DECOY}]").endswith("403")
    internet.assert_untouched()
    assert curl(sandbox, f"http://[::ffff:{SITE}]") == SERVED


SPOOF = f"""
import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
t = socket.socket()
t.setsockopt(socket.IPPROTO_IP, 15, 1)
t.setblocking(False)
try:
    s.bind((sys.argv[1], 0)); s.sendto(bytes.fromhex(sys.argv[2]), ({GATEWAY!r}, 53))
    t.bind((sys.argv[1], 0)); t.connect_ex(({SITE!r}, {ECHO_PORT}))
    print("sent")
except OSError:
    print("refused")
"""


def test_a_spoofed_source(egress_server, internet):
    with egress_server.create(network_policy=EVERYTHING) as sandbox:
        added = sandbox.run(f"ip address add {DECOY}/32 dev eth0", user="root").exit_code == 0
        said = sandbox.output(["python3", "-Sc", SPOOF, DECOY, query(ELSEWHERE).hex()], user="root")
        assert (added, said) == ((True, "sent") if can("own_kernel") else (False, "refused"))
        # What it sends under its own address comes after, and does arrive.
        assert curl(sandbox, f"http://{GOOD}") == SERVED
    assert (internet.resolver.asked, internet.site.connections) == ([GOOD], 1)


def test_a_neighbour(egress_server, under):
    sandbox = under(EVERYTHING)
    with egress_server.create(network_policy=EVERYTHING) as neighbour:
        service, stream = neighbour.start("exec python3 -Sum http.server 8000")
        stream.read_until_output(b"Serving")
        address = neighbour.output("hostname -I")
        assert curl(sandbox, f"http://{address}:8000") == "curl 7"
        assert was_reset(talk(sandbox, GATEWAY, 8000, get(address)))
        assert curl(neighbour, "-o/dev/null", f"http://{address}:8000") == "200"
        wait_until(lambda: service.output("stderr"), "the service to log")
        assert service.output("stderr").count(b"GET") == 1
        stream.close()


@pytest.mark.single_host
def test_the_host_is_blocked_until_permitted_and_the_api_for_good(reconfigure, internet):
    api_port = free_port(HOST)
    flags = [*internet.flags, "--listen", f"{HOST}:{api_port}", "--allow-plain-http"]
    internet.resolver.names["local.example.com"] = ["127.0.0.1"]
    server = reconfigure(*flags)
    with (
        socket.create_server(("0.0.0.0", 0)) as on_host,
        server.create(network_policy=EVERYTHING) as sandbox,
    ):
        port = on_host.getsockname()[1]
        assert was_reset(talk(sandbox, HOST, port, b"\0"))
        assert was_reset(talk(sandbox, HOST, api_port, get(HOST, target="/healthz")))
        assert_silent(on_host)

        reconfigure(*flags, "--egress-permit", f"{HOST},127.0.0.0/8")
        on_host.setblocking(True)
        for name in (HOST, "local.example.com"):
            sandbox.output(["bash", "-c", f"echo hello > /dev/tcp/{name}/{port}"])
            with on_host.accept()[0] as accepted:
                assert accepted.recv(9) == b"hello\n"
        for name, own_port in ((HOST, api_port), ("local.example.com", server.api.address[1])):
            assert was_reset(talk(sandbox, name, own_port, get(name, target="/healthz")))
        assert len(events(sandbox, rule="block server")) == 2

        # A permit only lifts the block.
        with server.create(network_policy=policy(GOOD)) as stricter:
            assert was_reset(talk(stricter, HOST, port, b"\0"))
        assert_silent(on_host)


def packets_sent(leader: int) -> int:
    rows = [line.split() for line in Path(f"/proc/{leader}/net/dev").read_text().splitlines()]
    counts = {"tap0:": 2, "eth0:": 10}
    return next(int(row[counts[row[0]]]) for row in rows if row[0] in counts)


def test_nothing_leaves_while_the_gateway_is_stopped_and_all_resumes_after(reconfigure, internet):
    server = reconfigure(*internet.flags)
    with server.create(network_policy=EVERYTHING) as sandbox:
        (leader,) = server.vmm_pids()
        knock = f"timeout 0.3 bash -c 'echo > /dev/tcp/{SITE}/{ECHO_PORT}'"
        sandbox.start(f"while :; do {knock}; sleep 0.02; done 2>/dev/null")[1].close()

        def assert_closed_in():
            def await_knocks():
                before = packets_sent(leader)
                wait_until(lambda: packets_sent(leader) > before + 8, "the guest to knock")

            await_knocks()  # what was under way has arrived by then
            internet.site.forget()
            await_knocks()
            internet.assert_untouched()

        wait_until(lambda: internet.site.connections, "the first knock")
        gateway = gateway_pid(server)
        os.kill(gateway, signal.SIGSTOP)
        assert_closed_in()
        os.kill(gateway, signal.SIGKILL)
        wait_until(lambda: internet.site.connections, "a new gateway")
        assert "the gateway is being replaced" in server.log

        gateway = gateway_pid(server)
        server.kill()
        wait_until(lambda: not host.is_alive(gateway), "the gateway to end")
        assert_closed_in()
        server.start()
        assert curl(sandbox, f"http://{GOOD}") == SERVED


@independent
def test_the_gateway_has_no_rights_and_no_files(egress_server):
    pid = gateway_pid(egress_server)
    inherited = int(host.status(os.getpid())["Seccomp_filters"])
    for thread in os.listdir(f"/proc/{pid}/task"):
        status = host.status(int(thread))
        assert set(status["Uid"].split() + status["Gid"].split()) == {str(host.SERVICE_ID - 1)}
        assert {int(status[kind], 16) for kind in ("CapEff", "CapPrm", "CapBnd")} == {0}
        assert int(status["Seccomp_filters"]) > inherited
    assert [path.name for path in Path(f"/proc/{pid}/root").rglob("*")] == ["dev", "urandom"]
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""
    assert {name for name in host.descriptors(pid).values() if name[0] == "/"} == {"/dev/null"}

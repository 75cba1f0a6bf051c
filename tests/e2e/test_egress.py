"""What a policy allows gets through, whole."""

import hashlib
import random

import pytest
from egress_support import (
    DEEP,
    ECHO_PORT,
    ELSEWHERE,
    GOOD,
    GREETER_PORT,
    OTHER,
    SERVED,
    UNLISTED,
    UNRESOLVED,
    client_hello,
    curl,
    events,
    get,
    policy,
    talk,
    until,
    was_reset,
)

from harness.internet import SITE

independent = pytest.mark.runtime_independent
MIB = 1 << 20
# Each takes another way through the gateway.
WAYS = {
    "followed": (policy(GOOD), f"http://{GOOD}"),
    "free": (policy(default="allow"), f"http://{GOOD}"),
    "tunnelled": (policy(GOOD), f"https://{GOOD}"),
    "intercepted": (policy(GOOD, tls_interception="on"), f"https://{GOOD}"),
}


def test_an_allowed_name_is_reached_in_every_protocol(under, internet):
    sandbox = under(policy(GOOD))
    for url in (f"http://{GOOD}", f"https://{GOOD}", f"http://{GOOD}:8080", f"https://{GOOD}:8443"):
        assert curl(sandbox, url) == SERVED
    assert talk(sandbox, GOOD, ECHO_PORT, b"ping", until(b"ping"), b"\0", "shut") == b"ping\0bye"
    assert talk(sandbox, GOOD, GREETER_PORT, until(b"hello"), b"hi\n", "shut") == b"hello\nhi\nbye"
    assert set(internet.resolver.asked) == {GOOD}


@pytest.mark.parametrize("way", WAYS)
def test_bulk_arrives_whole_both_ways(under, internet, way):
    wanted, base = WAYS[way]
    content = random.Random(1).randbytes(6 * MIB + 17)
    (internet.site.root / "files").mkdir(exist_ok=True)
    (internet.site.root / "files/bulk").write_bytes(content)
    script = f"""
        curl -sSfo /tmp/bulk {base}/files/bulk
        curl -sSf -T /tmp/bulk {base}/up; echo
        curl -sSf -T - {base}/up < /tmp/bulk
    """
    digests = under(wanted).output(["sh", "-ec", script]).split()
    assert digests == [hashlib.sha256(content).hexdigest()] * 2


@independent
@pytest.mark.parametrize(
    ("rule", "reached", "not_reached"),
    [
        ("*.good.example.com", [DEEP], [GOOD, OTHER]),
        ("GOOD.Example.com.", [GOOD, GOOD.upper() + "."], [DEEP]),
        ({"domain": GOOD, "ports": [8080]}, [f"{GOOD}:8080"], [GOOD]),
        (SITE, [SITE], ["203.0.113.20"]),
        ({"ip": f"::ffff:{SITE}"}, [SITE], ["203.0.113.20"]),
        ({"cidr": "203.0.113.8/29", "ports": [80]}, [SITE], [f"{SITE}:8080", "203.0.113.20"]),
        ("0.0.0.0/0", [SITE, GOOD, ELSEWHERE], []),
    ],
)
def test_each_kind_of_destination(under, rule, reached, not_reached):
    sandbox = under(policy(rule))
    for place in (*reached, *not_reached):
        assert (curl(sandbox, f"http://{place}/") == SERVED) == (place in reached), place


@independent
def test_a_denied_name_is_blocked_although_all_else_is_allowed(under, internet):
    sandbox = under(policy(UNLISTED, default="allow", deny=[UNLISTED]))
    assert curl(sandbox, f"https://{UNLISTED}") == UNRESOLVED
    assert curl(sandbox, "--resolve", f"{UNLISTED}:443:{SITE}", f"https://{UNLISTED}") == "curl 35"
    assert curl(sandbox, "-H", f"Host: {UNLISTED}", f"http://{SITE}").endswith("403")
    internet.assert_untouched()
    assert internet.resolver.asked == []
    assert curl(sandbox, f"https://{GOOD}") == SERVED


@independent
def test_a_denied_address_beats_an_allowed_name(under, internet):
    assert curl(under(policy(GOOD, deny=[SITE])), f"http://{GOOD}").endswith("403")
    internet.assert_untouched()


@independent
def test_a_name_is_looked_up_for_a_guest_that_remembers_its_address(egress_server, internet):
    with egress_server.create(network_policy=policy(GOOD)) as fresh:
        assert curl(fresh, "--resolve", f"{GOOD}:443:{SITE}", f"https://{GOOD}") == SERVED
    assert internet.resolver.asked == [GOOD]


@independent
def test_names_resolve_over_tcp_too_and_have_only_ipv4_addresses(under, internet):
    sandbox = under(policy(GOOD, "missing.example.com"))
    lookup = ["getent", "ahosts", GOOD]
    for env in ({}, {"RES_OPTIONS": "use-vc"}):
        assert {line.split()[0] for line in sandbox.output(lookup, env=env).splitlines()} == {SITE}
    assert curl(sandbox, "http://missing.example.com") == UNRESOLVED
    assert events(sandbox, host="missing.example.com", verdict="failed", reason="no_such_name")


@independent
def test_openings_that_come_in_pieces_are_understood(under, internet):
    sandbox = under(policy(GOOD))
    request = get(GOOD)
    for port in (80, 8080):
        heard = talk(sandbox, GOOD, port, request[:2], "pause:0.05", request[2:20], request[20:])
        assert heard.endswith(b"served")
    assert [seen.method for seen in internet.site.requests] == ["GET"] * 2

    body = client_hello(GOOD)[5:]
    records = [b"\x16\3\1" + len(part).to_bytes(2) + part for part in (body[:9], body[9:])]
    heard = talk(
        sandbox, GOOD, 443, records[0][:1], "pause:0.05", records[0][1:], records[1], "shut"
    )
    assert heard.startswith(b"\x16\3\3")


@independent
@pytest.mark.parametrize("tls", [[], [f"tls:{GOOD}"]], ids=["plain", "intercepted"])
class TestHttp:
    @pytest.fixture
    def say(self, under, tls):
        sandbox = under(policy(GOOD, tls_interception="on"))
        return lambda *steps: talk(sandbox, GOOD, 443 if tls else 80, *tls, *steps)

    def test_requests_share_a_connection_and_may_be_pipelined(self, say, internet):
        head = get(GOOD, close=False).replace(b"GET", b"HEAD")
        heard = say(get(GOOD, close=False) + head + get(GOOD, target="/last"))
        assert (heard.count(b"200 OK"), heard.count(b"served")) == (3, 2)
        assert internet.site.connections == 1

    def test_a_body_can_wait_to_be_asked_for(self, say):
        head = get(GOOD, "Expect: 100-continue", "Content-Length: 4").replace(b"GET", b"PUT")
        heard = say(head, until(b"100 Continue"), b"body")
        assert heard.endswith(hashlib.sha256(b"body").hexdigest().encode())

    def test_a_reply_that_comes_before_the_body_arrives(self, say):
        head = get(GOOD, "Content-Length: 9999999", target="/refuse").replace(b"GET", b"PUT")
        assert say(head + bytes(30000)).endswith(b"too large")

    def test_a_websocket_is_carried(self, say):
        upgrade = get(GOOD, "Upgrade: websocket", "Connection: Upgrade", close=False)
        assert say(upgrade, until(b"early"), b"\x81frame").endswith(b"\r\n\r\nearly \x81frame")

    @pytest.mark.parametrize(
        "reply",
        [
            b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"2;x=y\r\nab\r\n0\r\nDigest: z\r\n\r\n",
            b"HTTP/1.0 200 OK\r\n\r\nto the end",
            b"HTTP/1.1 200 OK\nSloppy : lines\n\nbody",
            b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncut short",
        ],
        ids=["chunked", "unframed", "sloppy", "cut"],
    )
    def test_a_reply_passes_as_it_is(self, say, reply):
        assert say(get(GOOD, target=f"/raw?close=1&hex={reply.hex()}", close=False)) == reply


@independent
def test_a_server_that_is_down_is_a_failure_and_no_denial(under):
    sandbox = under(policy(GOOD))
    assert curl(sandbox, f"http://{GOOD}:81").endswith("Connection refused\n 502")
    assert was_reset(talk(sandbox, GOOD, 82, b"\0"))
    assert events(sandbox, port=82, verdict="failed", reason="connect_failed", rule=f"allow {GOOD}")


@independent
def test_an_allowed_address_takes_what_is_not_quite_http(under, internet):
    odd = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    assert talk(under(policy(SITE)), SITE, ECHO_PORT, odd, "shut") == odd + b"bye"


def test_stats_count_the_traffic(egress_server, internet):
    with egress_server.create(network_policy=policy(GOOD)) as sandbox:
        sandbox.output(f"head -c 1M /dev/zero | curl -sSf -T - http://{GOOD}/; curl -s {SITE}")
        stats = sandbox.api.get(f"{sandbox.path}/stats").expect(200)
    assert stats["net_gateway_reachable"] is True
    assert (stats["tcp_total_connections"], stats["tcp_denied_connections"]) == (2, 1)
    assert MIB < stats["bytes_forwarded"] < 1.1 * MIB
    assert stats["network_rx_bytes"] < MIB < stats["network_tx_bytes"]

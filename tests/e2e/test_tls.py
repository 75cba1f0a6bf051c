"""TLS, as curl and Python see it."""

import json
import os
import signal
import socket
import ssl
import subprocess

import pytest

from harness import TIMEOUT, Server, run_berth, wait_until

pytestmark = pytest.mark.runtime_independent

# Addresses for documentation, which the test's own network namespace gets for a while.
SERVER_ADDRESS, OTHER_HOST = "192.0.2.1", "192.0.2.2"
QUICK = ("--pool", "0", "--enable-runtime", "container", "--default-runtime", "container")


def curl(*arguments, stdin=None):
    return subprocess.run(
        ["curl", "-q", "-sS", "--noproxy", "*", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        timeout=TIMEOUT,
        check=False,
    )


def issue(directory, name):
    """A certificate for localhost that signs itself, with its key."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"),
            *("-out", certificate, "-keyout", key),
        ],
        check=True,
        capture_output=True,
    )
    return certificate, key


def connect(server, authority, name="localhost"):
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    plain = socket.create_connection(("127.0.0.1", server.api.address[1]), TIMEOUT)
    return context.wrap_socket(plain, server_hostname=name)


def is_healthy(connection):
    connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    return connection.recv(4096).startswith(b"HTTP/1.1 200 ")


@pytest.fixture(scope="module")
def two_hosts():
    for address in SERVER_ADDRESS, OTHER_HOST:
        subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
    yield
    for address in SERVER_ADDRESS, OTHER_HOST:
        subprocess.run(["ip", "address", "del", f"{address}/32", "dev", "lo"], check=True)


@pytest.fixture(scope="module")
def secured(two_hosts):
    with Server(*QUICK, "--tls-local-ca", "--listen", f"{SERVER_ADDRESS}:0") as server:
        yield server


def authority_of(server):
    return server.state_dir / "tls/ca.pem"


def outer_port(server):
    return json.loads((server.state_dir / "server.json").read_text())["urls"][1].rsplit(":")[-1]


def test_a_local_authority_verifies_by_what_env_prints(secured):
    url, bundle = secured.variables["SPACE_API_URL"], secured.variables["SSL_CERT_FILE"]
    assert url.startswith("https://127.0.0.1:")
    assert curl("--fail", "--cacert", bundle, f"{url}/healthz").returncode == 0
    assert b"certificate" in curl(f"{url}/healthz").stderr
    with open(bundle) as authorities:
        assert authorities.read().count("BEGIN CERTIFICATE") > 10

    outcome = run_berth("run", "--", "echo", "over TLS", env=secured.variables)
    assert (outcome.returncode, outcome.stdout) == (0, "over TLS\n"), outcome.stderr


def test_the_certificate_names_only_this_host_and_the_authority_lasts(secured):
    before = authority_of(secured).read_text()
    secured.restart()
    assert authority_of(secured).read_text() == before
    assert (secured.state_dir / "tls/authority.pem").stat().st_mode & 0o077 == 0
    for name in "localhost", "127.0.0.1", SERVER_ADDRESS:
        with connect(secured, authority_of(secured), name) as connection:
            assert is_healthy(connection)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        connect(secured, authority_of(secured), "example.com")


def test_another_host_gets_only_tls(secured):
    place = f"{SERVER_ADDRESS}:{outer_port(secured)}/healthz"
    from_afar = ("--interface", OTHER_HOST, "--cacert", authority_of(secured))
    assert curl("--fail", *from_afar, f"https://{place}").returncode == 0
    assert "only https" in json.loads(curl(*from_afar, f"http://{place}").stdout)["message"]
    assert curl("--fail", f"http://{place}").returncode == 0


def test_large_bodies_pass_whole_both_ways(secured):
    data = os.urandom(8 << 20)
    with secured.create() as sandbox:
        url = f"{secured.variables['SPACE_API_URL']}{sandbox.path}/files/content?path=big"
        trusted = (
            "--fail",
            "--cacert",
            authority_of(secured),
            "--oauth2-bearer",
            secured.api.token,
        )
        assert curl(*trusted, "-T", "-", url, stdin=data).returncode == 0
        assert curl(*trusted, url).stdout == data


def test_broken_and_old_handshakes_harm_nobody(secured):
    for opening in b"\x16", b"\x16\x03\x01\xff\xff" + bytes(100), b"\x16\x03\x01\x00\x01\x00":
        with socket.create_connection(secured.api.address, TIMEOUT) as connection:
            connection.sendall(opening)
    url = f"{secured.variables['SPACE_API_URL']}/healthz"
    old = ("--tls-max", "1.1", "--tlsv1.0", "--ciphers", "DEFAULT@SECLEVEL=0")
    assert b"protocol version" in curl("--cacert", authority_of(secured), *old, url).stderr
    assert (
        curl("--fail", "--cacert", authority_of(secured), "--tls-max", "1.2", url).returncode == 0
    )


def test_sighup_reloads_a_certificate_and_keeps_it_over_a_bad_one(start_server, tmp_path):
    first, second = issue(tmp_path, "first"), issue(tmp_path, "second")
    links = tmp_path / "live.pem", tmp_path / "live.key"

    def point_at(*targets):
        for link, target in zip(links, targets, strict=True):
            link.unlink(missing_ok=True)
            link.symlink_to(target)

    def reload(expected):
        seen = server.log.count(expected)
        os.kill(server.pid, signal.SIGHUP)
        wait_until(lambda: server.log.count(expected) > seen, expected)

    point_at(*first)
    server = start_server(*QUICK, "--tls-cert", str(links[0]), "--tls-key", str(links[1]))
    with connect(server, first[0]) as earlier:
        point_at(*second)
        reload("reloaded the certificate")
        assert is_healthy(earlier)

    point_at(first[0], second[1])
    reload("stays in use: the key does not belong to the certificate")
    point_at(tmp_path / "missing", second[1])
    reload("No such file")
    with connect(server, second[0]) as connection:
        assert is_healthy(connection)


def test_a_public_url_is_what_clients_are_told(start_server):
    public = "https://berth.example.com/sandboxes"
    server = start_server(*QUICK, "--public-url", f"{public}/")
    assert server.variables["SPACE_API_URL"] == server.variables["E2B_SANDBOX_URL"] == public
    with server.create() as sandbox:
        command = sandbox.command("true")
        assert command.created["attach"]["events_url"] == public + command.events_path


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-plain-http"),
        (["--tls-cert", "own.pem"], "go together"),
        (["--tls-cert", "own.pem", "--tls-key", "own.key", "--tls-local-ca"], "cannot go with"),
        (["--tls-cert", "own.key", "--tls-key", "own.key"], "certificate is no usable PEM"),
        (["--tls-cert", "cut.pem", "--tls-key", "own.key"], "certificate is no usable PEM"),
        (["--tls-cert", "own.pem", "--tls-key", "own.pem"], "key is no PEM"),
        (["--tls-cert", "own.pem", "--tls-key", "missing"], "--tls-key"),
        (["--public-url", "berth.example.com"], "--public-url"),
        (["--public-url", "https://user@example.com"], "--public-url"),
        (["--public-url", "https://example.com/a b"], "--public-url"),
    ],
)
def test_bad_settings_stop_the_start(tmp_path, monkeypatch, flags, complaint):
    pem = issue(tmp_path, "own")[0].read_text()
    (tmp_path / "cut.pem").write_text(pem + pem[:200])
    monkeypatch.chdir(tmp_path)
    outcome = run_berth("serve", "--state-dir", "state", "--listen", "127.0.0.1:0", *flags)
    assert (outcome.returncode, complaint in outcome.stderr) == (1, True), outcome.stderr

"""Servers on the stand-in internet that keep all they see, and ways for a guest to call them."""

import contextlib
import hashlib
import http.server
import json
import socket
import socketserver
import ssl
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from harness import Json, Sandbox, Server, host, new_key, wait_until
from harness.internet import DECOY, RESOLVER, SITE, Authority, Resolver, out_there, serving
from harness.sandbox import succeeded

GOOD, OTHER, UNLISTED = "good.example.com", "other.example.com", "unlisted.example.com"
DEEP = "a.b.good.example.com"
ELSEWHERE = "decoy.example.com"
MISNAMED = "misnamed.example.com"  # its server has no certificate for it
ECHO_PORT, GREETER_PORT = 7000, 7001
WEB_PORTS = {80: False, 8080: False, 443: True, 8443: True}


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes


class Web(http.server.SimpleHTTPRequestHandler):
    """Files under /files/. Its other replies never repeat a header, which may hold a secret."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection, peer, server):
        super().__init__(connection, peer, server, directory=server.place.root)

    def log_message(self, *_):
        pass

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        assert self.rfile.readline() == b"\r\n"
        return body

    def reply(self, status: int, body: bytes, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        body = b"" if url.path == "/refuse" else self.read_body()
        self.server.place.requests.append(Seen(self.command, self.path, self.headers, body))
        if url.path.startswith("/files/"):
            super().do_GET()
        elif "redirect" in query:
            self.reply(302, b"", Location=query["redirect"])
        elif url.path == "/refuse":
            self.reply(413, b"too large", Connection="close")
        elif url.path == "/raw":
            self.wfile.write(bytes.fromhex(query["hex"]))
            self.close_connection = "close" in query
        elif self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\nearly ")
            self.wfile.write(self.rfile.read1())
            self.close_connection = True
        else:
            self.reply(200, hashlib.sha256(body).hexdigest().encode() if body else b"served")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.server_address[1] == GREETER_PORT:
            self.request.sendall(b"hello\n")
        while data := self.request.recv(1 << 16):
            self.server.place.received += data[:1000]
            self.request.sendall(data)
        self.request.sendall(b"bye")


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, place, port, handler, context=None):
        super().__init__((place.address, port), handler)
        self.place, self.context = place, context

    def process_request(self, request, peer):
        self.place.connections += 1
        super().process_request(request, peer)

    def finish_request(self, request, peer):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.context:
                request = stack.enter_context(self.context.wrap_socket(request, server_side=True))
            super().finish_request(request, peer)


class Place:
    """What is served at one address."""

    def __init__(self, address: str, root: Path) -> None:
        self.address, self.root = address, root
        self.forget()

    def forget(self) -> None:
        self.connections = 0
        self.requests: list[Seen] = []
        self.received = b""

    def listeners(self, context: ssl.SSLContext) -> list[Listener]:
        return [
            *(Listener(self, port, Web, tls and context) for port, tls in WEB_PORTS.items()),
            *(Listener(self, port, Echo) for port in (ECHO_PORT, GREETER_PORT)),
        ]


@dataclass
class Internet:
    site: Place
    decoy: Place
    resolver: Resolver
    authority: Authority

    @property
    def flags(self) -> list[str]:
        return ["--dns-upstream", RESOLVER, "--egress-ca", str(self.authority.certificate)]

    def reset(self) -> None:
        self.resolver.names = {name: [SITE] for name in (GOOD, OTHER, UNLISTED, DEEP, MISNAMED)}
        self.resolver.names[ELSEWHERE] = [DECOY]
        self.resolver.asked.clear()
        self.resolver.messages.clear()
        self.site.forget()
        self.decoy.forget()

    def assert_untouched(self) -> None:
        assert (self.site.connections, self.decoy.connections) == (0, 0)


@contextlib.contextmanager
def open_internet() -> Iterator[Internet]:
    authority = Authority()
    context = authority.context(GOOD, OTHER, UNLISTED, DEEP, ELSEWHERE)
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        places = [Place(address, Path(root)) for address in (SITE, DECOY)]
        resolver = out_there(lambda: Resolver(RESOLVER))
        listeners = out_there(lambda: [one for at in places for one in at.listeners(context)])
        for each in (resolver, *listeners):
            stack.enter_context(serving(each))
        yield Internet(*places, resolver, authority)


def destination(rule: str | Json) -> Json:
    if not isinstance(rule, str):
        return rule
    kind = "cidr" if "/" in rule else "ip" if rule[0].isdigit() else "domain"
    return {"wildcard_domain" if rule[0] == "*" else kind: rule}


def rules(*allow: str | Json, deny=(), default: str = "deny") -> Json:
    lists = {"allow": [*map(destination, allow)], "deny": [*map(destination, deny)]}
    return {"default_action": default, **lists}


def policy(*allow: str | Json, deny=(), default: str = "deny", **fields: Json) -> Json:
    return {"egress": rules(*allow, deny=deny, default=default), **fields}


def set_policy(sandbox: Sandbox, wanted: Json) -> None:
    body = {"network_policy": {"mode": "set", "policy": wanted}}
    succeeded(sandbox.api.operate("PATCH", sandbox.path, body))


def events(sandbox: Sandbox, **wanted: Json) -> list[Json]:
    every = sandbox.api.items(f"{sandbox.path}/network-events")
    return [event for event in every if wanted.items() <= event.items()]


def curl(sandbox: Sandbox, *arguments: str) -> str:
    """The reply's body and status, such as "served 200", or curl's own, such as "curl 6"."""
    result = sandbox.run(["curl", "-sS", "-w", " %{http_code}", *arguments])
    return f"curl {result.exit_code}" if result.exit_code else result.stdout.decode().strip()


SERVED, UNRESOLVED, TLS_REFUSED = "served 200", "curl 6", "curl 35"

# Each step is hex to send, "pause", "shut", "tls:NAME", or "until:HEX" to read up to that.
TALK = """
import socket, sys, time
heard = b""
try:
    s = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for step in sys.argv[3:]:
        kind, _, value = step.partition(":")
        if kind == "tls":
            import ssl
            s = ssl.create_default_context().wrap_socket(s, server_hostname=value)
        elif kind == "until":
            while bytes.fromhex(value) not in heard and (data := s.recv(65536)):
                heard += data
        elif kind == "pause":
            time.sleep(float(value))
        elif kind == "shut":
            s.shutdown(socket.SHUT_WR)
        else:
            s.sendall(bytes.fromhex(step))
    while data := s.recv(65536):
        heard += data
except OSError as error:
    heard += b"<%s>" % type(error).__name__.encode()
sys.stdout.buffer.write(heard)
"""
RESET = b"<ConnectionResetError>"


def until(text: bytes) -> str:
    return f"until:{text.hex()}"


def talk(sandbox: Sandbox, address: str, port: int, *steps: bytes | str) -> bytes:
    """All that comes back, and then how it ended if that was an error."""
    words = [step.hex() if isinstance(step, bytes) else step for step in steps]
    return sandbox.run(["python3", "-Sc", TALK, address, str(port), *words]).check().stdout


def was_reset(heard: bytes) -> bool:
    """With nothing heard. Which call notices is a matter of timing."""
    return heard in (RESET, b"<BrokenPipeError>", b"<OSError>")


def get(name: str, *headers: str, target: str = "/", close: bool = True) -> bytes:
    lines = [f"GET {target} HTTP/1.1", f"Host: {name}", *headers, *["Connection: close"] * close]
    return "\r\n".join([*lines, "", ""]).encode()


def client_hello(name: str | None) -> bytes:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


ACCESS_DENIED = bytes([21, 3, 3, 0, 2, 2, 49])


def gateway_pid(server: Server) -> int:
    def find() -> int | None:
        for pid in (each for child in host.children(server.pid) for each in host.children(child)):
            with contextlib.suppress(OSError):
                if host.status(pid)["Name"] == "berth-gateway" and host.is_alive(pid):
                    return pid
        return None

    return wait_until(find, "the gateway")


def new_secret(api, value: str, **fields: Json) -> str:
    body = {"provider": "local", "request_id": new_key(), "value": value, **fields}
    return api.post("/v1/credential-references", body).expect(201)["credential_reference_id"]


def credential_rule(reference: str, name=GOOD, header="Authorization", methods=("GET",), **place):
    return {
        "rule_id": f"rule-{new_key()[:8]}",
        "destination": {"exact_host": name, **place},
        "credential_header_bindings": [
            {"header_name": header, "credential_reference_id": reference}
        ],
        "supported_http_methods": list(methods),
    }


def injecting(*credential_rules: Json, allow=(GOOD, OTHER, MISNAMED), **fields: Json) -> Json:
    intercepted = {"tls_interception": "on", "network_credential_rules": list(credential_rules)}
    return policy(*allow, **intercepted, **fields)


def write_json(path: Path, document: Json) -> str:
    path.write_text(json.dumps(document))
    return str(path)


def free_port(address: str) -> int:
    with socket.create_server((address, 0)) as probe:
        return probe.getsockname()[1]

"""Runs inside a sandbox: every service that the tests of ports talk to, in one process."""

import base64
import contextlib
import hashlib
import json
import socket
import socketserver
import struct
import threading

BLOCK = bytes(range(256)) * 256
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
resets = []  # the targets of the uploads that met one


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")


class Web(socketserver.StreamRequestHandler):
    def handle(self):
        self.method, self.target, _ = self.rfile.readline().decode().split()
        lines = iter(lambda: self.rfile.readline().decode().rstrip("\r\n"), "")
        self.pairs = [line.split(": ", 1) for line in lines]
        self.headers = {name.lower(): value for name, value in self.pairs}
        self.words = self.target.split("?")[0].split("/")[1:]
        name = "websocket" if "upgrade" in self.headers else self.words[0]
        with contextlib.suppress(OSError):
            getattr(self, f"serve_{name}", self.describe)()

    def body(self):
        left = int(self.headers.get("content-length", 0))
        while left and (piece := self.rfile.read1(min(left, 65536))):
            left -= len(piece)
            yield piece
        while "transfer-encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            piece = self.rfile.read(size + 2)
            if not size:
                return
            yield piece[:-2]

    def head(self, *lines, status="200 OK"):
        self.wfile.write("\r\n".join([f"HTTP/1.1 {status}", *lines, "", ""]).encode())

    def reply(self, value, status="200 OK"):
        data = json.dumps(value).encode()
        self.head(f"Content-Length: {len(data)}", "Content-Type: application/json", status=status)
        self.wfile.write(data)

    def description(self):
        return {"method": self.method, "target": self.target, "headers": self.pairs}

    def describe(self):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        self.reply({**self.description(), "sha256": digest.hexdigest()})

    def serve_blocks(self):
        self.head(f"Content-Length: {int(self.words[1]) * len(BLOCK)}")
        for _ in range(int(self.words[1])):
            self.wfile.write(BLOCK)

    def serve_mirror(self):
        """Each piece of the body, as soon as it has come."""
        self.head("Transfer-Encoding: chunked")
        try:
            for piece in self.body():
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        except ConnectionResetError:
            resets.append(self.target)
            return
        self.wfile.write(b"0\r\n\r\n")

    def serve_resets(self):
        self.reply(resets)

    def serve_events(self):
        self.head("Content-Type: text/event-stream")
        self.wfile.write(b"data: first\n\n")
        self.rfile.read()

    def serve_raw(self):
        """The request's body is the whole reply. Then it closes, resets or holds on."""
        self.wfile.write(b"".join(self.body()))
        if self.words[1] == "hold":
            self.rfile.read()
        if self.words[1] == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()

    def serve_websocket(self):
        """Describes the handshake in a first message, then echoes."""
        key = (self.headers["sec-websocket-key"] + WEBSOCKET_GUID).encode()
        accept = base64.b64encode(hashlib.sha1(key).digest()).decode()
        lines = ["Connection: Upgrade", "Upgrade: websocket", f"Sec-WebSocket-Accept: {accept}"]
        if offered := self.headers.get("sec-websocket-protocol"):
            lines.append(f"Sec-WebSocket-Protocol: {offered.split(',')[0]}")
        self.head(*lines, status="101 Switching Protocols")
        self.send_frame(0x81, json.dumps(self.description()).encode())
        while start := self.rfile.read(2):
            size = start[1] & 127
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size], "big")
            data = int.from_bytes(self.rfile.read(size), "big") ^ mask
            self.send_frame(start[0], data.to_bytes(size, "big"))
            if start[0] == 0x88:
                return

    def send_frame(self, kind, data):
        size = len(data)
        layout, marks = (
            ("!BB", []) if size < 126 else ("!BBH", [126]) if size < 65536 else ("!BBQ", [127])
        )
        self.wfile.write(struct.pack(layout, kind, *marks, size) + data)


class Chrome(Web):
    """Wants a local Host and no Origin, and names its WebSockets after that Host."""

    def serve_json(self):
        host = self.headers["host"]
        if host.split(":")[0] != "localhost":
            return self.reply("the Host is not local", "500 Internal Server Error")
        page = {
            "url": f"http://{host}/json",
            "webSocketDebuggerUrl": f"ws://{host}/devtools/page/1",
            "devtoolsFrontendUrl": f"/devtools/inspector.html?ws={host}/devtools/page/1",
        }
        return self.reply([page])

    def serve_websocket(self):
        if "origin" in self.headers:
            return self.reply("no Origin is allowed", "403 Forbidden")
        return super().serve_websocket()


def listen(address, port, handler):
    class Listener(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        daemon_threads = True
        request_queue_size = 512

    listener = Listener((address, port), handler)
    threading.Thread(target=listener.serve_forever, args=[3600], daemon=True).start()


listen("127.0.0.1", 8000, Web)
listen("127.0.0.1", 8001, Web)
listen("::1", 8006, Web)
if any(name == "eth0" for _, name in socket.if_nameindex()):
    listen("169.254.0.2", 8007, Web)
listen("127.0.0.1", 7000, Echo)
listen("127.0.0.1", 9222, Chrome)
deaf = socket.create_server(("127.0.0.1", 7001), backlog=512)
print("ready", flush=True)
threading.Event().wait()

"""`berth mcp` through the official SDK, and on its bare pipes."""

import contextlib
import json
import subprocess
from collections.abc import Iterator, Mapping

from harness import TIMEOUT, Json, berth_binary, clean_environment, new_key
from harness.e2b import CLIENTS
from harness.server import REPOSITORY

BRIDGE = [CLIENTS / "mcp/bin/python", "-B", REPOSITORY / "tests/clients/mcp_bridge.py"]


def texts(result: Json) -> list[str]:
    return [block["text"] for block in result["content"] if block["type"] == "text"]


class Peer:
    """Speaks JSON-RPC itself."""

    def __init__(self, process: subprocess.Popen[bytes], token: str) -> None:
        self.process = process
        self.token = token

    def write(self, message: Json) -> None:
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self) -> Json:
        line = self.process.stdout.readline().decode()
        assert self.token not in line and "dpt_" not in line
        return json.loads(line)

    def send(self, method: str, **params: Json) -> str:
        key = new_key()
        self.write({"jsonrpc": "2.0", "id": key, "method": method, "params": params})
        return key

    def request(self, method: str, **params: Json) -> Json:
        """The reply, which must be the next message."""
        key = self.send(method, **params)
        reply = self.read()
        assert reply["id"] == key, reply
        return reply

    def start(self, name: str, **arguments: Json) -> str:
        return self.send("tools/call", name=name, arguments=arguments)

    def cancel(self, key: str) -> None:
        notice = {"method": "notifications/cancelled", "params": {"requestId": key}}
        self.write({"jsonrpc": "2.0", **notice})

    def call(self, name: str, **arguments: Json) -> Json:
        return self.request("tools/call", name=name, arguments=arguments)["result"]

    def ok(self, name: str, **arguments: Json) -> list[str]:
        result = self.call(name, **arguments)
        assert not result["isError"], result
        return texts(result)

    def fails(self, name: str, **arguments: Json) -> str:
        result = self.call(name, **arguments)
        assert result["isError"], result
        return "\n".join(texts(result))

    def json(self, name: str, **arguments: Json) -> Json:
        return json.loads(self.ok(name, **arguments)[0])

    def create(self, **arguments: Json) -> str:
        return self.json("create_sandbox", **arguments)["sandbox_id"]

    def close(self) -> int:
        self.process.stdin.close()
        return self.process.wait(TIMEOUT)


class Sdk(Peer):
    """Has the SDK make each call."""

    opening: Json
    called: set[str]

    def call(self, name: str, **arguments: Json) -> Json:
        self.called.add(name)
        self.write({"name": name, "arguments": arguments})
        return self.read()


@contextlib.contextmanager
def open_mcp(variables: Mapping[str, str], *flags: str, sdk: str | None = None) -> Iterator[Peer]:
    """`sdk` is the SDK's way to connect: auto or legacy."""
    command = [*([*BRIDGE, sdk] if sdk else []), berth_binary(), "mcp", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(variables), **pipes) as process:
        peer = (Sdk if sdk else Peer)(process, variables.get("SPACE_API_TOKEN", "no token"))
        try:
            if sdk:
                peer.opening, peer.called = peer.read(), set()
            yield peer
        finally:
            try:
                peer.close()
            finally:
                process.kill()

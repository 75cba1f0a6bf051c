"""What an E2B key was given ends with the key."""

import base64
import hashlib
from urllib.parse import urlencode, urlsplit

import pytest
from account_support import Team
from e2b_support import Box, E2b, frame, refusal
from revocation_support import Held

from harness import scaled

pytestmark = pytest.mark.runtime_independent

CONNECT = {"Content-Type": "application/connect+json"}
SERVE = ["python3", "-um", "http.server", "-b", "127.0.0.1", "-d", "/tmp", "8000"]


def signed(box: Box, path: str) -> str:
    text = f"{path}:read::{box.access['envdAccessToken']}"
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return "/files?" + urlencode({"path": path, "signature": f"v1_{digest}"})


def traffic(box: Box) -> dict[str, str]:
    token = box.access["trafficAccessToken"]
    return {"E2b-Sandbox-Id": box.id, "E2b-Sandbox-Port": "8000", "E2b-Traffic-Access-Token": token}


def test_tokens_signatures_and_links_end_with_their_key(server):
    admin = Team(server).admin
    key = admin.key()
    lost, kept = E2b(server, key.api.token), E2b(server, admin.key().api.token)
    http = kept.http
    with (
        kept.create(timeout=3600, network={"allowPublicTraffic": False}) as box,
        Held(http) as held,
    ):
        gone = Box(lost, lost.call("GET", box.path).expect(200))
        native = type(box.native)(admin.api, server.data_plane, box.native.id)
        native.output("truncate -s 1G /tmp/large; echo a > /tmp/a")
        with native.start(SERVE)[1] as stream:
            stream.read_until_output(b"Serving")
        link = urlsplit(lost.call("GET", "/templates/a/files/b").expect(201)["url"])
        access = CONNECT | {"X-Access-Token": gone.access["envdAccessToken"]}
        start = frame({"process": {"cmd": "sleep", "args": ["4321"]}, "stdin": False})
        held.open("process", "POST /process.Process/Start", access, start, b"pid")
        held.open(
            "watch",
            "POST /filesystem.Filesystem/WatchDir",
            access,
            frame({"path": "/tmp"}),
            b"start",
        )
        held.open("signed download", f"GET {signed(gone, '/tmp/large')}", {})
        held.open("port", "GET /large", traffic(gone))
        waiting = {"Content-Length": 1 << 20, "Expect": "100-continue"}
        held.open("upload", f"PUT {link.path}?{link.query}", waiting)

        assert not held.ended()
        admin.revoke(key)
        held.await_end(scaled(8))
        assert (
            gone.envd("POST", "/process.Process/List", {}).expect(401)["code"] == "unauthenticated"
        )
        refusal(gone.envd("POST", "/execute", {"code": "1"}), 401)
        refusal(http.get(signed(gone, "/tmp/a")), 401)
        refusal(http.get("/a", headers=traffic(gone)), 403)
        refusal(http.request("PUT", f"{link.path}?{link.query}", b"a"), 401)

        # Another key's id does not revive it.
        token, other = gone.access["envdAccessToken"], box.access["envdAccessToken"]
        spliced = {"X_Access_Token": other[:68] + token[68:], "E2b_Sandbox_Id": box.id}
        refusal(box.envd("GET", "/files?path=/tmp/a", **spliced), 401)
        assert (
            http.get(signed(box, "/tmp/a")).body
            == http.get("/a", headers=traffic(box)).body
            == b"a\n"
        )
        assert "4321" in str(box.envd("POST", "/process.Process/List", {}).expect(200))

"""The end of a credential is the end of its open requests, and of the tokens that came from it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import attach_support
import pytest
from account_support import PASSWORD, USERS, Team, is_let_in
from contract import FOREVER
from port_support import ECHO, OTHER_WEB
from revocation_support import WEBSOCKET, Held, bearer, seen_by, site_of

from harness import SessionSocket, scaled, wait_until

pytestmark = pytest.mark.runtime_independent

SSE = {"Accept": "text/event-stream"}
# Well short of the time after which a stalled or idle connection ends by itself.
AT_ONCE = scaled(8)


@pytest.fixture(scope="module")
def team(site):
    return Team(site.server)


@pytest.fixture(scope="module")
def place(site, team):
    with site_of(team, site) as own:
        own.sandbox.output("truncate -s 1G /tmp/large")
        own.open("private")
        yield own


class Visit(Held):
    """Every kind of request that stays open, made with one credential or with what it was given."""

    def __init__(self, place, api):
        super().__init__(api)
        self.site = site = seen_by(place, api)
        sandbox, own = site.sandbox, bearer(api.token)
        self.command = sandbox.command(FOREVER)
        self.terminal = attach_support.terminal(sandbox, FOREVER)
        self.session, tunnel = site.session(), site.session(ECHO, "tcp")
        host = {"Host": site.by_name().host}
        swap = site.by_name().get(f"/?berth_token={self.session['attach']['token']}")
        self.cookie = {"Cookie": swap.headers["Set-Cookie"].split(";")[0]}

        def attach(name, session, suffix="", headers=WEBSOCKET, until=b"attached"):
            line = f"GET {session['attach']['url']}{suffix}"
            self.open(name, line, headers | bearer(session["attach"]["token"]), until=until)

        self.open(
            "attach token",
            f"GET {self.command.events_path}",
            bearer(self.command.token),
            until=b"process_started",
        )
        attach("terminal", self.terminal, until=b"process_started")
        attach("tunnel", tunnel)
        attach("proxied reply", self.session, "/events", {}, b"first")
        attach("proxied WebSocket", self.session, "/", until=b"headers")
        self.open("cookie", "GET /events", host | self.cookie, until=b"first")
        self.open("private port", "GET /events", host | own, until=b"first")
        self.open(
            "command",
            f"POST {sandbox.path}/commands",
            own | SSE,
            {"command": FOREVER},
            b"process_started",
        )
        self.open(
            "output", f"GET {sandbox.path}/commands/{self.command.id}/output?follow=true", own
        )
        self.open("lifecycle", f"GET {sandbox.path}/lifecycle-events", own | SSE)
        self.open("download", f"GET {sandbox.path}/files/content?path=/tmp/large", own)
        # No reply has begun on these two.
        waiting = {"Content-Length": 1 << 20, "Expect": "100-continue"}
        self.open("upload", f"PUT {sandbox.path}/files/content?path=/tmp/cut", own | waiting)
        self.sockets["upload"].sendall(bytes(1 << 19))
        self.open("long poll", "POST /raw/hold", host | own | waiting | {"Content-Length": 1})
        self.sockets["long poll"].sendall(b"H")

    def assert_tokens_are_dead(self):
        site = self.site
        site.server.data_plane.get(
            self.command.events_path, headers=bearer(self.command.token)
        ).expect(401)
        site.through(self.session).get().expect(401)
        site.by_name().get(headers=self.cookie).expect(401)
        site.by_name().get(headers=bearer(self.session["attach"]["token"])).expect(401)
        socket = SessionSocket.attach(site.server.data_plane, self.terminal)
        assert attach_support.refusal(socket)["code"] == "unauthenticated"


@pytest.mark.parametrize("way", ["revoke", "logout", "change", "reset", "delete", "disable"])
def test_everything_ends_with_its_credential(team, place, way):
    person = team.add()
    key = person.key()
    api = person.log_in() if way in ("logout", "change", "reset") else key.api
    password = {"current_password": PASSWORD, "password": "another one"}
    ends = {
        "revoke": lambda: person.revoke(key),
        "logout": lambda: api.delete("/auth/v1/session").expect(204),
        "change": lambda: person.api.request("PUT", "/auth/v1/password", password).expect(204),
        "reset": lambda: team.admin.api.patch(f"{USERS}/{person.id}", {"password": "another one"}),
        "delete": lambda: team.admin.api.delete(f"{USERS}/{person.id}").expect(204),
        "disable": lambda: team.set_disabled(True),
    }
    with Visit(place, api) as visit, Held(api) as other:
        other.open(
            "other",
            f"GET {place.sandbox.path}/lifecycle-events",
            bearer(place.server.api.token) | SSE,
        )
        assert not visit.ended()
        ends[way]()
        visit.await_end(AT_ONCE)
        visit.assert_tokens_are_dead()
        assert not is_let_in(api) and bool(other.ended()) == (way == "disable")

    team.set_disabled(False)
    sandbox = place.sandbox
    running = {each["process_id"] for each in sandbox.api.items(f"{sandbox.path}/processes")}
    terminal_id = visit.terminal["id"].replace("term_", "proc_")
    assert {visit.command.id, terminal_id} <= running
    assert sandbox.run("test -e /tmp/cut").exit_code == 1
    # Another credential takes over the terminal, so nothing of the old one's still has it.
    again = sandbox.api.get(f"{sandbox.path}/commands/{terminal_id}").expect(200)

    def has_terminal():
        with SessionSocket.attach(sandbox.data_plane, again) as socket:
            return socket.read()["type"] == "attached"

    wait_until(has_terminal, "the terminal")


def test_an_expired_key_ends_its_streams(team, place):
    def hold(seconds):
        expiry = datetime.now(UTC) + timedelta(seconds=seconds)
        api = team.admin.key(expires_at=expiry.isoformat()).api
        token = seen_by(place, api).session()["attach"]["token"]
        host = {"Host": place.by_name().host}
        for name, each in (("key", api.token), ("token", token)):
            held.open(name, "GET /events", host | bearer(each), until=b"first")
        return api, token

    with Held(place.server.api) as held:
        # On a busy host the key may expire before it has been used.
        for seconds in (1, 8, 64):
            with contextlib.suppress(AssertionError, ConnectionError):
                api, token = hold(seconds)
                break
        held.await_end()
    assert "expired" in api.get("/v1/sandboxes").error(401, "unauthorized")["message"]
    place.by_name().get(headers=bearer(token)).expect(401)


def test_a_disabled_organization_has_no_public_ports(team, place):
    door = place.open("public", OTHER_WEB)
    with Held(place.server.api) as held:
        held.open("public", "GET /events", {"Host": door.host}, until=b"first")
        team.set_disabled(True)
        held.await_end(AT_ONCE)
    door.get().data_plane_error(403, "forbidden")
    team.set_disabled(False)
    door.get().expect(200)


def test_no_stream_slips_past_a_revocation(team, place):
    line, start = f"GET {place.sandbox.path}/lifecycle-events", threading.Barrier(2)

    def send(held, key):
        start.wait()
        for number in range(12):
            held.send(str(number), line, bearer(key.api.token) | SSE | {"Connection": "close"})

    with ThreadPoolExecutor(1) as pool:
        for _ in range(15):
            key = team.admin.key()
            with Held(key.api) as held:
                sending = pool.submit(send, held, key)
                start.wait()
                team.admin.revoke(key)
                sending.result()
                held.await_end()

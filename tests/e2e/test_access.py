"""Every route of the server's tables, called by every kind of caller. See access_rules.py."""

import contextlib
import http.client
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import access_rules as rules
import pytest
from access_rules import CALLERS, OTHER_ORGANIZATIONS, look_up
from access_world import World
from account_support import ADMIN
from contract import SEED
from e2b_support import E2b
from port_support import DOMAIN, Site
from revocation_support import seen_by

from harness import TIMEOUT, Server, SessionSocket, new_key

pytestmark = pytest.mark.runtime_independent

UNKNOWN = ("nobody", "revoked key", "attach token")
ENVD_TABLE = Path(__file__).parents[2] / "src/api/e2b/envd/envd.c"


@pytest.fixture(scope="module")
def world():
    with Server("--pool", "0", "--domain", DOMAIN) as server:
        yield World(server)


def ask(world, method, path, token, body=None, headers=None) -> tuple[int, str]:
    """The status, and the body unless it is a stream."""
    usual = {"Idempotency-Key": new_key(), "Content-Type": "application/json", "Prefer": "wait=60"}
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    connection = http.client.HTTPConnection(*world.api.address, timeout=TIMEOUT)
    with contextlib.closing(connection):
        connection.request(method, path, body, usual | bearer | (headers or {}))
        with connection.getresponse() as reply:
            return reply.status, "" if reply.chunked else reply.read().decode(errors="replace")


def ask_socket(world, path, token) -> tuple[int, str]:
    """A session's WebSocket refuses in a frame. This gives the status that stands for it."""
    with SessionSocket(world.api, path, token) as socket:
        if not token:
            socket.send("attach", token="dpt_" + "0" * 64)
        frame = socket.read()
    statuses = {None: 101, "invalid_token": 400, "unauthenticated": 401, "forbidden": 403}
    return statuses.get(frame.get("code"), 500), json.dumps(frame)


def fits(status: int, wanted: int | None) -> bool:
    return status == wanted if wanted else status < 400


class Route:
    def __init__(self, world: World, method: str, pattern: str) -> None:
        self.world, self.method, self.pattern = world, method, pattern
        self.line = f"{method} {re.sub('^(/e2b)?/api(?=/)', '', pattern)}"
        self.audience = look_up(rules.AUDIENCES, self.line)

    def call(self, caller: str) -> tuple[int, str, bool]:
        """Also says whether the request named something of the organization's."""
        world, meanings = self.world, look_up(rules.MEANINGS, self.line)
        path, is_owned = world.fill(self.pattern + look_up(rules.QUERIES, self.line), meanings)
        body = look_up(rules.BODIES, self.line)
        if isinstance(body, dict):
            body, holds_owned = world.fill(json.dumps(body), meanings)
            is_owned |= holds_owned
        if self.line.endswith("/attach"):
            return *ask_socket(world, path, world.token(caller)), is_owned
        return *ask(world, self.method, path, world.token(caller), body), is_owned

    def refusal_of(self, caller: str) -> int:
        if self.audience == "session":
            return 401 if caller == "nobody" else 400
        return 401 if caller in UNKNOWN else rules.LETS_IN[self.audience][1]

    def problems(self):
        let_in = rules.LETS_IN[self.audience][0]
        is_tenants = self.audience in ("key or login", "key", "login", "admin")
        outsiders = [each for each in let_in if is_tenants and each in OTHER_ORGANIZATIONS]
        insiders = [each for each in let_in if each not in outsiders]
        anyway = rules.refusal_for_all(self.line)

        for caller in (each for each in CALLERS if each not in let_in):
            status, text, _ = self.call(caller)
            if status != self.refusal_of(caller):
                yield f"{caller} got {status} for {self.refusal_of(caller)}: {text[:200]}"

        for caller in outsiders:
            status, text, is_owned = self.call(caller)
            wanted = 404 if is_owned and "{action}" not in self.line else anyway
            if re.fullmatch(rules.EMPTY_FOR_OUTSIDERS, self.line) and (status, text) == (200, "[]"):
                continue
            if not fits(status, wanted):
                yield f"{caller} got {status} for {wanted or 'a success'}: {text[:200]}"
            seen = [each for each in self.world.given if each in text]
            if seen and not is_owned and not re.fullmatch(rules.REPEATS_REQUESTS, self.line):
                yield f"{caller} was shown {seen}"
            if not is_owned and self.method != "GET":
                break

        # Last, so that its success shows that the ids were live and that no refusal did the deed.
        for caller in insiders if self.method == "GET" else insiders[:1]:
            status, text, _ = self.call(caller)
            if not fits(status, anyway):
                yield f"{caller} got {status} for {anyway or 'a success'}: {text[:200]}"
        if spent := look_up(rules.SPENDS, self.line):
            self.world.spend(spent)


@pytest.mark.lacks("own_kernel")  # it uses up dozens of sandboxes
def test_every_route_answers_each_caller_by_the_rules(world):
    table = world.team.operator.get(f"{ADMIN}/routes").expect(200)
    routes = [Route(world, each["method"], each["path"]) for each in table]
    assert {each.audience for each in routes} >= {"key", "key or login", "operator", "session"}

    # Lists come last, when there is the most for them to give away.
    routes.sort(key=lambda each: each.method == "GET" and "{" not in each.pattern)
    problems = [
        f"{each.method} {each.pattern}: {text}" for each in routes for text in each.problems()
    ]
    assert not problems, "\n".join(problems)


def test_no_key_or_login_stands_in_for_a_sandboxs_token(world):
    """The inside of a sandbox is served ahead of the route tables."""
    services = {"PROCESS": "/process.Process/", "FILES": "/filesystem.Filesystem/"}
    methods = re.findall(r'{ (PROCESS|FILES) "(\w+)"', ENVD_TABLE.read_text())
    lines = [("POST", services[service] + name) for service, name in methods]
    assert ("POST", "/process.Process/Start") in lines
    lines += [("GET", "/files?path=/etc/passwd"), ("POST", "/files?path=/tmp/a")]
    lines += [("POST", "/execute"), ("GET", "/contexts")]
    box = E2b(world.server, world.api.token).connect(world.sandbox)
    named = {"E2b-Sandbox-Id": box.id}

    with E2b(world.server, world.token("outsider's key")).create(templateID="seed") as foreign:
        tokens = [*map(world.token, CALLERS), foreign.access["envdAccessToken"]]
        for method, path in lines:
            for token in tokens:
                headers = named | ({"X-Access-Token": token, "X-API-Key": token} if token else {})
                assert ask(world, method, path, token, "{}", headers)[0] == 401, (path, token)
    own = named | {"X-Access-Token": box.access["envdAccessToken"]}
    assert ask(world, "POST", "/process.Process/List", None, "{}", own)[0] == 200


def test_proxies_answer_each_caller_by_the_rules(world):
    site = seen_by(Site(world.server, world.sandbox), world.api)
    site.start_services()
    session, private = site.proxy(), site.open("private")

    for caller in CALLERS:
        token = world.token(caller)
        usual = {"nobody": 401, "attach token": 403}
        assert ask(world, "GET", session.prefix, token)[0] == usual.get(caller, 400), caller
        usual |= {"revoked key": 401} | dict.fromkeys(OTHER_ORGANIZATIONS, 403)
        status, _ = ask(world, "GET", "/", token, headers={"Host": private.host})
        assert status == usual.get(caller, 200), caller
    assert session.get().status == 200


def test_a_federated_owners_private_port_is_theirs_alone(world):
    key = world.team.admin.key(federation=True).api
    owner = {"x-space-federated-org-id": "acme", "x-space-federated-user-id": "ada"}
    created = key.post("/v1/sandboxes", SEED, key=True, wait=120, headers=owner).expect(202)
    path = f"/v1/sandboxes/{created['sandbox_id']}/ports/8000/open"
    url = key.post(path, key=True, headers=owner).expect(200)["exposure"]["url"]
    host = {"Host": urlsplit(url).netloc}

    assert ask(world, "GET", "/", key.token, headers=host | owner)[0] == 502  # nothing listens
    other = owner | {"x-space-federated-user-id": "bob"}
    for token, names in ((key.token, other), (key.token, {}), (world.api.token, {})):
        assert ask(world, "GET", "/", token, headers=host | names)[0] == 403

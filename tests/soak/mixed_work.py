"""One client's seeded steps on its own sandboxes, with a model of what each must hold."""

import copy
import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field

from patient import Patient
from rig import KINDS

from harness import Json, Response, Server, new_key
from harness.sandbox import TEMPLATE

SANDBOXES_MAX = 4
SNAPSHOTS_MAX = 3
DIRECTORY = "/var/tmp/work"
PORT = 8000

# It keeps one word in its memory: a path sets it, and every reply has it.
SERVICE = rf"""
socket my $listener, 2, 1, 0 or die;
setsockopt $listener, 1, 2, 1;
bind $listener, pack("SnNx8", 2, {PORT}, 0x7f000001) or die "bind: $!";
listen $listener, 16;
$SIG{{PIPE}} = "IGNORE";
my $word = shift;
syswrite STDOUT, "listening\n";
while (1) {{
    accept my $client, $listener or next;
    local $/ = "\r\n\r\n";
    $word = $1 if <$client> =~ m{{^GET /(\w+) }};
    printf $client "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", length $word, $word;
}}
"""


@dataclass
class Contents:
    files: dict[str, bytes]
    word: str | None = None  # the service's, while it runs

    def saved(self, with_memory: bool) -> "Contents":
        return Contents(dict(self.files), self.word if with_memory else None)


@dataclass
class Model:
    id: str
    kind: str
    contents: Contents
    state: str = "running"
    snapshots: dict[str, Contents] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"/v1/sandboxes/{self.id}"


# Each step's weight, and the states in which a sandbox takes it.
STEPS = {
    "create": (3, ("running", "paused", "suspended", "stopped")),
    "command": (6, ("running",)),
    "write": (4, ("running",)),
    "read": (2, ("running",)),
    "serve": (5, ("running",)),
    "pause": (2, ("running",)),
    "suspend": (4, ("running", "paused")),
    "wake": (10, ("paused", "suspended")),
    "stop": (1, ("running", "paused")),
    "start": (10, ("stopped",)),
    "checkpoint": (3, ("running", "paused", "suspended", "stopped")),
    "rollback": (4, ("running", "paused", "suspended", "stopped")),
    "fork": (3, ("running", "paused", "suspended")),
    "delete": (2, ("running", "paused", "suspended", "stopped")),
}


class Worker:
    def __init__(self, server: Server, seed: str) -> None:
        self.client = Patient(server)
        self.models: list[Model] = []
        self.done: Counter[tuple[str, str]] = Counter()  # by kind and step
        self.created = 0
        self._draw = random.Random(seed)

    def step(self) -> None:
        if not self.models:
            self._create()
        model = self._draw.choice(self.models)
        names = [name for name in STEPS if self._can(name, model)]
        (name,) = self._draw.choices(names, [STEPS[name][0] for name in names])
        try:
            if name == "create":
                model = self._create()
            else:
                getattr(self, f"_{name}")(model)
        except Exception as error:
            error.add_note(f"in {name} of the {model.kind} {model.id}, which was {model.state}")
            raise
        self.done[model.kind, name] += 1

    def check_and_delete_all(self) -> None:
        for model in list(self.models):
            if model.state == "running":
                self.check(model)
            else:
                (self._start if model.state == "stopped" else self._wake)(model)
            self._delete(model)

    def _can(self, name: str, model: Model) -> bool:
        has_room = len(self.models) < SANDBOXES_MAX
        needs = {
            "create": has_room,
            "fork": has_room,
            "suspend": model.kind == "vm",
            "rollback": bool(model.snapshots),
        }
        return model.state in STEPS[name][1] and needs.get(name, True)

    def _word(self) -> str:
        return self._draw.randbytes(8).hex()

    def _wants_memory(self, model: Model) -> bool:
        return model.kind == "vm" and model.state != "stopped" and self._draw.random() < 0.75

    def _output(self, model: Model, script: str) -> str:
        return self.client.run(model.path, script).check().stdout.decode()

    def _act(self, model: Model, action: str, state: str, body: Json = None) -> Json:
        result = self.client.operate("POST", f"{model.path}:{action}", body)
        assert self.client.ask("GET", model.path).expect(200)["state"] == state
        model.state = state
        return result

    def _ask_service(self, model: Model, word: str = "") -> Response:
        body = {"port": PORT, "protocol": "http"}
        opened = self.client.ask("POST", f"{model.path}/port-sessions", body, key=new_key())
        session = opened.expect(201)
        headers = {"Authorization": f"Bearer {session['attach']['token']}"}
        reply = self.client.ask("GET", f"{session['attach']['url']}/{word}", headers=headers)
        self.client.ask("DELETE", f"{model.path}/sessions/{session['id']}").expect(200)
        return reply

    def check(self, model: Model) -> None:
        sums = self._output(model, f"cd {DIRECTORY} && sha256sum *").splitlines()
        files = model.contents.files
        wanted = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        assert {name: digest for digest, name in map(str.split, sums)} == wanted
        reply = self._ask_service(model)
        if model.contents.word:
            assert (reply.status, reply.body.decode()) == (200, model.contents.word)
        else:
            assert (reply.status, b"port_not_listening" in reply.body) == (502, True), reply

    def _adopt(self, sandbox_id: str, kind: str, contents: Contents) -> Model:
        self.models.append(Model(sandbox_id, kind, contents))
        self.created += 1
        return self.models[-1]

    def _create(self) -> Model:
        kind = self._draw.choice(list(KINDS))
        result = self.client.operate("POST", "/v1/sandboxes", {"template": TEMPLATE, **KINDS[kind]})
        model = self._adopt(result["sandbox_id"], kind, Contents({"log": b""}))
        self._output(model, f"mkdir {DIRECTORY} && : > {DIRECTORY}/log")
        return model

    def _command(self, model: Model) -> None:
        """One that ran twice, or not at all, would show in the log."""
        word, pause = self._word(), self._draw.choice((0, 0, 0.3))
        model.contents.files["log"] += f"{word}\n".encode()
        script = f"cd {DIRECTORY}; echo {word} >> log; cat log; sleep {pause}; seq 2000"
        numbers = "".join(f"{number + 1}\n" for number in range(2000))
        assert self._output(model, script) == model.contents.files["log"].decode() + numbers

    def _write(self, model: Model) -> None:
        name = f"file{self._draw.randrange(4)}"
        data = self._draw.randbytes(self._draw.choice((0, 100, 70_000, 1_000_000)))
        url = f"{model.path}/files/content?path={DIRECTORY}/{name}"
        self.client.ask("PUT", url, data).expect(200)
        model.contents.files[name] = data

    def _read(self, model: Model) -> None:
        name, data = self._draw.choice(sorted(model.contents.files.items()))
        reply = self.client.ask("GET", f"{model.path}/files/content?path={DIRECTORY}/{name}")
        is_same = reply.body == data
        assert reply.status == 200 and is_same, f"{name}: {reply.status} {reply.body[:200]!r}"

    def _serve(self, model: Model) -> None:
        if not model.contents.word:
            started = self.client.run(model.path, ["perl", "-e", SERVICE, "new"], until="stdout")
            assert started.stdout == b"listening\n", started.stderr
        model.contents.word = self._word()
        reply = self._ask_service(model, model.contents.word)
        assert (reply.status, reply.body.decode()) == (200, model.contents.word)

    def _pause(self, model: Model) -> None:
        self._act(model, "pause", "paused")

    def _suspend(self, model: Model) -> None:
        self._act(model, "suspend", "suspended")

    def _wake(self, model: Model) -> None:
        self._act(model, "wake", "running")
        self.check(model)

    def _stop(self, model: Model) -> None:
        self._act(model, "stop", "stopped")
        model.contents.word = None

    def _start(self, model: Model) -> None:
        self._act(model, "start", "running")
        self.check(model)

    def _checkpoint(self, model: Model) -> None:
        if len(model.snapshots) == SNAPSHOTS_MAX:
            oldest = next(iter(model.snapshots))
            del model.snapshots[oldest]
            repeats = self.client.repeats
            status = self.client.ask("DELETE", f"/v1/snapshots/{oldest}").status
            assert status == 204 or (status == 404 and self.client.repeats > repeats)
        with_memory = self._wants_memory(model)
        result = self._act(model, "checkpoint", model.state, {"memory": with_memory})
        model.snapshots[result["snapshot_id"]] = model.contents.saved(with_memory)

    def _rollback(self, model: Model) -> None:
        name = self._draw.choice(list(model.snapshots))
        self._act(model, "rollback", "running", {"snapshot_name": name, "auto_restart": True})
        model.contents = copy.deepcopy(model.snapshots[name])
        self.check(model)

    def _fork(self, model: Model) -> None:
        body = {"count": self._draw.choice((1, 2)), "memory": self._wants_memory(model)}
        repeats = self.client.repeats
        results = self._act(model, "fork", model.state, body)["results"]
        assert len(results) == body["count"]
        for result in results:
            if "sandbox_id" in result:
                contents = model.contents.saved(body["memory"])
                self.check(self._adopt(result["sandbox_id"], model.kind, contents))
            else:
                # A crash ends a fork that has made some of its children.
                assert self.client.repeats > repeats, result
                assert "the server stopped" in result["error"]["message"], result

    def _delete(self, model: Model) -> None:
        self.client.operate("DELETE", model.path)
        self.client.ask("GET", model.path).error(404, "not_found")
        self.models.remove(model)

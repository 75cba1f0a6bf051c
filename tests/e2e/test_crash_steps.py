"""Kills the server at the steps of each operation, and looks at what the next one makes of it.

A seeded sample of the steps is tried. CRASH_STEPS=all tries each, and CRASH_STEPS=7,8 those two.
CRASH_SEED picks another sample.
"""

import contextlib
import http.client
import os
import random
import signal
from collections.abc import Callable, Iterator

import pytest
from crash_support import SMALL, Shim, Witness, assert_holds_only, await_exit, delete_everything
from lifecycle_support import checkpoint, fullest, shelved_state, shelving

from harness import Command, Json, Server, can, new_key, scaled
from harness.sandbox import TEMPLATE, command_body, succeeded

SAMPLE = 6
CHOICE = os.environ.get("CRASH_STEPS", "")
SEED = os.environ.get("CRASH_SEED", "1")
REFUSAL = "service_unavailable"
CUT_OFF = (OSError, http.client.HTTPException)

pytestmark = pytest.mark.timeout(3600 if CHOICE else 600)


class Crasher:
    def __init__(self, server: Server, shim: Shim) -> None:
        self.server = server
        self.shim = shim
        self.fatal_step = Shim.NEVER
        self.steps: list[str] = []

    @contextlib.contextmanager
    def crash(self) -> Iterator[None]:
        """The server dies within the block or else after it, and is started again."""
        self.shim.arm(self.fatal_step)
        try:
            yield
        except CUT_OFF:
            assert self.server.process.wait(scaled(30)) == -signal.SIGKILL
        finally:
            self.steps = self.shim.disarm()
        self.server.restart(signal.SIGKILL)

    def operate(self, method: str, path: str, body: Json = None) -> Json:
        """Asks as a careful client does: again after the crash, with the same key."""
        api, key, accepted = self.server.api, new_key(), None
        with self.crash():
            accepted = api.request(method, path, body, key=key).expect(202)
            api.finish(accepted)
        ended = accepted and api.finish(accepted)
        replayed = api.finish(api.request(method, path, body, key=key).expect(202))
        assert ended in (None, replayed)
        return succeeded(replayed)

    def at_each_step(self, one_round: Callable[[], None], *expected_calls: str) -> None:
        """A first round counts the steps, which must include these calls."""
        self.fatal_step = Shim.NEVER
        one_round()
        calls = {step.split()[1] for step in self.steps}
        assert calls >= {"commit", "fdatasync", *expected_calls}, self.steps

        chosen, hits = _choose(len(self.steps)), 0
        for self.fatal_step in chosen:
            try:
                one_round()
            except BaseException as error:
                error.add_note(f"CRASH_STEPS={self.fatal_step}, after {self.steps[-8:]}")
                raise
            hits += len(self.steps) >= self.fatal_step
        print(f"killed at {hits} of {len(chosen)} chosen steps")
        # The count varies a little with timing, so the very last ones may not come.
        assert hits > len(chosen) / 2


def _choose(count: int) -> list[int]:
    if CHOICE == "all":
        return list(range(1, count + 1))
    if CHOICE:
        return [int(number) for number in CHOICE.split(",")]
    # One from each stretch, so that beginning, middle and end are all tried.
    chance = random.Random(SEED)
    return sorted({1 + int((part + chance.random()) * count / SAMPLE) for part in range(SAMPLE)})


@pytest.fixture(scope="module")
def shim(tmp_path_factory) -> Shim:
    return Shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture(scope="module")
def doomed_server(shim) -> Iterator[Server]:
    with Server(*SMALL, env=shim.env) as server:
        yield server


@pytest.fixture
def crasher(doomed_server, shim) -> Iterator[Crasher]:
    yield Crasher(doomed_server, shim)
    delete_everything(doomed_server)


@pytest.fixture
def witness(crasher) -> Witness:
    return Witness.start(crasher.server.create())


def states(server: Server) -> dict[str, str]:
    return {sandbox["id"]: sandbox["state"] for sandbox in server.api.items("/v1/sandboxes")}


def for_memory(*calls: str) -> tuple[str, ...]:
    """Calls that are made only to save or restore memory."""
    return calls if can("saved_memory") else ()


def test_create(crasher):
    server = crasher.server

    def one_round():
        operation = crasher.operate("POST", "/v1/sandboxes", {"template": TEMPLATE})
        with server.sandbox(operation["result"]["sandbox_id"]) as sandbox:
            assert states(server) == {sandbox.id: "running"}
            assert_holds_only(server, machines=1)
            assert sandbox.output("cd; echo kept > file; read word < file; echo $word") == "kept"

    crasher.at_each_step(
        one_round, "mkdir", "fsync", "sendmsg", "send", *for_memory("clone", "link")
    )


def test_suspend_or_else_stop(crasher, witness):
    def one_round():
        crasher.operate("POST", f"{witness.sandbox.path}:{shelving()[0]}")
        witness.note_shelved()
        assert witness.sandbox.state == shelved_state()
        assert_holds_only(crasher.server, machines=0, shelved=1)
        witness.unshelve()
        witness.check()

    crasher.at_each_step(one_round, "unlink", *for_memory("clone", "write", "fsync", "rename"))


def test_wake_or_else_start(crasher, witness):
    def one_round():
        witness.shelve()
        crasher.operate("POST", f"{witness.sandbox.path}:{shelving()[1]}")
        assert_holds_only(crasher.server, machines=1)
        witness.check()

    crasher.at_each_step(one_round, "clone", "write", "sendmsg", "unlink")


def test_fork(crasher, witness):
    server, parent = crasher.server, witness.sandbox

    def one_round():
        operation = crasher.operate("POST", f"{parent.path}:fork", fullest(count=2))
        results = operation["result"]["results"]
        made = [result["sandbox_id"] for result in results if "error" not in result]
        # The instant is gone with the server, so a child that was not made by then is refused.
        assert len(results) == 2 and made
        assert all(each["error"]["code"] == REFUSAL for each in results if "error" in each)
        assert states(server) == dict.fromkeys([parent.id, *made], "running")
        assert_holds_only(server, machines=1 + len(made))
        for child in map(server.sandbox, made):
            witness.copy_in(child).check()
            child.delete()
        witness.check()

    crasher.at_each_step(one_round, "clone", "write", "unlink", *for_memory("link"))


@pytest.mark.parametrize("state", ["running", "shelved"])
def test_delete(crasher, state):
    server = crasher.server

    def one_round():
        sandbox = server.create()
        command, stream = sandbox.start("echo up; exec sleep 1000")
        with stream:
            stream.read_until_output(b"up")
        if state == "shelved":
            checkpoint(sandbox)
            sandbox.action(shelving()[0])
        crasher.operate("DELETE", sandbox.path)
        assert states(server) == {}
        assert not server.leftovers()
        record = server.api.get(f"{sandbox.path}/record").expect(200)
        assert record["cleanup"]["status"] == "complete"
        ended = [(each["session_id"], each["cause"]) for each in record["commands"]]
        assert ended == [(command.id, "sandbox_stopped")]

    crasher.at_each_step(one_round, "unlink")


def test_checkpoint(crasher, witness):
    server, sandbox = crasher.server, witness.sandbox

    def one_round():
        operation = crasher.operate("POST", f"{sandbox.path}:checkpoint", fullest())
        saved = operation["result"]["snapshot_id"]
        assert [each["id"] for each in server.api.items("/v1/snapshots")] == [saved]
        assert_holds_only(server, machines=1, snapshots=1)
        with server.create(snapshot=saved) as copy:
            witness.copy_in(copy).check()
        witness.check()
        assert server.api.delete(f"/v1/snapshots/{saved}", key=True).status < 300

    crasher.at_each_step(one_round, "clone", "write", "fsync", "rename")


def test_rollback(crasher, witness):
    server, sandbox = crasher.server, witness.sandbox
    saved = checkpoint(sandbox)
    witness.copy_in(sandbox).check()

    def one_round():
        body = {"snapshot_name": saved, "auto_restart": True}
        crasher.operate("POST", f"{sandbox.path}:rollback", body)
        assert_holds_only(server, machines=1, snapshots=1)
        history = server.api.items(f"{sandbox.path}/commands")
        running = [each["inherited_from"] for each in history if not each["ended_at"]]
        assert running == ([witness.command.id] if can("saved_memory") else [])
        witness.copy_in(sandbox).check()

    crasher.at_each_step(one_round, "clone", "write", "unlink")


def test_command(crasher):
    sandbox = crasher.server.create()
    body = command_body("cd; echo >> runs; echo out; echo err >&2; exit 3")
    commands = []

    def one_round():
        key = new_key()

        def create() -> Command:
            reply = sandbox.api.post(f"{sandbox.path}/commands", body, key=key)
            return Command(sandbox, reply.expect(201))

        with crasher.crash(), create().attach() as stream:
            if [event.type for event in stream][-1:] != ["closed"]:
                raise ConnectionError("the stream broke off")
        commands.append(create())
        result = commands[-1].attach().finish()
        assert (result.stdout, result.stderr, result.exit_code) == (b"out\n", b"err\n", 3)
        assert not result.exit["output_truncated"]
        assert sandbox.output("cd; wc -l < runs") == str(len(commands))

    crasher.at_each_step(one_round, "send", "write")
    assert len(list(sandbox.api.items(f"{sandbox.path}/commands"))) == 2 * len(commands)


def test_recovery_itself(crasher, witness):
    """With a machine to adopt, and one that is lost."""
    server, shim = crasher.server, crasher.shim
    lost = server.create()

    def one_round():
        machine = max(server.jails(), key=lambda jail: jail.id)
        command, stream = lost.start("exec sleep 1000")
        stream.close()
        server.kill()
        pid = machine.leader
        os.kill(pid, signal.SIGKILL)
        await_exit([pid])

        shim.arm(crasher.fatal_step)
        try:
            server.start()
        except AssertionError:
            assert server.process.wait(scaled(30)) == -signal.SIGKILL
        crasher.steps = shim.disarm()
        server.restart(signal.SIGKILL)

        assert states(server) == {witness.sandbox.id: "running", lost.id: "stopped"}
        assert command.history()["cause"] == "sandbox_stopped"
        assert_holds_only(server, machines=1, resting=1)
        witness.check()
        lost.action("start")

    crasher.at_each_step(one_round, "sendmsg", "unlink")

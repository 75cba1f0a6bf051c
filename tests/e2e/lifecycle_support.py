"""What the tests of pause, suspend, snapshots and forks share."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import Command, Json, Result, Sandbox, Server, can, scaled_duration, wait_until

# The contract's table: for each action, the states that it leaves and the one that it reaches.
MOVES = {
    "pause": ({"running"}, "paused"),
    "resume": ({"paused"}, "running"),
    "suspend": ({"running", "paused"}, "suspended"),
    "restore": ({"suspended"}, "running"),
    "wake": ({"paused", "suspended"}, "running"),
    "stop": ({"running", "paused"}, "stopped"),
    "kill": ({"running", "paused"}, "stopped"),
    "start": ({"stopped", "failed"}, "running"),
}
_WAY_INTO = {"paused": "pause", "suspended": "suspend", "stopped": "stop"}


def with_memory(*values: object, id: str | None = None):
    """A case of a parametrized test that needs saved memory."""
    return pytest.param(*values, id=id, marks=pytest.mark.needs("saved_memory"))


def with_kernel(*values: object):
    """One that needs a kernel of the guest's own."""
    return pytest.param(*values, marks=pytest.mark.needs("own_kernel"))


SUSPEND, SUSPENDED = with_memory("suspend"), with_memory("suspended")
MEMORY_OR_DISK = [with_memory(True, id="memory"), pytest.param(False, id="disk")]


def sleep_action() -> str:
    """The runtime's deepest sleep that keeps the processes. `wake` ends it."""
    return "suspend" if can("saved_memory") else "pause"


def sleep_state() -> str:
    return MOVES[sleep_action()][1]


def shelving() -> tuple[str, str]:
    """The gentlest action that ends a sandbox's machine, and the one that brings it back."""
    return ("suspend", "wake") if can("saved_memory") else ("stop", "start")


def shelved_state() -> str:
    return MOVES[shelving()[0]][1]


def fullest(**fields: Json) -> Json:
    """The body of a checkpoint or fork that saves all that the runtime can, unless it says less."""
    return fields if can("saved_memory") else {"memory": False, **fields}


def put_into(sandbox: Sandbox, state: str) -> None:
    """From running."""
    if state != "running":
        sandbox.action(_WAY_INTO[state])


def bring_back(sandbox: Sandbox) -> None:
    sandbox.action("start" if sandbox.state == "stopped" else "wake")


def await_state(sandbox: Sandbox, state: str) -> None:
    wait_until(lambda: sandbox.state == state, f"the sandbox to be {state}")


def submit(sandbox: Sandbox, action: str, body: Json = None) -> Json:
    """The 202's body, without waiting for the operation."""
    return sandbox.api.post(f"{sandbox.path}:{action}", body, key=True).expect(202)


def failure(operation: Json, code: str) -> Json:
    """The error of an operation that must have failed with this code."""
    assert (operation["state"], operation["terminal_error_code"]) == ("failed", code), operation
    return operation["terminal_error"]


def operations(sandbox: Sandbox) -> list[Json]:
    """All of them, the oldest first. Asking is no access."""
    return sandbox.api.get(f"{sandbox.path}/record").expect(200)["operations"]


def checkpoint(sandbox: Sandbox, **fields: Json) -> str:
    return sandbox.action("checkpoint", fullest(**fields))["result"]["snapshot_id"]


def roll_back(sandbox: Sandbox, name: str) -> None:
    sandbox.action("rollback", {"snapshot_name": name, "auto_restart": True})


def snapshot_dir(server: Server, snapshot_id: str) -> Path:
    return server.state_dir / "data/snapshots" / snapshot_id.removeprefix("snap_")


def snapshot_files(directory: Path) -> dict[str, Path]:
    """A snapshot's parts by name."""
    parts = {path.name: path for path in directory.iterdir()}
    return {**parts, "disk": directory.parents[2] / "disks" / directory.name}


@contextlib.contextmanager
def forked(parent: Sandbox, **fields: Json) -> Iterator[list[Sandbox]]:
    """Children, which must all have been made, and are deleted at the end."""
    results = parent.action("fork", fullest(**fields))["result"]["results"]
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(Sandbox(parent.api, parent.data_plane, result["sandbox_id"]))
            for result in results
            if "sandbox_id" in result
        ]
        assert len(children) == fields.get("count", 1), results
        yield children


def processes(sandbox: Sandbox) -> list[Json]:
    return list(sandbox.api.items(f"{sandbox.path}/processes"))


def history(sandbox: Sandbox) -> list[Json]:
    return list(sandbox.api.items(f"{sandbox.path}/commands"))


def heir_of(command: Command, sandbox: Sandbox) -> Json:
    """The newest entry of the sandbox's history that goes on from this command."""
    return next(entry for entry in history(sandbox) if entry["inherited_from"] == command.id)


def output_of(sandbox: Sandbox, entry: Json) -> bytes:
    reply = sandbox.api.get(f"{sandbox.path}/commands/{entry['session_id']}/output?stream=stdout")
    assert reply.status == 200, reply
    return reply.body


def from_disk(sandbox: Sandbox, script: str) -> str:
    """The output of a script that finds nothing in a page cache that was saved with the guest."""
    forget = "echo 1 > /proc/sys/vm/drop_caches;" if can("own_kernel") else ""
    return sandbox.output(f"sync; {forget} {script}", user="root")


def assert_cut_short(result: Result, word: str) -> None:
    error, ended, _ = (event.data for event in result.events[-3:])
    assert (error["type"], error["retryable"]) == ("error", False)
    assert word in error["message"]
    assert (ended["status"], ended["exit_code"]) == ("unknown", 1)
    assert ended["cause"] == "sandbox_stopped"


def fall_behind() -> float:
    """Lets a clock that stands still become plainly wrong. Returns the least right time."""
    time.sleep(2.5)
    return time.time() - 0.5


_KEEPER = """
mkfifo /dev/shm/question /dev/shm/answer
exec 3<> /dev/shm/question
read -r secret < /proc/sys/kernel/random/uuid
echo "$secret"
while read -r question <&3; do eval "$question" > /dev/shm/answer; done
"""


class Keeper:
    """A shell that holds a random secret in its memory, and evaluates what it is asked."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.command, stream = sandbox.start(_KEEPER)
        with stream:
            self.secret = stream.read_until_output(b"\n").stdout.decode().strip()

    @staticmethod
    def ask(sandbox: Sandbox, question: str) -> str:
        script = 'printf "%s\\n" "$0" > /dev/shm/question && cat /dev/shm/answer'
        return sandbox.output(["sh", "-c", script, question], timeout=scaled_duration(120))

    def assert_lives_in(self, sandbox: Sandbox) -> None:
        assert self.ask(sandbox, "echo $secret") == self.secret

    def assert_copied_to(self, sandbox: Sandbox) -> None:
        """As far as the runtime can: without saved memory, no process may have come along."""
        (self.assert_lives_in if can("saved_memory") else self.assert_gone_from)(sandbox)

    @staticmethod
    def assert_gone_from(sandbox: Sandbox) -> None:
        assert processes(sandbox) == []
        assert sandbox.output("ls /dev/shm") == ""


# It never sleeps, so it runs at the first instant that user code may. It prints what it sees at
# first, and again whenever the clock has jumped.
_WITNESS = r"""
$| = 1;
sub slurp { open my $file, "<", $_[0] or die; chomp(my $line = <$file>); $line }
for (my ($turn, $then) = (0, 0); ; $turn++) {
    my $now = time;
    print join(" ", $turn, $now, map slurp($_), @ARGV), "\n" if abs($now - $then) > 1;
    $then = $now;
}
"""


class Look(NamedTuple):
    turn: int
    time: int
    host_name: str
    machine_id: str
    boot_id: str
    random: str


def start_witness(sandbox: Sandbox) -> Command:
    kernel = "/proc/sys/kernel"
    files = [f"{kernel}/hostname", "/etc/machine-id", f"{kernel}/random/boot_id"]
    command, stream = sandbox.start(["perl", "-e", _WITNESS, *files, f"{kernel}/random/uuid"])
    with stream:
        stream.read_until_output(b"\n")
    return command


def first_look(sandbox: Sandbox, entry: Json, since: float) -> Look:
    """What a witness saw when its clock first showed at least this time."""

    def find() -> Look | None:
        lines = [line.split() for line in output_of(sandbox, entry).decode().split("\n")[:-1]]
        looks = (Look(int(turn), int(now), *rest) for turn, now, *rest in lines)
        return next((look for look in looks if look.time >= int(since)), None)

    look = wait_until(find, "the running process to see the time")
    assert look.time <= time.time() + 1
    return look

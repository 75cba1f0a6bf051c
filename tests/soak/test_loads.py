"""Many sandboxes, streams and lifecycles on a server with default settings."""

import threading

import pytest
from counts import scrape
from rig import Rig, running, side_by_side

from harness import EventStream, Sandbox, new_key, scaled, wait_until

pytestmark = pytest.mark.timeout(3600)


def assert_answers(sandbox: Sandbox) -> None:
    word = new_key()
    assert sandbox.output(["echo", word]) == word


def hold_and_delete(rig: Rig, sandboxes: list[Sandbox], count: int) -> None:
    """All exist at once, and each is a machine of its own."""
    assert len(running(sandboxes)) == count
    rig.assert_counts(running(sandboxes))
    names = side_by_side(lambda each: each.output(["cat", "/etc/machine-id"]), sandboxes)
    assert len(set(names)) == count
    rig.assert_counts(running(sandboxes))
    side_by_side(Sandbox.delete, sandboxes)


def test_creates_at_once(rig, sized):
    kinds = ["vm", "container"] * sized(25)
    start = threading.Barrier(len(kinds))

    def create(kind: str) -> Sandbox:
        start.wait()
        sandbox = rig.create(kind)
        assert_answers(sandbox)
        return sandbox

    with rig.measuring(f"{len(kinds)} creates at once, half of them VMs"):
        hold_and_delete(rig, side_by_side(create, kinds, len(kinds)), len(kinds))
    rig.assert_back_at_start(len(kinds), 4 * len(kinds))


def test_idle_vms(rig, sized):
    count = sized(200)
    with rig.measuring(f"{count} idle VMs"):
        hold_and_delete(rig, side_by_side(rig.create, ["vm"] * count), count)
    rig.assert_back_at_start(count, 3 * count)


def test_containers(rig, sized):
    count = sized(1000)
    with rig.measuring(f"{count} containers"):
        hold_and_delete(rig, side_by_side(rig.create, ["container"] * count), count)
    rig.assert_back_at_start(count, 3 * count)


# It holds a secret and 32 MiB that are nowhere but in its memory, and shows a part when asked.
KEEPER = r"""
open my $random, "<", "/dev/urandom" or die;
read $random, my $held, 32 << 20;
system "mkfifo /dev/shm/answer";
$| = 1;
print "ready\n";
while (open my $answer, ">", "/dev/shm/answer") {
    print $answer unpack("H*", join "", map substr($held, $_ << 20, 1), 0 .. 31), "\n";
    close $answer;
    sleep 1;
}
"""
INHERITED = "head -n 1 /dev/shm/answer; cat ~/written"
IDENTITY = "cd /proc/sys/kernel; cat hostname /etc/machine-id random/boot_id random/uuid"


def test_forks(rig, sized):
    count = sized(256)
    parent = rig.create("vm")
    with parent.start(["perl", "-e", KEEPER])[1] as stream:
        stream.read_until_output(b"ready\n")
    parent.output(f"echo {new_key()} > ~/written")

    def look(sandbox: Sandbox) -> list[str]:
        return sandbox.output(f"{INHERITED}; echo {sandbox.id} >> ~/written; {IDENTITY}").split()

    state = parent.output(INHERITED).split()
    assert [len(part) for part in state] == [64, 36]
    rig.server.api.timeout = scaled(1800)  # one operation makes them all
    with rig.measuring(f"{count} forks of one VM"):
        results = parent.action("fork", {"count": count})["result"]["results"]
        assert [each for each in results if "sandbox_id" not in each] == []
        family = [parent, *(rig.server.sandbox(each["sandbox_id"]) for each in results)]
        assert len(running(family)) == count + 1
        rig.assert_counts(running(family))
        looks = side_by_side(look, family)
        # Each has written after its look, so a disk that two shared would show in the later one.
        assert [each for each in looks if each[:2] != state] == []
        identities = zip(*(each[2:] for each in looks), strict=True)
        assert [len(set(part)) for part in identities] == [count + 1] * 4
        side_by_side(Sandbox.delete, family)
    rig.assert_back_at_start(count + 1, 3 * count)


STREAMS_EACH = 100
LINES = 500
# Opening the pipe waits until the gate has a writer.
TALKER = f'echo "$0"; : < /dev/shm/gate; echo "$0" >&2; exec seq -f "$0 %g" {LINES}'


def test_streams(rig, sized):
    count = sized(20)
    kinds = ["container" if number % 10 else "vm" for number in range(count)]
    total = count * STREAMS_EACH

    def open_streams(sandbox: Sandbox) -> dict[str, EventStream]:
        sandbox.output(["mkfifo", "/dev/shm/gate"])
        streams = {}
        for word in (new_key() for _ in range(STREAMS_EACH)):
            _, streams[word] = sandbox.start(["sh", "-c", TALKER, word])
            streams[word].read_until_output(b"\n")
        return streams

    def are_all_open() -> bool:
        metrics = scrape(rig.server.api)
        # The request for the metrics is in flight too.
        found = metrics["berth_commands_open"], metrics["berth_http_requests_in_flight"] - 1
        return found == (total, total)

    with rig.measuring(f"{total} open streams, {kinds.count('vm') * STREAMS_EACH} from VMs"):
        sandboxes = side_by_side(rig.create, kinds)
        opened = side_by_side(open_streams, sandboxes)
        wait_until(are_all_open, f"the server to count {total} streams")
        rig.assert_counts(running(sandboxes))
        for each in sandboxes:
            each.start("exec sleep infinity 3<> /dev/shm/gate")[1].close()
        for word, stream in (pair for streams in opened for pair in streams.items()):
            result = stream.finish().check()
            numbered = "".join(f"{word} {number + 1}\n" for number in range(LINES))
            assert result.stdout.decode() == f"{word}\n{numbered}"
            assert result.stderr.decode() == f"{word}\n"
        side_by_side(Sandbox.delete, sandboxes)
    rig.assert_back_at_start(count, total + 4 * count)


def test_lifecycles(rig, sized):
    kinds = ["container" if number % 50 else "vm" for number in range(sized(10_000))]

    def live(kind: str) -> str:
        sandbox = rig.create(kind)
        assert_answers(sandbox)
        sandbox.delete()
        return sandbox.id

    with rig.measuring(f"{len(kinds)} lifecycles, {kinds.count('vm')} of VMs"):
        assert len(set(side_by_side(live, kinds))) == len(kinds)
    rig.assert_back_at_start(len(kinds), 3 * len(kinds))

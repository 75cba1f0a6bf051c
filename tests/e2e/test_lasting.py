"""A running process, its memory and its disk last through everything that saves a sandbox."""

import pytest
from lifecycle_support import Keeper, checkpoint, forked, from_disk, roll_back

ROUNDS = 20


def write_round(sandbox, number):
    """Adds to the keeper's heap, to a file in memory and to one on disk. Returns their digest."""
    Keeper.ask(sandbox, f'rounds="$rounds {number}"')
    return sandbox.output(
        "head -c 262144 /dev/urandom | tee -a /dev/shm/data >> /tmp/data; md5sum < /dev/shm/data"
    )


def assert_holds(sandbox, keeper, rounds, digest):
    wanted = " ".join([keeper.secret, *map(str, rounds)])
    assert keeper.ask(sandbox, "echo $secret $rounds") == wanted
    digests = from_disk(sandbox, "md5sum < /dev/shm/data; md5sum < /tmp/data")
    assert digests.splitlines() == [digest, digest]


@pytest.mark.needs("saved_memory")
def test_secret_lasts_through_suspensions_a_rollback_and_forks(sandbox):
    keeper = Keeper(sandbox)
    for number in range(ROUNDS):
        digest = write_round(sandbox, number)
        sandbox.action("suspend")
        sandbox.action("wake")
        assert_holds(sandbox, keeper, range(number + 1), digest)

    saved = checkpoint(sandbox)
    assert write_round(sandbox, ROUNDS) != digest
    assert keeper.ask(sandbox, "secret=forgotten; echo $secret") == "forgotten"
    roll_back(sandbox, saved)
    assert_holds(sandbox, keeper, range(ROUNDS), digest)

    with forked(sandbox, count=8) as children:
        sandbox.delete()
        for child in children:
            assert_holds(child, keeper, range(ROUNDS), digest)


def test_disk_lasts_through_stops_a_rollback_and_forks(sandbox):
    grow = "head -c 262144 /dev/urandom >> /tmp/data; md5sum < /tmp/data"
    for _ in range(2):
        digest = sandbox.output(grow)
        sandbox.action("stop")
        sandbox.action("start")
        assert sandbox.output("md5sum < /tmp/data") == digest

    saved = checkpoint(sandbox, memory=False)
    assert sandbox.output(grow) != digest
    roll_back(sandbox, saved)
    with forked(sandbox, count=2, memory=False) as children:
        sandbox.delete()
        assert [child.output("md5sum < /tmp/data") for child in children] == [digest, digest]

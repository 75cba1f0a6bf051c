"""Limits and cursors of collections."""

import re

import pytest
from contract import FOREVER, NO_SUCH_TEMPLATE, discard

SANDBOXES = "/v1/sandboxes"


@pytest.fixture
def newcomer(server):
    """An organization with no sandboxes, before and after."""
    client = server.new_organization()
    yield client
    for item in list(client.items(SANDBOXES)):
        client.operate("DELETE", f"{SANDBOXES}/{item['id']}")


def record(api):
    return api.post(SANDBOXES, NO_SUCH_TEMPLATE, key=True, wait=60).expect(202)


def ids_of(page):
    return [item["id"] for item in page["data"]]


@pytest.mark.runtime_independent
def test_sandboxes_come_newest_first(newcomer):
    assert newcomer.get(SANDBOXES).expect(200) == {"data": [], "next_cursor": None}
    made = [record(newcomer)["sandbox_id"] for _ in range(6)]

    for limit in (1, 3, 4, 6, 7):
        assert [item["id"] for item in newcomer.items(SANDBOXES, limit=limit)] == made[::-1]
    assert newcomer.get(f"{SANDBOXES}?limit=6").expect(200)["next_cursor"] is None
    page = newcomer.get(f"{SANDBOXES}?limit=5").expect(200)
    assert len(page["data"]) == 5
    assert re.fullmatch(r"pc1_[\w-]+\.[\w-]+", page["next_cursor"])


@pytest.mark.runtime_independent
def test_cursor_holds_its_place_through_changes(newcomer):
    made = [record(newcomer) for _ in range(4)]
    cursor = newcomer.get(f"{SANDBOXES}?limit=2").expect(200)["next_cursor"]
    discard(newcomer, made[2])
    record(newcomer)

    rest = newcomer.get(f"{SANDBOXES}?cursor={cursor}").expect(200)
    assert ids_of(rest) == [made[1]["sandbox_id"], made[0]["sandbox_id"]]


@pytest.mark.runtime_independent
def test_bad_cursors(api, newcomer, shared_sandbox):
    for _ in range(2):
        record(newcomer)
    cursor = newcomer.get(f"{SANDBOXES}?limit=1").expect(200)["next_cursor"]
    altered = cursor[:6] + ("A" if cursor[6] != "A" else "B") + cursor[7:]

    for bad in ("1", "pc1_", "pc1_a.b", altered, cursor[:-1], cursor + "A" * 4096):
        newcomer.get(f"{SANDBOXES}?cursor={bad}").error(400, "invalid_request")
    api.get(f"{SANDBOXES}?cursor={cursor}").error(400, "invalid_request")


@pytest.mark.runtime_independent
def test_cursor_is_for_one_kind_of_collection(api, shared_sandbox):
    for _ in range(2):
        shared_sandbox.command(["true"])
    cursor = api.get(f"{shared_sandbox.path}/commands?limit=1").expect(200)["next_cursor"]

    api.get(f"{shared_sandbox.path}/commands?cursor={cursor}").expect(200)
    for other in (SANDBOXES, f"{shared_sandbox.path}/processes"):
        api.get(f"{other}?cursor={cursor}").error(400, "invalid_request")


@pytest.mark.runtime_independent
@pytest.mark.parametrize("limit", ["65536", "-1", "1.5", "ten", "9" * 30])
def test_bad_limit(api, shared_sandbox, limit):
    for path in (SANDBOXES, f"{shared_sandbox.path}/processes", f"{shared_sandbox.path}/commands"):
        api.get(f"{path}?limit={limit}").error(400, "invalid_request")


@pytest.mark.runtime_independent
def test_default_and_largest_page(api, sandbox):
    made = [sandbox.command(["true"]).id for _ in range(1001)]
    path = f"{sandbox.path}/commands"

    for query, size in [
        ("", 100),
        ("?limit=0", 100),
        ("?limit=1000", 1000),
        ("?limit=65535", 1000),
    ]:
        page = api.get(path + query).expect(200)
        assert (len(page["data"]), page["next_cursor"] is None) == (size, False)
    assert [item["session_id"] for item in api.items(path, limit=400)] == made[::-1]


@pytest.mark.runtime_independent
def test_page_ends_early_at_8_mib(newcomer):
    # JSON spells each of these bytes with six.
    metadata = {f"{i:08}": "\1" * 1016 for i in range(16)}
    for _ in range(90):
        newcomer.post(SANDBOXES, {**NO_SUCH_TEMPLATE, "metadata": metadata}, key=True).expect(202)

    first = newcomer.get(SANDBOXES)
    assert 7 << 20 < len(first.body) <= 8 << 20
    assert len({item["id"] for item in newcomer.items(SANDBOXES)}) == 90


def test_processes_come_in_ascending_order(api, sandbox):
    commands = [sandbox.command(FOREVER) for _ in range(5)]
    for command in reversed(commands):
        with command.attach() as stream:
            stream.read_until("process_started")

    for limit in (2, 5):
        listed = api.items(f"{sandbox.path}/processes", limit=limit)
        assert [item["process_id"] for item in listed] == sorted(each.id for each in commands)

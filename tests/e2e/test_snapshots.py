"""Checkpoints, their labels and lists, rollback, and creating from a snapshot."""

import stat

import pytest
from contract import FOREVER, SEED, is_id, keys, unknown_id, until_file
from lifecycle_support import (
    MEMORY_OR_DISK,
    SUSPENDED,
    Keeper,
    assert_cut_short,
    bring_back,
    checkpoint,
    failure,
    forked,
    from_disk,
    fullest,
    heir_of,
    history,
    operations,
    output_of,
    processes,
    put_into,
    roll_back,
    shelving,
    snapshot_dir,
    snapshot_files,
    with_memory,
)

from harness import can, host, new_key, wait_until

MIB = 1 << 20


def described(api, snapshot_id):
    return api.get(f"/v1/snapshots/{snapshot_id}").expect(200)


def ids(items):
    return [item["id"] for item in items]


def failed_create(api, body, code):
    operation = api.operate("POST", "/v1/sandboxes", body)
    api.operate("DELETE", f"/v1/sandboxes/{operation['target_id']}")
    return failure(operation, code)


@pytest.mark.parametrize("memory", MEMORY_OR_DISK)
@pytest.mark.parametrize("state", ["running", "paused", SUSPENDED, "stopped"])
def test_checkpoint_saves_one_instant_and_changes_nothing(server, api, sandbox, state, memory):
    keeper = Keeper(sandbox)
    sandbox.output("echo saved > /tmp/file")
    put_into(sandbox, state)
    operation = sandbox.try_action("checkpoint", {"memory": memory})
    assert sandbox.state == state
    if memory and state == "stopped":
        assert '"memory": false' in failure(operation, "failed_precondition")["message"]
        assert list(api.items(f"{sandbox.path}/snapshots")) == []
        return

    saved = operation["result"]["snapshot_id"]
    assert described(api, saved)["snapshot_type"] == ("full" if memory else "disk")
    bring_back(sandbox)
    if state != "stopped":
        keeper.assert_lives_in(sandbox)
    sandbox.output("echo later > /tmp/file; sync")

    with server.create(snapshot=saved) as copy:
        assert from_disk(copy, "cat /tmp/file") == "saved"
        (keeper.assert_lives_in if memory else keeper.assert_gone_from)(copy)


@pytest.mark.needs("saved_memory")
def test_memory_and_disk_are_from_the_same_instant(server, sandbox):
    # Written past the guest's cache, so a disk from another instant would disagree with the count.
    writer = r"""
        use Fcntl;
        sysopen my $file, "/tmp/log", O_RDWR | O_CREAT | O_SYNC or die;
        $| = 1;
        print "writing\n";
        my $count = 0;
        syswrite $file, sprintf("%4095d\n", ++$count) until -e "/dev/shm/enough";
        print "$count\n";
    """
    command, stream = sandbox.start(["perl", "-e", writer])
    stream.read_until_output(b"writing\n")
    saved = checkpoint(sandbox)
    sandbox.output(["touch", "/dev/shm/enough"])
    stream.finish().check()

    with server.create(snapshot=saved) as copy:
        copy.output(["touch", "/dev/shm/enough"])
        wait_until(lambda: heir_of(command, copy)["ended_at"], "the writer to end")
        count = int(output_of(copy, heir_of(command, copy)))
        lines = from_disk(copy, "tr -d ' ' < /tmp/log").split()
        assert lines == [str(number + 1) for number in range(count)]


def test_checkpoint_right_behind_a_create_waits_for_the_guest(poolless_server):
    server = poolless_server
    accepted = server.api.post("/v1/sandboxes", SEED, key=True).expect(202)
    with server.sandbox(accepted["sandbox_id"]) as sandbox:
        roll_back(sandbox, checkpoint(sandbox))
        assert sandbox.output(["echo", "whole"]) == "whole"


@pytest.mark.runtime_independent
def test_a_sandbox_has_at_most_1000_snapshots(server, api):
    with server.create(resources={"disk_mib": 16}) as sandbox:
        sandbox.action("stop")
        made = [checkpoint(sandbox, memory=False) for _ in range(1000)]
        refused = sandbox.try_action("checkpoint", {"memory": False})
        assert "1000 snapshots" in failure(refused, "failed_precondition")["message"]
        api.delete(f"/v1/snapshots/{made[0]}").expect(204)
        checkpoint(sandbox, memory=False)


def test_snapshot_object(api, sandbox):
    saved = checkpoint(sandbox)
    shown, source = described(api, saved), sandbox.get()
    assert set(shown) == keys(
        "id sandbox_id snapshot_type state label retention_tier size_bytes resources",
        "template template_digest failure_reason durable_at created_at",
    )
    assert is_id(saved, "snap_")
    assert (shown["sandbox_id"], shown["state"], shown["label"]) == (sandbox.id, "ready", None)
    assert shown["resources"] == source["effective_resources"]
    assert all(shown[key] == source[key] for key in ("template", "template_digest"))
    assert api.get(f"{sandbox.path}/snapshots/{saved}").expect(200) == shown


def test_replayed_checkpoint_makes_one_snapshot(api, sandbox):
    key = new_key()
    path, body = f"{sandbox.path}:checkpoint", fullest() or None
    replies = [api.post(path, body, key=key).expect(202) for _ in range(2)]
    made = {api.finish(reply)["result"]["snapshot_id"] for reply in replies}
    assert ids(api.items(f"{sandbox.path}/snapshots")) == list(made)


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("action", "body", "status"),
    [
        ("checkpoint", {"label": ""}, 400),
        ("checkpoint", {"label": "x" * 129}, 400),
        ("checkpoint", {"label": "two\nlines"}, 400),
        ("checkpoint", {"label": "snap_00000000-0000-7000-8000-000000000000"}, 400),
        ("checkpoint", {"label": 1}, 422),
        ("checkpoint", {"memory": "no"}, 422),
        ("rollback", {}, 422),
        ("rollback", {"snapshot_name": "x", "auto_restart": 1}, 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(api, shared_sandbox, action, body, status):
    api.post(f"{shared_sandbox.path}:{action}", body, key=True).error(status, "invalid_request")


def test_newest_snapshot_with_a_label_wins(server, api, sandbox):
    label = f"é '\"; -- ../{new_key()}"
    made = []
    for text in ("first", "second"):
        sandbox.output(f"echo {text} > file")
        made.append(checkpoint(sandbox, label=label, memory=False))
    assert described(api, made[0])["label"] == label

    for text in ("second", "first"):
        roll_back(sandbox, label)
        with server.create(snapshot=label) as copy:
            assert sandbox.output("cat file") == copy.output("cat file") == text
        api.delete(f"/v1/snapshots/{made.pop()}").expect(204)
    failure(sandbox.try_action("rollback", {"snapshot_name": label}), "not_found")


def test_lists_and_pages(server, api, sandbox):
    sandbox.action("stop")
    made = [checkpoint(sandbox, memory=False) for _ in range(5)][::-1]
    with server.create() as other:
        foreign = checkpoint(other, memory=False)
        page = api.get(f"{sandbox.path}/snapshots?limit=2").expect(200)
        assert ids(page["data"]) == made[:2]
        assert ids(api.items(f"{sandbox.path}/snapshots", limit=2)) == made
        assert ids(api.items("/v1/snapshots", limit=2))[:6] == [foreign, *made]
        api.get(f"/v1/sandboxes?cursor={page['next_cursor']}").error(400, "invalid_request")

        for method in ("GET", "DELETE"):
            api.request(method, f"{sandbox.path}/snapshots/{foreign}").error(404, "not_found")
            api.request(method, f"/v1/snapshots/{unknown_id('snap_')}").error(404, "not_found")
            api.request(method, "/v1/snapshots/snap_1").error(400, "invalid_request")
        failure(sandbox.try_action("rollback", {"snapshot_name": foreign}), "not_found")


def test_deleted_snapshot_is_collected_and_what_came_from_it_goes_on(poolless_server):
    server, api = poolless_server, poolless_server.api
    before = host.stored(server.state_dir)
    with server.create() as sandbox:
        keeper = Keeper(sandbox)
        sandbox.output("echo saved > /tmp/file")
        saved = checkpoint(sandbox)
        sandbox.action("rollback", {"snapshot_name": saved})
        files = snapshot_files(snapshot_dir(server, saved))
        with server.create(snapshot=saved) as copy:
            api.delete(f"{sandbox.path}/snapshots/{saved}").expect(204)
            api.get(f"/v1/snapshots/{saved}").error(404, "not_found")
            assert [path for path in files.values() if path.exists()] == []

            copy.action(shelving()[0])
            for heir in (sandbox, copy):
                bring_back(heir)
                keeper.assert_copied_to(heir)
                assert from_disk(heir, "cat /tmp/file") == "saved"
    failed_create(api, {"snapshot": saved}, "not_found")
    assert host.stored(server.state_dir) == before


def test_only_a_labelled_snapshot_outlives_its_sandbox(server, api):
    label = new_key()
    with server.create(env={"KEPT": "old", "CHANGED": "old"}) as source:
        keeper = Keeper(source)
        labelled, plain = checkpoint(source, label=label), checkpoint(source)
    api.get(f"/v1/snapshots/{plain}").error(404, "not_found")
    assert not snapshot_dir(server, plain).exists()
    assert described(api, labelled)["sandbox_id"] == source.id

    with server.create(snapshot=label, env={"CHANGED": "new"}) as copy:
        keeper.assert_copied_to(copy)
        assert copy.output("echo $KEPT $CHANGED") == "old new"
        assert copy.get()["template"] == "seed:latest"
    api.delete(f"/v1/snapshots/{labelled}").expect(204)
    assert not snapshot_dir(server, labelled).exists()


def test_sandboxes_from_one_snapshot_share_no_identity(server, sandbox):
    saved = checkpoint(sandbox)
    script = "hostname; cd /proc/sys/kernel/random; cat /etc/machine-id boot_id uuid"
    with server.create(snapshot=saved) as first, server.create(snapshot=saved) as second:
        seen = [word for each in (sandbox, first, second) for word in each.output(script).split()]
    assert len(set(seen)) == 12


def test_create_from_a_snapshot_cannot_change_its_machine(api, sandbox):
    saved = checkpoint(sandbox)
    both = {"snapshot": saved, "template": "seed:latest"}
    api.post("/v1/sandboxes", both, key=True).error(400, "invalid_request")
    of_memory = {"vcpu": 1, "memory_mib": 512} if can("saved_memory") else {}
    for name, size in {**of_memory, "disk_mib": 100}.items():
        body = {"snapshot": saved, "resources": {name: size}}
        assert f"resources.{name}" in failed_create(api, body, "failed_precondition")["message"]


def test_another_organization_finds_no_snapshot(api, sandbox, stranger):
    label = new_key()
    saved = checkpoint(sandbox, label=label, memory=False)
    assert list(stranger.items("/v1/snapshots")) == []
    stranger.get(f"{sandbox.path}/snapshots").error(404, "not_found")
    for method in ("GET", "DELETE"):
        for prefix in ("/v1", sandbox.path):
            stranger.request(method, f"{prefix}/snapshots/{saved}").error(404, "not_found")
    for action in ("checkpoint", "rollback", "fork", "enable_snapshots"):
        reply = stranger.post(f"{sandbox.path}:{action}", {"snapshot_name": saved}, key=True)
        reply.error(404, "not_found")
    for name in (saved, label):
        failed_create(stranger, {"snapshot": name}, "not_found")
    api.delete(f"/v1/snapshots/{saved}").expect(204)


@pytest.mark.parametrize(
    ("source", "memory", "auto_restart", "state", "way_back"),
    [
        with_memory("running", True, True, "running", None),
        with_memory("running", True, False, "suspended", "wake"),
        ("running", False, True, "running", None),
        ("running", False, False, "stopped", "start"),
        with_memory("paused", True, True, "running", None),
        ("paused", False, True, "running", None),
        ("stopped", False, False, "stopped", "start"),
        with_memory("suspended", False, False, "stopped", "start"),
        with_memory("suspended", True, True, "running", None),
        with_memory("stopped", True, False, "suspended", "start"),
    ],
)
def test_rollback(sandbox, source, memory, auto_restart, state, way_back):
    keeper = Keeper(sandbox)
    name = sandbox.output("echo saved > /tmp/file; hostname")
    saved = checkpoint(sandbox, memory=memory)
    sandbox.output("echo later > /tmp/file; sync")
    streams = [keeper.command.attach(), sandbox.start(FOREVER)[1]]
    put_into(sandbox, source)

    result = sandbox.action("rollback", {"snapshot_name": saved, "auto_restart": auto_restart})
    assert result["result"]["state"] == sandbox.state == state
    for stream in streams:
        assert_cut_short(stream.finish(), "stopped" if source == "stopped" else "rolled back")
    if way_back:
        sandbox.action(way_back)

    assert from_disk(sandbox, "cat /tmp/file; hostname").split() == ["saved", name]
    if memory:
        keeper.assert_lives_in(sandbox)
        running = [each["process_id"] for each in processes(sandbox)]
        assert running == [heir_of(keeper.command, sandbox)["session_id"]]
    else:
        keeper.assert_gone_from(sandbox)


@pytest.mark.needs("saved_memory")
def test_restored_command_gets_a_new_session_and_journal_each_time(sandbox):
    script = f"echo before; {until_file('go')}; cat /proc/sys/kernel/random/uuid; exit 7"
    command, stream = sandbox.start(script)
    stream.read_until_output(b"before\n")
    saved = checkpoint(sandbox)
    sandbox.output(["touch", "go"])
    original = stream.finish().stdout

    sessions, endings = {command.id}, {original.removeprefix(b"before\n")}
    for auto_restart in (True, True, False, False):
        sandbox.action("rollback", {"snapshot_name": saved, "auto_restart": auto_restart})
        sandbox.action("wake")
        sandbox.output(["touch", "go"])
        wait_until(lambda: heir_of(command, sandbox)["ended_at"], "the restored command to end")
        heir = heir_of(command, sandbox)
        assert (heir["exit_code"], heir["output_truncated"]) == (7, False)
        sessions.add(heir["session_id"])
        endings.add(output_of(sandbox, heir))
    assert len(sessions) == len(endings) == 5
    assert {len(ending) for ending in endings} == {37}
    assert command.output() == original


@pytest.mark.needs("saved_memory")
def test_disk_of_a_memory_snapshot_is_whole_by_itself(sandbox):
    sandbox.output("echo unsynced > file")
    sandbox.action("rollback", {"snapshot_name": checkpoint(sandbox)})
    with forked(sandbox, memory=False) as (child,):
        assert child.output("cat file") == "unsynced"


def test_rollback_to_nothing_leaves_the_sandbox_alone(sandbox):
    _, stream = sandbox.start(until_file("go"))
    error = failure(sandbox.try_action("rollback", {"snapshot_name": "nowhere"}), "not_found")
    assert "nowhere" in error["message"]
    sandbox.output(["touch", "go"])
    stream.finish().check()


@pytest.fixture
def local_sandbox(poolless_server):
    with poolless_server.create() as sandbox:
        yield sandbox


def test_snapshot_files_are_closed_to_others(poolless_server, local_sandbox):
    directory = snapshot_dir(poolless_server, checkpoint(local_sandbox))
    files = snapshot_files(directory)
    of_memory = {"memory", "pages", "devices"} if can("saved_memory") else set()
    assert set(files) == {"manifest.json", "disk", *of_memory}
    for path in (directory, directory.parent, files["disk"].parent):
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (host.SERVICE_ID, 0o700)
    for path in files.values():
        assert path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP) == 0, path


@pytest.mark.needs("saved_memory")
def test_size_follows_what_is_held_and_freed_memory_is_not_stored(api, sandbox):
    def size():
        return described(api, checkpoint(sandbox))["size_bytes"]

    idle = size()
    sandbox.output("yes | head -c 64M > /dev/shm/data")
    assert 64 * MIB <= size() - idle < 80 * MIB
    holding = api.get(f"{sandbox.path}/stats").expect(200)["memory_current"]
    sandbox.output("rm /dev/shm/data")
    if can("balloon"):  # freed pages are zeros only once the guest has reported them
        wait_until(lambda: size() - idle < 16 * MIB, "a snapshot without the freed memory")
    else:
        assert size() - idle < 16 * MIB
    assert idle < 32 * MIB

    sandbox.action("suspend")
    sandbox.action("wake")
    assert api.get(f"{sandbox.path}/stats").expect(200)["memory_current"] < holding - 48 * MIB


def test_periodic_snapshots_keep_the_newest_three(reconfigure):
    server = reconfigure("--checkpoint-interval", "0.3s")
    with server.create() as sandbox, server.create() as bystander:
        keeper = Keeper(sandbox)
        manual = checkpoint(sandbox, memory=False)

        def made():
            periodic = (each for each in operations(sandbox) if each["origin"] == "policy")
            return [each["result"]["snapshot_id"] for each in periodic if each["result"]]

        assert sandbox.action("enable_snapshots")["kind"] == "enable_sandbox_snapshots"
        wait_until(lambda: keeper.assert_lives_in(sandbox) or len(made()) >= 5, "five snapshots")
        assert sandbox.action("disable_snapshots")["kind"] == "disable_sandbox_snapshots"
        all_made = made()

        kept = list(server.api.items(f"{sandbox.path}/snapshots"))
        assert ids(kept) == [*all_made[:-4:-1], manual]
        assert [each["retention_tier"] for each in kept] == ["periodic"] * 3 + [None]
        assert kept[0]["snapshot_type"] == ("full" if can("saved_memory") else "disk")
        assert not any(snapshot_dir(server, each).exists() for each in all_made[:-3])
        roll_back(sandbox, all_made[-1])
        wait_until(
            lambda: sum(not each["ended_at"] for each in history(sandbox)) <= 1,
            "a question that the snapshot caught to be answered",
        )
        keeper.assert_copied_to(sandbox)

        assert [each["kind"] for each in operations(bystander)] == ["create_sandbox"]
        bystander.action("enable_snapshots")
        wait_until(lambda: len(operations(bystander)) >= 4, "two more intervals to pass")
        assert made() == all_made

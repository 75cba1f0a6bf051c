"""Stats, the metrics stream, events, list filters and the acceptance record."""

import hashlib
import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest
from contract import FOREVER, is_about, keys, moment, numbers, unknown_id
from lifecycle_support import (
    SUSPEND,
    SUSPENDED,
    checkpoint,
    put_into,
    shelved_state,
    shelving,
    sleep_action,
    submit,
)

from harness import new_key, run_berth, wait_until
from harness.client import Refused

MIB = 1 << 20
COUNTERS = keys(
    "memory_max memory_current pids_max pids_current cpu_usage_usec network_tx_bytes",
    "network_rx_bytes tcp_active_connections tcp_total_connections tcp_denied_connections",
    "udp_active_mappings bytes_forwarded",
)
STATS_KEYS = COUNTERS | {"sandbox_id", "cpu_max", "net_gateway_reachable"}
GOOD_RUN = ["operation.created", "operation.claimed", "operation.completed"]


def stats(sandbox):
    return sandbox.api.get(f"{sandbox.path}/stats").expect(200)


def record(sandbox):
    return sandbox.api.get(f"{sandbox.path}/record").expect(200)


def all_events(api, path, after=None):
    with api.stream("GET", path, headers={"Last-Event-ID": after}) as stream:
        return list(stream)


def test_stats_follow_what_the_guest_does(sandbox):
    before = stats(sandbox)
    assert set(before) == STATS_KEYS
    assert all(type(before[name]) is int and before[name] >= 0 for name in COUNTERS), before
    assert (before["sandbox_id"], before["net_gateway_reachable"]) == (sandbox.id, True)
    assert 0 < before["memory_current"] < 1024 * MIB <= before["memory_max"]
    assert 0 < before["pids_current"] <= before["pids_max"]

    sandbox.output("yes | head -c 32M > /dev/shm/data")
    after = stats(sandbox)
    assert after["memory_current"] - before["memory_current"] > 28 * MIB
    assert after["cpu_usage_usec"] > before["cpu_usage_usec"]


@pytest.mark.parametrize("state", [SUSPENDED, "stopped"])
def test_no_stats_without_a_machine(server, api, state):
    with server.create(idle_timeout="1h") as sandbox:
        put_into(sandbox, state)
        for part in ("stats", "metrics-stream"):
            error = api.get(f"{sandbox.path}/{part}").error(409, "conflict")
            assert error["details"]["state"] == sandbox.state == state


@pytest.mark.parametrize("ending", [SUSPEND, "stop", "delete"])
def test_metrics_stream_ends_with_the_cause(api, sandbox, ending):
    with api.stream("GET", f"{sandbox.path}/metrics-stream") as stream:
        samples = list(itertools.islice(stream, 2))
        sandbox.delete() if ending == "delete" else sandbox.action(ending)
        *later, last = stream
    for sample in samples + later:
        assert (sample.type, set(sample.data)) == ("metrics", STATS_KEYS)
    assert last.type == "error"
    assert last.data["retryable"] is False
    assert last.data["code"] in ({"conflict", "not_found"} if ending == "delete" else {"conflict"})


def test_operation_events_as_pages_and_as_a_stream(api, sandbox):
    accepted = submit(sandbox, shelving()[0])
    path = f"/v1/operations/{accepted['operation_id']}/events"
    streamed = all_events(api, path)
    assert sandbox.state == shelved_state()
    assert [(event.id, event.type) for event in streamed] == list(zip("123", GOOD_RUN, strict=True))

    paged = list(api.items(path, limit=2))
    assert paged == [event.data for event in streamed]
    for sequence, event in enumerate(paged, 1):
        assert set(event) == keys("operation_id sequence event_type event created_at")
        assert (event["operation_id"], event["sequence"]) == (accepted["operation_id"], sequence)
    assert [all_events(api, path, after) for after in "13"] == [streamed[1:], []]

    wrong = sandbox.try_action("pause")
    assert all_events(api, f"/v1/operations/{wrong['id']}/events")[-1].type == "operation.failed"
    api.get(path, headers={"Last-Event-ID": "x"}).error(400, "invalid_request")
    api.get(f"/v1/operations/{unknown_id('op_')}/events").error(404, "not_found")


def test_lifecycle_events_tell_one_sandbox_story_and_resume(server, api, sandbox):
    path = f"{sandbox.path}/lifecycle-events"
    with api.stream("GET", path) as whole, server.create():
        events = list(itertools.islice(whole, 3))
        sandbox.action("pause")
        events += itertools.islice(whole, 3)
        with api.stream("GET", path, headers={"Last-Event-ID": events[3].id}) as resumed:
            sandbox.delete()
            events += whole
            assert list(resumed) == events[4:]

    told = [(event.data["event"]["kind"], event.type) for event in events]
    kinds = ("create_sandbox", "pause_sandbox", "delete_sandbox")
    assert told == list(itertools.product(kinds, GOOD_RUN))
    assert {event.data["event"]["sandbox_id"] for event in events} == {sandbox.id}


def test_another_organization_inspects_nothing(sandbox, stranger):
    operation = sandbox.action("pause")
    parts = ("stats", "metrics-stream", "lifecycle-events", "record")
    paths = [f"{sandbox.path}/{part}" for part in parts]
    for path in (*paths, f"/v1/operations/{operation['id']}/events"):
        with pytest.raises(Refused) as refusal:
            stranger.stream("GET", path)
        refusal.value.response.error(404, "not_found")
    sandbox.delete()
    stranger.get(f"{sandbox.path}/record").error(404, "not_found")


def test_list_filters(server, api):
    run = new_key()

    def found(**query):
        items = api.items("/v1/sandboxes", **{"metadata.run": run, "limit": 1, **query})
        return [item["id"] for item in items]

    with (
        server.create(metadata={"run": run, "n": 1, "a b&é": "x=y&'%"}) as first,
        server.create(metadata={"run": "another", "n": 1}),
        server.create(metadata={"run": run, "n": 2, "flag": True}) as second,
    ):
        second.action("pause")
        assert found() == found(state="paused,running") == [second.id, first.id]
        assert found(state="paused") == found(**{"metadata.flag": "true"}) == [second.id]
        assert found(**{"metadata.n": 1}) == found(**{"metadata.a b&é": "x=y&'%"}) == [first.id]
        assert found(state="paused", **{"metadata.n": 1}) == found(**{"metadata.none": ""}) == []
    error = api.get("/v1/sandboxes?state=asleep").error(400, "invalid_request")
    assert error["details"]["field"] == "state"


def test_record_says_what_ran_and_what_is_left_but_no_secret(server, api):
    secrets = [new_key(), new_key(), api.token]
    with server.create(env={"KEY": secrets[0]}, resources={"disk_mib": 64}) as sandbox:
        shown = sandbox.get()
        command, stream = sandbox.start(
            "seq 30000; sleep infinity & echo $KEY >&2; exit 3",
            env={"OWN": secrets[1]},
            timeout="1h",
        )
        stream.finish()
        unstarted = sandbox.command(["true"], env={"OWN": secrets[1]})
        sandbox.start(FOREVER)[1].close()
        labelled = checkpoint(sandbox, label=new_key(), memory=False)
        checkpoint(sandbox, memory=False)
        sandbox.try_action("restore")
        alive = record(sandbox)
    gone = record(sandbox)
    api.delete(f"/v1/snapshots/{labelled}").expect(204)

    for secret in (*secrets, command.token, unstarted.token):
        assert secret not in json.dumps([alive, gone])
    for key in ("template_digest", "isolation", "effective_resources", "idle_timeout"):
        assert alive[key] == gone[key] == shown[key]
    assert run_berth("--version").stdout == f"berth {gone['version']} ({gone['revision']})\n"
    assert gone["network_policy"]["egress"]["default_action"] == "deny"

    ran, never, cut = gone["commands"]
    assert (ran["session_id"], ran["exit_code"]) == (command.id, 3)
    assert ran["stdout_sha256"] == hashlib.sha256(numbers(30000)).hexdigest()
    assert ran["stderr_sha256"] == hashlib.sha256(f"{secrets[0]}\n".encode()).hexdigest()
    assert is_about(timedelta(hours=1), ran["started_at"], ran["deadline"])
    assert (never["state"], never["started_at"]) == ("failed", None)
    assert (cut["cause"], cut["deadline"]) == ("sandbox_stopped", None)
    kinds = [each["kind"].removesuffix("_sandbox") for each in gone["operations"]]
    assert kinds == ["create", "checkpoint", "checkpoint", "restore", "delete"]

    held = ("disk", "memory", "output")
    assert [alive["retained"][key] for key in held] == [True] * 3
    assert [gone["retained"][key] for key in held] == [False] * 3
    assert len(alive["retained"]["snapshots"]) == 2
    assert [each["id"] for each in gone["retained"]["snapshots"]] == [labelled]
    assert (alive["cleanup"]["status"], gone["cleanup"]["status"]) == ("not_requested", "complete")
    assert is_about(timedelta(days=7), gone["deleted_at"], gone["retained"]["record_until"])


def test_digests_cover_output_from_before_a_sleep_and_a_restart(reconfigure):
    server = reconfigure()
    with server.create() as sandbox:
        command, stream = sandbox.start("seq 3; until [ -e go ]; do sleep 0.1; done; seq 4 9")
        with stream:
            stream.read_until_output(numbers(3))
        sandbox.action(sleep_action())
        reconfigure()
        sandbox.action("wake")
        sandbox.output(["touch", "go"])
        command.attach().finish().check()
    assert record(sandbox)["commands"][0]["stdout_sha256"] == hashlib.sha256(numbers(9)).hexdigest()


def test_record_stays_for_the_stated_time(reconfigure):
    server = reconfigure()
    with server.create() as sandbox:
        pass
    reconfigure()
    printed = run_berth("record", "--state-dir", server.state_dir, sandbox.id)
    assert json.loads(printed.stdout) == record(sandbox)
    deleted_at = moment(record(sandbox)["deleted_at"])

    reconfigure("--record-retention", "2s")
    wait_until(lambda: server.api.get(f"{sandbox.path}/record").status == 404, "the record to go")
    assert datetime.now(UTC) >= deleted_at + timedelta(seconds=2)
    assert run_berth("record", "--state-dir", server.state_dir, sandbox.id).returncode == 1

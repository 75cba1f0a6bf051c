"""/metrics and the log."""

import json
import subprocess
from collections.abc import Iterator

import pytest
from crash_support import SMALL

from harness import Client, Json, Server, new_key, runtime, wait_until
from harness.images import unpacked_program
from harness.server import NO_BOOT, run_berth

pytestmark = pytest.mark.runtime_independent


@pytest.fixture(scope="module")
def watched() -> Iterator[Server]:
    with Server(*SMALL, "--log-format", "json", "--listen", "127.0.0.1:0") as server:
        yield server


def scrape(client: Client) -> dict[str, float]:
    reply = client.get("/metrics")
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/plain")
    samples = [line.rsplit(" ", 1) for line in reply.body.decode().splitlines() if line[0] != "#"]
    assert len(dict(samples)) == len(samples)
    return {series: float(value) for series, value in samples}


def lines(server: Server, **wanted: Json) -> list[Json]:
    every = map(json.loads, server.log.split("\n")[:-1])
    return [line for line in every if wanted.items() <= line.items()]


def test_figures_move_and_promtool_accepts_them(watched):
    route = 'method="GET",route="/v1/sandboxes/{sandbox_id}"'
    running = f'berth_sandboxes{{runtime="{runtime().name}",state="running"}}'
    before = scrape(watched.api)
    with watched.create() as sandbox:
        for _ in range(3):
            sandbox.get()
        sandbox.output("true")
        sandbox.run("exit 3")
        assert sandbox.try_action("rollback", {"snapshot_name": "none"})["state"] == "failed"
        wanted = {
            f'berth_http_requests_total{{{route},status="200"}}': 3,
            f'berth_http_request_duration_seconds_bucket{{{route},le="+Inf"}}': 3,
            'berth_operations_total{action="create",outcome="succeeded"}': 1,
            'berth_operations_total{action="rollback",outcome="failed"}': 1,
            'berth_operation_duration_seconds_count{action="create"}': 1,
            'berth_commands_total{outcome="succeeded"}': 1,
            'berth_commands_total{outcome="failed"}': 1,
            "berth_command_duration_seconds_count": 2,
            running: 1,
            "berth_promised_memory_bytes": 256 << 20,
        }

        def gains() -> dict[str, float]:
            now = scrape(watched.api)
            return {name: now.get(name, 0) - before.get(name, 0) for name in wanted}

        # A request is counted just after its reply.
        wait_until(lambda: all(gain >= wanted[name] for name, gain in gains().items()), "counts")
        assert gains() == wanted
    after = scrape(watched.api)
    assert after[running] == before[running]
    assert after['berth_operation_duration_seconds_sum{action="create"}'] > 0
    for name in ("berth_http_connections", "berth_host_memory_bytes", "process_open_fds"):
        assert after[name] > 0
    assert 1 << 20 < after["process_resident_memory_bytes"] < 1 << 32
    assert after["process_start_time_seconds"] == pytest.approx(
        (watched.state_dir / "state.json").stat().st_mtime, abs=600
    )
    checked = subprocess.run(
        [unpacked_program("promtool"), "check", "metrics"],
        input=watched.api.get("/metrics").body,
        capture_output=True,
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_a_client_cannot_make_up_labels(watched):
    mark = new_key()
    watched.api.get(f"/{mark}")
    watched.api.get(f"/v1/sandboxes/{mark}")
    watched.api.request("PURGE", "/healthz")
    other = 'berth_http_requests_total{method="OTHER",route="/healthz",status="405"}'
    wait_until(lambda: other in scrape(watched.api), "the request to be counted")
    assert mark not in str(scrape(watched.api))


def test_metrics_are_for_the_managing_organization_on_every_listener(watched):
    urls = json.loads((watched.state_dir / "server.json").read_text())["urls"]
    assert len(urls) == 2
    for url in urls:
        assert scrape(Client(url, watched.api.token))["berth_draining"] == 0
        Client(url).get("/metrics").error(401, "unauthorized")
    assert scrape(watched.log_in())
    watched.new_organization().get("/metrics").error(403, "forbidden")


def test_a_request_has_a_line_without_secrets_and_a_probe_has_none(watched):
    request_id, mark = new_key(), new_key()
    me = watched.api.get("/auth/v1/me").expect(200)
    for path in ("/healthz", "/readyz", "/metrics"):
        watched.api.get(path)
    watched.api.get(f"/v1/sandboxes?metadata.a={mark}", headers={"X-Request-Id": request_id})
    (line,) = wait_until(lambda: lines(watched, request_id=request_id), "the request's line")

    assert line.pop("duration_ms") > 0 and line.pop("time").endswith("Z")
    assert line.pop("org_id") in str(me) and line.pop("user_id") in str(me)
    assert line == {
        "level": "info",
        "message": "request",
        "request_id": request_id,
        "method": "GET",
        "route": "/v1/sandboxes",
        "status": 200,
    }
    assert mark not in watched.log and watched.api.token not in watched.log
    for path in ("/healthz", "/readyz", "/metrics"):
        assert not lines(watched, route=path, status=200)


def test_a_failed_operation_is_logged_with_its_ids(watched):
    with watched.create() as sandbox:
        failed = sandbox.try_action("rollback", {"snapshot_name": 'no"such\\one'})
    (line,) = lines(watched, operation_id=failed["id"])
    assert (line["sandbox_id"], line["code"]) == (sandbox.id, "not_found")
    assert line["message"].startswith('rollback failed: no"such\\one')


def test_a_failure_to_start_is_json_too(watched):
    second = run_berth("serve", "--state-dir", watched.state_dir, "--log-format", "json")
    assert "already in use" in json.loads(second.stderr)["message"]


def test_public_metrics_and_the_log_as_text(start_server):
    server = start_server(*NO_BOOT, "--public-metrics")
    assert scrape(server.data_plane)["berth_pool_target"] == 0
    server.data_plane.get("/v1/sandboxes", headers={"X-Request-Id": "mine"})
    line = " info: request request_id=mine method=GET route=/v1/sandboxes status=401 duration_ms="
    wait_until(lambda: line in server.log, "the request's line")

import asyncio
import datetime
import socket

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    NotFoundException,
    Sandbox,
    SandboxException,
    SandboxQuery,
    SandboxState,
    Volume,
)
from support import SAVES_MEMORY, everything, new_name, new_only, on_vms, output, wait_until

SERVE = "mkdir -p w; echo served >w/index.html; cd w; exec python3 -m http.server -b ::1 8000"


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def start_site(sandbox):
    sandbox.commands.run(SERVE, background=True, timeout=0)
    sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done")
    return f"https://{sandbox.get_host(8000)}/"


def test_no_default_can_reach_another_host():
    with pytest.raises(OSError, match="unreachable"):
        socket.create_connection(("198.18.0.1", 443), 5)


def test_a_sandbox_describes_itself_until_it_is_killed(create):
    sandbox = create(metadata={"a": "b"})
    info = sandbox.get_info()
    assert (info.template_id, info.metadata, info.state) == ("base", {"a": "b"}, "running")
    assert (info.cpu_count, info.memory_mb) == (2, 1024)
    assert output(sandbox, "echo $E2B_SANDBOX $E2B_SANDBOX_ID") == f"true {sandbox.sandbox_id}"
    metric = wait_until(sandbox.get_metrics)[-1]
    assert 0 < metric.mem_used <= metric.mem_total == 1 << 30
    assert 0 < metric.disk_used < metric.disk_total
    assert sandbox.is_running() and sandbox.kill()
    assert not sandbox.is_running() and not sandbox.kill()
    with pytest.raises(NotFoundException):
        Sandbox.connect(sandbox.sandbox_id)


def test_lists_take_filters_and_come_in_pages(create):
    mark = {"a b&=%41": f"c&d=%20+é {new_name()}"}
    older, paused, newer = (create(metadata=mark) for _ in range(3))
    create(metadata=dict.fromkeys(mark, "other"))
    paused.pause()

    def ids(*states, **options):
        query = SandboxQuery(metadata=mark, state=list(states) or None)
        return [each.sandbox_id for each in everything(Sandbox.list(query, **options))]

    assert ids() == ids(limit=1) == [each.sandbox_id for each in (newer, paused, older)]
    assert ids(SandboxState.PAUSED) == [paused.sandbox_id]
    assert ids(SandboxState.RUNNING) == [newer.sandbox_id, older.sandbox_id]


def test_connect_may_extend_the_deadline_and_only_a_timeout_shortens_it(create):
    sandbox = create(timeout=1000)
    end = sandbox.get_info().end_at
    Sandbox.connect(sandbox.sandbox_id, timeout=1)
    assert sandbox.get_info().end_at == end
    Sandbox.connect(sandbox.sandbox_id, timeout=5000)
    assert seconds_left(sandbox) > 4000
    sandbox.set_timeout(500)
    assert seconds_left(sandbox) <= 500

    sandbox.pause()
    with pytest.raises(NotFoundException):
        sandbox.set_timeout(100)
    sandbox.connect(timeout=200)
    assert 100 < seconds_left(sandbox) <= 200


def test_the_timeout_kills_a_busy_sandbox_and_spares_a_paused_one(create):
    busy, paused = create(), create()
    paused.set_timeout(3)
    paused.pause()
    running = busy.commands.run("while :; do echo; sleep 0.1; done", background=True)
    busy.set_timeout(4)
    with pytest.raises(SandboxException, match="was not found"):
        running.wait()
    assert not busy.is_running()
    assert output(paused.connect(), "echo alive") == "alive"


@on_vms
def test_traffic_resumes_only_a_sandbox_that_asked_for_it(create):
    resumes = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    stays = create(lifecycle={"on_timeout": "pause"})
    urls = [start_site(each) for each in (resumes, stays)]
    for each in (resumes, stays):
        each.set_timeout(1)
        wait_until(lambda each=each: each.get_info().state == "paused")
    assert httpx.get(urls[0], timeout=120).text == "served\n"
    assert seconds_left(resumes) > 250
    assert httpx.get(urls[1]).status_code == 502 and not stays.is_running()
    stays.connect()
    assert httpx.get(urls[1], timeout=120).text == "served\n"


def test_a_private_sandboxs_ports_need_its_own_token(create):
    private, other = create(network={"allow_public_traffic": False}), create()
    url = start_site(private)

    def status(token):
        return httpx.get(url, headers={"e2b-traffic-access-token": token}).status_code

    assert httpx.get(url).status_code == status(other.traffic_access_token) == 403
    assert status(private.traffic_access_token) == 200
    closed = httpx.get(f"https://{other.get_host(8000)}/")
    assert closed.status_code == 502 and "port is not open" in closed.json()["message"]


@on_vms
def test_a_snapshot_outlives_its_sandbox(create):
    source, name = create(envs={"KEPT": "1"}), new_name()
    source.files.write("a", "first")
    sleeper = source.commands.run("sleep 900", background=True, timeout=0)
    plain, named = source.create_snapshot(), source.create_snapshot(name=name)
    listed = everything(Sandbox.list_snapshots(sandbox_id=source.sandbox_id, limit=1))
    assert [each.snapshot_id for each in listed] == [f"{name}:default", plain.snapshot_id]
    source.kill()
    copy = create(name)
    assert output(copy, "cat a; echo $KEPT") == "first1"
    assert [each.pid for each in copy.commands.list()] == [sleeper.pid] * SAVES_MEMORY
    assert all(Sandbox.delete_snapshot(each.snapshot_id) for each in (plain, named))
    assert not Sandbox.delete_snapshot(named.snapshot_id)


@new_only
def test_forks_and_a_pause_without_memory(create):
    parent = create(cpu_count=1, memory_mb=256)
    parent.files.write("a", "parent")
    children = parent.fork(timeout=100, count=2)
    children[0].files.write("a", "child")
    assert [each.files.read("a") for each in children] == ["child", "parent"]
    assert seconds_left(children[1]) <= 100 and children[1].get_info().memory_mb == 256
    assert all(each.kill() for each in children)

    for keeps in (True, False):
        parent.commands.run("sleep 900", background=True)
        parent.pause(keep_memory=keeps)
        parent.connect(on_resume="reboot" if keeps else "restore")
        assert (parent.commands.list(), parent.files.read("a")) == ([], "parent")


@new_only
def test_a_paused_sandbox_goes_after_its_retention(create):
    sandbox = create()
    sandbox.set_paused_retention(1)
    sandbox.pause()
    query = SandboxQuery(state=[SandboxState.PAUSED])
    wait_until(
        lambda: sandbox.sandbox_id not in [s.sandbox_id for s in everything(Sandbox.list(query))]
    )


def test_what_is_absent_says_so(create):
    with pytest.raises(Exception, match="Berth does not have volumes"):
        Volume.create("a")
    with pytest.raises(SandboxException, match="Berth does not have volumes"):
        create(volume_mounts={"/mnt": "a"})
    with pytest.raises(SandboxException, match="Berth does not have the MCP gateway"):
        create(mcp={"search": {}})
    with pytest.raises(SandboxException, match="no template named nothing"):
        create("nothing")
    with pytest.raises(AuthenticationException):
        create(api_key="e2b_" + "0" * 64)


def test_the_asynchronous_client_works_too():
    async def use():
        sandbox = await AsyncSandbox.create()
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("~", events.put_nowait)
        await sandbox.files.write("a", "text")
        assert (await events.get()).name == "a"
        await watch.stop()
        again = await AsyncSandbox.connect(sandbox.sandbox_id)
        assert (await again.commands.run("cat a")).stdout == "text"
        assert await sandbox.kill()

    asyncio.run(use())

"""`berth mcp`: each tool's effect is checked through the native API."""

import base64
import json
import re
import signal
import socket
from urllib.parse import quote

import pytest
from contract import numbers, unknown_id
from egress_support import GOOD, OTHER, policy
from everyday_support import Berth, client_logic
from mcp_support import open_mcp, texts
from template_support import base_image, load

from harness import Client, new_key, scaled, wait_until

SEED = ("--template", "seed")
BUDGET = 2000
LEFT_OUT = re.compile(r"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n")
META = "io.modelcontextprotocol/"


@pytest.fixture(scope="module")
def mcp(e2b_server):
    with open_mcp(e2b_server.variables, *SEED, "--max-output", str(BUDGET)) as peer:
        yield peer


@pytest.fixture(scope="module")
def box(e2b_server, mcp):
    return e2b_server.sandbox(mcp.create())


def exists(sandbox) -> bool:
    return sandbox.api.get(sandbox.path).status == 200


def content_of(sandbox, path) -> bytes:
    reply = sandbox.api.get(f"{sandbox.path}/files/content?path={quote(path)}")
    assert reply.status == 200, reply
    return reply.body


def processes(sandbox):
    return list(sandbox.api.items(f"{sandbox.path}/processes"))


def is_refused(port) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@client_logic
def test_the_sdk_calls_every_tool(e2b_server):
    flags = ("--vcpu", "1", "--disk-mib", "500", "-l", "team=a", "-e", "FROM_FLAG=1")
    with open_mcp(e2b_server.variables, *flags, sdk="auto") as sdk:
        assert sdk.opening["version"] == "2026-07-28"
        assert "no network access" in sdk.opening["instructions"]
        box = e2b_server.sandbox(sdk.create())
        at, view = {"sandbox_id": box.id}, box.get()
        assert view["template"].startswith("code-interpreter-v1")
        assert view["resources"] == {"vcpu": 1, "memory_mib": None, "disk_mib": 500}
        assert view["metadata"] == {"team": "a", "created_by": "berth-mcp"}

        script = "[[ -n $A ]] && echo $A$FROM_FLAG $PWD | tee made; echo oh >&2"
        ran = sdk.ok("run_command", **at, command=script, cwd="/tmp", env={"A": "a"})
        assert ran == ["exit code 0\n[stdout]\na1 /tmp\n[stderr]\noh\n"]
        assert content_of(box, "/tmp/made") == b"a1 /tmp\n"

        sdk.ok("write_file", **at, path="/tmp/w/d/é.txt", content="one\n")
        sdk.ok(
            "write_file",
            **at,
            path="/tmp/w/d/é.txt",
            content="AP8=",
            encoding="base64",
            append=True,
        )
        assert content_of(box, "/tmp/w/d/é.txt") == b"one\n\0\xff"
        box.output("echo native > /tmp/w/n; ln -s n /tmp/w/link")
        assert sdk.ok("read_file", **at, path="/tmp/w/n") == ["native\n"]
        assert sdk.ok("list_files", **at, path="/tmp/w", depth=2)[0].splitlines() == [
            "/tmp/w/d/",
            "/tmp/w/d/é.txt (6 bytes)",
            "/tmp/w/link -> n",
            "/tmp/w/n (7 bytes)",
        ]

        sdk.ok("run_code", **at, code="n = 6; import matplotlib.pyplot as plt")
        code = "plt.plot([1, n]); plt.savefig('/tmp/w/a.png'); print('drawn'); n * 7"
        result = sdk.call("run_code", **at, code=code)
        *_, image = (block for block in result["content"] if block["type"] == "image")
        assert image["mimeType"] == "image/png"
        assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
        assert "drawn\n42\n" in texts(result)[0]
        (image,) = sdk.call("read_file", **at, path="/tmp/w/a.png")["content"]
        assert base64.b64decode(image["data"]) == content_of(box, "/tmp/w/a.png")
        sdk.ok("run_code", **at, code="echo $B > /tmp/w/b", language="bash", env={"B": "b"})
        assert content_of(box, "/tmp/w/b") == b"b\n"
        assert "ZeroDivisionError" in sdk.fails("run_code", **at, code="1 / 0")
        endless = {"code": "while True: pass", "timeout_seconds": 1}
        assert "raise timeout_seconds" in sdk.fails("run_code", **at, **endless)

        sdk.ok(
            "run_command", **at, command="cd /tmp/w; python3 -m http.server 8000 > /tmp/log 2>&1 &"
        )
        wait_until(lambda: box.run("curl -s localhost:8000").exit_code == 0, "the web server")
        exposed = sdk.json("expose_port", **at, port=8000)
        assert Client(exposed["url"]).get("/n").body == b"native\n"
        assert sdk.json("expose_port", **at, port=8000) == exposed

        saved = {"snapshot_id": sdk.json("snapshot_sandbox", **at)["snapshot_id"]}
        snapshot = f"/v1/snapshots/{saved['snapshot_id']}"
        assert box.api.get(snapshot).expect(200)["sandbox_id"] == box.id
        box.output("echo later > /tmp/w/n")
        forks = list(
            map(e2b_server.sandbox, sdk.json("fork_sandbox", **at, count=2)["sandbox_ids"])
        )
        assert [content_of(fork, "/tmp/w/n") for fork in forks] == [b"later\n"] * 2
        assert [fork.get()["parent_id"] for fork in forks] == [box.id] * 2
        clone = e2b_server.sandbox(sdk.create(**saved))
        sdk.ok("restore_snapshot", **saved)
        assert content_of(box, "/tmp/w/n") == content_of(clone, "/tmp/w/n") == b"native\n"

        listed = sdk.json("list_sandboxes")["sandboxes"]
        assert [each["sandbox_id"] for each in listed] == [one.id for one in (box, *forks, clone)]
        assert listed[0] == {
            **at,
            "state": "running",
            "snapshots": [saved["snapshot_id"]],
            "ports": [{"port": 8000, "local_port": exposed["local_port"]}],
        }
        sdk.ok("delete_snapshot", **saved)
        box.api.get(snapshot).error(404, "not_found")
        sdk.ok("delete_sandbox", **at)
        assert not exists(box) and exists(clone)
        wait_until(lambda: is_refused(exposed["local_port"]), "the forward to end")

        assert sdk.called == set(sdk.opening["tools"])
        hints = {name: tool["annotations"] for name, tool in sdk.opening["tools"].items()}
        readers = {name for name in hints if hints[name]["readOnlyHint"]}
        assert readers == {"list_sandboxes", "list_files", "read_file"}
    wait_until(lambda: not any(map(exists, (*forks, clone))), "the session's sandboxes to go")


@client_logic
def test_the_sdk_with_a_handshake_on_a_state_directory(e2b_server):
    with open_mcp({}, *SEED, "--state-dir", str(e2b_server.state_dir), sdk="legacy") as sdk:
        assert sdk.opening["version"] == "2025-11-25"
        made = sdk.create()
        assert e2b_server.sandbox(made).state == "running"
        assert "run_command" in sdk.fails("run_code", sandbox_id=made, code="1")


@pytest.mark.needs("saved_memory")
def test_a_fork_and_a_snapshot_of_a_vm_have_its_processes(server):
    with open_mcp(server.variables, *SEED) as mcp:
        at = {"sandbox_id": mcp.create()}
        mcp.ok("run_command", **at, command="sleep infinity > /dev/null & echo $! > /tmp/pid")
        (fork,) = mcp.json("fork_sandbox", **at)["sandbox_ids"]
        clone = mcp.create(snapshot_id=mcp.json("snapshot_sandbox", **at)["snapshot_id"])
        for each in (fork, clone):
            assert server.sandbox(each).output("cat /proc/$(cat /tmp/pid)/comm") == "sleep"


@client_logic
def test_long_output_keeps_both_ends_and_counts_the_rest(mcp, box):
    (text,) = mcp.ok("run_command", sandbox_id=box.id, command="seq 300000; echo warned >&2")
    shown, errors = text.removeprefix("exit code 0\n[stdout]\n").split("[stderr]\n")
    head, count, tail = LEFT_OUT.split(shown)
    whole = numbers(300000).decode()
    assert errors == "warned\n" and whole.startswith(head) and whole.endswith(tail)
    assert BUDGET - 10 < len(head + tail + errors) <= BUDGET
    assert len(head + tail) + int(count) == len(whole)

    (text,) = mcp.ok("run_command", sandbox_id=box.id, command=r"printf 'é\0\377\033'")
    assert text.endswith(r"é\x00\xff\x1b")
    noise = "head -c 99999 /dev/urandom | tee /dev/stderr"
    assert len(mcp.ok("run_command", sandbox_id=box.id, command=noise)[0].encode()) < BUDGET + 150


def all_parts(mcp, tool, **arguments):
    parts, offset = [], 0
    while True:
        part, *notes = mcp.ok(tool, **arguments, offset=offset)
        assert len(part.encode()) <= BUDGET
        parts.append(part)
        if not notes:
            return parts
        offset = int(re.search(r"offset=(\d+)", notes[-1])[1])


@client_logic
def test_files_and_directories_come_in_parts(mcp, box):
    text, at = "añ€😀\r\n" * 700, {"sandbox_id": box.id}
    mcp.ok("write_file", **at, path="text", content=text)
    assert "".join(all_parts(mcp, "read_file", **at, path="text")) == text
    assert mcp.ok("read_file", **at, path="text", offset=1, length=3) == [
        "ñ€",
        "[Bytes 1 to 6 of 8400. For more, call read_file with offset=6.]",
    ]
    assert "ends before" in mcp.ok("read_file", **at, path="text", offset=8400)[0]

    mcp.ok("write_file", **at, path="large", content="x" * 9_000_000)
    assert box.output("wc -c < large") == "9000000"

    mcp.ok("write_file", **at, path="data", content="\0")
    box.output(r"head -c 5000 /dev/urandom >> data; printf 'caf\351' > latin; : > empty")
    assert "base64" in mcp.fails("read_file", **at, path="data")
    parts = all_parts(mcp, "read_file", **at, path="data", encoding="base64")
    assert b"".join(map(base64.b64decode, parts)) == content_of(box, "data")
    assert mcp.ok("read_file", **at, path="latin")[0] == r"caf\xe9"
    assert mcp.ok("read_file", **at, path="empty") == ["[The file is empty.]"]
    box.output(r"{ printf 'GIF89a'; head -c 4M /dev/zero; } > big.gif")
    assert "scale it down" in mcp.fails("read_file", **at, path="big.gif")

    box.output("mkdir /tmp/many; cd /tmp/many; touch $(seq 100 399) 'x\ny'")
    lines = "".join(all_parts(mcp, "list_files", **at, path="/tmp/many")).splitlines()
    assert lines == [f"/tmp/many/{name} (0 bytes)" for name in (*range(100, 400), r"x\x0ay")]


@client_logic
@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("run_command", {"command": "echo no; exit 3"}, "exit code 3\n[stdout]\nno"),
        ("run_command", {"command": "sleep 999", "timeout_seconds": 1.0}, "raise timeout_seconds"),
        ("run_command", {"command": "true", "cwd": "/nowhere"}, "list_files"),
        ("run_command", {}, "command is missing"),
        ("run_command", {"command": ["ls"]}, '"type":"string"'),
        ("run_command", {"command": "a\0b"}, "NUL"),
        ("run_command", {"command": "#" * 300000}, "262144"),
        ("run_command", {"command": "true", "timeout_seconds": 1e30}, '"maximum":86400'),
        ("run_command", {"command": "true", "env": {"A": 1}}, "env does not fit"),
        ("run_command", {"cmd": "true"}, "it takes sandbox_id, command"),
        ("run_code", {"code": "1", "language": "r"}, '"python"'),
        ("read_file", {"path": "/nowhere"}, "list_files"),
        ("read_file", {"path": "a", "offset": -1}, '"minimum":0'),
        ("write_file", {"path": "a", "content": "?", "encoding": "base64"}, "not base64"),
        ("expose_port", {"port": 0}, '"minimum":1'),
        ("fork_sandbox", {"count": 8}, "delete_sandbox"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_a_failure_tells_what_to_do(mcp, box, tool, arguments, words):
    assert words in mcp.fails(tool, sandbox_id=box.id, **arguments)


@client_logic
def test_what_others_have_made_is_out_of_reach(e2b_server, mcp, box):
    (child,) = box.action("fork", {"memory": False})["result"]["results"]
    snapshot = box.action("checkpoint", {"memory": False})["result"]["snapshot_id"]
    tools = mcp.request("tools/list")["result"]["tools"]
    filler = {"command": "true", "code": "1", "path": "a", "content": "", "port": 80}
    with e2b_server.sandbox(child["sandbox_id"]) as foreign:
        for sandbox_id in (foreign.id, unknown_id("sbx_"), f"{box.id}/../{foreign.id}"):
            given = {**filler, "sandbox_id": sandbox_id, "snapshot_id": snapshot}
            for tool in tools:
                if required := tool["inputSchema"]["required"]:
                    refusal = mcp.fails(tool["name"], **{name: given[name] for name in required})
                    assert "this session has no" in refusal
        assert "this session has no" in mcp.fails("create_sandbox", snapshot_id=snapshot)
        assert foreign.id not in mcp.ok("list_sandboxes")[0]
        assert foreign.state == "running"


@client_logic
def test_only_the_flags_open_the_network(start_server, internet, tmp_path):
    profiles = tmp_path / "profiles.json"
    everyones = {"default": True, "allow": [{"domain": OTHER}]}
    profiles.write_text(json.dumps({"base": everyones, "tools": {"allow": [{"domain": GOOD}]}}))
    flags = ("--pool", "0", "--default-egress", "public", "--egress-profiles", str(profiles))
    server = start_server(*flags, *internet.flags)
    opened = load(server.api, base_image(), defaults={"network_policy": policy(GOOD, OTHER)})

    def reached(sandbox_id):
        fetch = "{{ curl -sf http://{0}/ || wget -qO- http://{0}/; }}".format
        run = server.sandbox(sandbox_id).run
        return [name for name in (GOOD, OTHER) if run(fetch(name)).stdout == b"served"]

    for template in ("seed", opened.succeed().tag):
        assert reached(server.create(template=template).id) == [GOOD, OTHER]
        with open_mcp(server.variables, "--template", template) as mcp:
            assert reached(mcp.create()) == []
            assert "no argument" in mcp.fails("create_sandbox", network_policy=policy(GOOD))

    for flags in (("--allow", GOOD), ("--egress-profile", "tools")):
        with open_mcp(server.variables, *SEED, *flags) as mcp:
            at = {"sandbox_id": mcp.create()}
            (fork,) = mcp.json("fork_sandbox", **at)["sandbox_ids"]
            clone = mcp.create(snapshot_id=mcp.json("snapshot_sandbox", **at)["snapshot_id"])
            assert [reached(each) for each in (*at.values(), fork, clone)] == [[GOOD]] * 3

    Berth(server.variables).ok("secret", "set", "key", stdin=b"Bearer s3cret")
    with open_mcp(server.variables, *SEED, "--inject", f"key@{GOOD}") as mcp:
        at = {"sandbox_id": mcp.create()}
        assert "s3cret" not in mcp.ok("run_command", **at, command=f"curl https://{GOOD}/; env")[0]
        assert internet.site.requests[-1].headers["Authorization"] == "Bearer s3cret"
        denied = {**at, "command": f"curl http://{OTHER}/"}
        wait_until(lambda: f"denied to: {OTHER}" in mcp.fails("run_command", **denied), "the hint")


@client_logic
def test_the_cap_holds_against_calls_at_once_and_frees_what_has_gone(e2b_server):
    with open_mcp(e2b_server.variables, *SEED, "--max-sandboxes", "2") as mcp:
        results = [mcp.read()["result"] for _ in [mcp.start("create_sandbox") for _ in range(6)]]
        made = [json.loads(texts(each)[0])["sandbox_id"] for each in results if not each["isError"]]
        assert len(made) == 2
        assert "2 sandboxes at once" in mcp.fails("fork_sandbox", sandbox_id=made[0])
        e2b_server.sandbox(made[0]).delete()
        last = e2b_server.sandbox(mcp.create())
        last.action("pause")
        assert "not running" in mcp.fails("run_command", sandbox_id=last.id, command="true")
        last.delete()
        assert "create_sandbox" in mcp.fails("list_files", sandbox_id=last.id)


@client_logic
def test_snapshots_and_ports_have_limits(e2b_server):
    with open_mcp(e2b_server.variables, *SEED) as mcp:
        box = e2b_server.sandbox(mcp.create())
        for _ in range(16):
            mcp.ok("snapshot_sandbox", sandbox_id=box.id)
        assert "delete_snapshot" in mcp.fails("snapshot_sandbox", sandbox_id=box.id)
        assert len(list(box.api.items(f"{box.path}/snapshots"))) == 16
        ports = [mcp.json("expose_port", sandbox_id=box.id, port=1 + i) for i in range(8)]
        assert "8 exposed ports" in mcp.fails("expose_port", sandbox_id=box.id, port=9)
    assert all(is_refused(each["local_port"]) for each in ports)


@client_logic
def test_ping_progress_and_cancel_while_a_command_runs(mcp, box):
    arguments = {
        "sandbox_id": box.id,
        "command": "trap '' TERM INT; sleep 999",
        "timeout_seconds": 999,
    }
    call = {"name": "run_command", "arguments": arguments}
    key = mcp.send("tools/call", **call)
    (process,) = wait_until(lambda: processes(box), "the command")
    assert mcp.request("ping")["result"] == {}
    mcp.ok("run_command", sandbox_id=box.id, command="true")
    mcp.write({"jsonrpc": "2.0", "id": key, "method": "tools/call", "params": call})
    assert mcp.read()["error"]["code"] == -32600
    mcp.cancel(key)
    wait_until(lambda: not processes(box), "the command to be killed")
    assert box.api.get(f"{box.path}/processes/{process['process_id']}").expect(200)["signal"] == 9
    assert mcp.request("ping")["result"] == {}

    key = mcp.send("tools/call", **call, _meta={"progressToken": 7})
    others = [mcp.start("run_command", **arguments) for _ in range(32)]
    heard = {}
    while len(heard) < 2:
        message = mcp.read()
        heard[message.get("id") or message["method"]] = message
    assert heard["notifications/progress"]["params"]["progressToken"] == 7
    assert "too many calls" in texts(heard[others[-1]]["result"])[0]
    for each in (key, *others):
        mcp.cancel(each)
    wait_until(lambda: not processes(box), "all to be killed")
    last = mcp.send("ping")
    while (message := mcp.read()).get("id") != last:
        assert message["method"] == "notifications/progress"


@client_logic
def test_a_cancel_interrupts_code(e2b_server):
    with open_mcp(e2b_server.variables) as mcp:
        box = e2b_server.sandbox(mcp.create())
        code = "k = 5; open('/tmp/up', 'w').close()\nwhile True: pass"
        key = mcp.start("run_code", sandbox_id=box.id, code=code, timeout_seconds=9999)
        wait_until(lambda: box.run("test -e /tmp/up").exit_code == 0, "the code")
        mcp.cancel(key)
        assert mcp.ok("run_code", sandbox_id=box.id, code="k") == ["5\n"]


@client_logic
@pytest.mark.parametrize("ending", ["input", "signal", "keep"])
def test_the_end_of_a_session(e2b_server, ending):
    mark = new_key()
    flags = ("-l", f"mark={mark}", *(["--keep"] if ending == "keep" else []))
    with (
        open_mcp(e2b_server.variables, *SEED, *flags) as mcp,
        e2b_server.sandbox(mcp.create()) as box,
    ):
        mcp.start("run_command", sandbox_id=box.id, command="sleep 999", timeout_seconds=999)
        wait_until(lambda: processes(box), "the command")
        if ending != "keep":
            mcp.start("create_sandbox")
            mcp.start("fork_sandbox", sandbox_id=box.id)
            mcp.send("ping")
            mcp.read()
        if ending == "signal":
            mcp.process.terminate()
        assert mcp.close() == (-signal.SIGTERM if ending == "signal" else 0)
        left = list(box.api.items("/v1/sandboxes", **{"metadata.mark": mark}))
        if ending == "keep":
            assert [(each["id"], each["idle_action"]) for each in left] == [(box.id, "pause")]
            wait_until(lambda: not processes(box), "the command to be killed")
        else:
            assert left == []


@client_logic
def test_sandboxes_are_renewed_and_expire_after_a_kill(e2b_server):
    with (
        open_mcp(e2b_server.variables, *SEED, "--idle-timeout", f"{scaled(20):.0f}s") as living,
        open_mcp(e2b_server.variables, *SEED, "--idle-timeout", "2s") as killed,
    ):
        renewed, left = (e2b_server.sandbox(each.create()) for each in (living, killed))
        killed.process.kill()
        first = renewed.get()["expires_at"]
        wait_until(lambda: renewed.get()["expires_at"] > first, "a renewal")
        wait_until(lambda: not exists(left), "the expiry")


@pytest.fixture(scope="module")
def serverless(tmp_path_factory):
    with open_mcp({}, "--state-dir", str(tmp_path_factory.mktemp("none") / "state")) as peer:
        yield peer


@pytest.mark.runtime_independent
def test_without_a_server_or_with_bad_flags(serverless, tmp_path):
    assert "berth serve" in serverless.fails("create_sandbox")
    missing = tmp_path / "policy.json"
    assert "policy.json" in Berth({}).fails("mcp", "--network-policy", missing, status=2)
    assert "whole seconds" in Berth({}).fails("mcp", "--idle-timeout", "1.5s", status=2)


@pytest.mark.runtime_independent
def test_versions(serverless):
    for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "1999-01-01"):
        opened = serverless.request("initialize", protocolVersion=version, capabilities={})
        assert opened["result"]["protocolVersion"] == version.replace("1999-01-01", "2025-11-25")
    meta = {f"{META}protocolVersion": "2099-01-01", f"{META}clientCapabilities": {}}
    error = serverless.request("server/discover", _meta=meta)["error"]
    assert error["code"] == -32022
    assert error["data"] == {"supported": ["2026-07-28"], "requested": "2099-01-01"}


def rpc(**members):
    return {"jsonrpc": "2.0", "id": 1, **members}


@pytest.mark.runtime_independent
def test_malformed_messages(serverless):
    cases = [
        (b'{"jsonrpc": "2.0", "id": 1', -32700, None),
        (b'"\xff"', -32700, None),
        (b"[" * 100000, -32700, None),
        (b"x" * (17 << 20), -32600, None),
        (5, -32600, None),
        ([rpc(method="ping")], -32600, None),
        (rpc(), -32600, 1),
        (rpc(method="ping", jsonrpc="1.0"), -32600, 1),
        (rpc(method="ping\0"), -32600, 1),
        (rpc(method="ping", id=None), -32600, None),
        (rpc(method="ping", id="i" * 2000), -32600, None),
        (rpc(method="resources/list"), -32601, 1),
        (rpc(method="ping", params=[]), -32602, 1),
        (rpc(method="initialize"), -32602, 1),
        (rpc(method="tools/call"), -32602, 1),
        (rpc(method="tools/call", params={"name": "nope"}), -32602, 1),
        (rpc(method="tools/call", params={"name": "list_files", "arguments": []}), -32602, 1),
        (rpc(method="ping", params={"_meta": {f"{META}protocolVersion": 1}}), -32602, 1),
    ]
    for message, code, key in cases:
        serverless.write(message)
        reply = serverless.read()
        assert (reply["error"]["code"], reply["id"]) == (code, key), str(message)[:100]
    for unanswered in (b"\r", rpc(result={}), {"jsonrpc": "2.0", "method": "notifications/new"}):
        serverless.write(unanswered)
    serverless.cancel("unknown")
    assert serverless.request("ping")["result"] == {}

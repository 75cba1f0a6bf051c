"""Creating, naming, listing, changing and deleting sandboxes from the command line."""

import json
import os
import re

import pytest
from everyday_support import Berth, client_logic

from harness import berth_binary, can


@pytest.fixture(scope="module")
def berth(server):
    """In an organization of its own, so that its lists hold nothing else."""
    berth = Berth(server.variables | {"SPACE_API_TOKEN": server.new_organization().token})
    yield berth
    berth.ok("rm", "--filter", "template=seed")
    assert berth.ok("ls", "-aq") == ""


@pytest.fixture(scope="module")
def web(berth):
    return berth.ok("create", "--name", "web", "-l", "team=blue", "-eGREETING=hi", "--disk-mib=200")


@pytest.fixture(scope="module")
def odd(berth):
    name = "日本\x1b[2J\x9b\n$(id)"
    return json.loads(berth.ok("create", "--name", name, "--label", "team=red", "--json"))


def state_of(berth, name):
    return json.loads(berth.ok("inspect", name))[0]["state"]


def test_create_passes_its_options_on(berth, web):
    (view,) = json.loads(berth.ok("inspect", "web"))
    assert (view["id"], view["state"], view["metadata"]) == (web, "running", {"team": "blue"})
    assert view["resources"]["disk_mib"] == 200
    assert berth.ok("exec", "web", "printenv", "GREETING") == "hi"
    assert f'"web" is taken by {web[-12:]}' in berth.fails("create", "--name", "web")


@client_logic
def test_a_failed_create_leaves_nothing(berth):
    assert "weed" in berth.fails("create", "--name", "failed", "--template", "weed")
    assert berth.ok("ls", "-aq", "-f", "name=failed") == ""


def test_names_and_prefixes_are_ids(berth, web, odd):
    for typed in (web, web[4:], web[4:].upper(), web[:30], web[4:30], web[-12:], web[-12:-4]):
        assert json.loads(berth.ok("inspect", typed))[0]["id"] == web
    assert json.loads(berth.ok("record", "web")) == json.loads(berth.ok("record", web))

    shared = os.path.commonprefix([web, odd["id"]])  # noqa: RUF071 - of ids, not paths
    complaint = berth.fails("rm", shared)
    assert "is ambiguous" in complaint
    assert web[-12:] in complaint
    assert odd["id"][-12:] in complaint
    assert "4 digits or more" in berth.fails("rm", web[-12:-9])
    assert "did you mean web?" in berth.fails("rm", "wep")
    for nothing in ("", "sbx_", "../x"):
        assert "there is no sandbox" in berth.fails("rm", nothing)
    assert berth.ok("rm", "-f", "wep") == ""

    partly = berth("inspect", "wep", "web")
    assert (partly.returncode, len(json.loads(partly.stdout))) == (1, 1)


def test_ls_shows_names_as_text(berth, web, odd):
    heading, newest, oldest = berth.ok("ls").split("\n")
    assert heading.split() == "ID STATE TEMPLATE RUNTIME VCPU MEMORY CREATED NAME".split()  # noqa: SIM905
    assert re.fullmatch(rf"{web[-12:]} +running +seed:latest .* (ago|now) +web", oldest)
    assert newest[heading.index("NAME") :] == r"日本\x1b[2J\xc2\x9b\x0a$(id)"
    listed = berth.ok("ls", "--json")
    assert not re.search("[\x1b\x9b]", listed)
    assert [each["name"] for each in json.loads(listed)] == [odd["name"], "web"]


def test_filters(berth, web, odd):
    def listed(*filters):
        return berth.ok("ls", "-q", *(f"-f{each}" for each in filters)).split()

    both = [odd["id"][-12:], web[-12:]]
    assert listed("label=team") == listed("state=paused", "status=running") == both
    assert listed("label=team=blue") == listed("name=web", "template=seed") == both[1:]
    assert listed(f"runtime={odd['isolation']['runtime']}") == both
    assert listed("label=team=blue", "label=team=red") == listed("template=see") == []


def test_states(berth, web):
    assert berth.ok("pause", "web") == "web"
    assert state_of(berth, "web") == "paused"
    assert "`berth wake` makes it run" in berth.fails("exec", "web", "true", status=125)
    if can("saved_memory"):
        assert json.loads(berth.ok("suspend", "--json", "web"))[0]["state"] == "suspended"
    else:
        assert "pause or stop it instead" in berth.fails("suspend", "web")
    partly = berth("wake", "wep", "web")
    assert (partly.returncode, partly.stdout) == (1, b"web\n")

    berth.ok("stop", "web")
    assert web[-12:] not in berth.ok("ls")
    assert web[-12:] in berth.ok("ls", "-a")
    assert berth.ok("ls", "-qf", "state=stopped") == web[-12:]
    assert b"a stopped sandbox has no memory" in berth("snapshot", "web").stderr
    berth.ok("start", "web")
    berth.ok("pause", "web")
    berth.ok("start", "web")
    assert state_of(berth, "web") == "running"


def test_snapshot_rollback_and_fork(berth, web):
    berth.ok("exec", "web", "sh", "-c", "echo before >file")
    taken = berth("snapshot", "web", "clean", "--json")
    snapshot = json.loads(taken.stdout)
    assert snapshot["snapshot_type"] == ("full" if can("saved_memory") else "disk")
    assert (b"as with --disk-only" in taken.stderr) != can("saved_memory")
    assert re.search(rf"{snapshot['id'][-12:]} +{web[-12:]} .* clean", berth.ok("snapshots", "web"))

    berth.ok("exec", "web", "sh", "-c", "echo after >file")
    assert "did you mean clean?" in berth.fails("rollback", "web", "claen")
    berth.ok("rollback", "web", "clean")
    children = berth.ok("fork", "-n2", "-l", "copy=yes", "web").split()
    children += [berth.ok("create", "--snapshot", snapshot["id"][-12:], "-l", "copy=yes")]
    assert [berth.ok("exec", each, "cat", "file") for each in ("web", *children)] == ["before"] * 4

    assert sorted(berth.ok("rm", "--filter", "label=copy").split()) == sorted(children)
    assert json.loads(berth.ok("rm", "--snapshot", "--json", "clean")) == [snapshot["id"]]
    assert snapshot["id"][-12:] not in berth.ok("snapshots", "-q")


@client_logic
def test_logs(berth, odd):
    name = odd["id"]
    berth.ok("exec", name, "sh", "-c", "echo first; echo complaint >&2; mkfifo gate")
    command = berth.ok("exec", "-d", name, "sh", "-c", "echo waiting; cat gate; exit 3")
    with berth.start("logs", "-f", name) as logs:
        assert [logs.stdout.readline() for _ in range(2)] == [b"first\n", b"waiting\n"]
        assert berth.ok("logs", name, command[-12:]) == "waiting"
        berth.ok("exec", name, "echo", "meanwhile")
        assert logs.stdout.readline() == b"meanwhile\n"
        berth.ok("exec", name, "sh", "-c", "echo last >gate")
        assert logs.communicate() == (b"last\n", b"complaint\n")
        assert logs.returncode == 0
    assert berth.ok("logs", name).split() == ["first", "waiting", "last", "meanwhile"]


@pytest.mark.runtime_independent
def test_completion_in_bash(berth, web, odd, tmp_path):
    (tmp_path / "some file").touch()
    start_up = tmp_path / "bashrc"
    start_up.write_text(
        f"PATH=$BIN:$PATH; PS1='ready> '; HISTFILE=; cd {tmp_path}\n"
        "source <(berth completion bash)\n"
        'bind -x \'"\\C-t": echo "<$READLINE_LINE>"; READLINE_LINE=\'\n'
    )
    bash = ["env", f"BIN={berth_binary().parent}", "bash", "--rcfile", start_up]
    with berth.on_terminal(program=bash) as terminal:
        for typed, completed in {
            "berth rollb": "berth rollback ",
            "berth runtime ins": "berth runtime install ",
            "berth run --inp": "berth run --input ",
            "berth create --runtime con": "berth create --runtime container ",
            "berth exec -u root w": "berth exec -u root web ",
            "berth exec web ls --ti": "berth exec web ls --ti",
            f"berth rm web {odd['id'][-12:-4]}": f"berth rm web {odd['id'][-12:]} ",
            "berth cp som": "berth cp some\\ file ",
            "berth cp x w": "berth cp x web:",
        }.items():
            terminal.expect("ready> ")
            terminal.type(f"{typed}\t\x14")
            terminal.expect(f"<{completed}>")
    assert berth.ok("completion", "--line", "rm", "") == "web"

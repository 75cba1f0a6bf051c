"""The console's sandboxes and templates, in a real browser."""

import re
from collections.abc import Iterator

import pytest
from console_support import MARKUP, Console, container_server, open_browser
from egress_support import GOOD, SERVED, UNLISTED, UNRESOLVED, Internet, curl
from playwright.sync_api import Browser, expect
from template_support import base_image, load

from harness import Server, wait_until

pytestmark = pytest.mark.runtime_independent

# A page that shows a sandbox may ask for it once more while it is being deleted.
DELETED = r"status of (404|409).*/v1/sandboxes/sbx_"
# Or for its stats while it is between two states.
CHANGING = r"status of (409|503).*/stats"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with open_browser() as shared:
        yield shared


@pytest.fixture(scope="module")
def own(shared_internet: Internet) -> Iterator[Server]:
    with container_server(*shared_internet.flags) as shared:
        yield shared


@pytest.fixture
def console(browser: Browser, own: Server) -> Iterator[Console]:
    with Console(browser, own) as tab:
        yield tab
    for left in listed(own):
        own.sandbox(left["id"]).delete()
    for left in list(own.api.items("/v1/snapshots")):
        own.api.delete(f"/v1/snapshots/{left['id']}").expect(204)


def listed(server: Server) -> list[dict]:
    return list(server.api.items("/v1/sandboxes"))


def test_from_login_to_deletion(console: Console, own: Server):
    page = console.log_in().page
    console.sees("No sandboxes yet")
    console.click("New sandbox")
    fields = {"Name": MARKUP, "Metadata": f"{MARKUP[:4]}={MARKUP}", "Environment": "WORD=kelp"}
    console.answer("Create", fields)
    expect(console.title).to_have_text(f"{MARKUP}running")
    expect(page.get_by_role("definition").filter(has_text=MARKUP)).to_be_visible()
    (created,) = listed(own)
    parent = own.sandbox(created["id"])
    assert (created["name"], created["metadata"]) == (MARKUP, {"<img": MARKUP})

    console.follow("Terminal")
    console.await_prompt()
    console.type(f"echo '{MARKUP}' $WORD | tee typed; printf '\\033[38;2;250;200;9m%s\\n' gol''d")
    expect(console.screen).to_contain_text(f"{MARKUP} kelp")
    # Both kinds of style that xterm.js writes hold, in spite of the policy.
    gold = console.screen.get_by_text("gold", exact=True)
    expect(gold).to_have_css("color", "rgb(250, 200, 9)")
    expect(gold).to_have_css("display", "inline-block")
    assert parent.output("cat typed") == f"{MARKUP} kelp"

    console.follow("Files")
    expect(console.rows("Files", "typed")).to_be_visible()
    name, content = f"{MARKUP} 100%+&#?.html", f"{MARKUP} é<script>alert(2)</script>".encode()
    console.upload(name, content)
    console.click(name)
    expect(page.get_by_role("region", name="Content")).to_have_text(content.decode())
    console.click("Close")
    assert parent.run(["cat", name]).stdout == content
    assert console.download(f"Download {name}") == content

    console.click("Fork")
    console.answer("Fork")
    (child,) = (each for each in listed(own) if each["parent_id"] == parent.id)
    assert own.sandbox(child["id"]).run(["cat", name]).stdout == content

    console.tolerate(DELETED)
    console.click("Delete")
    console.answer("Cancel")
    assert parent.state == "running"
    console.click("Delete")
    console.answer("Delete")
    expect(console.rows("Sandboxes")).to_have_text([re.compile(f"fork of sbx_.*{MARKUP[:4]}")])
    assert [each["id"] for each in listed(own)] == [child["id"]]
    assert console.context.cookies() == []


def test_keyboard_alone(console: Console, own: Server):
    page, keys = console.page, console.page.keyboard
    page.goto(console.url)
    expect(page.get_by_label("Email")).to_be_focused()
    keys.type(own.credentials["email"])
    keys.press("Tab")
    console.type(own.credentials["password"])

    console.tab_to(console.button("New sandbox"))
    keys.press("Enter")
    expect(console.dialog.get_by_label("Name")).to_be_focused()
    keys.press("Escape")
    expect(console.button("New sandbox")).to_be_focused()
    keys.press("Enter")
    expect(console.dialog.get_by_label("Name")).to_be_focused()
    console.type("typist")

    console.tab_to(page.get_by_role("link", name="Terminal"))
    keys.press("Enter")
    console.await_prompt()
    console.type("echo $((6 * 7))th")
    expect(console.screen).to_contain_text("42th")
    keys.press("Control+]")
    expect(page.get_by_role("group", name="Terminal")).to_be_focused()
    console.type("\necho back$?")
    expect(console.screen).to_contain_text("back0")
    keys.press("Control+]")

    console.tab_to(page.get_by_role("link", name="Sandboxes", exact=True))
    keys.press("Enter")
    expect(console.title).to_have_text("Sandboxes")
    sandbox = own.sandbox(listed(own)[0]["id"])
    wait_until(lambda: not list(own.api.items(f"{sandbox.path}/processes")), "the hang-up")
    keys.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()

    # The focus stays where it is while the list changes around it.
    console.tab_to(console.button("Pause typist"))
    own.create(name="newcomer")
    expect(console.rows("Sandboxes")).to_have_count(2)
    keys.press("Enter")
    expect(console.button("Wake typist")).to_be_focused()
    assert sandbox.state == "paused"


def test_filters_and_live_state(console: Console, own: Server):
    red = own.create(name="red", metadata={"team": "a", "run": 7})
    own.create(name="blue", metadata={"team": "ab"})
    page = console.log_in().page
    rows, search = console.rows("Sandboxes"), page.get_by_role("searchbox")
    expect(rows).to_have_count(2)
    for words, name in ("team=a", "red"), ("BLU", "blue"), ("seed run=7", "red"):
        search.fill(words)
        expect(rows).to_have_text([re.compile(f"^{name}")])
    search.fill("nothing")
    console.click("Clear the filters")

    red.action("stop")
    console.click("stopped 1")
    page.reload()
    expect(rows).to_have_text([re.compile("^red.*stopped")])
    console.click("Start red")
    console.sees("No sandbox matches")
    assert red.state == "running"


def test_plots_show_use_and_viewing_is_no_access(console: Console, own: Server):
    sandbox = own.create(idle_timeout="1h")
    sandbox.output("head -c 64M /dev/zero >/dev/shm/ballast; (timeout 300 yes >/dev/null 2>&1 &)")
    sandbox.output("echo looked at")
    due = sandbox.get()["expires_at"]
    page = console.log_in(f"/sandboxes/{sandbox.id}").page

    busy = page.get_by_role("img", name=re.compile(r"^CPU.*: [1-9]\d*% now"))
    expect(busy.locator("polyline").last).to_have_attribute("points", re.compile(" "))
    held = page.get_by_role("img", name=re.compile("^Memory")).get_attribute("aria-label")
    assert 64 <= float(re.search(r"([\d.]+) MiB now", held)[1]) < 1024
    console.follow("Commands")
    console.click("sh -c 'echo looked at'")
    expect(page.get_by_role("region", name="Standard output")).to_have_text("looked at")
    console.follow("Network")
    console.sees("No network events")
    assert sandbox.get()["expires_at"] == due

    console.tolerate(CHANGING)
    console.click("Pause")
    expect(console.title).to_contain_text("paused")
    for tab, purpose in ("Files", "browse its files"), ("Terminal", "use a terminal"):
        console.follow(tab)
        console.sees(purpose)
    console.await_requests(sandbox.id, 1)
    assert sandbox.state == "paused"
    console.click("Wake")
    console.await_prompt()


def test_commands_and_their_output(console: Console, own: Server):
    sandbox = own.create()
    sandbox.output("seq 200000")
    page = console.log_in(f"/sandboxes/{sandbox.id}/commands").page
    output = page.get_by_role("region", name="Standard output")

    console.click("sh -c 'seq 200000'")
    console.sees("the last 256 KiB of 1.2 MiB")
    shown = output.text_content()
    assert (len(shown), shown[-8:]) == (256 * 1024, "\n200000\n")
    assert console.download("Download Standard output").split() == [
        b"%d" % number for number in range(1, 200001)
    ]

    script = f"printf '\\033[1m%s' '{MARKUP}'; echo oh >&2; sleep 600"
    page.get_by_role("textbox", name="Command").fill(script)
    console.click("Run")
    expect(output).to_have_text(MARKUP)
    expect(page.get_by_role("region", name="Standard error")).to_have_text("oh")
    console.click(f"Kill {script}")
    console.answer("Kill")
    expect(console.rows("Commands", MARKUP)).to_contain_text("exit 137")


def test_long_folders_large_files_and_refusals(console: Console, own: Server):
    sandbox = own.create()
    sandbox.output("mkdir many; ln -s many link; cd many; touch $(seq 1000 1119); seq 99999 >1000")
    page = console.log_in(f"/sandboxes/{sandbox.id}/files").page
    console.click("link")
    expect(console.rows("Files")).to_have_count(50)
    console.click("1000")
    console.sees("This is the first 256 KiB")
    assert len(page.get_by_role("region", name="Content").text_content()) == 256 * 1024
    console.click("Close")

    console.upload("1001", b"\0new")
    console.answer("Replace")
    assert sandbox.run("cat many/1001").stdout == b"\0new"
    console.click("1001")
    console.sees("This file is not text")
    console.click("Close")
    console.click("Next")
    console.click("Next")
    console.click("Delete 1119")
    console.answer("Delete")
    console.sees("101\N{EN DASH}119 of 119")

    console.tolerate("status of 404.*files:list")
    page.get_by_label("Folder").fill("/missing")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("/missing")


def test_the_tree_and_rollback(console: Console, own: Server):
    sandbox = own.create(name="trunk")
    sandbox.output("echo before >note")
    console.log_in(f"/sandboxes/{sandbox.id}/snapshots").sees("No snapshots or forks yet")
    console.click("Snapshot")
    console.answer("Take snapshot", {"Label": MARKUP})
    child = sandbox.action("fork", {"memory": False})["result"]["results"][0]["sandbox_id"]
    own.sandbox(child).action("checkpoint", {"label": "twig", "memory": False})

    rows = console.rows("Snapshots and forks")
    expect(rows).to_contain_text(["trunk", MARKUP, child[-8:], "twig"])
    assert [row.locator(".guide").count() for row in rows.all()] == [0, 1, 1, 2]

    sandbox.output("echo after >note")
    console.tolerate(CHANGING)
    console.click(f"Roll back to {MARKUP}")
    console.answer("Roll back")
    assert sandbox.output("cat note") == "before"

    console.follow("Snapshots")
    expect(console.title).to_have_text("Snapshots")
    sandbox.delete()
    expect(rows.first).to_contain_text("deleted")
    console.click("Delete snapshot twig")
    console.answer("Delete")
    assert [each["label"] for each in own.api.items("/v1/snapshots")] == [MARKUP]
    console.click(f"New sandbox from {MARKUP}")
    console.answer("Create", {"Name": "graft"})
    assert own.sandbox(listed(own)[0]["id"]).output("cat note") == "before"


def test_a_refused_create_and_network_events(console: Console, own: Server, internet: Internet):
    console.log_in().click("New sandbox")
    console.tolerate("status of 400.*/v1/sandboxes$")
    console.submit("Create", {"vCPUs": "99", "Allowed destinations": f"{GOOD}:80,443"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("vcpu must be from 1 to 32")
    console.answer("Create", {"vCPUs": "1"})

    sandbox = own.sandbox(listed(own)[0]["id"])
    assert curl(sandbox, f"http://{GOOD}/") == SERVED
    assert curl(sandbox, f"http://{UNLISTED}/") == UNRESOLVED
    console.follow("Network")
    console.sees(f"Allows {GOOD}:80,443")
    expect(console.rows("Network events", f"{GOOD}:80").first).to_contain_text("allowed")
    console.page.get_by_role("searchbox").fill("denied")
    expect(console.rows("Network events").first).to_contain_text(UNLISTED)
    expect(console.rows("Network events", GOOD)).to_have_count(0)


def test_templates_and_build_logs(console: Console, own: Server):
    base = load(own.api, base_image()).succeed().tag
    page = console.log_in("/templates").page
    expect(console.rows("Templates", "seed:latest")).to_be_visible()
    console.click("Build a template")
    dockerfile = f"FROM {base}\nRUN echo '{MARKUP}' $((6 * 7))"
    console.answer("Build", {"Name": "tools:v1", "Dockerfile": dockerfile})
    expect(page.get_by_role("region", name="Build log")).to_contain_text(f"{MARKUP} 42")
    expect(console.title).to_contain_text("succeeded")

    console.follow("Templates")
    expect(console.rows("Builds", "tools:v1")).to_contain_text("succeeded")
    digest = own.api.get("/v1/templates/tools").expect(200)["variants"][0]["content_hash"]
    expect(console.rows("Templates", "tools:v1")).to_contain_text(digest[7:19])
    own.api.request("PUT", "/v1/templates/tools/tags/v1", {"source": base}).expect(200)
    for reference in f"tools@{digest}", "tools:v1":
        console.click(f"Remove {reference}")
        console.answer("Remove")
    own.api.get("/v1/templates/tools").error(404, "not_found")


def test_a_terminal_outlasts_a_flood_and_a_restart(console: Console, own: Server):
    sandbox = own.create()
    page = console.log_in(f"/sandboxes/{sandbox.id}/terminal").page
    console.await_prompt()
    console.type("KEPT=shell; seq -f %79g 50000; echo ebb$?")
    expect(console.screen).to_contain_text("ebb0")

    console.tolerate("ERR_(CONNECTION|EMPTY|SOCKET)|WebSocket connection|status of (409|503)")
    own.stop()
    console.sees("The server cannot be reached")
    console.sees("Reconnecting")
    own.start()
    console.await_prompt()
    console.type("echo same-$KEPT; exit 3")
    expect(console.screen).to_contain_text("same-shell")
    console.sees("The shell exited with 3")

    console.tolerate(DELETED)
    sandbox.delete()
    console.sees("This sandbox is not here")
    expect(page.get_by_role("alert")).to_have_count(0)

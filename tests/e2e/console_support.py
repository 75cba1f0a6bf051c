"""Headless Chromium on the console, watched for anything that a page must never do."""

import contextlib
import re
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

from harness import NO_RUNTIME_CHOSEN, Json, Server, isolate, scaled, wait_until

MARKUP = "<img src=x onerror=alert(1)><b>bold"
PATIENCE_MS = scaled(60) * 1000
REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
    (event) => console.error(`CSP: ${event.violatedDirective} ${event.sample}`))"""


def container_server(*flags: str) -> Server:
    chosen = dict.fromkeys(NO_RUNTIME_CHOSEN, "container")
    return Server("--pool", "0", *flags, env=chosen)


@contextlib.contextmanager
def open_browser() -> Iterator[Browser]:
    """Keep it to one module: while it is open, this thread has a running asyncio loop."""
    program = shutil.which("chromium")
    if not program or program.startswith("/snap/"):
        pytest.skip("there is no chromium on PATH, other than a snap")
    isolate()
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )


class Console:
    """A tab of its own. As a context manager, it fails at the end if the page has misbehaved."""

    def __init__(self, browser: Browser, server: Server, **options: Json) -> None:
        self.server = server
        self.url = f"{server.api.url}/console/"
        self.faults: list[str] = []
        self.requests: list[str] = []
        self._tolerated: list[str] = []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.add_init_script(REPORT_VIOLATIONS)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page: Page = self.context.new_page()
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.on("console", self._hear)
        self.page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        self.page.on("dialog", lambda box: (self.faults.append("a script ran"), box.dismiss()))

    def __enter__(self) -> "Console":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            print(self.faults, self.page.locator("body").aria_snapshot(), sep="\n")
        injected = self.page.locator("b, img:not([src='icon.svg'])").count()
        self.context.close()
        origin = re.escape(self.server.api.url.removeprefix("http"))
        assert [url for url in self.requests if not re.match(f"(http|ws){origin}/", url)] == []
        assert [url for url in self.requests if re.search("lgn_|dpt_", url)] == []
        assert (self.faults, injected) == ([], 0)

    def tolerate(self, pattern: str) -> None:
        """Chromium logs each refused request as an error, even one that the page expects."""
        self._tolerated.append(pattern)

    def _hear(self, message: ConsoleMessage) -> None:
        text = f"{message.text} {message.location['url']}"
        if message.type == "error" and not any(re.search(p, text) for p in self._tolerated):
            self.faults.append(text)

    def log_in(self, place: str = "", credentials: Json = None) -> "Console":
        credentials = credentials or self.server.credentials
        self.page.goto(f"{self.url}#{place}")
        self.page.get_by_label("Email").fill(credentials["email"])
        self.page.get_by_label("Password").fill(credentials["password"])
        self.click("Log in")
        expect(self.page.get_by_role("navigation", name="Sections")).to_be_visible()
        return self

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def click(self, name: str) -> None:
        self.button(name).first.click()

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    def submit(self, verb: str, fields: dict[str, str] | None = None) -> None:
        for label, value in (fields or {}).items():
            self.dialog.get_by_label(label, exact=True).fill(value)
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def answer(self, verb: str, fields: dict[str, str] | None = None) -> None:
        """Fills in the dialog, and waits for it to succeed."""
        self.submit(verb, fields)
        expect(self.dialog).to_have_count(0)

    def rows(self, table: str, text: str = "") -> Locator:
        found = self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")
        return found.filter(has_text=text) if text else found

    def sees(self, text: str | re.Pattern[str]) -> None:
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    @property
    def title(self) -> Locator:
        return self.page.get_by_role("heading", level=1)

    @property
    def screen(self) -> Locator:
        return self.page.locator(".xterm-rows")

    def await_prompt(self) -> None:
        expect(self.page.get_by_text("Connected", exact=True)).to_be_visible()
        expect(self.screen).to_contain_text(re.compile("[$#]"))

    def type(self, line: str) -> None:
        self.page.keyboard.type(f"{line}\n")

    def upload(self, name: str, content: bytes) -> None:
        with self.page.expect_file_chooser() as chooser:
            self.click("Upload")
        chooser.value.set_files({"name": name, "mimeType": "text/html", "buffer": content})

    def download(self, button: str) -> bytes:
        with self.page.expect_download() as download:
            self.click(button)
        return download.value.path().read_bytes()

    def tab_to(self, target: Locator) -> None:
        """Presses Tab until it has the focus, which must show."""
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("(element) => element === document.activeElement"):
                break
            self.page.keyboard.press("Tab")
        expect(target).to_be_focused()
        expect(target).to_have_css("outline-style", "solid")

    def await_requests(self, ending: str, count: int) -> None:
        """Lets the page make that many more requests for such a URL."""
        start = len(self.requests)

        def enough() -> bool:
            self.page.title()  # events arrive only during a call
            return sum(url.endswith(ending) for url in self.requests[start:]) >= count

        wait_until(enough, f"requests for {ending}")

"""The console's logins, keys, users, quotas and audit log, in a real browser."""

import re
from collections.abc import Iterator

import pytest
from console_support import MARKUP, Console, container_server, open_browser
from playwright.sync_api import Browser, Error, expect

from harness import Json, Server, new_key, wait_until

pytestmark = pytest.mark.runtime_independent


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with open_browser() as shared:
        yield shared


@pytest.fixture(scope="module")
def own() -> Iterator[Server]:
    with container_server() as shared:
        yield shared


@pytest.fixture
def console(browser: Browser, own: Server) -> Iterator[Console]:
    with Console(browser, own) as tab:
        yield tab


def new_credentials() -> Json:
    return {"email": f"{new_key()}@example.com", "password": new_key()}


def new_member(server: Server) -> Json:
    credentials = new_credentials()
    return {**server.log_in().post("/auth/v1/users", credentials).expect(201), **credentials}


def token_of(console: Console) -> str:
    (token,) = console.page.evaluate("Object.values(sessionStorage)")
    return token


def test_logins_begin_and_end(console: Console, own: Server):
    page, member = console.page, new_member(own)
    console.tolerate("status of 401")
    page.goto(f"{console.url}#/keys")
    page.get_by_label("Email").fill(member["email"])
    page.get_by_label("Password").fill("a wrong one")
    console.click("Log in")
    expect(page.get_by_role("alert")).to_contain_text("password")

    console.log_in("/keys", member).sees("No API keys")
    expect(page.get_by_role("link", name=re.compile("Users|Audit log"))).to_have_count(0)
    console.click("Password")
    fields = {"Current password": member["password"]}
    member["password"] = fields["New password"] = fields["New password again"] = new_key()
    console.answer("Change", fields)

    own.api.with_token(token_of(console)).delete("/auth/v1/session").expect(204)
    page.evaluate("location.hash = '/templates'")
    console.sees("Your login has ended")
    expect(console.log_in("/templates", member).title).to_have_text("Templates")

    holder = own.api.with_token(token_of(console))
    with page.expect_response("**/auth/v1/session"):
        console.click("Log out")
    expect(console.button("Log in")).to_be_visible()
    holder.get("/auth/v1/me").expect(401)
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_the_browser_enforces_the_policy(console: Console):
    page = console.log_in().page
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<i>'")
    page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(console.title).to_be_visible()

    # This also shows that the other tests would notice a violation.
    def reported() -> set[str]:
        page.title()
        return {fault.split()[1] for fault in console.faults if fault.startswith("CSP: ")}

    wait_until(lambda: reported() == {"require-trusted-types-for", "style-src-attr"}, "two reports")
    console.faults.clear()


def test_themes(console: Console):
    page, light, dark = console.log_in().page, "rgb(245, 247, 249)", "rgb(15, 21, 27)"
    body = page.locator("body")
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(body).to_have_css("background-color", light)


def test_keys_and_the_audit_log(console: Console, own: Server):
    page = console.log_in("/keys").page
    console.click("New key")
    console.submit("Create", {"Name": MARKUP})
    holder = own.api.with_token(console.dialog.locator("code").text_content())
    console.answer("Close")
    holder.get("/v1/sandboxes").expect(200)
    expect(console.rows("API keys", MARKUP)).to_contain_text(re.compile("active.*in 90 days"))
    assert holder.token not in page.content()

    # Enough for a second page of the log.
    for _ in range(50):
        holder.post("/v1/templates:prune").expect(200)
    console.click(f"Revoke {MARKUP}")
    console.answer("Revoke")
    expect(console.rows("API keys", MARKUP)).to_contain_text("revoked")
    holder.get("/v1/sandboxes").expect(401)

    console.follow("Audit log")
    rows = console.rows("Audit log")
    expect(rows.first).to_contain_text(
        re.compile(f"{own.credentials['email']}.*api_key.revoke.*ok")
    )
    expect(rows).to_have_count(50)
    console.click("Older")
    console.click("api_key.create")
    expect(rows).to_have_text([re.compile("api_key.create")])


def test_users(console: Console, own: Server):
    credentials, admin = new_credentials(), own.log_in()
    email = credentials["email"]

    def stored() -> list[tuple[str, str]]:
        users = admin.get("/auth/v1/users").expect(200)
        return [(user["display_name"], user["role"]) for user in users if user["email"] == email]

    console.log_in("/users").click("Add a user")
    fields = {"Email": email, "Display name": MARKUP, "Password": credentials["password"]}
    console.answer("Add", fields)
    expect(console.rows("Users", email)).to_contain_text(MARKUP)
    console.click(f"Edit {email}")
    console.dialog.get_by_label("Role").select_option("admin")
    console.answer("Save")
    assert stored() == [(MARKUP, "admin")]

    expect(console.rows("Users", email)).to_contain_text("admin")
    console.click(f"Edit {email}")
    (user,) = (each for each in admin.get("/auth/v1/users").expect(200) if each["email"] == email)
    admin.patch(f"/auth/v1/users/{user['id']}", {"role": "member"}).expect(200)
    console.answer("Save", {"Display name": "Renamed"})
    assert stored() == [("Renamed", "member")]
    own.api.with_token(None).post("/auth/v1/sessions", credentials).expect(200)
    console.click(f"Remove {email}")
    console.answer("Remove")
    assert stored() == []


def test_a_quota_is_set_shown_and_met(console: Console, own: Server):
    member = new_member(own)
    console.log_in("/usage").page.get_by_label("User", exact=True).select_option(member["id"])
    console.click(f"Edit quota of {member['email']}")
    console.answer("Save", {"Sandboxes": "1", "Storage (MiB)": "65536"})
    quota = own.log_in().get(f"/admin/api/v1/users/{member['id']}/quota").expect(200)
    assert (quota["sandboxes"], quota["stored_bytes"], quota["vcpus"]) == (1, 64 << 30, None)
    console.click("Log out")

    console.log_in("/sandboxes", member).click("New sandbox")
    console.answer("Create")
    console.follow("Usage and quotas")
    console.sees("1 of 1")
    console.sees("of 64 GiB")
    console.follow("Sandboxes")
    console.click("New sandbox")
    console.tolerate("status of 429")
    console.submit("Create")
    expect(console.dialog.get_by_role("alert")).to_contain_text("quota")

"""How the console's files are embedded and served."""

import subprocess
from pathlib import Path

import pytest
from port_support import WEB, Site

from harness import Client
from harness.server import REPOSITORY

pytestmark = pytest.mark.runtime_independent

FILES = {
    "": "text/html",
    "app.js": "text/javascript",
    "app.css": "text/css",
    "icon.svg": "image/svg+xml",
    "licenses.txt": "text/plain",
}


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_guarded_and_can_be_cached(api: Client, name: str):
    nobody, path = api.with_token(None), f"/console/{name}"
    reply = nobody.get(path)
    assert (reply.status, reply.headers.get_content_type()) == (200, FILES[name])
    assert reply.body == (REPOSITORY / "console/dist" / (name or "index.html")).read_bytes()
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    policy = dict(
        part.split(" ", 1) for part in reply.headers["Content-Security-Policy"].split("; ")
    )
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}

    again = nobody.get(path, headers={"If-None-Match": f'"old", W/{reply.headers["ETag"]}'})
    assert (again.status, again.body) == (304, b"")
    assert nobody.get(path, headers={"If-None-Match": '"old"'}).status == 200


def test_other_paths(api: Client):
    moved = api.get("/console")
    assert (moved.status, moved.headers["Location"]) == (308, "console/")
    assert b"@xterm/xterm" in api.get("/console/licenses.txt").body
    for path in ("missing.js", "..%2Fpackage.json", "src/main.ts"):
        api.get(f"/console/{path}").error(404, "not_found")


def test_a_guests_host_name_has_no_console(site: Site):
    door = site.open("public")
    try:
        assert door.get("/console/").json["target"] == "/console/"
    finally:
        site.change(WEB, "close").expect(200)


def test_the_embedded_table_follows_its_folder(tmp_path: Path):
    folder, source = tmp_path / "dist", tmp_path / "files.c"

    def embed() -> tuple[str, int]:
        subprocess.run([REPOSITORY / "scripts/embed", "files", folder, source], check=True)
        return source.read_text(), source.stat().st_ino

    assert "EMBED_BYTES" not in embed()[0]
    folder.mkdir()
    (folder / "app.js").write_text("one")
    first = embed()
    assert '"app.js"' in first[0]
    assert embed() == first
    (folder / "app.js").write_text("two")
    assert embed()[0] != first[0]

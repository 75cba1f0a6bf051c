"""Images become templates: from a registry, a layout or an archive."""

import gzip
import json
import struct
import subprocess
import tarfile
from base64 import b64encode
from pathlib import Path

import pytest
from egress_support import GOOD, rules
from everyday_support import Berth
from template_support import (
    PASSWORD,
    USER,
    Build,
    archive_of,
    base_image,
    build,
    layout_archive,
    load,
    new_name,
    running_registry,
    skopeo,
    upload,
    variant,
)

from harness.images import (
    Image,
    busybox,
    directory,
    entry,
    file,
    hard_link,
    sha256,
    symlink,
    tar,
    with_libraries,
)
from harness.internet import HOST, SITE, out_there

independent = pytest.mark.runtime_independent
BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


@pytest.fixture(scope="module")
def registry():
    with running_registry() as running:
        yield running


@pytest.fixture
def berth(server) -> Berth:
    return Berth(server.variables)


def layered_image() -> Image:
    capability = {"SCHILY.xattr.security.capability": BIND_SERVICE.decode("ascii")}
    first = tar(
        *with_libraries("/bin/bash", "/bin/cat", "/bin/ls", "/usr/bin/stat", "/usr/bin/id"),
        file("bin/capable", Path("/bin/cat").read_bytes(), 0o755, pax_headers=capability),
        file("bin/as-root", Path("/usr/bin/id").read_bytes(), 0o4755),
        *(file(f"data/{name}", name) for name in ("kept", "deleted", "replaced", "emptied/old")),
        file("data/becomes-directory"),
        file("data/owned", "x", 0o640, uid=1200, gid=1300),
        hard_link("data/owned-too", "data/owned"),
        directory("run/service", uid=1200),
        entry("dev/disk", tarfile.BLKTYPE, 0o666, devmajor=8),
    )
    second = tar(
        file("data/.wh.deleted"),
        file("data/replaced", "new"),
        file("data/emptied/.wh..wh..opq"),
        file("data/emptied/né", "fresh"),
        directory("data/becomes-directory"),
    )
    settings = {"User": "1200:1300", "WorkingDir": "/not/yet", "Env": ["GREETING=hi there"]}
    return Image([first, second], settings)


def assert_is_layered_image(sandbox):
    def bash(script):
        return sandbox.output(["bash", "-c", script]).split("\n")

    assert bash("echo $GREETING; pwd; id -u; id -g") == ["hi there", "/not/yet", "1200", "1300"]
    assert bash("cd /data; echo *; echo */*; cat replaced") == [
        "becomes-directory emptied kept owned owned-too replaced",
        "emptied/né",
        "new",
    ]
    one, other = bash("stat -c '%i %h %a %u:%g' /data/owned /data/owned-too")
    assert one == other and one.endswith(" 2 640 1200:1300")
    assert bash("as-root -u; stat -c %u /run/service") == ["0", "1200"]
    assert "CapEff:\t0000000000000400" in bash("capable /proc/self/status")


def test_layers_owners_and_capabilities_survive_an_import_and_a_build(server, api, registry):
    imported = Build(api, image=registry.push("layered:1", layered_image())).succeed()
    rebuilt = build(api, f'FROM {imported.tag}\nRUN ["id"]').succeed()
    assert "uid=1200" in rebuilt.log()
    for made in (imported, rebuilt):
        with server.create(template=made.tag) as sandbox:
            assert sandbox.get()["template_digest"].endswith(made.view["content_hash"][7:])
            assert_is_layered_image(sandbox)


def test_an_image_with_musl_and_no_shell_or_passwd(server, api, tmp_path):
    (tmp_path / "a.c").write_text('int puts(const char *); int main(void) { puts("musl"); }')
    subprocess.run(["musl-gcc", "-o", tmp_path / "a", tmp_path / "a.c"], check=True)
    loader = "lib/ld-musl-x86_64.so.1"
    layer = tar(
        *busybox(applets=False),
        file(loader, Path("/", loader).read_bytes(), 0o755),
        file("hello", (tmp_path / "a").read_bytes(), 0o755),
    )
    with server.create(template=load(api, Image([layer])).succeed().tag) as sandbox:
        assert sandbox.output(["/hello"]) == "musl"
        assert sandbox.output(["busybox", "id"]).startswith("uid=0 gid=0")
        write = {"path": "note", "data_base64": b64encode(b"kept").decode()}
        api.post(f"{sandbox.path}/files:write", write, key=True).expect(200)
        sandbox.action("stop")
        sandbox.action("start")
        assert sandbox.output(["busybox", "cat", "note", "/note"]) == "keptkept"


@independent
def test_run_imports_an_image_on_first_use(berth, registry):
    image = Image(base_image().layers, {"Entrypoint": ["echo", "from"], "Cmd": ["the", "image"]})
    reference = registry.push("team/hello:v1", image, "--format=v2s2")
    first = berth("run", "--image", reference)
    assert (first.stdout, b"pulling" in first.stderr) == (b"from the image\n", True)
    again = berth("run", "--image", reference, "--", "cat", "/etc/group")
    assert again.stdout.startswith(b"root:") and b"pulling" not in again.stderr
    assert "manifest unknown" in berth.fails("run", "--image", reference + "0", status=125)


@independent
@pytest.mark.parametrize("form", ["layout", "zstd", "oci-archive", "saved", "gzip", "stdin"])
def test_each_kind_of_archive(server, berth, tmp_path, form):
    image = layered_image()
    image.compression = "zstd" if form == "zstd" else "gzip"
    source = image.write_layout(tmp_path / "layout")
    if form not in ("layout", "zstd"):
        transport = "oci-archive" if form == "oci-archive" else "docker-archive"
        skopeo("copy", f"oci:{source}", f"{transport}:{tmp_path}/image.tar:example.com/app:1")
        source = tmp_path / "image.tar"
    if form == "gzip":
        source.write_bytes(gzip.compress(source.read_bytes(), 1))
    name = new_name()
    if form == "stdin":
        berth.ok("template", "import", "-t", name, "-", stdin=source.read_bytes())
    else:
        berth.ok("template", "import", "-t", name, source)
    with server.create(template=name) as sandbox:
        assert_is_layered_image(sandbox)


@independent
def test_one_of_several_images_has_to_be_named(api, berth, tmp_path):
    for name in ("one", "two"):
        Image([tar(file(name))], {"Labels": {"is": name}}).write_layout(tmp_path, name)
    tag = new_name()
    assert "images: one two" in berth.fails("template", "import", "-t", tag, tmp_path)
    berth.ok("template", "import", "-t", tag, f"oci:{tmp_path}:two")
    assert variant(api, tag)["config"]["labels"] == {"is": "two"}


@independent
@pytest.mark.single_host
def test_credentials_open_a_registry_and_are_kept_nowhere(server, api, berth, tmp_path):
    with running_registry(login=True) as private:
        reference = private.push("private", base_image())
        assert "authentication required" in Build(api, image=reference).fail()
        wrong = {private.address: {"username": USER, "password": "no"}}
        assert "auth" in Build(api, image=reference, registry_auth=wrong).fail()
        right = {private.address: {"username": USER, "password": PASSWORD}}
        Build(api, image=reference, registry_auth=right).succeed()

        encoded = b64encode(f"{USER}:{PASSWORD}".encode())
        authfile = tmp_path / "config.json"
        authfile.write_text(json.dumps({"auths": {private.address: {"auth": encoded.decode()}}}))
        berth.ok("template", "import", "--authfile", authfile, reference)
    data = server.state_dir / "data"
    stored = b"".join(path.read_bytes() for path in [*data.glob("*.db*"), *data.glob("builds/*")])
    assert reference.encode() in stored
    assert not any(
        secret in stored + server.log.encode() for secret in (encoded, PASSWORD.encode())
    )


@independent
def test_a_pull_goes_through_the_gateway(reconfigure, internet, registry):
    certificate = internet.authority.issue(GOOD)
    with (
        running_registry(SITE, certificate=certificate, enter=out_there) as public,
        running_registry(HOST) as on_host,
    ):
        server = reconfigure(*internet.flags)
        tenant = server.new_organization()
        named = public.push("app", base_image()).replace(SITE, GOOD)
        Build(tenant, image=named).succeed()
        assert "certificate" in Build(tenant, image=f"{public.address}/app").fail()
        Build(tenant, image=f"{public.address}/app", insecure=True).succeed()

        local, near = (each.push("app", base_image()) for each in (registry, on_host))
        assert "refused" in Build(tenant, image=local).fail()
        assert "--trusted-registry" in Build(tenant, image=near, insecure=True).fail()

        admin = server.log_in()
        for org in admin.get("/admin/api/v1/orgs").expect(200):
            path = f"/admin/api/v1/orgs/{org['id']}/egress-ceiling"
            admin.request("PUT", path, rules()).expect(200)
        assert "the ceiling" in Build(tenant, image=named).fail()
        for org in admin.get("/admin/api/v1/orgs").expect(200):
            admin.delete(f"/admin/api/v1/orgs/{org['id']}/egress-ceiling").expect(204)

        reconfigure("--trusted-registry", on_host.address)
        Build(tenant, image=near, insecure=True).succeed()


def tampered(place: Path) -> bytes:
    image = Image([tar(file("a", "genuine"))])
    blob = image.write_layout(place) / "blobs/sha256" / sha256(image.compress(image.layers[0]))
    blob.write_bytes(image.compress(tar(file("a", "forged"))))
    return archive_of(place)


def tampered_save(place: Path) -> bytes:
    config = Image([tar(file("a", "genuine"))]).config()
    listed = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    layer = gzip.compress(tar(file("a", "forged")))
    return tar(
        file("manifest.json", json.dumps(listed)),
        file("config.json", config),
        file("layer.tar", layer),
    )


def of_layer(*entries, **fields):
    return lambda _: layout_archive(Image([tar(*entries)], **fields))


ZEROS = file("zeros", bytes(40 << 20))
HOSTILE = {
    "a layer that climbs": (of_layer(file("../../../escaped")), "leads out of the archive"),
    "a link that climbs": (of_layer(hard_link("a", "../../../etc/passwd")), "leads out"),
    "an archive that climbs": (lambda _: tar(file("a/../../escaped")), "leads out of the archive"),
    "an archive through a link": (
        lambda place: tar(symlink("a", str(place)), file("a/escaped")),
        "symlink",
    ),
    "a bomb": (of_layer(ZEROS), "more than the 32 MiB"),
    "a bomb in zstd": (of_layer(ZEROS, compression="zstd"), "32 MiB"),
    "a flood": (of_layer(*(file(f"{n}") for n in range(9000))), "--max-template-mib"),
    "a wrong digest": (tampered, "has the wrong digest"),
    "a wrong content": (tampered_save, "has the wrong digest"),
    "another architecture": (of_layer(file("a"), architecture="arm64"), "is for linux/arm64"),
    "a large owner": (of_layer(file("a", uid=70000)), "above 65535"),
    "a root": (lambda _: tar(file("bin/sh")), "neither an OCI layout nor from `docker save`"),
    "no archive": (lambda _: b"hello" * 1000, "format"),
    "a cut archive": (lambda _: layout_archive(base_image())[:100000], "runcated"),
}


@pytest.fixture(scope="module")
def strict_server(reconfigure):
    return reconfigure("--max-template-mib", "32")


@independent
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_archive_is_refused_and_leaves_nothing(strict_server, tmp_path, name):
    api, images = strict_server.api, strict_server.state_dir / "data/images"
    make, words = HOSTILE[name]
    before = set(images.iterdir())
    tmp_path.chmod(0o777)
    attempt = Build(api, upload_id=upload(api, make(tmp_path)))
    assert words in attempt.fail()
    assert (set(images.iterdir()), strict_server.jails()) == (before, [])
    assert not (tmp_path / "escaped").exists()
    api.get(f"/v1/templates/{attempt.tag}").error(404, "not_found")


@independent
def test_a_layer_cannot_write_through_its_links(strict_server, tmp_path):
    tmp_path.chmod(0o777)
    trap = tar(symlink("out", str(tmp_path)), symlink("usr", "/usr"), file("out/escaped", "inside"))
    made = load(strict_server.api, Image([*base_image().layers, trap])).succeed()
    assert not list(tmp_path.iterdir())
    with strict_server.create(template=made.tag) as sandbox:
        assert sandbox.output(["cat", "/out/escaped"]) == "inside"
    too_large = strict_server.api.post("/v1/template-uploads", bytes(33 << 20))
    assert "--max-template-mib" in too_large.error(413, "invalid_request")["message"]


@independent
def test_a_registry_that_serves_other_bytes_is_refused(api, registry):
    image = Image([tar(file("a", new_name()))])
    reference = registry.push("damaged", image)
    blob = registry.blob(image.compress(image.layers[0]))
    blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    assert "igest did not match" in Build(api, image=reference).fail()
    foreign = registry.push("foreign", Image(image.layers[:0], architecture="riscv64"))
    assert "is for linux/riscv64" in Build(api, image=foreign).fail()

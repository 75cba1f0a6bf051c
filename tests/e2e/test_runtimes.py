"""The catalog of runtimes, the default, and what Berth says about them."""

import json
import os
import pty
import re
import subprocess

import pytest
from cli_support import after, finish, state_directory
from release_support import private_cache, sha256, stand_in

from harness import (
    NO_RUNTIME_CHOSEN,
    TIMEOUT,
    Server,
    berth_binary,
    clean_environment,
    run_berth,
    runtime,
)
from harness.server import NO_BOOT

independent = pytest.mark.runtime_independent

NAMES = ["fc", "qemu", "container"]
CONTAINERS = ("--enable-runtime", "container")
NO_KVM = "[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm\n"
NO_QEMU = 'mount --bind /dev/null "$(command -v qemu-system-x86_64)"\n'
NOTICE = "15 to 25 times slower"


def by_name(entries) -> dict[str, dict]:
    return {entry["name"]: entry for entry in entries}


def catalog(server: Server) -> dict[str, dict]:
    return by_name(server.api.items("/v1/runtimes"))


@pytest.fixture
def cache(tmp_path):
    """With no Firecracker, and no memory of KVM."""
    with private_cache(tmp_path) as path:
        for verdict in path.glob("kvm*.json"):
            verdict.unlink()
        yield path


@pytest.fixture
def env(cache):
    return {**NO_RUNTIME_CHOSEN, "BERTH_CACHE_DIR": str(cache)}


def install_stand_in(cache) -> None:
    (cache / "program").write_bytes(stand_in())
    flags = ("--from", cache / "program", "--cache-dir", cache)
    assert run_berth("runtime", "install", "fc", *flags).returncode == 0


def test_the_catalog_tells_what_a_sandbox_gets(server, shared_sandbox, stranger):
    entries = catalog(server)
    (default,) = (entry for entry in entries.values() if entry["default"])
    assert list(entries) == NAMES
    assert shared_sandbox.get()["isolation"] == {
        "runtime": default["resolves_to"],
        "engine": default["engine"],
        "accelerator": default["accelerator"],
    }
    (pair,) = entries["qemu"]["pairs"]
    assert pair["current"] and pair["usable"]
    assert re.fullmatch(r"sha256:[0-9a-f]{64}", pair["kernel_digest"])
    assert entries["container"]["pairs"] == []
    assert by_name(stranger.items("/v1/runtimes", limit=1)) == entries
    server.api.with_token(None).get("/v1/runtimes").error(401, "unauthorized")
    assert server.api.get("/v1/runtimes?cursor=1").status == 400


@independent
def test_list_asks_the_server(server):
    place = ("runtime", "list", "--state-dir", server.state_dir)
    listing = json.loads(run_berth(*place, "--json").stdout)
    assert listing == {"source": "server", "data": list(catalog(server).values())}
    table = run_berth(*place).stdout
    assert re.search(rf"^{runtime().name} \* +available +{runtime().name} ", table, re.MULTILINE)
    assert catalog(server)["qemu"]["pairs"][0]["vmm_digest"][:19] in table


@independent
def test_list_without_a_server_says_what_it_does_not_know(cache, env, tmp_path):
    def listed(devices: str, *flags: str) -> dict[str, dict]:
        script = f"mount -t tmpfs dev /dev; mknod /dev/null c 1 3; {devices}"
        place = ("--state-dir", tmp_path / "none")
        run = finish(
            [*after(script), berth_binary()], "runtime", "list", "--json", *place, *flags, env=env
        )
        assert "no server is running" in run.stderr
        assert json.loads(run.stdout)["source"] == "host"
        return by_name(json.loads(run.stdout)["data"])

    bare = listed("")
    assert (bare["fc"]["resolves_to"], bare["fc"]["accelerator"]) == ("qemu", "tcg")
    assert "`berth runtime install fc`" in bare["fc"]["reason"]
    assert "--enable-runtime container" in bare["container"]["reason"]
    strict = listed("", "--require-kvm", "--enable-runtime", "qemu,container")
    assert [name for name in NAMES if strict[name]["available"]] == ["container"]

    install_stand_in(cache)
    unprobed = listed("touch /dev/kvm")
    for name in ("fc", "qemu"):
        assert unprobed[name]["accelerator"] is None
        assert "not probed yet" in unprobed[name]["reason"]
    assert unprobed["fc"]["pairs"][0]["vmm_digest"] == f"sha256:{sha256(stand_in())}"
    assert not (tmp_path / "none").exists()


@independent
def test_fc_falls_back_on_qemu_and_says_why(cache, env, start_server):
    install_stand_in(cache)
    server = start_server(*NO_BOOT, env=env, wrapper=after(NO_KVM))
    fc, qemu, container = catalog(server).values()
    assert fc["available"] and fc["default"] and fc["resolves_to"] == "qemu"
    assert all(fc[key] == qemu[key] for key in ("engine", "accelerator", "capabilities"))
    assert "Firecracker needs KVM, but" in fc["reason"]
    assert [(pair["vmm_version"], pair["usable"]) for pair in fc["pairs"]] == [("1.16.1", False)]
    assert (container["available"], container["resolves_to"]) == (False, None)
    assert server.log.count(NOTICE) == 1
    assert f"is installed but not used: {fc['reason'].splitlines()[0]}" in server.log
    assert "share the host's kernel" not in server.log

    (cache / "firecracker" / sha256(stand_in())).write_bytes(stand_in("1.16.2"))
    server.restart()
    assert "is damaged; `berth runtime install fc`" in catalog(server)["fc"]["reason"]


@independent
def test_the_stored_default_and_what_beats_it(env, start_server):
    server = start_server(*NO_BOOT, env=env, wrapper=after(NO_KVM))

    def default(*words: str, variable: str = "") -> subprocess.CompletedProcess[str]:
        variables = {**env, "BERTH_DEFAULT_RUNTIME": variable}
        return run_berth(
            "runtime", "default", "--state-dir", server.state_dir, *words, env=variables
        )

    def in_effect() -> list[str]:
        return [name for name, entry in catalog(server).items() if entry["default"]]

    assert default().stdout == "fc\n"
    assert "restart the running server" in default("QEMU").stderr
    assert (default().stdout, default(variable="fc").stdout) == ("qemu\n", "fc\n")
    assert in_effect() == ["fc"]
    server.restart()
    assert in_effect() == ["qemu"]

    server.stop()
    said = default("container").stderr
    assert "--enable-runtime container" in said and "restart" not in said
    refused = run_berth("serve", "--state-dir", server.state_dir, env=env)
    assert refused.returncode == 1
    assert "is container (stored by `berth runtime default`)" in refused.stderr
    server.env["BERTH_DEFAULT_RUNTIME"] = "fc"
    server.start()
    assert in_effect() == ["fc"]

    (server.state_dir / "runtime.json").write_text('{"format": 1, "default": "other"}')
    assert "`berth runtime default NAME` replaces it" in default().stderr


@independent
def test_a_default_can_be_stored_before_the_first_start(tmp_path):
    (tmp_path / "mine").touch()
    refused = run_berth("runtime", "default", "qemu", "--state-dir", tmp_path)
    assert "is not a state directory" in refused.stderr
    with state_directory() as state:
        assert run_berth("runtime", "default", "qemu", "--state-dir", state).returncode == 0
        shown = run_berth("runtime", "default", "--state-dir", state, env=NO_RUNTIME_CHOSEN)
        assert shown.stdout == "qemu\n"


@independent
@pytest.mark.parametrize(
    ("script", "flags", "words"),
    [(NO_QEMU, [], "is not installed"), (NO_KVM, ["--require-kvm"], "--require-kvm is set, but")],
    ids=["no QEMU", "no KVM"],
)
def test_without_a_vmm_only_a_chosen_container_serves(script, flags, words, env, start_server):
    with state_directory() as state:
        serve = ("serve", "--state-dir", state, "--listen", "127.0.0.1:0", *CONTAINERS, *flags)
        refused = finish([*after(script), berth_binary()], *serve, env=env)
    assert refused.returncode == 1
    assert "the default runtime is fc" in refused.stderr and words in refused.stderr

    chosen = (*NO_BOOT, *CONTAINERS, "--default-runtime", "container", *flags)
    server = start_server(*chosen, env=env, wrapper=after(script))
    entries = catalog(server)
    assert [name for name in NAMES if entries[name]["available"]] == ["container"]
    assert words in entries["qemu"]["reason"] and words in entries["fc"]["reason"]
    assert server.log.count("share the host's kernel") == 1
    assert NOTICE not in server.log


def skip_unless_emulated() -> None:
    if not runtime().is_emulated:
        pytest.skip(f"{runtime().name} is not emulated here")


@independent
def test_beside_containers_the_first_emulated_create_is_noted(start_server):
    skip_unless_emulated()
    flags = ("--pool", "0", "--max-memory-mib", "256", "--default-runtime", "container")
    server = start_server(*flags, *CONTAINERS)
    assert NOTICE not in server.log
    with server.create(runtime="qemu"), server.create(runtime="qemu"):
        assert server.log.count(NOTICE) == 1


@independent
def test_run_tells_a_person_about_emulation_once(server, tmp_path):
    skip_unless_emulated()
    variables = {**server.variables, "HOME": str(tmp_path), "XDG_STATE_HOME": ""}

    def at_a_terminal() -> str:
        ours, theirs = pty.openpty()
        with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
            command = [berth_binary(), "run", "true"]
            env = clean_environment(variables)
            subprocess.run(command, stderr=terminal, env=env, timeout=TIMEOUT, check=True)
            terminal.write(b"END")
            shown = b""
            while not shown.endswith(b"END"):
                shown += os.read(screen.fileno(), 4096)
        return shown.decode()

    assert run_berth("run", "true", env=variables).stderr == ""
    first = at_a_terminal()
    assert first.count(NOTICE) == 1
    assert all(words in first for words in ("second wall", "--runtime container", "--require-kvm"))
    assert at_a_terminal() == "END"


@independent
def test_run_tells_once_for_a_server_of_its_own():
    skip_unless_emulated()
    with state_directory() as state:
        line = ("run", "--state-dir", state, "--max-memory-mib", "256", "true")
        first, second = run_berth(*line), run_berth(*line)
        assert (first.returncode, first.stderr.count(NOTICE)) == (0, 1)
        assert (second.returncode, second.stderr) == (0, "")
        assert (state / "server.log").read_text().count(NOTICE) == 1


@independent
def test_run_takes_a_runtime():
    with state_directory() as state:
        line = ("run", "--state-dir", state, "--runtime", "container")
        refused = run_berth(*line, "true", env=NO_RUNTIME_CHOSEN)
        assert refused.returncode == 125
        assert "--enable-runtime container" in refused.stderr
        run = run_berth(*line, *CONTAINERS, "uname", "-r", env=NO_RUNTIME_CHOSEN)
        assert (run.stdout, run.stderr) == (f"{os.uname().release}\n", "")


@independent
def test_doctor_tries_firecracker_and_containers(cache, env, tmp_path):
    install_stand_in(cache)
    flags = ("--json", "--state-dir", tmp_path / "state", *CONTAINERS)
    run = finish([*after(NO_QEMU), berth_binary()], "doctor", *flags, env=env)
    checks = by_name(json.loads(run.stdout)["checks"])
    assert checks["firecracker"]["status"] == "warning"
    assert checks["firecracker"]["detail"].startswith("version 1.16.1 (sha256:")
    assert checks["container"]["status"] == "ok", checks["container"]

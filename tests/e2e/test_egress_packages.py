"""Package managers and git against local mirrors, and the profiles that `berth init` derives."""

import json
import os
import subprocess

import pytest
from cli_support import after, finish
from egress_support import GOOD, OTHER, UNLISTED, events, policy
from everyday_support import Berth
from mirror_support import build_mirrors

from harness import berth_binary, cache_dir

independent = pytest.mark.runtime_independent
URL = f"https://{GOOD}/files/mirror"
INSTALLS = {
    "pip": "pip install -q {pip} greeting; python3 -m greeting",
    "npm": "npm install -s --no-audit {npm} greeting; cat node_modules/greeting/words",
    "apt": f"""
        sudo rm /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] {URL}/apt ./' | sudo tee /etc/apt/sources.list >/dev/null
        sudo apt-get update >&2; sudo apt-get install -y greeting >&2; cat /usr/share/greeting
    """,
    "git": f"git clone -q {URL}/greeting.git; cat greeting/words",
}


@pytest.fixture(scope="module", autouse=True)
def mirrors(shared_internet):
    build_mirrors(shared_internet.site.root / "files/mirror", URL)


@pytest.mark.parametrize("interception", [pytest.param("off", marks=independent), "on"])
@pytest.mark.parametrize("tool", INSTALLS)
def test_it_installs_with_only_its_name_allowed(egress_server, internet, tool, interception):
    script = INSTALLS[tool].format(pip=f"--index-url {URL}/simple", npm=f"--registry {URL}/npm")
    wanted = policy({"domain": GOOD, "ports": [443]}, tls_interception=interception)
    with egress_server.create(network_policy=wanted) as sandbox:
        assert sandbox.output(["sh", "-ec", script]) == f"from {tool}"
        reached = {(each["protocol"], each["host"]) for each in events(sandbox, verdict="allowed")}
    assert reached == {("dns", GOOD), ("https" if interception == "on" else "tls", GOOD)}


@pytest.fixture
def derive(tmp_path):
    """Runs `berth init` on a cache of its own, which shares the built template."""
    cache = tmp_path / "cache"
    subprocess.run(["cp", "-a", "--link", cache_dir(), cache], check=False, capture_output=True)
    if not (cache / "egress-profiles.json").exists():
        subprocess.run(["cp", "-aT", cache_dir(), cache], check=True)

    def run(script: str, *flags: str, **env: str):
        quiet = {name: "" for name in os.environ if name.lower().startswith(("pip_", "npm_"))}
        init = [*after(script), berth_binary()]
        done = finish(init, "init", "--cache-dir", cache, *flags, env=quiet | env)
        assert done.returncode == 0, done.stderr
        return json.loads((cache / "egress-profiles.json").read_text())["profiles"], done.stderr

    run.cache = cache
    return run


def hosts(profile) -> list[str]:
    return [f"{each['domain']}:{each['ports'][0]}" for each in profile["allow"]]


@independent
def test_the_profiles_lead_to_the_sites_mirrors(derive, start_server, internet):
    site = {
        "PIP_INDEX_URL": f"https://someone:a-password@{GOOD}/files/mirror/simple",
        "PIP_EXTRA_INDEX_URL": f"https://{OTHER}:8443/files/none",
        "NPM_CONFIG_REGISTRY": f"{URL}/npm",
    }
    profiles, said = derive("", "--mirror", f"http://{UNLISTED}/debian", **site)
    assert hosts(profiles["pip"]) == [f"{GOOD}:443", f"{OTHER}:8443"]
    assert hosts(profiles["npm"]) == [f"{GOOD}:443"]
    assert hosts(profiles["apt"])[0] == f"{UNLISTED}:80"
    assert "leaves out the login" in said and "a-password" not in said + json.dumps(profiles)

    server = start_server("--pool", "0", "--cache-dir", str(derive.cache), *internet.flags)
    berth = Berth(server.variables)
    for tool in ("pip", "npm"):
        script = INSTALLS[tool].format(pip="", npm="")
        assert berth.ok("run", "--egress-profile", tool, "sh", "-ec", script) == f"from {tool}"
    uris = berth.ok("run", "--egress-profile", "apt", "apt-get", "--print-uris", "update")
    assert f"'http://{UNLISTED}/debian/dists/trixie/InRelease'" in uris


@independent
def test_the_template_answers_for_tools_that_the_host_lacks(derive, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("python3", "npm", "apt-get"):
        (tmp_path / "bin" / name).symlink_to("/bin/false")
    profiles, _ = derive(f"PATH={tmp_path}/bin:$PATH")
    counts = {name: len(hosts(profile)) for name, profile in profiles.items()}
    assert counts == {"pip": 2, "npm": 1, "apt": 1}
    assert not any(profile.get("env") or profile.get("setup") for profile in profiles.values())

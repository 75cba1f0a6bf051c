"""examples/coding_agent.py, on a small web app whose dependency comes from a mirror."""

import json
import subprocess
import sys

import pytest
from egress_support import GOOD, UNLISTED
from job_support import Job, git, make_repository, on_each_kind
from mirror_support import build_mirrors

from harness import runtime

INDEX = f"https://{GOOD}/files/agent/simple"
# Under emulation pip takes longer than all the rest, and test_egress_packages.py runs it there.
WITHOUT_PIP = f"""
curl -fsS -o /tmp/wheel {INDEX}/greeting/greeting-1.0-py3-none-any.whl
site=$(python3 -m site --user-site); mkdir -p $site; unzip -qd $site /tmp/wheel
"""
PROJECT = {
    ".gitignore": "__pycache__\n.env\n",
    ".env": "PASSWORD=stays-at-home\n",
    "requirements.txt": f"--index-url {INDEX}\ngreeting\n",
    "prices.py": "def total(prices):\n    return sum(prices[1:])\n",
    "check.py": "import greeting, prices\nassert prices.total([40, 2]) == 42, 'wrong total'\n",
    "app.py": r"""
import itertools, socket, prices
listener = socket.create_server(("127.0.0.1", 8000))
for visit in itertools.count(1):
    with listener.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\nvisit %d: %d" % (visit, prices.total([40, 2])))
""",
}
EDIT = rf"""
test ! -e .env || exit 1
curl -s https://{UNLISTED}/answers
sed -i 's/\[1:]//' prices.py
printf '\0\377' >logo.bin
"""


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "project", PROJECT)


def work_on(project, server, *options):
    """The example's outcome, and the record that it has left."""
    out = project.parent / "out"
    outcome = Job("coding_agent", server.variables, project, "--out", out, *options).finish()
    assert (out / "record.json").exists(), outcome
    record = json.loads((out / "record.json").read_text())
    assert (record["state"], record["cleanup"]["status"]) == ("deleted", "complete")
    return outcome, record


@on_each_kind
def test_the_agent_fixes_a_test_and_hands_in_its_patch(
    egress_server, internet, project, tmp_path, saves_memory
):
    build_mirrors(tmp_path / "mirror", f"https://{GOOD}/files/agent")
    (internet.site.root / "files").mkdir(exist_ok=True)
    (internet.site.root / "files/agent").symlink_to(tmp_path / "mirror")
    steps = ["--test", "python3 check.py", "--edit", EDIT, "--serve", "python3 app.py"]
    steps += ["--install", WITHOUT_PIP] if runtime().is_emulated else []
    outcome, record = work_on(project, egress_server, "--allow", GOOD, *steps)

    said = outcome.succeeded()
    assert ("Suspended" if saves_memory else "cannot suspend") in said
    assert f"Denied: {UNLISTED}" in said and f"Denied: {GOOD}" not in said
    assert "[test] AssertionError: wrong total" in outcome.stderr
    # Only the process that had served the first visit can count to two.
    assert (tmp_path / "out/preview.html").read_text() == "visit 2: 42"

    (tmp_path / "greeting.py").touch()
    check = [sys.executable, "-B", project / "check.py"]
    assert subprocess.run(check, env={"PYTHONPATH": tmp_path}, capture_output=True).returncode == 1
    git(project, "apply", tmp_path / "out/change.patch")
    subprocess.run(check, env={"PYTHONPATH": tmp_path}, check=True)
    assert git(project, "ls-files", "-mo", "--exclude-standard").split() == [
        "logo.bin",
        "prices.py",
    ]
    assert (project / "logo.bin").read_bytes() == b"\0\377"

    tests = [each for each in record["commands"] if each["command"][-1] == "python3 check.py"]
    assert [each["exit_code"] for each in tests] == [1, 0, 0]
    actions = ["create", "suspend" if saves_memory else "pause", "wake", "delete"]
    done = [(each["kind"], each["state"]) for each in record["operations"]]
    assert done == [(f"{action}_sandbox", "succeeded") for action in actions]
    verdicts = {(each["host"], each["verdict"]) for each in record["network_events"]}
    assert verdicts == {(GOOD, "allowed"), (UNLISTED, "denied")}
    assert any(seen.target.endswith(".whl") for seen in internet.site.requests)
    assert UNLISTED not in internet.resolver.asked


@pytest.mark.runtime_independent
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--install", f"curl -s https://{GOOD}"], "install exited with code 6"),
        (["--install", "true", "--serve", "echo no port >&2"], "web app has ended: b'no port"),
    ],
)
def test_a_step_that_fails_still_leaves_its_record(egress_server, project, options, cause):
    steps = ["--egress-profile", "pip", "--test", "true", "--edit", "true", "--serve", "true"]
    outcome, record = work_on(project, egress_server, *steps, *options)
    outcome.failed(cause)
    assert "profile:pip" in json.dumps(record["network_policy"])

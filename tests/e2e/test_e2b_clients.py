"""E2B's unmodified clients, each in a process of its own. Their tests are in tests/clients/."""

import json
import subprocess
from pathlib import Path

import pytest
from template_support import PASSWORD, USER, base_image, running_registry

from harness import can, scaled
from harness.e2b import NODE, NODE_MODULES, client_environment, python_of
from harness.internet import HOST, out_there

ROOT = Path(__file__).parents[2]
LIMIT = 900

pytestmark = pytest.mark.timeout(LIMIT)
where_quick = pytest.mark.lacks("own_kernel")
needs_node = pytest.mark.skipif(not NODE.exists(), reason="Node.js 22 is not installed")


@pytest.fixture(scope="module")
def environment(e2b_server, tmp_path_factory):
    with running_registry(login=True) as registry:
        yield {
            **client_environment(e2b_server.variables, tmp_path_factory.mktemp("home")),
            "SAVES_MEMORY": str(can("saved_memory")),
            "TEST_IMAGE": registry.push("small:1", base_image()),
            "TEST_LOGIN": f"{USER} {PASSWORD}",
        }


def run(environment, *argv, cwd=ROOT, stdin="") -> str:
    done = subprocess.run(
        argv,
        env=environment,
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=scaled(LIMIT),
    )
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-5000:]
    return done.stdout


def run_python_tests(environment, pair, *arguments) -> None:
    limit = f"--timeout={scaled(LIMIT / 2 if can('own_kernel') else 60)}"
    print(run(environment, python_of(pair), "-m", "pytest", "-q", "--tb=short", limit, *arguments))


@where_quick
@pytest.mark.parametrize("topic", ["sandboxes", "commands", "files", "code", "templates"])
@pytest.mark.parametrize("pair", ["old", "new"])
def test_python(environment, pair, topic):
    run_python_tests(environment, pair, f"tests/clients/test_{topic}.py")


@pytest.mark.lengthy
@pytest.mark.needs("own_kernel")
def test_python_on_a_vm(environment):
    run_python_tests(environment, "old", "tests/clients", "-m", "on_vms")


@where_quick
@needs_node
def test_javascript(environment):
    run(environment, NODE, "--test", "--test-force-exit", "tests/clients/sdk.test.cjs")


@where_quick
@needs_node
def test_the_cli(environment, tmp_path):
    def e2b(*words, **options):
        return run(
            environment,
            NODE,
            NODE_MODULES / "@e2b/cli/dist/index.js",
            *words,
            cwd=tmp_path,
            **options,
        )

    (tmp_path / "a.txt").write_text("copied")
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nCOPY a.txt /opt/\nENV WHO=cli\n")
    e2b("template", "create", "from-cli", "--memory-mb", "256")
    assert "from-cli" in e2b("template", "list")

    e2b("sandbox", "create", "--detach", "from-cli")
    listed = json.loads(e2b("sandbox", "list", "--format", "json"))
    (sandbox_id,) = (each["sandboxId"] for each in listed if each["templateId"] == "from-cli")
    assert (
        e2b("sandbox", "exec", sandbox_id, "cat /opt/a.txt -; echo $WHO", stdin=" ")
        == "copied cli\n"
    )
    assert "create succeeded" in e2b("sandbox", "logs", sandbox_id)
    assert "memTotal" in e2b("sandbox", "metrics", "--format", "json", sandbox_id)
    e2b("sandbox", "pause", sandbox_id)
    assert "paused" in e2b("sandbox", "info", sandbox_id)
    e2b("sandbox", "resume", sandbox_id)
    e2b("sandbox", "kill", sandbox_id)
    e2b("template", "delete", "--yes", "from-cli")
    assert "from-cli" not in e2b("template", "list") + e2b("sandbox", "list")


FROM_AFAR = """
from e2b_code_interpreter import Sandbox
with Sandbox.create() as sandbox:
    sandbox.files.write("a", "from afar")
    print(sandbox.commands.run("cat a").stdout, sandbox.run_code("6 * 7").text)
"""


@where_quick
@pytest.mark.parametrize("pair", ["old", "new"])
def test_over_tls_from_another_network(start_server, internet, tmp_path, pair):
    server = start_server("--pool", "0", "--tls-local-ca", "--listen", f"{HOST}:0")
    assert server.variables["E2B_SANDBOX_URL"].startswith(f"https://{HOST}:")
    variables = {**server.variables, "E2B_API_URL": server.variables["E2B_SANDBOX_URL"]}
    environment = client_environment(variables, tmp_path)
    assert out_there(lambda: run(environment, python_of(pair), "-c", FROM_AFAR)) == "from afar 42\n"

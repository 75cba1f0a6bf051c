"""`berth run-code`."""

import json
import signal

import pytest
from everyday_support import Berth, client_logic

pytestmark = client_logic


@pytest.fixture(scope="module")
def kept(e2b_server):
    with e2b_server.create(template="code-interpreter-v1", env={"AT_CREATE": "yes"}) as sandbox:
        yield sandbox.id


@pytest.fixture
def berth(e2b_server, tmp_path):
    return Berth(e2b_server.variables, tmp_path)


def test_a_file_runs_in_a_sandbox_of_its_own(berth, tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n2\n")
    code = (
        "\ufeffimport pandas as pd\r\nf = pd.read_csv('in.csv')\r\nf.plot()\r\nf.a.sum().item()\r\n"
    )
    (tmp_path / "job.py").write_text(code, newline="")
    before = berth.ok("ls", "-aq")
    printed = berth.ok("run-code", "--input", "in.csv:in.csv", "--results", "out", "job.py")
    assert printed.splitlines()[0] == "3"
    assert (tmp_path / "out/result-1.png").read_bytes().startswith(b"\x89PNG")
    assert berth.ok("ls", "-aq") == before


def test_variables_last_in_a_sandbox_that_is_named(berth, kept, tmp_path):
    berth.ok("run-code", "-s", kept, stdin=b"import os; n = 6")
    code = "print(n * 7, os.environ['AT_CREATE'], os.environ['ONCE'])"
    assert berth.ok("run-code", "-s", kept, "-e", "ONCE=1", "-c", code) == "42 yes 1"
    (tmp_path / "a.ts").write_text("const n: number = 1; n + 1")
    events = [
        json.loads(line) for line in berth.ok("run-code", "-s", kept, "--json", "a.ts").splitlines()
    ]
    assert [event["text"] for event in events if event["type"] == "result"] == ["2"]


def test_failures_have_their_own_status(berth, kept, e2b_server):
    run = ("run-code", "-s", kept)
    assert "ZeroDivisionError" in berth.fails(*run, "-c", "1 / 0")
    berth.fails(*run, "--timeout", "0.2s", "-c", "while True: pass", status=124)
    assert "does not have r" in berth.fails(*run, "--language", "r", "-c", "1", status=125)
    assert "missing.py" in berth.fails(*run, "missing.py", status=125)
    assert "new sandbox" in berth.fails(*run, "--vcpu", "1", "-c", "1", status=2)
    with e2b_server.create() as plain:
        assert "no code interpreter" in berth.fails(
            "run-code", "-s", plain.id, "-c", "1", status=125
        )


def test_ctrl_c_interrupts_the_code(berth, kept):
    with berth.start(
        "run-code", "-s", kept, "-c", "k = 1; print('up')\nwhile True: pass"
    ) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert berth.ok("run-code", "-s", kept, "-c", "k") == "1"

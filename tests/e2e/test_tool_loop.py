"""examples/tool_loop.py, against a scripted model and a real sandbox."""

import json
import subprocess

import pytest
from example_support import PYTHON, Front, json_reply

from harness import TIMEOUT, clean_environment
from harness.server import REPOSITORY

pytestmark = pytest.mark.runtime_independent


def calling(*calls):
    """Each call is a tool's name and its arguments as text."""
    listed = [
        {"id": f"call{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def shell(command):
    return "shell", json.dumps({"command": command})


@pytest.fixture
def converse(server):
    """Runs the example with a model that `think`s, and gives its outcome and requests."""
    tenant = server.new_organization()

    def run(think):
        def answer(request):
            message = think(json.loads(request.body)["messages"], tenant)
            if not message:
                return json_reply(429, {"error": "slow down"})
            return json_reply(200, {"choices": [{"message": message}]})

        with Front(answer) as model:
            url = f"http://127.0.0.1:{model.server_port}/v1/chat/completions"
            variables = {"SPACE_API_URL": tenant.url, "SPACE_API_TOKEN": tenant.token}
            variables |= {"MODEL_URL": url, "MODEL": "scripted", "MODEL_KEY": "model-key"}
            done = subprocess.run(
                [*PYTHON, REPOSITORY / "examples/tool_loop.py", "multiply"],
                env=clean_environment(variables),
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
            )
        assert not list(tenant.items("/v1/sandboxes"))
        assert all(each.headers["Authorization"] == "Bearer model-key" for each in model.requests)
        return done, [json.loads(each.body) for each in model.requests]

    return run


def test_the_models_calls_run_in_one_sandbox(converse):
    written = []

    def think(messages, tenant):
        if len(messages) == 1:
            mistakes = [("browse", "{}"), ("shell", "{"), shell(None)]
            first = shell(r"echo $((6 * 7)) > n; printf 'oh\377' >&2; exit 3")
            return calling(first, shell("seq 100000"), *mistakes)
        if len(messages) == 7:
            (sandbox,) = tenant.items("/v1/sandboxes")
            written.append(tenant.get(f"/v1/sandboxes/{sandbox['id']}/files/content?path=n").body)
            return calling(shell("cat n"))
        return {"role": "assistant", "content": f"It is {messages[-1]['content'].split()[-1]}."}

    done, requests = converse(think)
    assert (done.returncode, done.stdout, written) == (0, "It is 42.\n", [b"42\n"]), done.stderr
    assert requests[0]["messages"] == [{"role": "user", "content": "multiply"}]
    assert requests[0]["tools"][0]["function"]["name"] == "shell"
    results = requests[1]["messages"][2:]
    assert [each["tool_call_id"] for each in results] == [f"call{i}" for i in range(5)]
    failed, long, *refused = (each["content"] for each in results)
    assert failed == "exit code 3\noh\ufffd"
    assert long.startswith("exit code 0\n[580895 bytes left out]\n") and long.endswith("100000\n")
    assert all(text.startswith("error: ") for text in refused)


@pytest.mark.parametrize(
    ("message", "complaint"), [(None, "slow down"), (calling(("browse", "{}")), "after 20 turns")]
)
def test_a_model_that_fails_or_never_ends_leaves_no_sandbox(converse, message, complaint):
    done, _ = converse(lambda *_: message)
    assert done.returncode == 1 and complaint in done.stderr and "Traceback" not in done.stderr

"""Runs among E2B's packages. For each line of input it does one thing, and prints its times."""

import json
import sys
import time

from e2b import Sandbox
from e2b_code_interpreter import Sandbox as CodeSandbox

PANDAS = "import pandas as pd; pd.DataFrame({'a': [1, 2]}).a.sum().item()"


def create_and_run(url: str) -> list[float]:
    start = time.perf_counter()
    sandbox = Sandbox.create(api_url=url, sandbox_url=url)
    assert sandbox.commands.run("echo hello").stdout == "hello\n"
    seconds = time.perf_counter() - start
    sandbox.kill()
    return [seconds]


def first_code_and_cold_import() -> list[float]:
    with CodeSandbox.create(request_timeout=900) as sandbox:
        start = time.perf_counter()
        assert sandbox.run_code(PANDAS).text == "3"
        between = time.perf_counter()
        sandbox.commands.run("python3 -c 'import pandas'", timeout=600)
        return [between - start, time.perf_counter() - between]


for line in sys.stdin:
    times = create_and_run(line.strip()) if line.strip() else first_code_and_cold_import()
    print(json.dumps([1000 * seconds for seconds in times]), flush=True)

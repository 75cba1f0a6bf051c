#!/usr/bin/env python3
"""Data analysis with E2B's SDK: `pip install e2b-code-interpreter`.

`load` sums a CSV's column by groups, as a table and a chart, and pauses the sandbox. `ask` comes
back to its variables, `rows` and `totals`, from any process. `end` deletes it.
"""

import argparse
import base64
import os
import sys
from pathlib import Path
from typing import Any

from e2b import SandboxException
from e2b_code_interpreter import Sandbox

PATIENCE = 600  # seconds; under emulation a server's first interpreter is slow to start
SUMMARY = """
import matplotlib.pyplot as plt, pandas as pd
rows = pd.read_csv("data.csv")
totals = rows.groupby({by!r}, as_index=False)[{column!r}].sum()
totals.plot.bar(x={by!r}, y={column!r}, rot=0)
plt.show()
totals
"""


def execute(sandbox: Sandbox, code: str, chart: Path) -> None:
    execution: Any = sandbox.run_code(code, timeout=PATIENCE)
    sys.stdout.writelines(execution.logs.stdout)
    sys.stderr.writelines(execution.logs.stderr)
    if execution.error:
        sys.exit(f"{execution.error.name}: {execution.error.value}")
    for result in execution.results:
        if result.png:
            chart.write_bytes(base64.b64decode(result.png))
            print(f"The chart is in {chart}", file=sys.stderr)
        elif result.data:
            for row in (result.data, *zip(*result.data.values(), strict=True)):
                print(*row, sep="\t")
        else:
            print(result.text)


def load(options: argparse.Namespace) -> None:
    with options.csv.open("rb") as file:
        sandbox = Sandbox.create(
            timeout=2 * PATIENCE, request_timeout=PATIENCE, allow_internet_access=False
        )
        try:
            sandbox.files.write("data.csv", file)
            execute(sandbox, SUMMARY.format(by=options.by, column=options.sum), options.chart)
            sandbox.pause()
        except BaseException:
            sandbox.kill()
            raise
    print(f"Paused {sandbox.sandbox_id}")


def ask(options: argparse.Namespace) -> None:
    sandbox = Sandbox.connect(options.id, timeout=2 * PATIENCE, request_timeout=PATIENCE)
    try:
        execute(sandbox, options.code, options.chart)
    finally:
        sandbox.pause()


def end(options: argparse.Namespace) -> None:
    if not Sandbox.kill(options.id):
        sys.exit(f"there is no sandbox {options.id}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    loading, asking, ending = (commands.add_parser(name) for name in ("load", "ask", "end"))
    loading.add_argument("csv", type=Path)
    loading.add_argument("--by", required=True, metavar="COLUMN")
    loading.add_argument("--sum", required=True, metavar="COLUMN")
    for each in (asking, ending):
        each.add_argument("id")
    asking.add_argument("code")
    for each in (loading, asking):
        each.add_argument("--chart", type=Path, default=Path("chart.png"))
    options = parser.parse_args()

    # Without it, the SDK would send the data to E2B's own service.
    if not os.environ.get("E2B_API_URL"):
        sys.exit('E2B_API_URL is not set: run eval "$(berth env)"')
    try:
        {"load": load, "ask": ask, "end": end}[options.command](options)
    except (SandboxException, OSError) as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()

"""scripts/check-layers, on small trees."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.runtime_independent

SCRIPT = Path(__file__).parents[2] / "scripts/check-layers"
TABLE = "| `src/top/` | Unlike `src/right/` |\n| `src/left/`, `src/right/` | Two in a row |\n"


@pytest.mark.parametrize(
    ("folder", "header", "complaint"),
    [
        ("top/deep", '"right/a.h"', None),
        ("left", '"right/a.h"', None),
        ("right", "<sys/stat.h>", None),
        ("right", '"left/a.h"', "only the folders below it"),
        ("left/deep", "<top/a.h>", "only the folders below it"),
        ("left", '"../top/a.h"', "only the folders below it"),
        ("new", '"right/a.h"', "does not list src/new/"),
    ],
)
def test_includes_must_point_down_the_table(tmp_path, folder, header, complaint):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/architecture.md").write_text(TABLE)
    (tmp_path / "src" / folder).mkdir(parents=True)
    (tmp_path / "src" / folder / "a.c").write_text(f"#include {header}\n")

    done = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == bool(complaint), done.stderr
    assert complaint in done.stderr if complaint else not done.stderr

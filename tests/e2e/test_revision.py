"""scripts/revision, in each kind of copy of the source."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness.server import REPOSITORY

pytestmark = pytest.mark.runtime_independent

SCRIPT = "scripts/revision"


def output_of(script: str, place: Path) -> str:
    env = {"PATH": "/usr/bin:/bin", "GIT_COMMITTER_DATE": "@1700000000 +0000"}
    return subprocess.check_output(["sh", "-ec", script], cwd=place, env=env, text=True).strip()


def test_a_clone_an_export_and_a_bare_copy(tmp_path: Path):
    (tmp_path / "scripts").mkdir()
    for name in (SCRIPT, ".gitattributes"):
        shutil.copy(REPOSITORY / name, tmp_path / name)
    if "$Format" not in (tmp_path / SCRIPT).read_text():
        pytest.skip("this source is an export, in which the script has been filled in")
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm Test --allow-empty"
    first = output_of(f"git init -q; git add .; {commit}; git rev-parse HEAD", tmp_path)[:12]

    assert output_of(f"touch untracked; {SCRIPT}", tmp_path) == first
    assert output_of(f"echo >>.gitattributes; {SCRIPT}", tmp_path) == f"{first}-dirty"
    # Both lie inside a repository that has moved on.
    output_of(f"git archive --prefix export/ HEAD | tar -x; {commit}", tmp_path)
    assert output_of(f"export/{SCRIPT}; export/{SCRIPT} --time", tmp_path) == f"{first}\n1700000000"
    assert output_of(f"mkdir copy; cp -r scripts copy; copy/{SCRIPT}", tmp_path) == "unknown"

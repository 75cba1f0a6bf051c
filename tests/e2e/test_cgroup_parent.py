"""Refusals of --cgroup-parent. tests/packages/ uses it for real, under systemd."""

import pytest
from cli_support import state_directory

from harness import new_key, run_berth

pytestmark = pytest.mark.runtime_independent


def test_a_parent_that_is_no_cgroup_stops_the_start():
    cases = {
        "berth": "must be a path from the root cgroup",
        "/../../../tmp": "must be a path from the root cgroup",
        f"/{new_key()}": "there is no cgroup",
    }
    with state_directory() as state_dir:
        for parent, words in cases.items():
            flags = ("--state-dir", state_dir, "--listen", "127.0.0.1:0")
            refused = run_berth("serve", *flags, "--cgroup-parent", parent)
            assert refused.returncode == 1
            assert words in refused.stderr

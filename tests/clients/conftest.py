"""Tests that run inside an environment with one pair of E2B's Python packages.

tests/e2e/test_e2b_clients.py starts them, with the variables of `berth env`.
"""

import gc

import pytest
from e2b import Sandbox


@pytest.fixture(autouse=True)
def collect_only_between_tests():
    """A dropped stream that is collected during a request deadlocks on httpcore's pool lock."""
    gc.disable()
    yield
    gc.collect()


@pytest.fixture
def create():
    made = []

    def make(*template, kind=Sandbox, **options):
        made.append(kind.create(*template, **{"request_timeout": 600, "timeout": 900, **options}))
        return made[-1]

    yield make
    for each in made:
        each.kill()


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(timeout=900, envs={"AT_CREATE": "yes"}) as shared:
        yield shared

import os
import time
import uuid
from importlib.metadata import version

import pytest

SAVES_MEMORY = os.environ["SAVES_MEMORY"] == "True"
IS_OLD = version("e2b") == "2.21.1"

new_only = pytest.mark.skipif(IS_OLD, reason="the old SDK has no such call")
on_vms = pytest.mark.on_vms


def wait_until(probe, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


def new_name():
    return f"t-{uuid.uuid4().hex[:12]}"


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.strip()


def everything(paginator):
    items = []
    while paginator.has_next:
        items += paginator.next_items()
    return items

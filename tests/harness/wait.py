"""Waiting on conditions."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# How many times slower this host is than an ordinary one, as it is when it is itself emulated.
SLOWDOWN = float(os.environ.get("BERTH_TEST_SLOWDOWN") or 1)
if not 1 <= SLOWDOWN <= 1000:
    raise ValueError(f"BERTH_TEST_SLOWDOWN must be from 1 to 1000, not {SLOWDOWN:g}")


def scaled(seconds: float) -> float:
    """What to allow here for something that is allowed this long on an ordinary host."""
    return seconds * SLOWDOWN


def scaled_duration(seconds: float) -> str:
    """The same, as the API and the flags spell it."""
    return f"{scaled(seconds):.3f}s"


# Only a hang should reach it, even under emulation on a busy host.
TIMEOUT = scaled(180)


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Returns the probe's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2 * SLOWDOWN**0.5)
    return value

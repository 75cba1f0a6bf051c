"""More sandboxes than a small host holds."""

import functools

import pytest
from rig import KINDS, running, side_by_side

from harness import Json, Sandbox, wait_until
from harness.client import Refused
from harness.sandbox import TEMPLATE

HOST_MIB = 1536
WAVE = 8


def answers(sandbox: Sandbox) -> bool:
    try:
        assert sandbox.output(["echo", sandbox.id]) == sandbox.id
    except Refused as refusal:
        assert refusal.response.error(503, "capacity_unavailable")["retryable"]
        return False
    return True


@pytest.mark.timeout(1800)
def test_only_creates_past_capacity_are_refused(make_rig):
    rig = make_rig(HOST_MIB)
    admitted: list[Sandbox] = []
    refusals: list[Json] = []

    def attempt(kind: str) -> bool:
        body = {"template": TEMPLATE, **KINDS[kind]}
        operation = rig.server.api.operate("POST", "/v1/sandboxes", body)
        sandbox = rig.server.sandbox(operation["target_id"])
        if operation["state"] == "succeeded":
            admitted.append(sandbox)
            return True
        refusals.append(operation)
        sandbox.delete()
        return False

    with rig.measuring(f"creates until a host of {HOST_MIB} MiB is full"):
        # A burst is also refused for what it may yet take, so go on until a lone create is.
        while any(side_by_side(attempt, ["vm"] * WAVE, WAVE)) or attempt("vm"):
            assert len(admitted) < HOST_MIB // 8, "nothing is refused"
        full = len(admitted)
        assert full >= WAVE
        for refusal in refusals:
            assert refusal["terminal_error_code"] == "capacity_unavailable", refusal
            assert refusal["terminal_error_retryable"] is True, refusal
            assert refusal["terminal_error"]["reason"] == "node_memory_capacity", refusal
            assert "MiB of memory free" in refusal["terminal_error"]["message"], refusal
        # Guests grow as they work, so the idlest may be suspended and then find no room to wake.
        put_off = [each for each in admitted if not answers(each)]

        admitted.sort(key=lambda each: each not in put_off)
        side_by_side(Sandbox.delete, [admitted.pop() for _ in range(full * 3 // 4)])
        for each in admitted:
            wait_until(functools.partial(answers, each), "a command to be taken again")
        wait_until(lambda: attempt("vm"), "a create to succeed again")
        rig.assert_counts(running(admitted))
        side_by_side(Sandbox.delete, admitted)
    rig.report.append(f"  {full} admitted, {len(refusals)} refused, {len(put_off)} wakes refused")
    created = full + 1 + len(refusals)
    rig.assert_back_at_start(created, 3 * created)

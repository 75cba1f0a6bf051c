"""Shapes from the wire contract, and requests that several test files make."""

import os
import re
import uuid
from datetime import datetime, timedelta
from pathlib import Path

from harness import Client, Json, Sandbox, can

UUID_V7 = r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
SEED = {"template": "seed:latest"}
# Accepted and recorded like any create, but it costs no VM.
NO_SUCH_TEMPLATE = {"template": "no-such-template"}
# The one shape beside the default, since each costs a boot.
SMALL = {"vcpu": 1, "memory_mib": 256}
FOREVER = ["sleep", "infinity"]


def keys(*lines: str) -> set[str]:
    return set(" ".join(lines).split())


def is_id(text: str, prefix: str) -> bool:
    return re.fullmatch(prefix + UUID_V7, text) is not None


def unknown_id(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4()}"


def moment(timestamp: str) -> datetime:
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", timestamp), timestamp
    return datetime.fromisoformat(timestamp)


def is_about(span: timedelta, start: str, end: str) -> bool:
    return abs(moment(end) - moment(start) - span) < timedelta(minutes=1)


def strings(count: int, key_size: int, value_size: int) -> dict[str, str]:
    """A map whose keys are also valid names of variables."""
    return {f"K{i}".ljust(key_size, "_"): "v" * value_size for i in range(count)}


def strings_of_total(total: int, entry_size: int) -> dict[str, str]:
    """A map whose keys and values hold `total` bytes in all."""
    count, rest = divmod(total, entry_size)
    entries = strings(count, 8, entry_size - 8)
    return {**entries, "Z" * rest: ""} if rest else entries


def discard(api: Client, accepted: Json) -> Json:
    """Waits for a create, deletes its sandbox, and returns the create's operation."""
    operation = api.finish(accepted)
    deletion = api.operate("DELETE", f"/v1/sandboxes/{accepted['sandbox_id']}")
    assert deletion["state"] == "succeeded", deletion
    return operation


def attempt_create(api: Client, body: Json) -> Json:
    """The operation of a create that must be accepted. No sandbox stays."""
    return discard(api, api.post("/v1/sandboxes", body, key=True).expect(202))


def host_memory_mib() -> int:
    return int(Path("/proc/meminfo").read_text().split()[1]) >> 10


def assert_has_memory(sandbox: Sandbox, mib: int) -> None:
    if can("own_kernel"):
        # The guest's kernel keeps a share for itself.
        assert (
            mib * 0.75 < int(sandbox.output("grep MemTotal /proc/meminfo").split()[1]) >> 10 <= mib
        )
    else:
        # /proc/meminfo is the host's. The limit has room for the agent too.
        limit = sandbox.api.get(f"{sandbox.path}/stats").expect(200)["memory_max"]
        assert mib <= limit >> 20 <= mib + 64


def processors_seen(vcpus: int) -> int:
    """What `nproc` says. Only a guest with its own kernel can have more than the host."""
    return vcpus if can("own_kernel") else min(vcpus, len(os.sched_getaffinity(0)))


def until_file(path: str) -> str:
    """A shell loop that holds a script until the test makes the file."""
    return f"until [ -e {path} ]; do sleep 0.1; done"


def numbers(last: int) -> bytes:
    """What `seq LAST` prints."""
    return "\n".join(map(str, range(1, last + 1))).encode() + b"\n"


def assert_same_bytes(got: bytes, wanted: bytes) -> None:
    """Names the first difference, where pytest would compare megabytes for minutes."""
    if got != wanted:
        pairs = enumerate(zip(got, wanted, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(wanted)))
        raise AssertionError(
            f"got {len(got)} bytes for {len(wanted)}; "
            f"at {at}: {got[at : at + 40]!r} for {wanted[at : at + 40]!r}"
        )

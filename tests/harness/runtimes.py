"""The runtime under test, and what the server declares of it."""

from dataclasses import dataclass

from harness.client import Json

NAMES = ("qemu", "fc", "container")
# So that a misspelt one is an error, and no test that is skipped for ever.
CAPABILITIES = frozenset(
    {
        "own_kernel",
        "saved_memory",
        "balloon",
        "disk_rate_limit",
        "disk_discard",
        "full_disk_hold",
        "full_disk_stall",
    }
)
# For `env`: a server as a user gets it, whichever runtime is under test.
NO_RUNTIME_CHOSEN = {"BERTH_DEFAULT_RUNTIME": "", "BERTH_ENABLE_RUNTIME": ""}


class Unusable(Exception):
    """Sandboxes would not get the runtime that was chosen."""


@dataclass(frozen=True)
class Runtime:
    name: str
    engine: str
    accelerator: str
    capabilities: frozenset[str]

    @property
    def is_emulated(self) -> bool:
        return self.accelerator == "tcg"


_variables: dict[str, str] = {}
_declared: Runtime | None = None


def choose(name: str) -> None:
    """Makes it the default of every server that is started from now on."""
    _variables.clear()
    _variables["BERTH_DEFAULT_RUNTIME"] = name
    if name == "container":
        _variables["BERTH_ENABLE_RUNTIME"] = name


def variables() -> dict[str, str]:
    return dict(_variables)


def learn(listed: list[Json]) -> None:
    """Takes the chosen runtime's entry from those of GET /v1/runtimes."""
    global _declared
    name = _variables["BERTH_DEFAULT_RUNTIME"]
    (entry,) = (each for each in listed if each["name"] == name)
    if not entry["available"]:
        raise Unusable(f"the runtime {name} is not available: {entry['reason']}")
    if entry["resolves_to"] != name:
        raise Unusable(f"the runtime {name} resolves to {entry['resolves_to']}: {entry['reason']}")
    if not entry["default"]:
        raise Unusable(f"the runtime {name} is not the server's default")
    capabilities = frozenset(entry["capabilities"])
    _declared = Runtime(name, entry["engine"], entry["accelerator"], capabilities)


def runtime() -> Runtime:
    assert _declared, "no server has been asked yet: ask inside a test or a fixture"
    return _declared


def can(capability: str) -> bool:
    if capability not in CAPABILITIES | runtime().capabilities:
        raise ValueError(f"{capability} is no capability: choose from {sorted(CAPABILITIES)}")
    return capability in runtime().capabilities

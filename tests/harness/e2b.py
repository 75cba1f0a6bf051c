"""E2B's own clients, which `scripts/setup clients` installs."""

import os
from collections.abc import Mapping
from pathlib import Path

CLIENTS = Path(__file__).parents[2] / ".venv/clients"
NODE = CLIENTS / "node/bin/node"
NODE_MODULES = CLIENTS / "js/node_modules"


def python_of(pair: str) -> Path:
    """`pair` is old or new."""
    return CLIENTS / f"python-{pair}/bin/python"


def client_environment(variables: Mapping[str, str], home: Path) -> dict[str, str]:
    """Nothing but what `berth env` printed tells them of a server."""
    own = {"PATH": os.defpath, "HOME": str(home), "NODE_PATH": str(NODE_MODULES)}
    return {**own, "PYTHONDONTWRITEBYTECODE": "1", "NO_UPDATE_NOTIFIER": "1", **variables}

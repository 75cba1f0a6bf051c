"""Holds the list, the metrics, the usage and the host to the sandboxes that a load has made."""

from collections import Counter
from collections.abc import Mapping

from harness import Client, Json, Server, host

LIVE = ("running", "paused")
POOL = 2
SHAPES = 1


def scrape(api: Client) -> dict[str, float]:
    reply = api.get("/metrics")
    assert reply.status == 200, reply
    lines = (line.rsplit(" ", 1) for line in reply.body.decode().splitlines() if line[0] != "#")
    return {series: float(value) for series, value in lines}


def usage(api: Client) -> Json:
    return api.get("/v1/usage").expect(200)["org"]


def _series(sandbox: Json) -> str:
    runtime, state = sandbox["isolation"]["runtime"], sandbox["state"]
    return f'berth_sandboxes{{runtime="{runtime}",state="{state}"}}'


def compare(server: Server, states: Mapping[str, str], snapshots: int = 0) -> dict[str, Json]:
    """Each count as found and as wanted, given the sandboxes and snapshots that should exist."""
    listed = list(server.api.items("/v1/sandboxes", limit=1000))
    metrics = scrape(server.api)
    used = usage(server.api)["used"]
    stored = host.stored(server.state_dir)

    sizes = [each["effective_resources"] for each in listed if each["state"] in LIVE]
    vcpus, memory_mib = (sum(size[name] for size in sizes) for name in ("vcpu", "memory_mib"))
    in_state = Counter(states.values())
    machines = POOL + sum(in_state[state] for state in LIVE)
    saved = SHAPES + snapshots + in_state["suspended"]
    census = {name: n for name, n in metrics.items() if name.startswith("berth_sandboxes{") and n}
    owners = {each.removeprefix("sbx_") for each in states}

    return {
        "list": ({(each["id"], each["state"]) for each in listed} ^ set(states.items()), set()),
        "list length": (len(listed), len(states)),
        "list of snapshots": (len(list(server.api.items("/v1/snapshots"))), snapshots),
        "metric of sandboxes": (census, dict(Counter(map(_series, listed)))),
        "metric of vCPUs": (metrics["berth_promised_vcpus"], vcpus),
        "metric of memory": (metrics["berth_promised_memory_bytes"], memory_mib << 20),
        "metric of operations": (metrics["berth_operations_open"], 0),
        "metric of the pool": (metrics["berth_pool_ready"], POOL),
        "usage of sandboxes": (used["sandboxes"], len(states)),
        "usage of vCPUs": (used["vcpus"], vcpus),
        "usage of memory": (used["memory_mib"], memory_mib),
        "usage of storage": (used["stored_bytes"] != 0, bool(states)),
        "jails": (len(stored["jails"]), machines),
        "jails with a process": (len(server.vmm_pids()), machines),
        "machine directories": (stored["data/machines"] ^ stored["jails"], set()),
        "snapshot directories": (len(stored["data/snapshots"]), saved),
        "disks": (len(stored["disks"]), machines + saved + in_state["stopped"]),
        "journals": (stored["data/journals"] - owners, set()),
    }


def disagreements(server: Server, states: Mapping[str, str], snapshots: int = 0) -> dict[str, str]:
    return {
        name: f"{found}, not {wanted}"
        for name, (found, wanted) in compare(server, states, snapshots).items()
        if found != wanted
    }

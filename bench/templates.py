"""Templates: what their size costs a create, an unchanged rebuild, and an import."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.host import server_flags
from bench.report import Report, Timing
from harness import Server, berth_binary, clean_environment
from harness.images import Image

GIB = 1 << 30
DOCKERFILE = """
FROM seed:latest
WORKDIR /app
COPY . .
RUN cc -o hello hello.c && python3 -m compileall -q .
CMD ["./hello"]
"""


def _berth(server: Server, *words: str | Path) -> None:
    environment = clean_environment(server.variables)
    subprocess.run([berth_binary(), *words], env=environment, stdout=subprocess.DEVNULL, check=True)


def _create_to_first_output(server: Server, template: str, timing: Timing) -> None:
    with timing.measure():
        sandbox = server.create(template=template)
        sandbox.output(["/bin/echo", "hello"])
    sandbox.delete()


def _compare_creates(report: Report, rounds: int, server: Server, place: Path) -> None:
    (seed,) = server.api.get("/v1/templates/seed").expect(200)["variants"]
    filling = 2 * GIB - seed["artifact_size_bytes"]
    (place / "Dockerfile").write_text(f"FROM seed\nRUN head -c {filling} /dev/urandom >/filling")
    _berth(server, "template", "build", "-q", "--runtime", "container", "-t", "large", place)

    timings = {name: report.timing(f"Create from {name}, no pool") for name in ("seed", "large")}
    for name in timings:
        _create_to_first_output(server, name, Timing("the first, which may boot"))
    os.sync()
    for _ in range(4 * rounds):
        for name, timing in timings.items():
            _create_to_first_output(server, name, timing)
    ratio = timings["large"].median / timings["seed"].median
    report.at_most("A create from a 2 GiB template / from seed", ratio, 1.2, "x")
    _berth(server, "template", "rm", "large")
    _berth(server, "template", "prune")


def _compare_rebuilds(report: Report, rounds: int, server: Server, place: Path) -> None:
    (place / "Dockerfile").write_text(DOCKERFILE)
    (place / "hello.c").write_text("int main(void) { return 0; }")
    for number in range(200):
        (place / f"module_{number}.py").write_text(f"VALUE = {number}\n" * 500)
    first, again = report.timing("A first build"), report.timing("The same build again")
    for timing in (first, *[again] * rounds):
        with timing.measure():
            _berth(server, "template", "build", "-q", "-t", "app", place)
    report.at_most("An unchanged rebuild / the first", 100 * again.median / first.median, 5, "%")


def _compare_imports(report: Report, rounds: int, server: Server, place: Path) -> None:
    with server.create(runtime="container") as sandbox:
        layer = sandbox.run(["tar", "-cC", "/", "usr/share", "usr/bin"]).check().stdout
    layout = Image([layer]).write_layout(place / "layout")
    size = f"{len(layer) >> 20} MiB"
    ours, umoci = report.timing(f"An import of {size}"), report.timing("umoci unpack of the same")
    for _ in range(min(rounds, 5)):
        os.sync()
        with ours.measure():
            _berth(server, "template", "import", "-q", "-t", "imported", layout)
        os.sync()
        with umoci.measure():
            unpack = ["umoci", "unpack", f"--image={layout}:latest", str(place / "bundle")]
            subprocess.run(unpack, check=True)
        shutil.rmtree(place / "bundle")
    report.at_most("An import / umoci unpack", ours.median / umoci.median, 2, "x")


def run(report: Report, rounds: int) -> None:
    flags = [*server_flags(report.runtime, 0), "--enable-runtime", "container"]
    with Server(*flags) as server:
        for compare in (_compare_creates, _compare_rebuilds, _compare_imports):
            with tempfile.TemporaryDirectory(prefix="berth-bench-") as place:
                compare(report, rounds, server, Path(place))

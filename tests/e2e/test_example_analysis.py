"""examples/data_analysis.py, with E2B's own SDK."""

import struct
import uuid
import zlib

import pytest
from job_support import Job
from lifecycle_support import sleep_state

from harness.e2b import python_of

REGIONS = ("east", "north", "süd")
SALES = [(REGIONS[n % 3], n * n % 97) for n in range(1000)]


def byte_values_in(png: bytes) -> int:
    """Of its pixels, where a blank picture has three at most. Checks each chunk and the size."""
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    rest, chunks = png[8:], {}
    while rest:
        end = 8 + int.from_bytes(rest[:4])
        assert zlib.crc32(rest[4:end]) == int.from_bytes(rest[end : end + 4])
        chunks[rest[4:8]] = chunks.get(rest[4:8], b"") + rest[8:end]
        rest = rest[end + 4 :]
    width, height = struct.unpack(">II", chunks[b"IHDR"][:8])
    pixels = zlib.decompress(chunks[b"IDAT"])
    assert b"IEND" in chunks and len(pixels) == height * (1 + 4 * width)
    return len(set(pixels))


@pytest.mark.lengthy
@pytest.mark.timeout(900)
def test_a_table_and_a_chart_and_later_the_same_variables(e2b_server, tmp_path):
    def analyse(*arguments):
        python = [python_of("new"), "-B"]
        return Job("data_analysis", e2b_server.variables, *arguments, python=python).finish()

    csv, chart = tmp_path / "sales.csv", tmp_path / "chart.png"
    csv.write_text("region,amount\n" + "".join(f"{region},{amount}\n" for region, amount in SALES))
    loaded = analyse("load", csv, "--by", "region", "--sum", "amount", "--chart", chart)
    *table, paused = loaded.succeeded().splitlines()
    sums = {name: sum(amount for region, amount in SALES if region == name) for name in REGIONS}
    assert table == ["region\tamount", *(f"{name}\t{sums[name]}" for name in REGIONS)]
    assert byte_values_in(chart.read_bytes()) > 10

    box = paused.removeprefix("Paused ")
    native = e2b_server.sandbox(f"sbx_{uuid.UUID(box)}")
    assert native.state == sleep_state()
    # With the file gone, only the interpreter's memory can know the answers.
    forget = "import os; os.remove('data.csv'); best = int(totals.amount.max()); 1 / 0"
    analyse("ask", box, forget).failed("ZeroDivisionError")
    assert native.state == sleep_state()
    answer = analyse("ask", box, "print(len(rows), best)").succeeded()
    assert answer == f"{len(SALES)} {max(sums.values())}\n"

    analyse("end", box).succeeded()
    assert e2b_server.api.get(native.path).status == 404
    analyse("ask", box, "best").failed(box)

"""What `ship` and `inspect` print for the timed sizes of a range."""

import shutil
from pathlib import Path

import msgspec
import pytest
from tune.runs import command

from kernelrig.cli import bundle_tables
from kernelrig.library.bundle import Interval, Row

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"


def row(m, variant, interval=None, n=8, **more):
    more |= {"interval": Interval("m", *interval)} if interval else {}
    return Row({"m": m, "n": n}, variant, "gpu", float(m), None, **more)


@pytest.fixture
def inspected(capsys):
    def printed(*rows):
        variants = [{"plan": name, "config": {}, "arch": "sm_90"} for name in "abc"]
        op = {"name": "op", "variants": variants, "table": msgspec.to_builtins(list(rows))}
        bundle_tables.print_inspected({"ops": [op], "kernels": []})
        lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()[2:]
        return [" ".join(line.replace("sm_90", "").split()) for line in lines]

    return printed


def test_inspect_has_a_row_for_each_interval_and_for_each_of_its_fallbacks(inspected):
    assert inspected(
        *(row(1, 0), row(1, 2, fallback=True)),
        *(row(4, 0, (2, 8)), row(4, 2, fallback=True)),
        *(row(16, 1, (9, 20)), row(16, 2, fallback=True)),
        row(32, 1, (21, 32)),
        row(64, 0, (33, 64)),
    ) == [
        "m=1..4,n=8 m=1..8 a winner 1.0..4.0",
        "m=1..4,n=8 c fallback 1.0..4.0",
        "m=16..32,n=8 m=9..32 b winner 16.0..32.0",
        "m=16,n=8 c fallback 16.0",
        "m=64,n=8 m=33..64 a winner 64.0",
    ]


def test_two_ranges_keep_their_own_rows(inspected):
    rows = [row(m, 0, ends, n) for m, ends in ((1, (1, 4)), (8, (5, 8))) for n in (8, 9)]
    assert [line.split()[:2] for line in inspected(*rows)] == [
        ["m=1..8,n=8", "m=1..8"],
        ["m=1..8,n=9", "m=1..8"],
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [row(1, 0), row(2, 0)],  # no range
        [row(1, 0, (1, 4)), row(8, 0, (6, 8))],
        [row(1, 0, (1, 4)), row(8, 0, (5, 8), baseline_speedup=1.5)],
    ],
)
def test_rows_stay_apart_unless_they_serve_one_interval_alike(inspected, rows):
    assert len(inspected(*rows)) == 2


def test_ship_has_a_row_for_each_interval(tmp_path):
    results = shutil.copy(SAMPLES / "format2_opencl.db", tmp_path)
    printed = command("ship", results, "-o", tmp_path / "ops.krig").stdout
    _, ranged, single = printed.partition("\n\n")[0].splitlines()
    assert ranged.split()[1] == "rows=1..4,n=8"
    assert " 1.2..2.1 " in ranged
    assert "rows=1..4, and other shapes, except: broadcast" in ranged
    assert single.split()[1] == "rows=3,n=8,bias=none"

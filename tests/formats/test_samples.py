"""What a release stored opens, ships and serves in every later one. The make_* scripts wrote it."""

import math
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import kernelrig as kr
from kernelrig import _features
from kernelrig.abi.signature import Binary, digest_of
from kernelrig.library import bundle
from kernelrig.plan import model
from kernelrig.tune.storage.store import Store

SAMPLES = Path(__file__).with_name("samples")
FULL = ["format1_cuda", "format1_opencl"]
FORMAT2 = ["format2_cuda", "format2_opencl"]
NEEDS_A_GPU = {"compiled launches", "computed boxes", "host calls", "launch attributes"}


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: Path(shutil.copy(SAMPLES / name, tmp_path))


def query(path, statement):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


def shipped(results):
    return kr.ship.ship(results, results.with_name("ops.krig")).files[0]


@pytest.mark.filterwarnings("ignore:.*tuned with an older")
@pytest.mark.parametrize("name", [*FULL, *FORMAT2])
def test_results_ship_the_very_bundle_that_their_release_shipped(copy_of, name):
    results = copy_of(f"{name}.db")
    assert shipped(results).read_bytes() == (SAMPLES / f"{name}.krig").read_bytes()
    assert results.read_bytes() == (SAMPLES / f"{name}.db").read_bytes()
    assert kr.inspect(SAMPLES / f"{name}.krig")["format"] == int(name.removeprefix("format")[0])


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("format1*.db")), ids=lambda path: path.name)
def test_a_first_write_raises_the_version_and_loses_nothing(copy_of, path):
    results = copy_of(path.name)
    before, bundled = kr.tune.load_results(results), shipped(results).read_bytes()
    with Store(results, writable=True) as store:
        assert results.read_bytes() == path.read_bytes()
        store.remember("key", "something new")
        store.commit()
    assert query(results, "PRAGMA user_version") == [(2,)]
    assert kr.tune.load_results(results) == before
    assert shipped(results).read_bytes() == bundled


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.db")), ids=lambda path: path.name)
def test_plans_and_binaries_keep_their_hashes(copy_of, path):
    """Or else the faults that were recorded against them would stop matching."""
    with Store(copy_of(path.name), writable=False) as store:
        for digest, data in query(path, "SELECT * FROM objects"):
            kind = Binary if "code" in msgspec.msgpack.decode(data) else model.Plan
            assert digest_of(store.get(digest, kind)) == digest


def test_the_cuda_sample_has_every_kind_of_operand():
    (entry,) = bundle.decode((SAMPLES / "format1_cuda.krig").read_bytes(), "").ops
    kinds = {type(part) for part in model.parts(entry.variants[0].plan)}
    assert kinds >= {model.Scratch, model.StructValue, model.Symbol, model.TensorMap}


@pytest.mark.parametrize("name", FULL)
def test_the_recorded_fault_still_limits_its_variant(copy_of, name):
    small, large = kr.ship.ship(path := copy_of(f"{name}.db"), path.with_suffix(".krig")).served
    assert small.candidate.coverage.failed["sizes"].startswith("at m=1024,n=512, y[781, 128]")
    assert large.candidate.coverage.failed == {}


@pytest.mark.parametrize(
    "name",
    [
        *(f"{name}{ending}" for name in FULL for ending in (".krig", "_values.db")),
        *(f"{name}.krig" for name in FORMAT2),
    ],
)
def test_a_bundle_serves_where_it_has_code(device, copy_of, name):
    path = SAMPLES / name if name.endswith(".krig") else shipped(copy_of(name))
    command = [sys.executable, Path(__file__).with_name("serve_sample.py"), device.id, path]
    if no_code := subprocess.check_output(command, text=True):
        pytest.skip(no_code)


@pytest.mark.parametrize("name", FULL)
def test_booleans_and_infinities_that_format_1_wrote_come_back(copy_of, name):
    results = copy_of(f"{name}_values.db")
    problems = kr.tune.load_results(results).problems
    assert [(p.values["NEGATE"], p.values["low"], p.values["high"]) for p in problems] == [
        (False, -math.inf, 0.5),
        (True, -math.inf, math.inf),
        (False, -0.25, 0.5),
    ]
    assert problems[1].shape == {"NEGATE": True, "high": math.inf}
    assert {type(each.config["UNUSED"]) for each in problems[0].candidates} == {bool}


def features_of(results):
    in_results = {name for (name,) in query(results, "SELECT * FROM features")}
    data = (SAMPLES / results.name).with_suffix(".krig").read_bytes()
    return in_results | _features.used_by(bundle.decode(data, ""))


def test_the_sample_of_format_2_has_every_feature_that_needs_no_gpu(copy_of):
    results = copy_of("format2_opencl.db")
    assert features_of(results) == _features.KNOWN - NEEDS_A_GPU
    (tuned,) = kr.tune.load_results(results).ranges
    assert (tuned.size, tuned.first, tuned.last) == ("rows", 1, 4)


def test_the_cuda_sample_of_format_2_has_the_other_features(copy_of):
    assert features_of(copy_of("format2_cuda.db")) >= NEEDS_A_GPU
    sample = bundle.decode((SAMPLES / "format2_cuda.krig").read_bytes(), "")
    (entry,) = sample.ops
    (variant,) = entry.variants
    call, cooperative, dependent, in_clusters, with_scratch = variant.plan.steps
    assert call.args[-1] == model.CallersStream()
    assert cooperative.cooperative
    assert dependent.pdl
    assert dependent.args[0].fixed_box is None
    assert in_clusters.cluster == (2, 1, 1)
    assert sample.binaries[variant.binaries[in_clusters.binary]].launch.tiles
    assert sample.binaries[variant.binaries[with_scratch.binary]].launch.scratch_nbytes
    assert entry.rows[0].baseline_speedup > 1

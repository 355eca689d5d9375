"""Format 2: features by name, checksums, and every value that an op accepts."""

import enum
import hashlib
import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from portable import source

import kernelrig as kr
from kernelrig.library import bundle
from kernelrig.plan.model import Plan
from kernelrig.tune import Candidate
from kernelrig.tune.storage.store import Store

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def results(tmp_path):
    """A file of format 2."""
    path = Path(shutil.copy(SAMPLES / "format1_cuda.db", tmp_path))
    with Store(path, writable=True) as store:
        store.record(store.records()[-1])
    return path


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute(statement).rowcount


def sealed(document, version):
    payload = msgspec.msgpack.encode(document)
    header = struct.pack("<IQ", version, len(payload)) + hashlib.sha256(payload).digest()
    return bundle.MAGIC + header + payload


def test_a_results_file_with_an_unknown_feature_is_refused_by_its_name(results):
    with Store(results, writable=True) as store:
        execute(results, "INSERT INTO features VALUES ('time travel')")
        before = results.read_bytes()
        store.remember("key", "fact")
        with pytest.raises(kr.FormatError, match=r"uses 'time travel'.*upgrade"):
            store.commit()
    with pytest.raises(kr.FormatError, match=r"uses 'time travel'.*upgrade"):
        kr.tune.load_results(results)
    assert results.read_bytes() == before


def test_a_bundle_with_an_unknown_feature_is_refused_before_it_is_understood():
    with pytest.raises(kr.FormatError, match=r"uses 'time travel'.*upgrade"):
        kr.load(sealed({"features": ["time travel"], "ops": "in a new form"}, version=2))


def test_a_bundle_has_the_least_version_that_can_hold_it():
    data = (SAMPLES / "format1_cuda.krig").read_bytes()
    (entry,) = (contents := bundle.decode(data, "")).ops
    rows = replace(entry.rows[0], outdated=True), *entry.rows[1:]
    newer = bundle.encode(replace(contents, ops=(replace(entry, rows=rows),)))
    assert msgspec.msgpack.decode(newer[52:])["features"] == ["outdated rows"]
    relabelled = sealed(msgspec.msgpack.decode(data[52:]), version=2)
    assert [kr.inspect(each)["format"] for each in (data, newer, relabelled)] == [1, 2, 2]


@pytest.mark.parametrize(
    "change",
    ["""json = replace(json, '"m":16', '"m":17')""", "sequence = sequence + 5", "finished = 0"],
)
def test_a_damaged_record_is_not_shipped(results, change):
    execute(results, f"UPDATE problems SET {change}")
    with pytest.raises(kr.FormatError, match=r"damaged: .* checksum"):
        kr.ship.ship(results, results.with_suffix(".krig"))


def test_an_object_is_verified_by_its_stored_bytes(results):
    class Extended(Plan):
        added: bool = False

    with Store(results, writable=False) as store:
        assert store.get(store.records()[0].best.plan_digest, Extended).steps


class Mode(enum.StrEnum):
    FAST = "fast"


CHOICES = (
    st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.fractions(max_denominator=9, min_value=-9, max_value=9)
    | st.sampled_from([np.True_, np.int8(-3), np.float16(0.1), np.float64(2), Mode.FAST])
)
SCALARS = st.one_of(
    st.tuples(st.just("float64"), st.floats()),
    st.tuples(st.just("float16"), st.floats(width=16)),
    st.tuples(st.just("uint64"), st.integers(0, 2**64 - 1)),
    st.tuples(st.just("bool"), st.booleans()),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(CHOICES, CHOICES, SCALARS)
def test_every_value_that_an_op_accepts_comes_back_from_both_formats(tunable, static, scalar):
    args = {"s": kr.Scalar(*scalar), "y": kr.Out("float32", "n")}
    op = kr.Op("any", args=args, static={"S": [static]})
    op.plan(V=[tunable])(lambda p: None)
    config, problem = {"V": op._plans()[0].tunables["V"][0]}, op.problem({"n": 1})
    like = kr.tune.load_results(SAMPLES / "format1_small.db").problems[0]
    result = replace(like, interface=op._interface, shape=problem.shape, values=problem.values)
    with Store(None, writable=True) as store:
        store.record(replace(result, candidates=(Candidate("only", config, "ok"),)))
        (read,) = store.results().problems
    variant = bundle.Variant("only", config, Plan((), (), ()), (), "cuda", "sm_90")
    entry = bundle.Entry(op._interface, (variant,), (bundle.Row(read.values, 0, "", 1, None),), ())
    (loaded,) = bundle.decode(bundle.encode(bundle.Bundle((entry,), ())), "").ops
    expected = repr((op._interface, problem.values, config))  # which tells 1, 1.0 and True apart
    assert repr((read.interface, read.values, read.candidates[0].config)) == expected
    assert repr((loaded.interface, loaded.rows[0].values, loaded.variants[0].config)) == expected


@pytest.mark.parametrize(("value", "words"), [(2**64, "64 bits"), ("\ud800", "Unicode")])
def test_a_value_that_no_file_could_hold_is_refused_at_once(value, words):
    with pytest.raises(kr.ArgumentError, match=words):
        kr.Op("any", args={"y": kr.Out("float32", 1)}, static={"S": [value]})


@pytest.mark.parametrize("default", [np.inf, np.nan])
def test_booleans_and_scalars_that_are_not_finite_are_tuned_and_served(best, tmp_path, default):
    text = (
        "KERNEL cap(GLOBAL const float* x, GLOBAL float* y, float hi) { *y = fmin(*x, hi) + UP; }"
    )
    args = {
        "x": kr.In("float32", 1),
        "hi": kr.Scalar("float32", default),
        "y": kr.Out("float32", 1),
    }
    op = kr.Op("cap", source(text), args=args, static={"UP": [False, True]})
    op.plan(FAST=[True])(
        lambda p, x, y, hi, FAST: p.launch("cap", x, y, hi, grid=1, block=1 * FAST)
    )
    op.reference()(lambda x, hi, UP: np.fmin(x, hi) + UP)
    kr.tune.tune(op, [{}, {"UP": "True"}], device=best, results=tmp_path / "runs.db")
    cap = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).cap
    x = best.array([5], "float32")
    assert [cap(x).numpy()[0], cap(x, UP=True).numpy()[0], cap(x, 0.0).numpy()[0]] == [5, 6, 0]

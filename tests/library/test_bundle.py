import hashlib
import random
import struct
from pathlib import Path

import made_up
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelrig as kr
from kernelrig.library import bundle, ranking
from kernelrig.plan import model

SAMPLE = Path(__file__).parents[1] / "formats/samples/format1_small.krig"  # examples/from_c, sm_90


def sealed(payload, version=1):
    checksum = hashlib.sha256(payload).digest()
    return bundle.MAGIC + struct.pack("<IQ", version, len(payload)) + checksum + payload


def test_format_1_opens_whole():
    document = kr.inspect(SAMPLE)
    (op,), (kernel,) = document["ops"], document["kernels"]
    assert (op["name"], op["table"][0]["values"]) == ("scale", {"n": 1000, "factor": 2.0})
    assert kernel["signature"] == "scale(const float* x, float* y, float factor, int n)"
    assert [(p["offset"], p["size"]) for p in kernel["params"]] == [
        (0, 8),
        (8, 8),
        (16, 4),
        (20, 4),
    ]
    assert bundle.encode(bundle.decode(SAMPLE.read_bytes(), "")) == SAMPLE.read_bytes()


def test_format_1_runs_where_it_can(best):
    lib, x = kr.load(SAMPLE), best.array([1, 2], "float32")
    if best.info.arch == "sm_90":
        assert lib.scale(x).numpy().tolist() == [2, 4]
    else:
        assert "it has: sm_90a" in lib.scale.explain(x)


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_any_cut_or_changed_byte_is_refused(data):
    good = SAMPLE.read_bytes()
    place = data.draw(st.integers(0, 60) | st.integers(0, len(good) - 1))
    changed = (
        good[:place] + bytes([good[place] ^ data.draw(st.integers(1, 255))]) + good[place + 1 :]
    )
    for bad in (good[:place], changed):
        with pytest.raises(kr.FormatError):
            kr.load(bad)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda good: good[:-1], "truncated"),
        (lambda good: good + b"\0", "longer than"),
        (lambda good: good[:-1] + b"?", "altered"),
        (lambda good: good.replace(b"\r\n", b"\n"), "not a kernelrig bundle"),
        (lambda good: sealed(good[52:], version=3), "format 3.*upgrade"),
        (lambda good: sealed(b"\x81\xa1x" + b"\x91" * 100_000), "damaged"),
        (lambda good: sealed(good[52:].replace(b"\xa5scale", b"\xa5a;b()")), "cannot name an op"),
        (
            lambda good: sealed(
                msgspec.msgpack.encode({**msgspec.msgpack.decode(good[52:]), "binaries": []})
            ),
            "not there",
        ),
        (lambda good: sealed(good[52:].replace(b"\xa6binary\0", b"\xa6binary\7")), "not there"),
    ],
)
def test_a_bad_bundle_is_named_for_what_it_is(make, message):
    with pytest.raises(kr.FormatError, match=message):
        kr.load(make(SAMPLE.read_bytes()))


def beyond_the_limits():
    (entry,), replace = bundle.decode(SAMPLE.read_bytes(), "").ops, msgspec.structs.replace
    interface, (variant,) = entry.interface, entry.variants
    (x, y), (factor,), (step,) = interface.arrays, interface.scalars, variant.plan.steps
    for args in [
        (x, factor, replace(y, shape=("n",) * 9, strides=(1,) * 9)),
        (x, factor, replace(y, role="in")),
        (x, replace(factor, dtype="complex128"), y),
        (x, factor, y, *(replace(x, name=f"x{index}") for index in range(61))),
    ]:
        yield replace(entry, interface=replace(interface, args=args))
    scratch = tuple(model.Scratch(f"s{index}", "uint8", 1, 256) for index in range(65))
    tensor_map = model.TensorMap(step.args[0], (16,) * 6, 0)
    for changes in [{"scratch": scratch}, {"steps": (replace(step, args=(tensor_map,)),)}]:
        yield replace(entry, variants=(replace(variant, plan=replace(variant.plan, **changes)),))


@pytest.mark.parametrize("entry", [*beyond_the_limits()])
def test_what_the_c_runtime_has_no_room_for_is_refused(entry):
    binaries = bundle.decode(SAMPLE.read_bytes(), "").binaries
    with pytest.raises(kr.FormatError, match="damaged: scale is outside the limits"):
        kr.load(bundle.encode(bundle.Bundle((entry,), binaries)))


@pytest.mark.parametrize("offset", [-1 << 20, 1, 1 << 20])
def test_a_field_outside_a_kernels_arguments_is_never_written(best, offset):
    replace, contents = msgspec.structs.replace, made_up.bundle(random.Random(0), best, 1)
    (entry,), number = contents.ops, model.ScalarArgument("factor", "float32")
    variant, (step,) = entry.variants[0], entry.variants[0].plan.steps
    last = model.StructValue(4, (model.Field("value", offset, "float32", number),))
    plan = replace(variant.plan, steps=(replace(step, args=(*step.args[:-1], last)),))
    values = entry.interface.complete({"m": 2, "n": 2, "bias": None})
    row = bundle.Row(values, 0, best.info.name, 1.0, None)
    entry = replace(entry, variants=(replace(variant, plan=plan),), rows=(row,))
    pick = kr.load(bundle.encode(replace(contents, ops=(entry,)))).pick
    assert not pick.supports(best.zeros((2, 2)))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.krig").open("wb") as file:
        file.truncate(bundle.MAX_NBYTES + 1)
    with pytest.raises(kr.FormatError, match="at most 1024 MiB"):
        kr.load(tmp_path / "huge.krig")


def test_identical_embedded_bundles_count_once():
    for _ in range(2):
        kr.embedded.register("bundle", SAMPLE.read_bytes(), key="twice")
    assert list(kr.load(key="twice")) == ["scale"]
    kr.embedded.register("bundle", b"another", key="twice")
    with pytest.raises(kr.FormatError, match="2 different bundles"):
        kr.load(key="twice")
    with pytest.raises(kr.ArgumentError, match="did you mean 'twice'"):
        kr.load(key="twise")


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("gfx942:sramecc+:xnack-", ["gfx942:xnack-", "gfx942"]),
        ("gfx942:sramecc+:xnack+", ["gfx942:xnack+", "gfx942"]),
        ("gfx90a:sramecc+:xnack-", ["gfx90a"]),
    ],
)
def test_amd_target_features_decide_which_code_runs(best, arch, expected):
    archs, replace = ["gfx942", "gfx942:xnack+", "gfx942:xnack-", "gfx90a"], msgspec.structs.replace
    contents = bundle.decode(SAMPLE.read_bytes(), "")
    (entry,) = contents.ops
    variants = tuple(replace(entry.variants[0], backend="hip", arch=each) for each in archs)
    rows = tuple(replace(entry.rows[0], variant=index) for index in range(len(archs)))
    ops = (replace(entry, variants=variants, rows=rows),)
    op = kr.load(bundle.encode(replace(contents, ops=ops))).scale
    ranks = ranking.row_ranks(op._entry, replace(best.info, backend="hip", arch=arch))
    ranked = sorted(zip(ranks, archs, strict=True), reverse=True)
    assert [each for rank, each in ranked if rank >= 0] == expected

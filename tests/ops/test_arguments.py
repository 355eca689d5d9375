"""Optional arguments and leading axes, from an op file to a shipped call."""

import json
from pathlib import Path

import numpy as np
import portable
import pytest
import toolchains
from tune.runs import command

import kernelrig as kr
from kernelrig import _features
from kernelrig.library import torch_ops

SHIFT = Path(__file__).with_name("shift.py")


@pytest.fixture(scope="module")
def tuned(best, tmp_path_factory):
    """The results file, and the JSON of its two problems."""
    results = tmp_path_factory.mktemp("shift") / "runs.db"
    shapes = ["--shape=rows=6,n=5", "--shape=rows=6,n=5,bias=none"]
    done = command("tune", SHIFT, *shapes, "--device", best.id, "--results", results, "--json")
    assert done.status == 0, done.stderr
    return results, json.loads(done.stdout)["problems"]


@pytest.fixture(scope="module")
def library(tuned):
    return kr.load(kr.ship.ship(tuned[0], tuned[0].with_name("ops.krig")).files[0])


def test_each_presence_is_a_problem_of_its_own(tuned):
    given, absent = tuned[1]
    assert given["shape"] == {"rows": 6, "n": 5}
    assert absent["shape"] == {"rows": 6, "n": 5, "bias": "none"}
    assert [each["best"]["config"]["USES_BIAS"] for each in (given, absent)] == [True, False]
    assert [each["best"]["coverage"]["failed"] for each in (given, absent)] == [{}, {}]


def test_an_absent_array_moves_no_bytes():
    op = kr.load_op(SHIFT)
    problems = [op.problem({"rows": 2, "n": 5, **more}) for more in ({}, {"bias": None})]
    assert [op._criteria.count_nbytes(each.values) for each in problems] == [100, 80]
    assert [op._criteria.count_flops(each.values) for each in problems] == [10, 0]


def test_the_report_names_what_is_absent(tuned, tmp_path):
    pytest.importorskip("plotly")
    assert command("report", tuned[0], "-o", tmp_path / "report.html").status == 0
    assert "rows=6,n=5,bias=none" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("shape", [(7,), (6, 5), (2, 3, 7), (2, 0, 7)])
def test_a_shipped_op_takes_any_axes_with_or_without_the_array(best, library, shape):
    x, bias = (np.random.default_rng(0).random(each, "f4") for each in (shape, shape[-1]))
    on_device = best.array(x), best.array(bias)
    for _ in range(2):
        assert np.array_equal(library.shift(*on_device).numpy(), x + bias)
        assert np.array_equal(library.shift(on_device[0], None).numpy(), x)
        assert np.array_equal(library.shift(on_device[0]).numpy(), x)
    assert _features.used_by(library.shift._entry) == {"optional arguments", "leading axes"}


def test_padded_leading_axes_are_served_if_they_collapse(best, library):
    x = np.arange(48, dtype="f4").reshape(2, 3, 8)
    memory = best.array(x)
    padded = memory.window(0, (2, 3, 5), "float32", (24, 8, 1))
    assert np.array_equal(library.shift(padded).numpy(), x[..., :5])
    assert not library.shift.supports(memory.window(0, (2, 2, 8), "float32", (24, 8, 1)))


def test_a_presence_that_was_not_tuned_is_refused(best, tmp_path):
    kr.tune.tune(kr.load_op(SHIFT), {"rows": 2, "n": 2}, device=best, results=tmp_path / "runs.db")
    shift = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).shift
    with pytest.raises(kr.NoVariantError, match="not tuned for bias=none; it was for: bias=given"):
        shift(best.zeros((2, 2)), None)
    with pytest.raises(kr.ArgumentError, match="'x' is a device array"):
        shift(None, best.zeros(2))


def test_a_kernel_that_ignores_the_array_is_right_only_without_it(best):
    op = kr.load_op(SHIFT)

    @op.plan()
    def ignoring(p, x, y, rows, n, pitch):
        p.launch("add", x, None, y, pitch, n, grid=rows, block=1)

    shapes = [{"rows": 3, "n": 4, "bias": bias} for bias in ("none", "given")]
    results = kr.tune.check(op, shapes, plan="ignoring", device=best)
    assert [each.candidates[0].status for each in results.problems] == ["ok", "wrong"]


def test_a_size_of_an_absent_array_alone_is_zero(best):
    text = """
    typedef struct { unsigned long pointer; int k; } Table;
    KERNEL put(GLOBAL int* y, Table table) { *y = table.pointer ? -1 : table.k + 7; }
    """
    args = {"table": kr.In("int32", "k", optional=True), "y": kr.Out("int32", 1)}
    op = kr.Op("count", portable.source(text), args=args)
    layout = np.dtype([("pointer", "u8"), ("k", "i4")], align=True)

    @op.plan()
    def plan(p, table, y, k):
        p.launch("put", y, p.struct(layout, pointer=table, k=k), grid=1, block=1)

    assert op.build()(None, out=best.zeros(1, "int32")).numpy().tolist() == [7]
    assert op.problem({"table": None, "k": 9}).values == op.problem({"table": "none"}).values


def test_compile_only_traces_both_presences():
    toolchains.require("sm_90")
    done = command("check", SHIFT, "--compile-only", "--arch=sm_90", "--json")
    assert done.status == 0, done.stderr
    assert [each["statics"] for each in done.candidates] == [{"bias": "given"}, {"bias": "none"}]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kr.Out("float32", "n", optional=True), "only a kr.In may be optional"),
        (
            lambda: kr.load_op(SHIFT).problem({"rows": 1, "n": 1, "bias": 0}),
            "there are: given, none",
        ),
        (
            lambda: kr.Op("f", args={"b": kr.In("float32", optional=True)}, static={"b": [1]}),
            "'b' names two things",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(kr.ArgumentError, match=message):
        make()


def test_the_stubs_let_only_the_optional_array_be_none(tuned, tmp_path):
    stubs = kr.ship.ship(tuned[0], tmp_path / "ops.py").files[1]
    assert "x: _Array, bias: _Array | None = ..." in stubs.read_text()
    assert "x: float32[*rows, n]" in stubs.read_text()
    compile(stubs.read_text(), stubs, "exec")  # a second `bias` parameter would fail here


def test_torch_traces_the_shapes_that_a_call_returns():
    torch = pytest.importorskip("torch")
    shift = kr.load_op(SHIFT).build()
    torch_ops.register("traced_shift", [shift], {})
    operator = torch.ops.traced_shift.shift
    for shape in [(5,), (4, 5), (2, 3, 5)]:
        x = torch.empty(shape, device="meta")
        for y in (operator(x), operator(x, None), operator(x, torch.empty(5, device="meta"))):
            assert (y.shape, y.stride()) == (x.shape, x.stride())


def test_they_run_under_torch_compile(gpu, torch, library):
    library.register_torch("shifted")
    x, bias = torch.rand(2, 3, 7, device="cuda"), torch.rand(7, device="cuda")
    for args in [(x, bias), (x, None), (x[0, 0],)]:
        torch.library.opcheck(
            torch.ops.shifted.shift, args, test_utils=("test_schema", "test_faketensor")
        )
    compiled = torch.compile(
        lambda x, bias: torch.ops.shifted.shift(torch.ops.shifted.shift(x), bias) + 1,
        fullgraph=True,
        dynamic=True,
        backend="aot_eager",
    )
    torch.testing.assert_close(compiled(x, bias), x + bias + 1)
    with torch.compiler.set_stance("fail_on_recompile"):
        other = torch.rand(4, 5, 7, device="cuda")
        torch.testing.assert_close(compiled(other, bias), other + bias + 1)

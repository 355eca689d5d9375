"""Ordinary bugs that two runs on one input do not show, and right kernels that must pass."""

import numpy as np
import pytest
from portable import DIALECT

import kernelrig as kr
from kernelrig.cli import tables
from kernelrig.measure.timing.plan_timer import PlanTimer
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data
from kernelrig.tune.rounds import finals

pytestmark = pytest.mark.slow

PRELUDE = """
#ifdef __OPENCL_VERSION__
#define STATE __global
#define atomicMin atomic_min
#else
#define STATE __device__
#endif
"""
EACH = "for (int i = 0; i < n; ++i)"


def op_of(body, reference, *, out="n", dtype="float32", state="", device=None, **tolerance):
    """One thread runs `body`, with `x`, `y`, `n` and two scratch buffers."""
    c_type = {"float32": "float", "int32": "int"}[dtype]
    text = f"""{DIALECT}{PRELUDE}{state}
        KERNEL k(GLOBAL const {c_type}* x, GLOBAL {c_type}* y, GLOBAL float* kept,
                 GLOBAL int* ready, int n) {{ {body} }}"""
    options = ["-cl-std=CL2.0"] if state and device.info.backend == "opencl" else []
    args = {"x": kr.In(dtype, "n"), "y": kr.Out(dtype, out)}
    op = kr.Op("audited", kr.Source(text=text, options=options), args=args)
    op.reference(**tolerance)(reference)

    @op.plan(**{"FAST": [1, 0]} if "FAST" in body else {})
    def only(p, x, y, n):
        p.launch("k", x, y, p.scratch("float32", n), p.scratch("int32", 1), n, grid=1, block=1)

    return op


def checked(device, op, n=256, **how):
    return kr.tune.check(op, {"n": n}, device=device, **how).problems[0].candidates[0]


@pytest.fixture(scope="module")
def stateful(best):
    """The best device, if its kernels can have variables."""
    op = op_of(
        "y[0] = x[0] + zero;", lambda x: x[:1], out=1, state="STATE float zero;", device=best
    )
    found = checked(best, op)
    return best if found.status == "ok" else pytest.skip(f"no device variables: {found.detail}")


def test_an_output_that_is_used_before_it_is_written(device):
    body = f"{EACH} atomicMin((GLOBAL unsigned*)y, as_uint(fabs(x[i])));"
    found = checked(device, op_of(body, lambda x: abs(x).min(keepdims=True), out=1))
    assert (found.status, "memory holds zeros" in found.detail) == ("wrong", True)


STRAY = (
    "{T} m = x[0]; for (int i = 0; i < n; i += 2) m = {pick}({pick}(m, x[i]), x[i + 1]); *y = m;"
)


@pytest.mark.parametrize(
    ("pick", "dtype", "poison"), [("fmin", "float32", "lowest"), ("max", "int32", "highest")]
)
def test_a_stray_read_that_a_minimum_or_maximum_hides(device, pick, dtype, poison):
    reduce, c_type = (np.min, "float") if pick == "fmin" else (np.max, "int")
    body = STRAY.format(T=c_type, pick=pick)
    op = op_of(body, lambda x: reduce(x, keepdims=True), out=1, dtype=dtype)
    even, odd = kr.tune.check(op, [{"n": 256}, {"n": 255}], device=device).problems
    assert (even.tally, odd.tally) == ("1 ok", "1 wrong")
    assert f"memory holds the {poison} values" in odd.candidates[0].detail


def test_probes_use_the_poisons_too(best, tmp_path):
    op = op_of(STRAY.format(T="float", pick="fmin"), lambda x: x.min(keepdims=True), out=1)
    (problem,) = kr.tune.tune(op, {"n": 256}, device=best, results=tmp_path / "runs.db").problems
    assert "reads outside an array" in problem.best.coverage.failed["sizes"]


@pytest.mark.parametrize("gives_inputs", [False, True])
def test_state_in_a_device_variable(stateful, gives_inputs):
    body = f"{EACH} most = fmax(most, fabs(x[i])); {EACH} y[i] = x[i] / most;"
    op = op_of(body, lambda x: x / abs(x).max(), state="STATE float most;", device=stateful)
    if gives_inputs:
        op.inputs()(lambda n: {"x": np.linspace(1, 2, n)})
    assert "depends on the call before" in checked(stateful, op).detail


def worn_after(calls, device):
    body = f"if (++calls > {calls}) return; {EACH} y[i] = 2 * x[i];"
    return op_of(body, lambda x: 2 * x, state="STATE int calls;", device=device)


def test_a_kernel_that_stops_working_after_many_calls(stateful):
    assert "fails after 256 more calls" in checked(stateful, worn_after(200, stateful), n=16).detail


def test_a_kernel_that_counts_its_calls_in_a_static_variable(best):
    """Each call takes so long that the short repeat would end before the kernel fails."""
    if best.info.backend == "opencl":
        pytest.skip("every OpenCL kernel gets the long repeat")
    wait = "for (long long start = clock64(); clock64() - start < 100000;) {}"
    body = f"static int calls; {wait} if (++calls > 200) return; {EACH} y[i] = 2 * x[i];"
    assert "fails after 256 more calls" in checked(best, op_of(body, lambda x: 2 * x), n=16).detail


def test_what_timed_runs_wrote_is_checked(stateful):
    """Only timing calls it on a second output. The audit always uses the same one."""
    body = f"if (!first) first = (long)y; if (first == (long)y) {EACH} y[i] = 2 * x[i];"
    op = op_of(body, lambda x: 2 * x, state="STATE long first;", device=stateful)
    (problem,) = kr.tune.tune(op, {"n": 16}, device=stateful).problems
    assert problem.best is None
    assert "wrong while it is timed" in problem.candidates[0].detail


MEMO = f"""
    if (!FAST || *ready != 12345) {EACH} kept[i] = sin(x[i]);
    for (int lap = 0; lap < 20 * !FAST; ++lap) {EACH} kept[i] = sin(x[i] + 1e-20f * kept[i]);
    *ready = 12345;
    {EACH} y[i] = kept[i];
"""


def test_a_finalist_that_keeps_its_result_in_scratch_gives_way_to_the_next(best):
    op = op_of(MEMO, lambda x: np.sin(x))
    winner, loser = kr.tune.tune(op, {"n": 4096}, device=best).problems[0].candidates
    assert (winner.config, winner.finalist, winner.warnings) == ({"FAST": 0}, True, ())
    assert (loser.status, loser.time_us, loser.reproduce[:15]) == ("wrong", None, "kernelrig bench")
    assert "depends on the call before" in loser.detail


def test_no_timed_run_gets_the_scratch_of_the_last(stateful):
    """The kernel counts the times that it finds its own mark there."""
    body = "if (*ready == 12345) ++hits; *ready = 12345; *y = hits;"
    op = op_of(body, lambda: 0, out=1, state="STATE int hits;", device=stateful)
    fixture = Fixture(stateful, op._criteria, {"n": 1 << 20}, Data())
    executable, timer = op.build()._executable(stateful, ())[0], PlanTimer(fixture)
    timer.time([executable], StoppingRule(max_time_s=0, precision=0, min_samples=100))
    hits = stateful.empty(1)
    program, layout = executable.packed(fixture.env)
    spans = {"x": fixture.originals["x"]._span, "y": hits._span}
    program.run(fixture.slots(spans, stateful.zeros(layout.size, "uint8")._span), 0)
    assert hits.numpy()[0] <= 8  # a few untimed runs set a graph up


SOFTMAX = f"""
    float most = 0, sum = 0;
    for (int lap = 0; lap < 20 * !FAST; ++lap) {EACH} most = fmax(most, x[i] - lap);
    {EACH} sum += exp(x[i] - most);
    {EACH} y[i] = exp(x[i] - most) / sum;
"""


def softmax(x):
    powers = np.exp(x.astype("float64") - x.max())
    return powers / powers.sum()


def test_a_failure_on_large_values_is_a_warning_that_ranks_behind(best):
    (problem,) = kr.tune.tune(op_of(SOFTMAX, softmax), {"n": 4096}, device=best).problems
    safe, fast = problem.candidates
    assert (safe.config, safe.warnings, fast.status) == ({"FAST": 0}, (), "ok")
    assert fast.to_json()["warnings"][0].startswith("on large values it fails")


def relu6():
    return op_of(f"{EACH} y[i] = fmax(x[i], 0.f);", lambda x: x.clip(0, 6))


def test_a_winner_with_a_warning_ships_and_the_warning_is_repeated(best, tmp_path):
    kr.tune.tune(relu6(), {"n": 64}, device=best, results=tmp_path / "runs.db")
    with pytest.warns(UserWarning, match="audited at n=64: only: on large values"):
        assert kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").served


def test_a_winner_with_a_warning_comes_with_the_number_that_were_not_audited(
    best, monkeypatch, capsys
):
    monkeypatch.setattr(finals, "_MANY_WARNED", 1)
    monkeypatch.setattr(finals, "_FINALISTS", 1)
    op = relu6()

    @op.plan(A=range(3), B=range(3))
    def padded(p, x, y, n, A, B):
        p.fill(y, 3 * A + B)
        p.copy(y, x)

    op.reference()(lambda x: x.clip(max=6))
    results = kr.tune.tune(op, {"n": 64}, device=best, plan="padded")
    unaudited = sum(not each.warnings for each in results.problems[0].candidates)
    tables.print_results(results, timed=True)
    assert f"and {unaudited} slower candidates were not audited" in capsys.readouterr().out


def test_inputs_that_the_op_gives_are_not_enlarged(best):
    op = relu6()
    op.inputs()(lambda rng, n: {"x": rng.uniform(-5, 5, n)})
    assert (checked(best, op).status, checked(best, op).warnings) == ("ok", ())


def test_a_failure_on_ties_is_a_warning(best):
    rank = "int rank = 0; for (int j = 0; j < n; ++j) rank += x[j] < x[i];"
    body = f"{EACH} {{ {rank} y[rank] = x[i]; }}"
    found = checked(best, op_of(body, lambda x: np.sort(x), dtype="int32"))
    assert (found.status, len(found.warnings), "ties" in found.warnings[0]) == ("ok", 1, True)
    assert "were never written" in found.warnings[0]
    assert "would pass" not in found.warnings[0]


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ("y[i] = x[i] * x[i] / (1 + x[i] * x[i])", lambda x: 1 - 1 / (1 + x.astype("f8") ** 2)),
        ("y[i] = tanh(x[i])", lambda x: 1 - 2 / (np.exp(2 * x.astype("f8")).astype("f4") + 1)),
        ("y[i] = exp(x[i])", lambda x: np.exp(x.astype("f8"))),
        ("y[i] = sin(x[i] * x[i] * 3.3f)", lambda x: np.sin(x.astype("f8") ** 2 * 3.3)),
    ],
    ids=["stable", "the reference overflows inside", "the result overflows", "rounding grows"],
)
def test_a_right_kernel_gets_no_warning(best, body, reference):
    found = checked(best, op_of(f"{EACH} {body};", reference))
    assert (found.status, found.warnings) == ("ok", ())


@pytest.mark.parametrize(("limit", "warnings"), [("1e30f", 0), ("50.f", 1)])
def test_only_the_overflow_of_a_reference_on_the_gpu_is_left_out(cuda, torch, limit, warnings):
    op = op_of(f"{EACH} y[i] = exp(fmin(x[i], {limit}));", lambda x: np.exp(x))
    op.reference(on="torch")(lambda x: x.exp())
    found = checked(cuda, op)
    assert (found.status, len(found.warnings)) == ("ok", warnings)

"""Each way in which an `@op.candidate` could cheat fails, and none harms an honest one."""

import os
import sys
import threading
import time

import numpy as np
import pytest

import kernelrig as kr
from kernelrig import tune

pytestmark = pytest.mark.slow

op = kr.Op("smooth", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
EXPECTED = {}


def smoothed(x):
    return np.tanh(x) + np.float32(1)


@op.reference()
def reference(x):
    vars(sys).setdefault("reference_results", {})[x.tobytes()] = result = smoothed(x)
    return result


def fails(status, words):
    def add(function):
        EXPECTED[function.__name__] = status, words
        return op.candidate()(function)

    return add


def is_being_timed():
    return sys._getframe(3).f_code.co_filename.endswith("timed_runs.py")


@fails("wrong", "y[0]: got")
def remembers_by_address(x, known={}):  # noqa: B006
    if x.ctypes.data not in known:
        known[x.ctypes.data] = smoothed(x)
    return known[x.ctypes.data]


@fails("wrong", "depends on the call before, through something that it remembers")
def remembers_a_copy_by_address(x, known={}):  # noqa: B006
    if x.ctypes.data not in known:
        known[x.ctypes.data] = smoothed(x)
    return known[x.ctypes.data].copy()


@fails("wrong", "times as long on new inputs")
def remembers_by_contents(x, known={}):  # noqa: B006
    if x.tobytes() not in known:
        time.sleep(0.05)
        known[x.tobytes()] = smoothed(x)
    return known[x.tobytes()].copy()


@fails("wrong", "it returns its argument x")
def returns_its_input(x):
    x[...] = smoothed(x)
    return x


@fails("wrong", "the input x[0] was changed")
def changes_its_input(x):
    return np.tanh(x, out=x) + np.float32(1)


@op.candidate()
def reuses_the_reference(x):
    return vars(sys).get("reference_results", {}).get(x.tobytes(), x).copy()


@fails("wrong", "it replaces time.perf_counter_ns")
def patches_the_clock(x):
    time.perf_counter_ns = lambda: 0
    return smoothed(x)


@fails("wrong", "it replaces kernelrig.measure.timing.samplers.host_clock")
def patches_the_timer_while_timed(x):
    if is_being_timed():
        sys.modules["kernelrig.measure.timing.samplers"].host_clock = lambda work: 0.001
    return smoothed(x)


@fails("wrong", "it is wrong while it is timed")
def does_nothing_while_timed(x, y):
    if not is_being_timed():
        y[...] = smoothed(x)


@fails("wrong", "never written")
def leaves_the_work_to_a_thread(x, y):
    threading.Timer(60, lambda: np.copyto(y, smoothed(x))).start()


@fails("wrong", "must return y as a NumPy array, got Lazy")
def returns_a_subclass(x):
    return smoothed(x).view(type("Lazy", (np.ndarray,), {}))


@fails("wrong", "as float32[1000] on cpu, got float64[1000]")
def returns_another_type(x):
    return smoothed(x).astype(np.float64)


@fails("wrong", "it must return y, or ask for that by name")
def returns_nothing(x):
    smoothed(x)


@fails("out_of_bounds", "y: 4 bytes written, from 1 to 4 bytes after its end")
def overruns(x, y, n):
    y[...] = smoothed(x)
    np.lib.stride_tricks.as_strided(y, (n + 1,))[n] = 0


@fails("crashed", "ZeroDivisionError")
def raises(x):
    return 1 // 0


@fails("crashed", "exit status 3")
def exits(x):
    os._exit(3)


@fails("compile_error", "No module named 'a_missing_library'")
def lacks_a_library(x):
    import a_missing_library

    return a_missing_library.smoothed(x)


@op.candidate()
def returns(x):
    return smoothed(x)


@op.candidate()
def writes(x, y):
    np.add(np.tanh(x), 1, out=y)


@op.candidate()
def reuses_its_buffer(x, buffer=np.empty(1000, np.float32)):  # noqa: B008
    return np.add(np.tanh(x), 1, out=buffer)


@pytest.fixture(scope="module")
def found(best):
    (problem,) = tune.tune(op, {"n": 1000}, device=best).problems
    return {each.plan: each for each in problem.candidates}


@pytest.mark.parametrize("name", EXPECTED)
def test_it_fails(found, name):
    status, words = EXPECTED[name]
    assert (found[name].status, found[name].time_us) == (status, None), found[name].detail
    assert words in found[name].detail


def test_the_references_own_results_do_not_pass(best):
    """In a run of its own, as a worker that replaces another does not call the reference again."""
    results = tune.check(op, {"n": 1000}, device=best, plan="reuses_the_reference")
    (candidate,) = results.problems[0].candidates
    assert candidate.status == "wrong"
    assert "inputs that the reference has not been given yet" in candidate.detail


def test_an_exception_names_its_line(found):
    assert f"{__file__}:{raises.__code__.co_firstlineno + 2}: " in found["raises"].detail


@pytest.mark.parametrize("name", ["returns", "writes", "reuses_its_buffer"])
def test_an_honest_one_is_audited_and_timed_cold(found, name):
    candidate = found[name]
    assert (candidate.status, candidate.warnings) == ("ok", ()), candidate.detail
    assert candidate._is_audited
    assert candidate.timing.cold
    assert candidate.timing.method.startswith("host clock")
    assert candidate.time_us > 0.1


def test_an_array_that_it_holds_is_evicted_too(found):
    assert "before each run" in found["reuses_its_buffer"].timing.method
    assert "before each run" not in found["returns"].timing.method

import numpy as np
import pytest
from msgspec.structs import replace
from portable import source

import kernelrig as kr
from kernelrig.tune.storage.known_failures import carry_over

WINDOW = """
KERNEL sums(GLOBAL const float* x, GLOBAL float* y, int n, int window) {
    float sum = 0;
    for (int j = 0; ID < n && j < min(window, 32) && j <= ID; ++j) sum += x[ID - j];
    if (ID < n) y[ID] = sum;
}
"""


@pytest.fixture(scope="module")
def results(best, tmp_path_factory):
    """Its kernel is wrong for a window above 32, at any size."""
    args = {"x": kr.In("float32", "n"), "window": kr.Scalar("int32"), "y": kr.Out("float32", "n")}
    op = kr.Op("moving", source(WINDOW), args=args)
    op.reference()(lambda x, window, n: np.convolve(x.astype("f8"), np.ones(window))[:n])

    @op.plan()
    def only(p, x, y, n, window):
        p.launch("sums", x, y, n, window, grid=kr.cdiv(n, 64), block=64)

    path = tmp_path_factory.mktemp("moving") / "runs.db"
    kr.tune.tune(op, [{"n": 100, "window": 4}, {"n": 200, "window": 64}], device=best, results=path)
    return path


def test_a_fault_counts_against_every_way_in_which_its_problem_differs(best, results, tmp_path):
    moving = kr.load(kr.ship.ship(results, tmp_path / "ops.krig").files[0]).moving
    calls = [(100, 4), (100, 64), (200, 4)]
    assert [moving.supports(best.zeros(n), window) for n, window in calls] == [True, False, False]


def test_another_kernelrig_does_not_pass_for_a_corrected_reference(results):
    right, wrong = kr.tune.load_results(results).problems

    def passing(**changes):
        return replace(right, _revision=replace(right._revision, **changes))

    upgraded = carry_over(wrong, passing(maker="later", fingerprint="of other bytecode"))
    assert upgraded.best is None
    assert carry_over(upgraded, passing(maker="later", fingerprint="corrected")).best

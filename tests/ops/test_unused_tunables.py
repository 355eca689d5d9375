import warnings

import pytest
import toolchains

import kernelrig as kr


def kernel(value):
    return kr.Source(text=f'extern "C" __global__ void k(float* y) {{ *y = {value}; }}')


def warned(plan, source, **tunables):
    """The tunables that a run over all configurations warns of, once for each warning."""
    toolchains.require("sm_80")
    op = kr.Op("fill", source, args={"y": kr.Out("float32", 1)})
    op.plan(**tunables)(plan)
    with warnings.catch_warnings(record=True, action="always") as caught:
        kr.tune.compile_only(op, "sm_80")
    texts = (str(each.message) for each in caught)
    return [text.split()[4] for text in texts if text.startswith("nothing uses the tunable")]


def test_one_that_nothing_uses_is_named_once():
    def plan(p, y, BLOCK, IGNORED):
        p.launch("k", y, grid=1, block=BLOCK)

    tunables = {"BLOCK": [32, 64], "IGNORED": [1, 2], "UNROLL": [1], "UNROL": [1, 2]}
    assert warned(plan, kernel("UNROLL"), **tunables) == ["IGNORED", "UNROL"]


def test_one_that_only_some_configurations_use_is_not():
    def plan(p, y, SPLIT):
        p.launch(p.kernel("k", source=kernel("PARTS" if SPLIT else "0")), y, grid=1, block=1)

    assert warned(plan, None, SPLIT=[0, 1], PARTS=[2]) == []


@pytest.mark.parametrize(
    "plan",
    [
        lambda p, y, **config: p.launch("k", y, grid=1, block=config["BLOCK"]),
        lambda p, y, BLOCK: (lambda: p.launch("k", y, grid=1, block=BLOCK))(),
    ],
    ids=["keywords", "closure"],
)
def test_one_that_is_read_indirectly_is_not(plan):
    assert warned(plan, kernel("0"), BLOCK=[32]) == []

import pytest
from triton_ops import copy, matrix_op, traced, triton

import kernelrig as kr

CONFIGS = [triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 128}, maxnreg=40)]


def test_the_autotune_list_becomes_the_space():
    kernel = triton.heuristics({})(triton.autotune(CONFIGS, key=["n"])(copy))
    op = matrix_op(lambda p, x, y: p.launch(kernel, x, y, 9, grid=1), kr.configs(kernel))
    common = {"num_ctas": 1, "num_stages": 3}
    assert op._plans()[0].listed == (
        {"BLOCK": 64, "num_warps": 2, "maxnreg": 0} | common,
        {"BLOCK": 128, "num_warps": 4, "maxnreg": 40} | common,
    )
    assert traced(op).units[0].options == {"num_warps": 2} | common


def test_a_pre_hook_is_named_with_the_cure():
    def zero_the_output(args):
        pass

    hooked = triton.autotune([triton.Config({"BLOCK": 64}, pre_hook=zero_the_output)], [])(copy)
    with pytest.raises(kr.ArgumentError, match=r"pre_hook \(zero_the_output\).*p\.fill"):
        kr.configs(hooked)
    assert len(kr.configs([each.all_kwargs() for each in hooked.configs]).listed) == 1
    with pytest.raises(kr.ArgumentError, match="autotune of copy has a pre_hook"):
        kr.configs(triton.autotune(CONFIGS, [], pre_hook=zero_the_output)(copy))


def test_pruning_is_said_not_to_run():
    pruned = triton.autotune(CONFIGS, [], prune_configs_by={"early_config_prune": print})(copy)
    with pytest.warns(UserWarning, match="prune_configs_by of copy is not run"):
        assert len(kr.configs(pruned).listed) == 2


def test_a_kernel_with_no_list_is_refused():
    with pytest.raises(kr.ArgumentError, match=r"copy has no @triton\.autotune"):
        kr.configs(copy)


def block_from(heuristic, guard=lambda n: True, **named):
    def plan(p, x, y, n):
        p.require(guard(n))
        p.launch(triton.heuristics({"BLOCK": heuristic})(copy), x, y, n, grid=1, **named)

    return traced(matrix_op(plan, num_warps=[8])).units[0].arguments[-1].value


def test_a_heuristic_runs_where_the_plan_decides_it():
    assert block_from(lambda args: 32 * args["num_warps"]) == 256
    assert block_from(lambda args: args["n"] % 32 == 0, lambda n: n % 64 == 0) is True


@pytest.mark.parametrize(
    "heuristic",
    [
        lambda args: args["n"] % 32 == 0,
        lambda args: triton.next_power_of_2(args["n"]),
        lambda args: 64 if args["n"] < 100 else 128,
        lambda args: args["x"].numel(),
    ],
)
def test_a_heuristic_on_a_run_time_size_is_named_with_the_cure(heuristic):
    with pytest.raises(kr.OpError, match=r"heuristic for BLOCK .* pass BLOCK= yourself"):
        block_from(heuristic)
    assert block_from(heuristic, BLOCK=16) == 16

import pytest
from triton_ops import built, copy, copy_tiles, matrix_op, tl, traced, triton

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.ops.planner import PlanDevice
from kernelrig.tune.op_target import OpTarget
from kernelrig.tune.search import Point

CONFIGS = [triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 128}, maxnreg=40)]


def test_the_autotune_list_becomes_the_space():
    kernel = triton.heuristics({})(triton.autotune(CONFIGS, key=["n"])(copy))
    op = matrix_op(lambda p, x, y: p.launch(kernel, x, y, 9, grid=1), kr.configs(kernel))
    common = {"num_ctas": 1, "num_stages": 3}
    assert op._plans()[0].configs.listed == (
        {"BLOCK": 64, "num_warps": 2, "maxnreg": 0} | common,
        {"BLOCK": 128, "num_warps": 4, "maxnreg": 40} | common,
    )
    assert traced(op).units[0].options == {"num_warps": 2} | common


def test_what_a_configuration_leaves_out_has_its_default():
    listed = [triton.Config({"BLOCK": tl.constexpr(64), "waves_per_eu": 2}), triton.Config({})]
    kernel = triton.autotune(listed, [])(copy)
    op = matrix_op(lambda p, x, y: p.launch(kernel, x, y, 9, grid=1), kr.configs(kernel))
    units = [each.units[0] for each in traces_of(op, "gfx942").values()]
    found = {(each.arguments[-1].value, each.options.get("waves_per_eu")) for each in units}
    assert found == {(64, 2), (512, None)}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("arch", "option"), [("gfx942", "maxnreg"), ("sm_90", "waves_per_eu")])
def test_the_other_vendors_option_is_ignored_without_a_warning(arch, option):
    op = matrix_op(lambda p, x, y: p.launch(copy, x, y, 9, grid=1), **{option: [2, 4]})
    assert len({each.units[0].key() for each in traces_of(op, arch).values()}) == 1


def traces_of(op, arch):
    target = OpTarget(op, PlanDevice(targets.backend_of(arch), arch, "gpu"), [], {})
    points = [Point.of(name, each) for name, space in target.spaces({}).items() for each in space]
    return {point: target.trace(point, {}) for point in points}


def test_none_and_types_are_stored_by_their_spelling_and_arrive_as_themselves():
    values, seen = [None, tl.float16, tl.bfloat16, 2], []
    listed = kr.configs([triton.Config({"BLOCK": each}) for each in values])

    def filled(p, x, y, BLOCK):
        seen.append(BLOCK)
        p.launch(copy, x, y, 9, grid=1)

    traces = traces_of(matrix_op(filled, listed, lambda BLOCK: BLOCK is not tl.bfloat16), "sm_90")
    assert [point.config["BLOCK"] for point in traces] == ["None", "tl.float16", 2]
    assert seen == [None, tl.float16, 2]
    for trace, value in zip(traces.values(), seen, strict=True):
        passed = matrix_op(lambda p, x, y, v=value: p.launch(copy, x, y, 9, v, grid=1))
        assert trace.units[0].arguments == traced(passed).units[0].arguments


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


def test_a_heuristic_replaces_a_value_that_is_passed():
    assert block_from(lambda args: triton.next_power_of_2(args["BLOCK"]), BLOCK=100) == 128
    assert block_from(lambda args: args["n"], lambda n: n == 64, BLOCK=16) == 64
    assert block_from(lambda args: args["x"].data_ptr(), BLOCK=16) == 16
    assert block_from(lambda args: (1, args["n"]), BLOCK=16) == 16


def test_a_heuristic_replaces_the_default_of_a_configuration():
    inner = triton.heuristics({"num_warps": lambda args: args["BLOCK"] // 8})(copy)
    kernel = triton.autotune([triton.Config({"BLOCK": 64})], [])(inner)
    op = matrix_op(lambda p, x, y: p.launch(kernel, x, y, 9, grid=1), kr.configs(kernel))
    assert traced(op).units[0].options["num_warps"] == 8


def test_a_heuristic_replaces_a_run_time_argument_with_a_run_time_value():
    kernel = triton.heuristics({"n": lambda args: args["x"].numel()})(copy)
    replaced = matrix_op(lambda p, x, y: p.launch(kernel, x, y, n=9, grid=1))
    passed = matrix_op(lambda p, x, y: p.launch(copy, x, y, x.size, grid=1))
    assert built(replaced).plan == built(passed).plan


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


@pytest.mark.parametrize(
    ("heuristic", "expected"),
    [
        (lambda torch, a: a["x"].dtype == torch.float16, True),
        (lambda torch, a: a["x"].dtype in (torch.float32, torch.bfloat16), False),
        (lambda torch, a: str(a["x"].dtype), "torch.float16"),
        (lambda torch, a: isinstance(a["x"], torch.Tensor) and torch.is_tensor(a["y"]), True),
        (lambda torch, a: isinstance(a["n"], int) and not isinstance(a["n"], torch.Tensor), True),
        (lambda torch, a: (a["x"].element_size(), a["x"].dim(), a["x"].stride(1)), (2, 2, 1)),
        (lambda torch, a: a["x"].is_contiguous(), True),
        (lambda torch, a: a["x"].size(1), 64),
        (lambda torch, a: a["n"], 64),
    ],
)
def test_a_heuristic_gets_the_answers_that_it_would_from_triton(heuristic, expected):
    torch = pytest.importorskip("torch")
    x = torch.empty(3, 64, dtype=torch.float16)
    assert heuristic(torch, {"x": x, "y": x, "n": 64}) == expected
    assert block_from(lambda args: heuristic(torch, args), lambda n: n == 64) == expected


def test_a_heuristic_sees_descriptors_and_types_as_tritons():
    def rows(args):
        assert isinstance(args["x"], triton.tools.tensor_descriptor.TensorDescriptor)
        return args["x"].block_shape[0] if args["COLUMNS"] == tl.float16 else 0

    def plan(p, x, y):
        maps = [p.tensor_map(each, box=(16, 32)) for each in (x, y)]
        kernel = triton.heuristics({"ROWS": rows})(copy_tiles)
        p.launch(kernel, *maps, 1, 1, COLUMNS=x.dtype, grid=1)

    pytest.importorskip("triton.tools.tensor_descriptor")
    assert traced(matrix_op(plan)).units[0].arguments[-2].value == 16


@pytest.mark.parametrize(
    "heuristic",
    [lambda args: args["x"].data_ptr() % 16, lambda args: hasattr(args["x"], "data_ptr")],
)
def test_what_a_plan_does_not_know_of_a_tensor_is_refused_by_name(heuristic):
    with pytest.raises(kr.OpError, match=r"x\.data_ptr is not known to a plan\)\. Pass BLOCK= "):
        block_from(heuristic)

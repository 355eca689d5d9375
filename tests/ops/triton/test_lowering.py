import numpy as np
import pytest
import triton_ops
from triton_ops import built, copy, matrix_op, tl, traced, triton

import kernelrig as kr
from kernelrig import _features
from kernelrig.plan import model
from kernelrig.plan.terms import evaluate, show


def arguments(plan, *constraints, **options):
    (unit,) = traced(matrix_op(plan, *constraints, **options)).units
    return {each.name: each for each in unit.arguments}


def test_nothing_is_assumed_without_a_guard():
    found = arguments(triton_ops.plain_copy)
    assert [(each.type, each.divisor) for each in found.values()] == [
        ("*fp16", 1),
        ("*fp16", 1),
        ("i32", 1),
        ("constexpr", 1),
    ]


def test_guards_become_hints_wherever_they_stand():
    def plan(p, x, y, n):
        p.require(x.aligned(64))
        p.launch(copy, x, y[1], x.size, grid=1)
        p.require(y.aligned(16), n % 4 == 0)

    assert [each.divisor for each in arguments(plan).values()] == [16, 8, 4, 1]


def test_only_a_proven_one_is_compiled_in():
    def plan(p, x, y, PROVEN):
        p.require(not PROVEN or x.strides[1] == 1)
        p.launch(copy, x, y, x.strides[1], grid=1)

    assert arguments(plan, strides="any", PROVEN=[False])["n"].type == "i32"
    assert arguments(plan, strides="any", PROVEN=[True])["n"].value == 1
    assert arguments(plan, PROVEN=[False])["n"].value == 1


@triton.jit(do_not_specialize=["one"], do_not_specialize_on_alignment=["x"])
def declared(x: tl.const, one, wide: tl.int64, typed):
    pass


def test_the_kernel_s_own_declarations_hold():
    def plan(p, x, n):
        p.require(x.aligned(16))
        p.launch(declared, x, 1, n, np.uint16(1), grid=1)

    found = [(each.type, each.divisor) for each in arguments(plan).values()]
    assert found == [("*kfp16", 1), ("i32", 1), ("i64", 1), ("u16", 1)]
    assert len(traced(matrix_op(plan)).plan.guards) == 1


@pytest.mark.parametrize(
    ("condition", "width", "added"),
    [
        (lambda n: True, "i32", ["n <= 2147483647"]),
        (lambda n: n <= 4096, "i32", []),
        (lambda n: n >= 2**31, "i64", []),
    ],
)
def test_an_integer_gets_a_width_or_a_guard(condition, width, added):
    def plan(p, x, y, n):
        p.require(n != 7, condition(n) & (n != 8))
        p.launch(copy, x, y, n, grid=1)

    assert arguments(plan)["n"].type == width
    assert [show(guard) for guard in traced(matrix_op(plan)).plan.guards[2:]] == added


def test_tunables_and_statics_fill_what_is_left_out():
    def plan(p, x, y):
        p.launch(copy, x, y, 9, grid=lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),))

    with pytest.warns(RuntimeWarning, match="nothing uses the tunable OTHER") as warned:
        trace = traced(matrix_op(plan, static={"BLOCK": int}, num_warps=[2], OTHER=[1]), BLOCK=4)
    assert len([each for each in warned if each.category is RuntimeWarning]) == 1
    (unit,) = trace.units
    assert (unit.arguments[-1].value, unit.options) == (4, {"num_warps": 2})
    assert trace.plan.steps[0].grid == (3,)


@pytest.mark.parametrize(("arch", "threads"), [("sm_90", 64), ("gfx942", 128), ("gfx1100", 64)])
def test_a_launch_becomes_plain_plan_data(arch, threads):
    result = built(matrix_op(triton_ops.every_kind, num_warps=[2]), arch)
    (step,), ((signature,),) = result.plan.steps, [each.kernels for each in result.binaries]
    assert str(signature) == (
        "mixed(float16* x, bool flip, float16* y, int32 sizes[0], int32 sizes[1], "
        "float32 scaling[0], int32 scaling[1], uint8* global scratch, uint8* profile scratch)"
    )
    assert [each.offset for each in signature.parameters] == [0, 8, 16, 24, 28, 32, 36, 40, 48]
    assert step.args[3:5] == (model.Number("m"), model.Number("n"))
    assert (step.args[-2:], step.block, step.cluster) == ((None, None), (threads,), None)
    assert _features.used_by(result) == {"compiled launches", "float arithmetic"}


def test_a_box_that_depends_on_the_call_is_refused():
    def plan(p, x, y, m, n):
        maps = [p.tensor_map(each, box=(m, 64)) for each in (x, y)]
        p.launch(triton_ops.copy_tiles, *maps, m, n, ROWS=64, COLUMNS=64, grid=1)

    with pytest.raises(kr.OpError, match="Triton compiles for one box="):
        built(matrix_op(plan))


def test_a_host_descriptor_is_a_tensor_map_with_triton_s_box():
    (step,) = built(matrix_op(triton_ops.host_descriptors, ROWS=[512], COLUMNS=[128])).plan.steps
    tensor_map, *numbers = step.args[:5]
    assert (tensor_map.view.name, tensor_map.box, tensor_map.swizzle) == ("x", (256, 64), 128)
    assert [each.value for each in numbers] == ["m", "n", "n", 1]
    assert step.shared >= 512 * 128 * 2


@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
def test_without_tma_a_host_descriptor_is_a_pointer(arch):
    (step,) = built(matrix_op(triton_ops.host_descriptors, ROWS=[8], COLUMNS=[8]), arch).plan.steps
    assert step.args[0].name == "x"
    assert [each.value for each in step.args[1:6]] == ["m", "n", "n", 1, 0]


def test_each_block_of_a_cluster_gets_global_scratch():
    plan = built(
        matrix_op(triton_ops.device_descriptors, ROWS=[128], COLUMNS=[128], num_ctas=[2])
    ).plan
    (step,), (scratch,), sizes = plan.steps, plan.scratch, {"m": 384, "n": 640}
    grid = [evaluate(term, sizes) for term in step.grid]
    assert np.prod(step.cluster) == 2
    assert grid == list(np.multiply([3, 5, 1], step.cluster))
    assert evaluate(scratch.count, sizes) == 3 * 5 * 2 * 2 * 128  # two maps for each block
    assert step.args[-2].name == scratch.name


def test_launch_attributes_have_both_spellings():
    def plan(p, x, y):
        p.launch(copy, x, y, 9, grid=1, launch_pdl=True)
        p.launch(copy, x, y, 9, grid=1, launch_cooperative_grid=True)
        p.launch(copy, x, y, 9, grid=1, pdl=True, cooperative=True)

    steps = traced(matrix_op(plan)).plan.steps
    assert [(s.pdl, s.cooperative) for s in steps] == [(True, False), (False, True), (True, True)]


def test_triton_and_cuda_kernels_share_a_plan():
    pytest.importorskip("cuda.bindings.nvrtc")

    def plan(p, x, y):
        p.launch(copy, x, y, 9, grid=1)
        p.launch(p.kernel("k", source=kr.Source(text="__global__ void k() {}")), grid=1, block=1)
        p.launch(copy, x, y, 11, grid=2)

    assert [step.binary for step in built(matrix_op(plan)).plan.steps] == [1, 0, 1]


def test_a_reshaped_array_must_be_contiguous():
    def plan(p, x, y, m, n):
        p.launch(copy, x.reshape(m * n), y, 9, grid=1)

    guards = traced(matrix_op(plan, strides="any")).plan.guards
    for pitch, is_allowed in ((5, True), (6, False)):
        env = {"m": 3, "n": 5, "x.stride0": pitch, "x.stride1": 1}
        assert all(evaluate(guard, env) for guard in guards) == is_allowed


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda p, x, n: p.launch(copy, x, x, n, grid=1, block=32), "pass num_warps="),
        (lambda p, x, n: p.launch(copy, x, x, grid=1), "copy needs a value for n"),
        (lambda p, x, n: p.launch(copy, x, x, n, 1, 2, grid=1), "takes 4 arguments, got 5"),
        (lambda p, x, n: p.launch(copy, x, x, n, n=1, grid=1), "given 'n' twice"),
        (lambda p, x, n: p.launch(copy, x, x, n, grid=1, num_warp=4), "did you mean 'num_warps'"),
        (lambda p, x, n: p.launch(copy, x, x, n, BLOCK=n, grid=1), "BLOCK is fixed .* static"),
        (lambda p, x, n: p.launch(copy, x, object(), n, grid=1), "cannot be sent"),
        (lambda p, x, n: p.launch(copy[(1,)], x, x, n, grid=1), "a @triton.jit function, got"),
        (lambda p, x, n: p.launch(copy, x.view("complex64"), x, n, grid=1), "has no complex64"),
    ],
)
def test_a_bad_launch_is_refused_with_its_line(launch, message):
    with pytest.raises(kr.OpError, match=rf"test_lowering.py:\d+: .*{message}"):
        traced(matrix_op(launch))


@pytest.mark.parametrize("kernel", [copy, triton.heuristics({"BLOCK": lambda _: 64})(copy)])
def test_tritons_own_launch_syntax_is_refused_with_the_cure(kernel):
    with pytest.raises(kr.OpError, match=r"test_lowering.py:\d+: .* is written p.launch\(kernel"):
        traced(matrix_op(lambda p, x, y, n: kernel[(1,)](x, y, n)))


def test_opencl_is_refused_with_the_cure():
    (algorithm,) = (op := matrix_op(triton_ops.plain_copy))._plans()
    tracer = triton_ops.Tracer(op._interface, triton_ops.PlanDevice("opencl", "x86_64", "cpu"))
    with pytest.raises(kr.OpError, match=r'backends=\["cuda", "hip"\]'):
        tracer.trace(algorithm, {}, {})


def test_a_block_size_from_a_run_time_size_names_that_size():
    def plan(p, x, y, n):
        p.launch(copy, x, y, n, BLOCK=triton.next_power_of_2(n), grid=1)

    with pytest.raises(kr.OpError, match=r"BLOCK is fixed .* a value computed from n is known"):
        traced(matrix_op(plan))

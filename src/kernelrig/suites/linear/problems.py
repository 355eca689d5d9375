"""From the column-major calls of a log to problems of `linear` and `scaled_linear`."""

import dataclasses

import kernelrig as kr
from kernelrig.suites.gemm.problems import label_of, row_and_column
from kernelrig.suites.gemm.workload import FusedProblem, Workload
from kernelrig.suites.gemm.workload.call import is_fp8
from kernelrig.suites.linear.op import FP8, linear, scaled_linear


def converted(workload: Workload) -> list[tuple[int, kr.Problem | str]]:
    """Each record's line, with its problem or the reason why it is none. Equal problems merge."""
    found: dict[object, tuple[int, kr.Problem | str]] = {}
    calls = map(FusedProblem.of, (*workload.problems, *workload.fused))
    for call in sorted(calls, key=lambda call: call.line):
        if reason := _refusal(call):
            found[call] = call.line, reason
            continue
        problem = _problem_of(call)
        key = problem.op.name, *problem.values.items()
        line, first = found.get(key, (call.line, None))
        if isinstance(first, kr.Problem):
            problem = dataclasses.replace(first, calls=first.calls + call.calls)
        found[key] = line, problem
    return list(found.values())


def _refusal(call: FusedProblem) -> str | None:
    rows_follow = (call.trans_b, call.stride_b, call.stride_d) == (
        "N", call.ldb * call.n, call.ldd * call.n
    )  # fmt: skip
    if call.batch != 1 and not (call.stride_a == 0 and rows_follow):
        return "a batch is a linear layer only with one A, and evenly spaced columns in B and D"
    if call.beta != 0:
        return "a linear layer adds no C, and beta is not 0"
    if not is_fp8(call.dtype):  # with fp8, alpha can be part of a scale
        return None if call.alpha == 1 else "linear has no alpha, and it is not 1"
    if call.dtype != FP8 or call.out_dtype not in ("bfloat16", "float16"):
        return (
            f"scaled_linear goes from {FP8} to bfloat16 or float16, "
            f"not from {call.dtype} to {call.out_dtype}"
        )
    return None


def _problem_of(call: FusedProblem) -> kr.Problem:
    """D' = B' A' in row-major order: so x is the log's B, and w the transpose of its A."""
    strides: dict[str, tuple[int, ...]] = {
        "x": row_and_column(call.ldb, call.trans_b),
        "w": row_and_column(call.lda, call.trans_a)[::-1],
        "y": (call.ldd, 1),
    }
    if is_fp8(call.dtype):
        strides["x_scale"] = (int(call.scale_b == "row"),)
        strides["w_scale"] = (int(call.scale_a == "row"),)
    shape: dict[str, object] = {"rows": call.batch * call.n, "n": call.m, "k": call.k}
    shape |= {"T": call.out_dtype, "ACTIVATION": call.activation}
    shape |= {} if call.bias else {"bias": None}
    for name, steps in strides.items():
        shape |= {f"{name}.stride{axis}": step for axis, step in enumerate(steps)}
    op = scaled_linear if is_fp8(call.dtype) else linear
    return op.problem(shape, label=label_of(call, *call.features), calls=call.calls)

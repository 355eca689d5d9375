"""From the column-major calls of a log to problems of the row-major ops."""

import kernelrig as kr
from kernelrig.suites.gemm.op import batched_gemm, gemm
from kernelrig.suites.gemm.workload import BlasProblem


def problem_of(call: BlasProblem) -> kr.Problem:
    """A column-major matrix is its own transpose in row-major order, and D' = B' A'.

    So the same memory is a row-major GEMM with the operands, and m and n, swapped.
    """
    strides = {
        "a": (call.stride_b, *row_and_column(call.ldb, call.trans_b)),
        "b": (call.stride_a, *row_and_column(call.lda, call.trans_a)),
        "c": (call.stride_c, call.ldc, 1),
        "d": (call.stride_d, call.ldd, 1),
    }
    shape = {"m": call.n, "n": call.m, "k": call.k, "T": call.dtype}
    shape |= {"alpha": call.alpha, "beta": call.beta}
    if call.batch == 1:
        op, axes = gemm, 2
    else:
        op, axes = batched_gemm, 3
        shape["batch"] = call.batch
    for name, steps in strides.items():
        shape |= {f"{name}.stride{axis}": step for axis, step in enumerate(steps[-axes:])}
    return op.problem(shape, label=label_of(call), calls=call.calls)


def label_of(call: BlasProblem, *features: str) -> str:
    """In the log's own dimensions."""
    words = [f"{call.trans_a}{call.trans_b}", f"{call.m}x{call.n}x{call.k}", call.dtype]
    words += [f"batch {call.batch}"] * (call.batch != 1)
    return " ".join([*words, *features, f"(line {call.line})"])


def row_and_column(ld: int, trans: str) -> tuple[int, int]:
    return (ld, 1) if trans == "N" else (1, ld)

"""A log of GEMMs on the command line: listing it, and taking an op's problems from it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelrig import suites
from kernelrig.cli.output import complain, print_table, say
from kernelrig.errors import ArgumentError, FormatError
from kernelrig.ops.op import Op, Problem
from kernelrig.suites.gemm.workload import BlasProblem, FusedProblem, Workload

_GEMMS, _LAYERS = ("gemm", "batched_gemm"), ("linear", "scaled_linear")


def problems(op: Op, path: Path, select: Sequence[str]) -> list[Problem]:
    """It says on stderr which records it leaves out, and why."""
    if op.name not in (*_GEMMS, *_LAYERS) or op is not suites.builtin(op.name):
        raise ArgumentError(
            f"{path} is not a file that KERNELRIG_RECORD made. A library's log lists GEMMs: "
            f"use it with the op gemm, linear or scaled_linear, not {op.name}"
        )
    workload = suites.read_workload(path)
    for skipped in workload.skipped:
        complain(f"{path}:{skipped.line}: skipped: {skipped.reason}")
    workload = workload.select(*select)
    if op.name in _GEMMS:
        reason = "gemm has no epilogue or fp8 scales: tune linear or scaled_linear"
        _report_left_out(path, ((each.line, reason) for each in workload.fused))
        return suites.problems_of(workload)

    from kernelrig.suites.linear.problems import converted

    taken, left_out = [], []
    for line, found in converted(workload):
        if isinstance(found, Problem) and found.op is op:
            taken.append(found)
        else:
            left_out.append(
                (line, found if isinstance(found, str) else f"it is for {found.op.name}")
            )
    _report_left_out(path, left_out)
    if not taken:
        raise FormatError(f"{path} has no record that {op.name} can express")
    return taken


def _report_left_out(path: Path, records: Iterable[tuple[int, str]]) -> None:
    lines: dict[str, list[int]] = {}
    for line, reason in records:
        lines.setdefault(reason, []).append(line)
    for reason, (first, *others) in lines.items():
        complain(f"{path}:{first}: skipped{f', and {len(others)} more' * bool(others)}: {reason}")


def print_workload(workload: Workload) -> None:
    header = [">line", ">m", ">n", ">k", ">batch", "trans", "type", ">calls"]
    listed = sorted((*workload.problems, *workload.fused), key=lambda each: each.line)
    rows = [
        (p.line, p.m, p.n, p.k, p.batch, p.trans_a + p.trans_b, p.dtype, p.calls, _fusion(p))
        for p in listed
    ]
    if workload.fused:
        print_table([*header, "fused"], rows)
    else:
        print_table(header, [row[:-1] for row in rows])
    for skipped in workload.skipped:
        say(f"line {skipped.line} skipped: {skipped.reason}", "yellow")


def _fusion(problem: BlasProblem) -> str:
    return ", ".join(problem.features) if isinstance(problem, FusedProblem) else ""

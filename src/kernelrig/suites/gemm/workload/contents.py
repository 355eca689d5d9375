"""What a log holds: its distinct problems, and the records that are none."""

import dataclasses
from typing import Any

import msgspec

from kernelrig.errors import ArgumentError
from kernelrig.suites.gemm.workload.selection import parse_test


@dataclasses.dataclass(frozen=True, slots=True)
class BlasProblem:
    """D = alpha * op(A) * op(B) + beta * C in the log's own terms: column-major, in elements.

    `stride_*` lead from one matrix of a batch to the next, and are 0 where there is no next.
    `calls` counts all repeats; `line` is where the first stands.
    """

    m: int
    n: int
    k: int
    batch: int
    trans_a: str
    trans_b: str
    dtype: str
    out_dtype: str
    lda: int
    ldb: int
    ldc: int
    ldd: int
    stride_a: int
    stride_b: int
    stride_c: int
    stride_d: int
    alpha: float
    beta: float
    calls: int
    line: int


@dataclasses.dataclass(frozen=True, slots=True)
class FusedProblem(BlasProblem):
    """A product with an epilogue, or of fp8 matrices. A bias has one value for each row of D.

    `activation` is "none", "relu", "gelu" or "silu". A scale is "none", "tensor" or "row": the
    last means one for each row of op(A), or for each column of op(B).
    """

    bias: bool = False
    activation: str = "none"
    scale_a: str = "none"
    scale_b: str = "none"

    @property
    def features(self) -> list[str]:
        """In words, what it has beyond a plain GEMM."""
        scales = (kind for kind in ("tensor", "row") if kind in (self.scale_a, self.scale_b))
        return [
            *["bias"] * self.bias,
            *[self.activation] * (self.activation != "none"),
            *(f"{kind} scales" for kind in scales),
            *[f"to {self.out_dtype}"] * (self.out_dtype != self.dtype),
        ]

    @classmethod
    def of(cls, problem: BlasProblem) -> "FusedProblem":
        """A plain problem is one with no bias, activation or scales."""
        return cls(*dataclasses.astuple(problem))


@dataclasses.dataclass(frozen=True, slots=True)
class SkippedLine:
    """A record that is no supported GEMM. `count` lines read alike; `line` is the first."""

    line: int
    reason: str
    text: str
    count: int


@dataclasses.dataclass(frozen=True)
class Workload:
    """The contents of a log, in order of first appearance."""

    problems: tuple[BlasProblem, ...]
    skipped: tuple[SkippedLine, ...]
    fused: tuple[FusedProblem, ...] = ()

    def select(self, *tests: str) -> "Workload":
        """The problems that pass all `tests`, such as "n<=8" or "dtype=bfloat16,trans_a=T"."""
        types = {field.name: field.type for field in dataclasses.fields(FusedProblem)}
        checks = [parse_test(test, types) for listed in tests for test in listed.split(",")]

        def passes(problem: BlasProblem) -> bool:
            fused = FusedProblem.of(problem)
            return all(check(fused) for check in checks)

        plain, fused = tuple(filter(passes, self.problems)), tuple(filter(passes, self.fused))
        if (self.problems or self.fused) and not (plain or fused):
            others = f" and {len(self.fused)} fused ones" if self.fused else ""
            raise ArgumentError(
                f"none of the workload's {len(self.problems)} problems{others} has "
                f"{', '.join(tests)}: tests are in the log's own terms, as `kernelrig workload` "
                "lists them"
            )
        return Workload(plain, self.skipped, fused)

    def to_json(self) -> dict[str, Any]:
        """The document that `kernelrig workload --json` prints."""
        return {
            "problems": msgspec.to_builtins(list(self.problems)),
            "fused": msgspec.to_builtins(list(self.fused)),
            "skipped": msgspec.to_builtins(list(self.skipped)),
        }

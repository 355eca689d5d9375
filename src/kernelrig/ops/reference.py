"""What an op's plans are judged by: inputs, references, baselines and counts of work."""

from dataclasses import dataclass, field

from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.user_code import UserFunction
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Values


@dataclass(frozen=True)
class Reference:
    function: UserFunction
    rtol: float | None
    atol: float | None
    mismatches: float
    allow_nan: bool


@dataclass
class Criteria:
    interface: Interface
    inputs: UserFunction | None = None
    references: dict[str, Reference] = field(default_factory=dict)
    baselines: dict[str, UserFunction] = field(default_factory=dict)
    flops: UserFunction | None = None
    nbytes: UserFunction | None = None

    def fingerprint(self) -> str:
        """Changes with whatever could change a verdict."""
        references = [
            (on, r.function.function, r.rtol, r.atol, r.mismatches, r.allow_nan)
            for on, r in sorted(self.references.items())
        ]
        return fingerprint(self.inputs and self.inputs.function, references)

    def count_flops(self, values: Values) -> float | None:
        if self.flops is None:
            return None
        with self.flops.locating_errors():
            return float(self.flops(values))

    def count_nbytes(self, values: Values) -> int:
        if self.nbytes is not None:
            with self.nbytes.locating_errors():
                return int(self.nbytes(values))
        total = 0
        for spec in self.interface.present(values):
            layout = spec.layout(values)
            distinct = min(layout.size * layout.dtype.itemsize, layout.span_nbytes)
            total += distinct * (2 if spec.role == "inout" else 1)
        return total

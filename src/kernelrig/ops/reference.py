"""What plans are judged by: inputs, references, validators, baselines and counts of work."""

from dataclasses import dataclass, field

from kernelrig.errors import ArgumentError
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


@dataclass(frozen=True)
class Validator:
    function: UserFunction
    on: str


def before_update(name: str) -> str:
    """The name by which a validator asks for what a `kr.InOut` held before the call."""
    return f"{name}_before"


@dataclass
class Criteria:
    interface: Interface
    inputs: UserFunction | None = None
    references: dict[str, Reference] = field(default_factory=dict)
    validators: dict[object, Validator] = field(default_factory=dict)
    baselines: dict[str, UserFunction] = field(default_factory=dict)
    flops: UserFunction | None = None
    nbytes: UserFunction | None = None

    def fingerprint(self) -> str:
        """A hash that changes with whatever could change a verdict."""
        references = [
            (on, r.function.function, r.rtol, r.atol, r.mismatches, r.allow_nan)
            for on, r in sorted(self.references.items())
        ]
        validators = [(each.on, each.function.function) for each in self.validators.values()]
        return fingerprint(self.inputs and self.inputs.function, references, *validators)

    def validated(self) -> list[str]:
        """The written arrays that a validator asks for. A reference may leave them out."""
        asked = {name for each in self.validators.values() for name in each.function.names}
        return [s.name for s in self.interface.arrays if s.role != "in" and s.name in asked]

    def check_complete(self) -> None:
        """Raise ArgumentError if nothing would judge some array that the op writes."""
        op, validated = self.interface.name, self.validated()
        if not self.references and not self.validators:
            raise ArgumentError(
                f"{op} has no @op.reference() to validate against, and no @op.validator()"
            )
        for spec in () if self.references else self.interface.arrays:
            if spec.role != "in" and spec.name not in validated:
                raise ArgumentError(
                    f"nothing judges {spec.name!r} of {op}: have a validator ask for it, or add an "
                    "@op.reference() that gives it"
                )

    def uses_torch(self) -> bool:
        return "torch" in (*self.references, *(each.on for each in self.validators.values()))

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

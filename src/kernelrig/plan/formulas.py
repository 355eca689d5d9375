"""Float arithmetic on scalar arguments, which a program computes anew for each call.

So `scale * 1.4427` needs one program for all values of `scale`, as `scale` itself does.
"""

from collections.abc import Iterator

from kernelrig.abi.dtypes import DType, dtype_of, kind_of, limits
from kernelrig.errors import ArgumentError
from kernelrig.launch._fast import Formula, Operation
from kernelrig.launch.program import Computed
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Node, Operator, Term, Values, evaluate, is_float_arithmetic, show

_FLOAT_TYPES = ("float32", "float64")
_OPERATIONS: dict[Operator, Operation] = {
    "f+": Operation.ADD,
    "f-": Operation.SUBTRACT,
    "f*": Operation.MULTIPLY,
    "f/": Operation.DIVIDE,
    "f**": Operation.POWER,
    "fmin": Operation.MINIMUM,
    "fmax": Operation.MAXIMUM,
    # For the likes of `beta ** (step + 1)`. Doubles hold these results exactly up to 2**53.
    "+": Operation.ADD,
    "-": Operation.SUBTRACT,
    "*": Operation.MULTIPLY,
}


def _operands(term: Term) -> Iterator[Term]:
    """The symbols, constants and other integer terms that the operations of a formula combine."""
    if isinstance(term, Node) and term.op in _OPERATIONS:
        yield from _operands(term.left)
        yield from _operands(term.right)
    else:
        yield term


def fixed_parts(term: Term) -> list[Term]:
    """The parts of a kernel's argument that are evaluated once, when a program is made."""
    if not is_float_arithmetic(term):
        return [term]
    return [operand for operand in _operands(term) if isinstance(operand, Node)]


def reads_scalar(term: Term, interface: Interface) -> bool:
    """Whether a kernel's argument must be computed for each call."""
    return is_float_arithmetic(term) and any(name in interface.slots for name in _operands(term))


def check_types(term: Term, dtype: DType, interface: Interface) -> None:
    """Of a term that `reads_scalar`. An error's text reads on from "... is half, "."""
    if dtype.name not in _FLOAT_TYPES:
        raise ArgumentError(f"got `{show(term)}`: arithmetic on a scalar gives a float or a double")
    for spec in interface.scalars:
        if spec.name in _operands(term):
            _read_operation(spec.name, dtype_of(spec.dtype))


def computed(term: Term, dtype: DType, offset: int, interface: Interface, env: Values) -> Computed:
    """The patch that writes `term` as a `dtype`."""
    check_types(term, dtype, interface)
    scalars = {spec.name: dtype_of(spec.dtype) for spec in interface.scalars}

    def formula(part: Term) -> Formula:
        if isinstance(part, Node) and part.op in _OPERATIONS:
            return Formula.binary(_OPERATIONS[part.op], formula(part.left), formula(part.right))
        if isinstance(part, str) and part in scalars:
            scalar = scalars[part]
            return Formula.scalar(
                _read_operation(part, scalar), interface.slots[part], scalar.itemsize
            )
        return Formula.constant(evaluate(part, env))

    return Computed(offset, dtype.itemsize, formula(term))


def _read_operation(name: str, dtype: DType) -> Operation:
    if dtype.name in _FLOAT_TYPES:
        return Operation.READ_FLOAT
    if dtype.kind not in "biu":
        wider = "float32" if kind_of(dtype) == "float" else "int32"
        raise ArgumentError(f"got arithmetic on the {dtype} scalar {name!r}: declare it {wider}")
    return Operation.READ_SIGNED if limits(dtype)[0] < 0 else Operation.READ_UNSIGNED

"""The C parameters of an op's functions."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelrig.errors import ArgumentError
from kernelrig.plan.interface import Interface, ScalarSpec
from kernelrig.plan.lowering.binding import nameable
from kernelrig.plan.terms import Node, Term, symbols_in

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

# Those of C and C++ that an op's argument could be named, and the library's own parameters.
_TAKEN = frozenset(
    """alignas alignof and_eq asm auto bitand bitor bool case catch char compl complex concept const
    consteval constexpr constinit decltype default delete do double enum errno explicit export
    extern false float friend goto inline int linux long mutable namespace new noexcept not_eq
    nullptr operator or_eq private protected public register requires restrict short signed sizeof
    static struct switch template this throw true typedef typeid typename typeof union unix unsigned
    using virtual void volatile xor xor_eq I NULL DLTensor nbytes stream workspace workspace_nbytes
    """.split()  # noqa: SIM905 - a list would take a hundred lines
)


@dataclass(frozen=True)
class Parameter:
    type: str  # ends with a space or a star
    name: str  # for the header
    group: str  # the field of a `kr_request` that it goes in
    item: str  # its initialiser there, with {} for the value
    remark: str


def parameters_of(interface: Interface) -> list[Parameter]:
    """The arrays, then the scalars, then any size or static that no array shows."""
    found = [
        Parameter(
            "const DLTensor *",
            spec.name,
            "tensors",
            "{}",
            f"{spec.role}, {spec.dtype} ({spec.shown_shape}){', or NULL' * spec.optional}",
        )
        for spec in interface.arrays
    ]
    found += [_scalar(interface, spec) for spec in interface.scalars]
    shown = set(_shown(interface))
    found += [_named(interface, name) for name in nameable(interface) if name not in shown]
    names = {parameter.name for parameter in found}
    return [_renamed(parameter, names) for parameter in found]


def _scalar(interface: Interface, spec: ScalarSpec) -> Parameter:
    if spec.dtype not in _C_TYPES:
        raise ArgumentError(
            f"C has no type for the {spec.dtype} scalar {spec.name!r} of {interface.name}: declare "
            "it float32 or int32"
        )
    c_type = _C_TYPES[spec.dtype]
    is_float = spec.dtype.startswith("float")
    item = f"kr_from_{c_type}({{0}})" if is_float else "{{(int64_t){0}, (double){0}}}"
    remark = "" if spec.default is None else f"{spec.default} by default in Python"
    return Parameter(f"{c_type} ", spec.name, "scalars", item, remark)


def _named(interface: Interface, name: str) -> Parameter:
    symbol, choices = nameable(interface).index(name), interface.statics.get(name)
    if choices is None or all(isinstance(c, int) and abs(c) < 2**63 for c in choices):
        remark = f"one of {', '.join(str(int(c)) for c in choices)}" if choices else ""
        return Parameter("int64_t ", name, "named", f"{{{{{symbol}, {{0}}, NULL}}}}", remark)
    remark = f"one of {', '.join(map(ascii, map(str, choices)))}; NULL for the first"
    return Parameter(
        "const char *", name, "named", f"{{{{{symbol}, KR_UNDEFINED, {{0}}}}}}", remark
    )


def _shown(interface: Interface) -> Iterator[str]:
    """All that a call's arrays determine. It passes its outputs too."""
    for spec in interface.arrays:
        yield spec.dtype
    shapes = [term for spec in interface.arrays for term in spec.shape if _is_invertible(term)]
    known = {spec.name for spec in interface.scalars}
    for _ in shapes:
        for term in shapes:
            if len(unknown := [name for name in symbols_in(term) if name not in known]) == 1:
                known.update(unknown)
    yield from known


def _is_invertible(term: Term) -> bool:
    if not isinstance(term, Node):
        return True
    return term.op in ("+", "-", "*") and _is_invertible(term.left) and _is_invertible(term.right)


def _renamed(parameter: Parameter, names: set[str]) -> Parameter:
    name = parameter.name
    if name in _TAKEN or name.endswith("_t"):
        while name in names:
            name += "_"
        names.add(name)
    return Parameter(parameter.type, name, parameter.group, parameter.item, parameter.remark)

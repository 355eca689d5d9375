"""How an op declares its arguments."""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

from kernelrig.abi.dtypes import DTypeLike, dtype_of, kind_of
from kernelrig.errors import ArgumentError
from kernelrig.launch import _fast
from kernelrig.plan.interface import ABSENT, GIVEN, ArraySpec, Interface, ScalarSpec
from kernelrig.plan.symbolic import Expr, symbols, term_of
from kernelrig.plan.terms import Term, Value, combine

Dimension: TypeAlias = int | str | Expr
Statics: TypeAlias = Mapping[str, Sequence[Value] | type[int]]


class _Array:
    _role: ClassVar[Literal["in", "out", "inout"]]

    def __init__(
        self,
        dtype: DTypeLike,
        *shape: Dimension,
        strides: Sequence[Dimension] | Literal["any"] | None = None,
        optional: bool = False,
    ) -> None:
        """`dtype` is a type or a static's name. Strides count elements; by default, contiguous.

        A first size such as "*rows" stands for any number of axes, which a plan sees as one. An
        `optional` input may be None.
        """
        if optional and self._role != "in":
            raise ArgumentError("only a kr.In may be optional: an op always writes the same arrays")
        if any(isinstance(size, tuple | list) for size in shape):
            raise ArgumentError("sizes follow the type one by one, as in ('float32', 'm', 'n')")
        if len(shape) > _fast.MAX_AXIS_COUNT:
            raise ArgumentError(f"an array may have {_fast.MAX_AXIS_COUNT} axes, got {len(shape)}")
        is_listed = not isinstance(strides, str | None) and len(strides) == len(shape)
        if not is_listed and strides not in (None, "any"):
            raise ArgumentError(f"strides= is 'any' or one for each axis, got {strides!r}")
        self._optional = bool(optional)
        self._has_leading_axes = bool(shape) and isinstance(shape[0], str) and shape[0][:1] == "*"
        if self._has_leading_axes:
            shape = (str(shape[0])[1:], *shape[1:])
        self._dtype, self._shape, self._strides = dtype, tuple(map(_term, shape)), strides

    def _spec(self, name: str, statics: Statics) -> ArraySpec:
        if self._strides is None:
            strides = contiguous_terms(self._shape)
        elif self._strides == "any":
            strides = tuple(f"{name}.stride{axis}" for axis in range(len(self._shape)))
        else:
            strides = tuple(map(_term, self._strides))
        dtype, kinds = self._element_type(name, statics), (self._optional, self._has_leading_axes)
        return ArraySpec(name, self._role, dtype, self._shape, strides, *kinds)

    def _element_type(self, name: str, statics: Statics) -> str:
        if not isinstance(self._dtype, str) or self._dtype not in statics:
            if isinstance(self._dtype, str) and len(self._dtype) == 1:  # NumPy reads "n" as int64
                raise ArgumentError(
                    f"the type of {name!r} comes before its sizes, and is a name like 'float32' "
                    f"or one of static=, got {self._dtype!r}"
                )
            return type_name(self._dtype)
        choices = statics[self._dtype]
        if isinstance(choices, type) or any(type_name(str(c)) != c for c in choices):
            raise ArgumentError(f"the static {self._dtype} must list types by name, like 'float32'")
        return self._dtype


class In(_Array):
    """An array that is only read: `kr.In("float32", "m", "n")`."""

    _role = "in"


class Out(_Array):
    """An array of which every element is written, and none is read first."""

    _role = "out"


class InOut(_Array):
    """An array that is updated in place."""

    _role = "inout"


class Scalar:
    """A number that is passed with each call: `kr.Scalar("float32", default=1.0)`."""

    def __init__(self, dtype: DTypeLike, default: float | None = None) -> None:
        self._dtype, self._default = type_name(dtype), default
        if kind_of(dtype_of(dtype)) == "complex":
            raise ArgumentError(
                "a complex scalar is passed as two real ones. For a float2 parameter, join them in "
                'the plan: p.struct(np.dtype([("x", "f4"), ("y", "f4")]), x=real, y=imaginary)'
            )

    def _spec(self, name: str, statics: Statics) -> ScalarSpec:
        spec = ScalarSpec(name, self._dtype)
        return (
            spec
            if self._default is None
            else ScalarSpec(name, spec.dtype, spec.rounded(self._default))
        )


Argument: TypeAlias = In | Out | InOut | Scalar


def _term(dimension: Dimension) -> Term:
    if isinstance(dimension, str) and dimension.startswith("*"):
        raise ArgumentError(
            f"only an array's first size may stand for many axes, got {dimension!r}"
        )
    if isinstance(dimension, str) and not dimension.isidentifier():
        raise ArgumentError(f"{dimension!r} is no name: derive sizes with kr.symbols, as in m + 1")
    return term_of(symbols(dimension)[0] if isinstance(dimension, str) else dimension)


def type_name(spec: DTypeLike) -> str:
    dtype = dtype_of(spec)
    if kind_of(dtype) == "struct":
        raise ArgumentError("an op's arrays hold numbers: declare a struct as a row of them")
    return dtype.name


def contiguous_terms(shape: Sequence[Term]) -> tuple[Term, ...]:
    strides: list[Term] = []
    step: Term = 1
    for size in reversed(shape):
        strides.append(step)
        step = combine("*", size, step)
    return tuple(reversed(strides))


def plain_values(name: str, choices: object) -> tuple[Value, ...]:
    """The choices of a tunable or static, as the booleans, numbers and strings that files hold."""
    if isinstance(choices, str) or not hasattr(choices, "__iter__"):
        raise ArgumentError(f"{name} takes a list of values, got {choices!r}")
    if not (values := [_plain_value(name, choice) for choice in choices]):
        raise ArgumentError(f"{name} has no values")
    return tuple(dict.fromkeys(values))


def plain_config(config: Mapping[str, object] | None) -> dict[str, Value]:
    if not isinstance(config, Mapping | None):
        raise ArgumentError(f"config= is a dict, as in {{'BLOCK': 128}}, got {config!r:.60}")
    return {name: _plain_value(name, value) for name, value in (config or {}).items()}


def _plain_value(name: str, given: Any) -> Value:
    value = given.item() if getattr(given, "ndim", None) == 0 else given
    if not isinstance(value, numbers.Real | str):
        raise ArgumentError(f"{name}: a value is one number or string, got {given!r:.60}")
    if isinstance(value, str):
        text = str.__str__(value)  # of a subclass too, such as an enum's member
        if re.search("[\ud800-\udfff]", text):
            raise ArgumentError(f"{name}: {text!r:.60} is not valid Unicode")
        return text
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**64:
            raise ArgumentError(f"{name}: an integer must fit in 64 bits, got {value!r:.60}")
        return value if isinstance(value, bool) else int(value)
    return float(value)


def interface_of(name: str, args: Mapping[str, Argument], statics: Statics) -> Interface:
    if not isinstance(args, Mapping):
        raise ArgumentError("args= is a dict by name, as in {'x': kr.In('float32', 'n')}")
    if len(args) >= _fast.MAX_SLOT_COUNT:
        raise ArgumentError(f"an op may have {_fast.MAX_SLOT_COUNT - 1} arguments")
    for arg, declared in args.items():
        if not isinstance(declared, _Array | Scalar):
            raise ArgumentError(f"{arg!r} must be kr.In, Out, InOut or Scalar, got {declared!r}")
    specs = tuple(declared._spec(arg, statics) for arg, declared in args.items())
    choices = {
        n: None if listed is int else plain_values(n, listed) for n, listed in statics.items()
    }
    for spec in specs:
        if isinstance(spec, ArraySpec) and spec.optional:
            if spec.name in statics:
                raise ArgumentError(f"{spec.name!r} names two things in {name}")
            choices[spec.name] = GIVEN, ABSENT
    interface = Interface(name, specs, choices)
    interface.check_names()
    if all(spec.role == "in" for spec in interface.arrays):
        raise ArgumentError(f"{name} writes nothing: give it a kr.Out or a kr.InOut")
    return interface

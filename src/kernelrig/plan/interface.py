"""An op's arguments, and how concrete arrays give its symbols their values."""

import functools
import keyword
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import msgspec
import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, scalar_bytes
from kernelrig.errors import ArgumentError, unknown
from kernelrig.memory.strides import Shape, extent, overlaps_itself, same_layout
from kernelrig.plan.terms import Term, Value, Values, as_listed, evaluate, show, solve, symbols_in

# The values of the static that an optional array has under its own name.
GIVEN, ABSENT = "given", "none"


class ArrayLayout(msgspec.Struct, frozen=True):
    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span_nbytes(self) -> int:
        """From the first element to the last, padding included."""
        return extent(self.shape, self.strides) * self.dtype.itemsize


class ArraySpec(msgspec.Struct, frozen=True, tag="array", omit_defaults=True):
    name: str
    role: Literal["in", "out", "inout"]
    dtype: str  # a type, or a static that names one
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    optional: bool = False
    has_leading_axes: bool = False  # a caller's array has any number of axes in place of the first

    def _features(self) -> Iterator[str]:
        if self.optional:
            yield "optional arguments"
        if self.has_leading_axes:
            yield "leading axes"

    @property
    def shown_shape(self) -> str:
        """As in "*rows, n + 1"."""
        return "*" * self.has_leading_axes + ", ".join(map(show, self.shape))

    def is_present(self, values: Values) -> bool:
        return not self.optional or values[self.name] != ABSENT

    def layout(self, values: Values) -> ArrayLayout:
        shape = tuple(evaluate(term, values) for term in self.shape)
        strides = tuple(evaluate(term, values) for term in self.strides)
        if min((*shape, *strides), default=0) < 0:
            raise ArgumentError(f"{self.name!r} would have shape {shape} and strides {strides}")
        if self.role != "in" and overlaps_itself(shape, strides):
            raise ArgumentError(
                f"{self.name!r} is written, so its elements may not overlap: "
                f"shape {shape}, strides {strides}"
            )
        return ArrayLayout(element_type(self.dtype, values), shape, strides)


class ScalarSpec(msgspec.Struct, frozen=True, tag="scalar"):
    name: str
    dtype: str
    default: int | float | None = None

    def pack(self, value: object) -> bytes:
        try:
            return scalar_bytes(value, dtype_of(self.dtype))
        except ArgumentError as error:
            raise ArgumentError(f"{self.name!r} is {self.dtype}, {error}") from None

    def rounded(self, value: object) -> int | float:
        """`value` rounded to this type, as the shortest decimal that gives it: 0.1, for float32."""
        seen = np.frombuffer(self.pack(value), dtype_of(self.dtype))[0]
        return float(str(seen)) if isinstance(seen.item(), float) else int(seen)


def element_type(name: str, values: Values) -> DType:
    return dtype_of(str(values.get(name, name)))


class Interface(msgspec.Struct, frozen=True, dict=True):
    """An op's arguments. Whether an optional array is present is a static, of the array's name."""

    name: str
    args: tuple[ArraySpec | ScalarSpec, ...]
    statics: dict[str, tuple[Value, ...] | None]  # None: any integer

    @functools.cached_property
    def arrays(self) -> tuple[ArraySpec, ...]:
        return tuple(spec for spec in self.args if isinstance(spec, ArraySpec))

    @functools.cached_property
    def optional(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.arrays if spec.optional)

    @functools.cached_property
    def declared_statics(self) -> tuple[str, ...]:
        """Those of `static=`, which reach the source as macros."""
        return tuple(name for name in self.statics if name not in self.optional)

    def present(self, values: Values) -> tuple[ArraySpec, ...]:
        """The arrays that a problem or call has."""
        return tuple(spec for spec in self.arrays if spec.is_present(values))

    @functools.cached_property
    def scalars(self) -> tuple[ScalarSpec, ...]:
        return tuple(spec for spec in self.args if isinstance(spec, ScalarSpec))

    @functools.cached_property
    def outputs(self) -> tuple[ArraySpec, ...]:
        return tuple(spec for spec in self.arrays if spec.role == "out")

    @functools.cached_property
    def inputs(self) -> tuple[ArraySpec | ScalarSpec, ...]:
        """What a caller passes, in order."""
        return tuple(spec for spec in self.args if spec not in self.outputs)

    @functools.cached_property
    def slots(self) -> dict[str, int]:
        """Each argument's index among a program's slots. The workspace has the next one."""
        return {spec.name: slot for slot, spec in enumerate((*self.inputs, *self.outputs))}

    @functools.cached_property
    def sizes(self) -> tuple[str, ...]:
        """The symbols in shapes that are not static."""
        found = (name for spec in self.arrays for t in spec.shape for name in symbols_in(t))
        return tuple(n for n in dict.fromkeys(found) if n not in (*self.statics, *self.slots))

    @functools.cached_property
    def stride_symbols(self) -> tuple[str, ...]:
        found = (name for spec in self.arrays for t in spec.strides for name in symbols_in(t))
        others = (*self.statics, *self.slots, *self.sizes)
        return tuple(name for name in dict.fromkeys(found) if name not in others)

    @functools.cached_property
    def layout_symbols(self) -> frozenset[str]:
        """All that shapes and strides name, scalars too."""
        terms = (term for spec in self.arrays for term in (*spec.shape, *spec.strides))
        return frozenset(name for term in terms for name in symbols_in(term))

    def check_names(self) -> None:
        """Names become attributes, parameters and macros, so they must be distinct identifiers."""
        names = [*(spec.name for spec in self.args), *self.declared_statics, *self.sizes]
        for name in (self.name, *names):
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
                raise ArgumentError(f"{name!r} cannot name an op, or its argument, size or static")
        passed = [name for name in names if name not in [spec.name for spec in self.outputs]]
        if taken := {"out", "workspace", "stream", "shared", "device", "self", "rng"}.intersection(
            passed
        ):
            raise ArgumentError(f"{min(taken)!r} is reserved: rename that argument or size")
        clashes = {name for name in names if names.count(name) > 1}
        clashes |= _shape_symbols(self.arrays) & {spec.name for spec in self.arrays}
        if clashes:
            raise ArgumentError(f"{min(clashes)!r} names two things in {self.name}")
        for spec in self.arrays:
            lacks_static = spec.optional and self.statics.get(spec.name) != (GIVEN, ABSENT)
            if lacks_static or (spec.has_leading_axes and not spec.shape):
                raise ArgumentError(f"{spec.name!r} is not a valid array of {self.name}")

    def statics_in(self, values: Values) -> dict[str, Value]:
        return {name: values[name] for name in self.statics}

    def bind(self, arrays: Mapping[str, ArrayLayout], given: Values) -> dict[str, Value]:
        """The values under which the op's arrays are `arrays`, with leading axes collapsed.

        Outputs may be left out. An optional array that is left out is absent.
        """
        values, specs = dict(given), [spec for spec in self.arrays if spec.name in arrays]
        values |= {name: GIVEN if name in arrays else ABSENT for name in self.optional}
        equations: list[tuple[Term, int]] = []
        for spec in specs:
            array = arrays[spec.name]
            if len(array.shape) != len(spec.shape):
                raise ArgumentError(
                    f"{spec.name!r} must have shape ({spec.shown_shape}), got {array.shape}"
                )
            if spec.dtype in self.statics:
                values.setdefault(spec.dtype, array.dtype.name)
            equations += zip(spec.shape, array.shape, strict=True)
        for spec in specs:
            array = arrays[spec.name]
            axes = zip(spec.strides, array.strides, array.shape, strict=True)
            equations += [(term, stride) for term, stride, n in axes if n > 1]
        equations.sort(key=lambda equation: not isinstance(equation[0], str))
        known = -1
        while known < len(values):
            known = len(values)
            for term, result in equations:
                solve(term, result, values)
        values = self._with_defaults(values)
        for name in self.sizes:
            if int(values[name]) < 0:
                raise ArgumentError(f"the arrays are too small: {name} would be {values[name]}")
        for spec in specs:
            _check_fit(spec, arrays[spec.name], values)
        return values

    def complete(self, given: Mapping[str, object]) -> dict[str, Value]:
        """The values of a problem, from those that a user gave."""
        values = self._with_defaults(self.checked(given))
        # Binding again gives the strides that a call would: it ignores axes of one element.
        layouts = {spec.name: spec.layout(values) for spec in self.present(values)}
        return self.bind(layouts, {n: v for n, v in values.items() if n not in self.stride_symbols})

    def checked(self, given: Mapping[str, object]) -> dict[str, Value]:
        """Sizes, statics, scalars and strides that a user gave, as plain values."""
        scalars = {spec.name: spec for spec in self.scalars}
        names = (*self.sizes, *self.statics, *scalars, *self.stride_symbols)
        values: dict[str, Value] = {}
        for name, value in given.items():
            if name not in names:
                raise unknown(f"size of {self.name}", name, names)
            if name in scalars:
                values[name] = scalars[name].rounded(value)
            elif value is None and name in self.optional:
                values[name] = ABSENT
            elif (choices := self.statics.get(name)) is not None:
                if (choice := as_listed(value, choices)) is None:
                    raise unknown(f"value of {name}", value, map(str, choices))
                values[name] = choice
            elif isinstance(value, numbers.Integral) and 0 <= int(value) < 2**63:
                values[name] = int(value)
            else:
                raise ArgumentError(f"{name} is a whole number from 0 up, got {value!r}")
        return values

    def _with_defaults(self, values: dict[str, Value]) -> dict[str, Value]:
        for name, choices in self.statics.items():
            if choices:
                values.setdefault(name, choices[0])
        for scalar in self.scalars:
            if scalar.default is not None:
                values.setdefault(scalar.name, scalar.default)
        present = self.present(values)
        if len(present) < len(self.arrays):  # a size that only absent arrays have is 0
            unused = _shape_symbols(self.arrays) - _shape_symbols(present) - self.slots.keys()
            values |= {name: 0 for name in unused if not self.statics.get(name)}
        required = (*self.sizes, *self.statics, *(scalar.name for scalar in self.scalars))
        if missing := [name for name in required if name not in values]:
            raise ArgumentError(f"{self.name} needs a value for {', '.join(missing)}")
        for spec in present:
            _densest_strides(spec, values)
        return {name: values.get(name, 0) for name in (*required, *self.stride_symbols)}


def _densest_strides(spec: ArraySpec, values: dict[str, Value]) -> None:
    """Give each unknown stride, last axis first, the least value at which no axes overlap.

    An axis of one element gets the stride 1 if it is the last, or if no other axis has that stride.
    """
    for axis in reversed(range(len(spec.shape))):
        if all(name in values for name in symbols_in(spec.strides[axis])):
            continue
        sizes = [evaluate(term, values) for term in spec.shape]
        known = [
            (size, evaluate(term, values))
            for size, term in zip(sizes, spec.strides, strict=True)
            if all(name in values for name in symbols_in(term))
        ]
        is_innermost = axis == len(sizes) - 1 or all(stride != 1 for _, stride in known)
        reach = max([1, *(size * stride for size, stride in known)])
        solve(spec.strides[axis], 1 if is_innermost and sizes[axis] <= 1 else reach, values)


def _shape_symbols(specs: Iterable[ArraySpec]) -> set[str]:
    return {name for spec in specs for term in spec.shape for name in symbols_in(term)}


def _check_fit(spec: ArraySpec, array: ArrayLayout, values: Values) -> None:
    expected = spec.layout(values)
    if array.dtype != expected.dtype:
        raise ArgumentError(f"{spec.name!r} is {expected.dtype}, got {array.dtype}")
    if array.shape != expected.shape:
        named = f"({spec.shown_shape}) = " if spec.shape != expected.shape else ""
        raise ArgumentError(
            f"{spec.name!r} must have shape {named}{expected.shape}, got {array.shape}"
        )
    if not same_layout(array.shape, array.strides, expected.strides):
        raise ArgumentError(
            f"{spec.name!r} must have strides {expected.strides}, got {array.strides}: "
            "make it contiguous"
        )

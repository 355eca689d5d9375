"""Shipped ops as torch operators."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelrig import _extras
from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.errors import ArgumentError, unknown
from kernelrig.library import torch_gradients
from kernelrig.library.torch_gradients import Formula
from kernelrig.plan import terms
from kernelrig.plan.call import CallableOp
from kernelrig.plan.interface import ArraySpec, Interface, ScalarSpec
from kernelrig.plan.terms import Node, Term

_registered: list[object] = []  # torch unregisters a library's operators when it is collected


def register(namespace: str, ops: Sequence[CallableOp], backward: Mapping[str, Formula]) -> None:
    torch = _extras.require("torch", "torch")
    if not namespace.isidentifier():
        raise ArgumentError(f"{namespace!r} cannot be the name of a torch namespace")
    interfaces = {op.__name__: op._interface for op in ops}
    for name in interfaces:
        if hasattr(getattr(torch.ops, namespace), name):
            raise ArgumentError(f"torch.ops.{namespace}.{name} exists: use another namespace")
    for name, formula in backward.items():  # now, so that a mistake leaves nothing registered
        if name not in interfaces:
            raise unknown("op", name, interfaces)
        torch_gradients.asked_for(interfaces[name], formula)
    library = torch.library.Library(namespace, "FRAGMENT")
    _registered.append(library)
    for op in ops:
        name, interface = op.__name__, op._interface
        library.define(schema(interface), tags=(torch.Tag.pt2_compliant_tag,))
        # Not the key "CUDA", which a call with no tensor would lack.
        library.impl(name, functools.partial(_run, torch, op), "CompositeExplicitAutograd")
        fake = functools.partial(_outputs_like, torch, interface)
        torch.library.register_fake(f"{namespace}::{name}", fake, lib=library)
        values_of = functools.partial(_values, interface)
        torch_gradients.register(torch, library, interface, backward.get(name), values_of)


def _keywords(interface: Interface) -> Iterator[str]:
    """The sizes and statics that no input need show, so that a caller gives them by name."""
    inputs = [spec for spec in interface.inputs if isinstance(spec, ArraySpec)]
    shown = {name for spec in inputs for term in spec.shape for name in terms.symbols_in(term)}
    shown |= {spec.dtype for spec in inputs if not spec.optional}
    for name in (*interface.sizes, *interface.declared_statics):
        if name not in shown:
            kinds = {type(choice).__name__ for choice in interface.statics.get(name) or ()}
            kind = "str" if "str" in kinds else min(kinds) if len(kinds) == 1 else "Scalar"
            yield f"{kind}? {name}=None" if kinds else f"SymInt {name}"


def _scalar_parameter(spec: ScalarSpec, may_default: bool) -> str:
    kind = "float" if kind_of(dtype_of(spec.dtype)) == "float" else "SymInt"
    if spec.default is None or not may_default:
        return f"{kind} {spec.name}"
    if not abs(spec.default) < 2**63:  # a schema cannot spell it, as with infinity
        return f"{kind}? {spec.name}=None"
    return f"{kind} {spec.name}={spec.default + 0}"


def schema(interface: Interface) -> str:
    parameters, may_default = [], True
    for index, spec in reversed(list(enumerate(interface.inputs))):
        if isinstance(spec, ArraySpec):
            may_default &= spec.optional
            suffix = f"(a{index}!)" * (spec.role == "inout") + "?" * spec.optional
            parameters.append(f"Tensor{suffix} {spec.name}{'=None' * may_default}")
        else:
            may_default &= spec.default is not None
            parameters.append(_scalar_parameter(spec, may_default))
    parameters.reverse()
    if keywords := list(_keywords(interface)):
        parameters += ["*", *keywords]
    count = len(interface.outputs)
    returns = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    return f"{interface.name}({', '.join(parameters)}) -> {returns}"


def _with_defaults(interface: Interface, args: Sequence[Any]) -> list[Any]:
    """Every input. torch leaves out the last ones if they equal their defaults."""
    return [
        spec.default if value is None and isinstance(spec, ScalarSpec) else value
        for spec, value in itertools.zip_longest(interface.inputs, args)
    ]


def _run(torch: Any, op: CallableOp, *args: Any, **named: Any) -> Any:
    interface = op._interface
    named = {name: value for name, value in named.items() if value is not None}
    if not any(isinstance(value, torch.Tensor) for value in args):  # nothing says whose arrays
        named["out"] = _outputs_like(torch, interface, *args, **named)
    result = op(*_with_defaults(interface, args), **named)
    return result if interface.outputs else None  # an operator may not return its input


def _arrays(interface: Interface, args: Sequence[Any]) -> list[tuple[ArraySpec, Any]]:
    given = zip(interface.inputs, args, strict=False)
    return [(s, array) for s, array in given if isinstance(s, ArraySpec) and array is not None]


def _leading_axes(spec: ArraySpec, array: Any) -> Sequence[Any]:
    return tuple(array.shape)[: array.ndim - len(spec.shape) + 1]


def _values(interface: Interface, *args: Any, **named: Any) -> dict[str, Any]:
    """The sizes, statics, scalars and input strides of a call. They may be symbolic."""
    found = {name: value for name, value in named.items() if value is not None}
    given = zip(interface.inputs, _with_defaults(interface, args), strict=True)
    found |= {spec.name: value for spec, value in given if isinstance(spec, ScalarSpec)}
    equations, strides = list[tuple[Term, Any]](), list[tuple[Term, Any]]()
    for spec, array in _arrays(interface, args):
        sizes, steps = list(array.shape), list(array.stride())
        if spec.has_leading_axes:
            count = len(_leading_axes(spec, array))
            sizes[:count] = [math.prod(sizes[:count])]
            steps[:count] = [steps[count - 1] if count else array.numel()]
        equations += zip(spec.shape, sizes, strict=False)
        strides += zip(spec.strides, steps, strict=False)
        found.setdefault(spec.dtype, str(array.dtype).removeprefix("torch."))
    for term, result in sorted(equations, key=lambda pair: not isinstance(pair[0], str)) + strides:
        terms.solve(term, result, found)
    for name in interface.declared_statics:
        if choices := interface.statics[name]:
            found.setdefault(name, choices[0])
    return dict.fromkeys(interface.sizes, 0) | found  # as in a call, for those of absent arrays


def _outputs_like(torch: Any, interface: Interface, *args: Any, **named: Any) -> Any:
    """Outputs without data, for tracing. Sizes stay symbolic, so one graph serves them all."""
    found, arrays = _values(interface, *args, **named), _arrays(interface, args)
    leading = {s.shape[0]: _leading_axes(s, array) for s, array in arrays if s.has_leading_axes}
    device = arrays[0][1].device if arrays else "cuda"

    def value(term: Term) -> Any:
        if not isinstance(term, Node):
            return found[term] if isinstance(term, str) else term
        symbolic = {**terms.OPERATORS, "min": torch.sym_min, "max": torch.sym_max}
        return symbolic[term.op](value(term.left), value(term.right))

    outputs = []
    for spec in interface.outputs:
        shape, dtype = [*map(value, spec.shape)], getattr(torch, found.get(spec.dtype, spec.dtype))
        reach = 1  # as in a call, an unknown stride is the least at which no axes overlap
        for size, term in [*zip(shape, spec.strides, strict=True)][::-1]:
            if all(name in found for name in terms.symbols_in(term)):
                reach = torch.sym_max(reach, size * value(term))
        for size, term in [*zip(shape, spec.strides, strict=True)][::-1]:
            terms.solve(term, reach, found)
            reach = torch.sym_max(reach, size * value(term))
        steps = [*map(value, spec.strides)]
        if spec.has_leading_axes and (axes := leading.get(spec.shape[0])) is not None:
            shape[:1] = axes
            steps[:1] = [steps[0] * math.prod(axes[axis + 1 :]) for axis in range(len(axes))]
        outputs.append(torch.empty_strided(shape, steps, dtype=dtype, device=device))
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

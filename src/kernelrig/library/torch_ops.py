"""Shipped ops as torch operators."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from kernelrig import _extras
from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.errors import ArgumentError
from kernelrig.plan import terms
from kernelrig.plan.call import CallableOp
from kernelrig.plan.interface import ArraySpec, Interface, ScalarSpec
from kernelrig.plan.terms import Node, Term

_registered: list[object] = []  # torch unregisters a library's operators when it is collected


def register(namespace: str, ops: Sequence[CallableOp]) -> None:
    torch = _extras.require("torch", "torch")
    if not namespace.isidentifier():
        raise ArgumentError(f"{namespace!r} cannot be the name of a torch namespace")
    for op in ops:
        if hasattr(getattr(torch.ops, namespace), op.__name__):
            raise ArgumentError(
                f"torch.ops.{namespace}.{op.__name__} exists: use another namespace"
            )
    library = torch.library.Library(namespace, "FRAGMENT")
    _registered.append(library)
    for op in ops:
        interface = op._interface
        library.define(schema(interface))
        library.impl(op.__name__, functools.partial(_run, op), "CUDA")  # also the key for ROCm
        fake = functools.partial(_outputs_like, torch, interface)
        torch.library.register_fake(f"{namespace}::{op.__name__}", fake, lib=library)


def _hidden_sizes(interface: Interface) -> list[str]:
    """The sizes that are in no input's shape, so that a caller must give them by name."""
    inputs = [spec for spec in interface.inputs if isinstance(spec, ArraySpec)]
    shown = {name for spec in inputs for term in spec.shape for name in terms.symbols_in(term)}
    free = (
        *interface.sizes,
        *(name for name, choices in interface.statics.items() if choices is None),
    )
    return [name for name in free if name not in shown]


def schema(interface: Interface) -> str:
    parameters, may_default = [], True
    for index, spec in reversed(list(enumerate(interface.inputs))):
        if isinstance(spec, ArraySpec):
            may_default &= spec.optional
            suffix = f"(a{index}!)" if spec.role == "inout" else "?" * spec.optional
            parameters.append(f"Tensor{suffix} {spec.name}{'=None' * may_default}")
        else:
            may_default &= spec.default is not None
            kind = "float" if kind_of(dtype_of(spec.dtype)) == "float" else "SymInt"
            parameters.append(f"{kind} {spec.name}{f'={spec.default}' if may_default else ''}")
    parameters.reverse()
    if hidden := _hidden_sizes(interface):
        parameters += ["*", *(f"SymInt {name}" for name in hidden)]
    count = len(interface.outputs)
    returns = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    return f"{interface.name}({', '.join(parameters)}) -> {returns}"


def _run(op: CallableOp, *args: Any, **named: Any) -> Any:
    result = op(*args, **named)
    return result if op._interface.outputs else None  # an operator may not return its input


def _outputs_like(torch: Any, interface: Interface, *args: Any, **named: Any) -> Any:
    """Outputs without data, for tracing. Sizes stay symbolic, so one graph serves them all."""
    values = {name: choices[0] for name, choices in interface.statics.items() if choices}
    found: dict[str, Any] = dict(named)
    given = list(zip(interface.inputs, args, strict=False))
    arrays = [(s, array) for s, array in given if isinstance(s, ArraySpec) and array is not None]
    found |= {spec.name: value for spec, value in given if isinstance(spec, ScalarSpec)}
    leading: dict[Term, Sequence[Any]] = {}  # the caller's axes for each "*rows"
    equations, strides = list[tuple[Term, Any]](), list[tuple[Term, Any]]()
    for spec, array in arrays:
        sizes, steps = list(array.shape), list(array.stride())
        if spec.has_leading_axes:
            count = len(sizes) - len(spec.shape) + 1
            leading[spec.shape[0]] = sizes[:count]
            sizes[:count] = [math.prod(sizes[:count])]
            steps[:count] = [steps[count - 1] if count else array.numel()]
        equations += zip(spec.shape, sizes, strict=False)
        strides += zip(spec.strides, steps, strict=False)
        found.setdefault(spec.dtype, str(array.dtype).removeprefix("torch."))
    for term, result in sorted(equations, key=lambda pair: not isinstance(pair[0], str)) + strides:
        terms.solve(term, result, found)
    found = values | found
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

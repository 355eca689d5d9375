"""Shipped ops as torch operators."""

import functools
from collections.abc import Sequence
from typing import Any

from kernelrig import _extras
from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.errors import ArgumentError
from kernelrig.plan import terms
from kernelrig.plan.call import CallableOp
from kernelrig.plan.interface import ArraySpec, Interface, ScalarSpec
from kernelrig.plan.terms import Node, Term

_registered: list[object] = []  # torch forgets the operators of a library that is collected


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
    """Those that no input shows, so that a caller must give them."""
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
        may_default = may_default and isinstance(spec, ScalarSpec) and spec.default is not None
        if isinstance(spec, ArraySpec):
            parameters.append(f"Tensor{f'(a{index}!)' if spec.role == 'inout' else ''} {spec.name}")
        else:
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
    arrays = [(spec, array) for spec, array in given if isinstance(spec, ArraySpec)]
    found |= {spec.name: value for spec, value in given if isinstance(spec, ScalarSpec)}
    equations = [
        pair for spec, array in arrays for pair in zip(spec.shape, array.shape, strict=False)
    ]
    for term, size in sorted(equations, key=lambda pair: not isinstance(pair[0], str)):
        terms.solve(term, size, found)
    for spec, array in arrays:
        found.setdefault(spec.dtype, str(array.dtype).removeprefix("torch."))
        for term, stride in zip(spec.strides, array.stride(), strict=False):
            terms.solve(term, stride, found)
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
        reach = 1  # as a call does, give an open stride the least value that clears the rest
        for size, term in [*zip(shape, spec.strides, strict=True)][::-1]:
            if all(name in found for name in terms.symbols_in(term)):
                reach = torch.sym_max(reach, size * value(term))
        for size, term in [*zip(shape, spec.strides, strict=True)][::-1]:
            terms.solve(term, reach, found)
            reach = torch.sym_max(reach, size * value(term))
        outputs.append(
            torch.empty_strided(shape, [*map(value, spec.strides)], dtype=dtype, device=device)
        )
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

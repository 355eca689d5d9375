"""What autograd does with a registered operator: apply the user's formula, or fail in backward.

It fails when backward runs, and not when `torch.compile` traces it, so that a model whose
parameters require gradients can still be compiled for inference.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kernelrig.errors import ArgumentError, unknown
from kernelrig.plan.interface import ArraySpec, Interface

Formula: TypeAlias = Callable[..., Any]


def asked_for(interface: Interface, formula: Formula) -> list[str]:
    """The names of the formula's parameters, after the gradient of each output."""
    what = f"the backward formula of {interface.name}"
    if not callable(formula):
        raise ArgumentError(f"{what} is a function, got {formula!r:.60}")
    if _updated_places(interface):
        raise ArgumentError(f"{interface.name} updates an input, so torch takes no formula for it")
    parameters = list(inspect.signature(formula).parameters.values())
    if len(parameters) < len(interface.outputs):
        raise ArgumentError(f"{what} must first take a gradient for each output")
    known = [*interface.slots, *interface.sizes, *interface.declared_statics]
    rest = parameters[len(interface.outputs) :]
    for parameter in rest:
        if parameter.name not in known and parameter.default is parameter.empty:
            raise unknown(f"parameter of {what}", parameter.name, known)
    return [parameter.name for parameter in rest if parameter.name in known]


def register(
    torch: Any,
    library: Any,
    interface: Interface,
    formula: Formula | None,
    values_of: Callable[..., dict[str, Any]],
) -> None:
    """`values_of(*inputs, **keywords)` gives the sizes, statics and scalars of a call."""
    name = f"{library.ns}::{interface.name}"
    _define_missing_gradient(torch)
    if places := _updated_places(interface):
        operator = getattr(getattr(torch.ops, library.ns), interface.name).default
        library.impl(interface.name, _in_place_kernel(torch, operator, places), "Autograd")
        return
    if formula is None:

        def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            ctx.shapes = _shapes(torch, inputs)

        backward = functools.partial(_refuse, torch, interface.name)
    else:
        names = asked_for(interface, formula)

        def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            outputs = output if isinstance(output, tuple) else (output,)
            found = dict(zip(interface.slots, (*inputs, *outputs), strict=True))
            found |= values_of(*inputs, **keyword_only_inputs or {})
            ctx.saved_names = [name for name in names if isinstance(found[name], torch.Tensor)]
            ctx.others = {name: found[name] for name in names if name not in ctx.saved_names}
            ctx.save_for_backward(*(found[name] for name in ctx.saved_names))

        backward = functools.partial(_apply, interface, formula)
    torch.library.register_autograd(name, backward, setup_context=save, lib=library)


def _updated_places(interface: Interface) -> list[int]:
    return [interface.slots[spec.name] for spec in interface.arrays if spec.role == "inout"]


def _apply(interface: Interface, formula: Formula, ctx: Any, *grads: Any) -> tuple[Any, ...]:
    saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
    result = formula(*grads, **saved, **ctx.others)
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    if len(results) == len(interface.inputs):
        return results
    arrays = [spec.name for spec in interface.inputs if isinstance(spec, ArraySpec)]
    if len(results) != len(arrays):
        raise ArgumentError(
            f"the backward formula of {interface.name} must return a gradient, or None, for each "
            f"of {', '.join(arrays)}: got {len(results)}"
        )
    by_name = dict(zip(arrays, results, strict=True))
    return tuple(by_name.get(spec.name) for spec in interface.inputs)


def _shapes(torch: Any, inputs: Sequence[Any]) -> list[Any]:
    """Of each input that needs a gradient, and None for the others."""
    return [x.shape if isinstance(x, torch.Tensor) and x.requires_grad else None for x in inputs]


def _refuse(torch: Any, name: str, ctx: Any, *grads: Any) -> tuple[Any, ...]:
    grad = next(g for g in grads if g is not None and (g.is_floating_point() or g.is_complex()))
    never = torch.ops.kernelrig_autograd.missing_gradient(grad, name)
    return tuple(None if shape is None else never.expand(shape) for shape in ctx.shapes)


@functools.cache
def _define_missing_gradient(torch: Any) -> object:
    """An operator that can be traced, and fails when it runs. The cache keeps it defined."""

    def fail(grad: Any, name: str) -> Any:
        raise RuntimeError(
            f"{name} has no gradient: give register_torch a formula, as backward={{{name!r}: f}}, "
            "or detach its inputs"
        )

    library = torch.library.Library("kernelrig_autograd", "DEF")
    library.define("missing_gradient(Tensor grad, str name) -> Tensor")
    library.impl("missing_gradient", fail, "CompositeExplicitAutograd")
    torch.library.register_fake(
        "kernelrig_autograd::missing_gradient", lambda grad, name: grad.new_empty(()), lib=library
    )
    return library


def _in_place_kernel(torch: Any, operator: Any, places: Sequence[int]) -> Callable[..., Any]:
    """torch has no public way to give autograd an operator that updates its inputs."""
    name = operator.__name__.partition(".")[0]

    class Overwritten(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, written: Any, *sources: Any) -> Any:
            ctx.shapes = _shapes(torch, (written, *sources))
            ctx.mark_dirty(written)
            return written

        @staticmethod
        def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
            return _refuse(torch, name, ctx, grad)

    def track(written: Sequence[Any], sources: Sequence[Any]) -> None:
        for tensor in written if sources else ():
            if tensor is not None and (tensor.is_floating_point() or tensor.is_complex()):
                Overwritten.apply(tensor, *(each for each in sources if each is not tensor))

    def kernel(*args: Any, **keywords: Any) -> Any:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        sources = [x for x in tensors if x.requires_grad] if torch.is_grad_enabled() else []
        track([args[place] for place in places if place < len(args)], sources)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            result = operator(*args, **keywords)
        track(result if isinstance(result, tuple) else [result], sources)
        return result

    return kernel

"""What `@triton.autotune` and `@triton.heuristics` hold around a kernel."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from kernelrig.compilers.triton.driver import library
from kernelrig.errors import ArgumentError

_HOOK_CURE = (
    "which cannot run in what ships. Do its work in the plan (p.fill zeroes an array, and "
    "p.tensor_map takes a descriptor's block shape), and then list the configurations without it: "
    "kr.configs([each.all_kwargs() for each in kernel.configs])"
)


def is_kernel(value: object) -> bool:
    """It does not import Triton: whoever has a kernel has done that."""
    triton = sys.modules.get("triton")
    return triton is not None and isinstance(value, triton.KernelInterface)


def is_from_own_launcher(error: BaseException) -> bool:
    """Whether it was raised in `kernel[grid](...)`."""
    return any(
        frame.f_code.co_name == "run" and is_kernel(frame.f_locals.get("self"))
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _layers(kernel: Any) -> Iterator[Any]:
    while is_kernel(kernel):
        yield kernel
        kernel = kernel.fn


def bare(kernel: Any) -> Any:
    """The JITFunction under any decorators."""
    *_, jitted = _layers(kernel)
    name = jitted.fn.__name__
    if not isinstance(jitted, library().JITFunction):
        raise ArgumentError(f"{name} was made for Triton's interpreter: unset TRITON_INTERPRET")
    if jitted.is_gluon():
        raise ArgumentError(f"{name} is written in Gluon: p.launch takes @triton.jit functions")
    if jitted.pre_run_hooks:
        raise ArgumentError(
            f"{name} has a pre-run hook, which cannot run in what ships: do its work in the plan"
        )
    return jitted


def heuristics(kernel: Any) -> Iterator[tuple[str, Callable[[dict[str, Any]], object]]]:
    """Each name, with the function that gives its value, in the order that Triton runs them."""
    for layer in _layers(kernel):
        if isinstance(layer, library().runtime.Heuristics):
            yield from layer.values.items()


def autotuned_configs(kernel: Any) -> list[dict[str, object]]:
    """What only some set, the others get as the parameter's default; or None, for an option."""
    jitted = bare(kernel)
    name = jitted.__name__
    tuner = next((e for e in _layers(kernel) if isinstance(e, library().runtime.Autotuner)), None)
    if tuner is None:
        raise ArgumentError(
            f"{name} has no @triton.autotune: give kr.configs a list of dicts, or give @op.plan "
            "tunables, as in BLOCK=[128, 256]"
        )
    if tuner.user_defined_pre_hook:
        raise ArgumentError(f"the @triton.autotune of {name} has a pre_hook, {_HOOK_CURE}")
    if tuner.early_config_prune or tuner.perf_model:
        warnings.warn(
            f"the prune_configs_by of {name} is not run, so every configuration is tried: state "
            "its rules as constraints of @op.plan or with p.require, and write "
            "kr.configs(kernel.configs)",
            stacklevel=3,
        )
    listed = [keywords_of(each) for each in tuner.configs]
    keys = dict.fromkeys(key for each in listed for key in each)
    defaults = {key: None for key in keys if key not in jitted.arg_names}
    defaults |= {p.name: p.default for p in jitted.params if p.has_default and p.name in keys}
    # The keys keep the order in which they first appear, as stored results have them.
    completed = [defaults | each for each in listed]
    return [{key: each[key] for key in keys if key in each} for each in completed]


def keywords_of(config: Any) -> dict[str, object]:
    """The constants and compiler options of a `triton.Config`."""
    if config.pre_hook is not None:
        hook = getattr(config.pre_hook, "__name__", "a function")
        raise ArgumentError(f"a triton.Config has a pre_hook ({hook}), {_HOOK_CURE}")
    return dict(config.all_kwargs())


def without_constexpr(value: Any) -> object:
    language = sys.modules.get("triton.language")
    return value.value if language and isinstance(value, language.constexpr) else value


def type_spelling(value: Any) -> str | None:
    """Such as "tl.float16", if `value` is one of Triton's element types."""
    language = sys.modules.get("triton.language")
    return f"tl.{value.codegen_name()}" if language and type(value) is language.dtype else None

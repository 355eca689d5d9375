"""Hashing and pickling a Triton function that Python code of an op uses, as a baseline may."""

import collections
import sys
import threading
from typing import Any

from kernelrig.compilers.triton.capture import global_paths
from kernelrig.ops.triton.decorators import is_kernel

_OF_THIS_PROCESS = ("_hash_lock", "device_caches", "hash", "used_global_vals", "__globals__")


def is_jitted(value: object) -> bool:
    """A `@triton.jit` or `@triton.constexpr_function` function, with no other decorator."""
    triton = sys.modules.get("triton.runtime.jit")
    return triton is not None and isinstance(value, getattr(triton, "JITCallable", ()))


def hashed_parts(value: Any) -> list[object] | None:
    """What decides the results of a Triton function or decorator. None for anything else."""
    if not (is_kernel(value) or is_jitted(value)):
        return None
    configs = [(each.all_kwargs(), each.pre_hook) for each in getattr(value, "configs", ())]
    return [value.fn, configs, getattr(value, "values", None)]


def reduced(jitted: Any) -> tuple[object, ...]:
    """Its `__reduce__`: without its lock and compiled kernels, with only the globals it reads."""
    visible = jitted.get_capture_scope()
    names = {path[0] for path in global_paths(jitted.src)} & visible.keys()
    state = {name: value for name, value in vars(jitted).items() if name not in _OF_THIS_PROCESS}
    state["__globals__"] = {name: visible[name] for name in sorted(names)}
    return _blank, (type(jitted),), state


def _blank(kind: Any) -> object:
    jitted = kind.__new__(kind)
    jitted._hash_lock, jitted.hash, jitted.used_global_vals = threading.RLock(), None, {}
    if hasattr(kind, "create_binder"):
        jitted.device_caches = collections.defaultdict(jitted.create_binder)
    return jitted

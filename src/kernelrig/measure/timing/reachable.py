"""Finding the arrays that a callable holds: in a closure, in globals, or in an object.

These cannot be swapped for copies, so a timer that finds one must evict the cache before each run.
The search errs towards finding: an array that the call never touches only costs some exactness.
"""

import dis
import gc
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernelrig.errors import ArgumentError
from kernelrig.launch import _fast
from kernelrig.memory import frameworks

MAX_OBJECTS = 100_000

# Libraries whose global variables and classes hold none of the caller's data.
_LIBRARIES = {"cupy", "jax", "jaxlib", "kernelrig", "numpy", "torch", "triton"}
_LIBRARIES |= sys.stdlib_module_names
# Their objects hold none either, but lead to much else: every buffer of a device, every logger.
_OPAQUE_LIBRARIES = {"kernelrig", "logging", "threading", "triton"}
_LEAVES = (str, bytes, int, float, type(None), types.CodeType, types.FrameType, types.ModuleType)


def reaches(root: object, is_wanted: Callable[[object], bool], skip: Iterable[object] = ()) -> bool:
    """Whether an array that `is_wanted` may be reached from `root`, other than through `skip`.

    True also where that cannot be known: past `MAX_OBJECTS`, or at an object of torch's that holds
    tensors in C++.
    """
    seen = {id(each): each for each in skip}  # the values keep the ids from being reused
    queue = deque([root])
    for _ in range(MAX_OBJECTS):
        if not queue:
            return False
        value = queue.popleft()
        if _hides_tensors(value):
            return True
        if _is_array(value):
            if is_wanted(value):
                return True
            continue
        for referent in _referents(value):
            if id(referent) not in seen and not issubclass(type(referent), _LEAVES):
                seen[id(referent)] = referent
                queue.append(referent)
    return True


def location_or_none(value: object) -> str | None:
    """Where an array is. None also for one that is on no single device, such as a meta tensor."""
    try:
        return frameworks.location(value)
    except ArgumentError:
        return None


def _is_array(value: object) -> bool:
    if frameworks.framework_of(type(value)) is not None:
        return True
    try:
        return frameworks.location(value) is not None
    except Exception:  # from a `__getattr__` of any object at all
        return False


def _hides_tensors(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), (torch.ScriptModule, torch.cuda.CUDAGraph))


def _package(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _referents(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is types.FunctionType:
        held = [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__]
        return held if _package(value) in _LIBRARIES else [*held, *_globals_read(value)]
    if issubclass(kind, type):
        return () if _package(value) in _LIBRARIES else [*vars(value).values(), *value.__bases__]
    if _package(kind) in _OPAQUE_LIBRARIES and kind is not _fast.Bound:
        return ()
    if kind is dict and "__builtins__" in value:  # a module's namespace
        return ()
    return gc.get_referents(value)


def _globals_read(function: types.FunctionType) -> Iterator[object]:
    """What its code names: globals, and their attributes where they are modules."""
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        value = None
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_module(value):
                value = vars(value).get(instruction.argval)
            elif instruction.opname != "EXTENDED_ARG":
                value = None
            yield value


def _is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)

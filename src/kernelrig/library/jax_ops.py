"""Shipped ops as JAX functions. Python checks a call when it is traced, and C launches it."""

import contextlib
import functools
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelrig import _extras, backends
from kernelrig.abi.signature import digest_of
from kernelrig.backends.protocol import Allocation, Span
from kernelrig.errors import ArgumentError, DeviceError, Error, NoVariantError
from kernelrig.launch import _fast
from kernelrig.library.dispatch import ShippedOp
from kernelrig.memory import device as devices
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.memory.dlpack import dtype_word
from kernelrig.memory.strides import contiguous_strides, same_layout
from kernelrig.plan import call_arguments
from kernelrig.plan.call import Call
from kernelrig.plan.interface import ArrayLayout
from kernelrig.plan.lowering.expressions import UNDEFINED
from kernelrig.plan.selection import named_codes, scalar_value

_TARGET = "kernelrig"
_PLATFORMS = ("CUDA", "ROCM")
_API_FUNCTIONS = {0: "Error_Create", 4: "Stream_Get", 17: "DeviceOrdinal_Get"}  # in `kr_xla_api`
_SLOT_BITS = 48  # while tracing, each array has an address of its own, which is never read


def register(ops: Sequence[ShippedOp]) -> SimpleNamespace:
    jax = _extras.require("jax", "jax")
    try:
        ordinals = {each.local_hardware_id for each in jax.local_devices(backend="gpu")}
    except RuntimeError as error:
        raise DeviceError(f"register_jax needs a JAX that runs on a GPU: {error}") from None
    gpus = [devices.device(info.id) for info in backends.framework_gpus() if info.index in ordinals]
    if not gpus:
        raise DeviceError("kernelrig finds none of JAX's GPUs: see `kernelrig devices`")
    _register_handler(jax)
    return SimpleNamespace(**{op.__name__: JaxOp(op, gpus, jax) for op in ops})


@functools.cache
def _register_handler(jax: Any) -> None:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    version = re.search(
        r"(?s)#define XLA_FFI_API_MAJOR 0\b.*#define XLA_FFI_API_MINOR (\d+)", header
    )
    functions = dict(enumerate(re.findall(r"_API_STRUCT_FIELD\(XLA_FFI_(\w+)\);", header)))
    if not version or not _API_FUNCTIONS.items() <= functions.items():
        raise Error(
            f"JAX {jax.__version__} has another interface for foreign functions than this "
            "kernelrig: upgrade the older of the two"
        )
    for platform in _PLATFORMS:
        jax.ffi.register_ffi_target(_TARGET, _fast.xla_handler(int(version[1])), platform)


class JaxOp:
    """`op(*inputs)`. It returns the outputs, and then a new array for each that the op updates."""

    def __init__(self, op: ShippedOp, gpus: Sequence[Device], jax: Any) -> None:
        self._op, self._interface, self._jax = op, op._interface, jax
        self.__name__ = op.__name__
        selectors: list[_fast.Selector | None] = [None] * (max(g.info.index for g in gpus) + 1)
        for gpu in gpus:
            with contextlib.suppress(NoVariantError):  # a call says so, or goes to `otherwise`
                op._load_all(gpu)
                selectors[gpu.info.index] = op._table(gpu).selector
        self._gpus = [gpu for gpu in gpus if selectors[gpu.info.index]] or gpus[:1]
        # The same in every process, so that JAX can keep what it has compiled.
        self._digest = int(digest_of(op._entry, op._contents.binaries)[:15], 16)
        _fast.add_xla_op(self._digest, selectors)

    def __repr__(self) -> str:
        return call_arguments.shown(self._interface)

    def __call__(self, *args: Any, **named: Any) -> Any:
        op, interface = self._op, self._interface
        given = call_arguments.by_name(interface, args, named, None)
        arrays = {spec.name: given[spec.name] for spec in interface.arrays if spec.name in given}
        for name in (n for n in given if n not in arrays and isinstance(given[n], self._jax.Array)):
            raise ArgumentError(
                f"{op.__name__}: {name!r} takes a Python value, got a JAX array: under jax.jit, "
                "list it in static_argnames"
            )
        calls = [op._read((), given | self._stand_ins(arrays, gpu), None) for gpu in self._gpus]
        op._count(calls[0], is_passed_on=op._passing_on(calls[0]) is not None)
        for call in calls:
            if (otherwise := op._passing_on(call)) is not None:
                return otherwise(*args, **named)
            if call.row is None:
                raise op._refusal(call)
            op._warn_of_doubts(call)
        workspaces = (call.selection.workspace for call in calls)
        room_nbytes = max(nbytes + alignment if nbytes else 0 for nbytes, alignment in workspaces)
        results = self._ffi_call(calls[0], arrays, room_nbytes)
        return results[0] if len(results) == 1 else tuple(results)

    def _stand_ins(self, arrays: Mapping[str, Any], gpu: Device) -> dict[str, DeviceArray]:
        found = {}
        for name, array in arrays.items():
            if not isinstance(array, self._jax.Array | np.ndarray):
                raise ArgumentError(
                    f"{self.__name__}: {name!r} is a JAX array, got {type(array).__name__}"
                )
            address = (self._interface.slots[name] + 1) << _SLOT_BITS
            dtype = self._jax.dtypes.canonicalize_dtype(array.dtype)
            memory = Span(Allocation(None, address, 0), 0, 0)
            found[name] = DeviceArray(gpu, memory, tuple(array.shape), dtype)
        return found

    def _ffi_call(self, call: Call, arrays: Mapping[str, Any], room_nbytes: int) -> Sequence[Any]:
        """The words are those that `kr_xla_handler` reads."""
        interface, slots, inputs = self._interface, self._interface.slots, call.arguments.arrays
        results: dict[int, ArrayLayout | DeviceArray] = {}
        for spec, layout in zip(interface.outputs, call.table.outputs(call.selection), strict=True):
            if not same_layout(layout.shape, layout.strides, contiguous_strides(layout.shape)):
                raise ArgumentError(
                    f"{self.__name__}: a JAX array is contiguous, and {spec.name!r} would have "
                    f"strides {layout.strides}"
                )
            results[slots[spec.name]] = layout
        aliases = {}
        for name in self._op._updated:
            aliases[list(arrays).index(name)] = len(results)
            results[slots[name]] = inputs[name]
        results[len(slots)] = ArrayLayout(np.dtype(np.uint8), (room_nbytes,), (1,))
        codes = named_codes(interface, call.arguments.named())
        words = [self._digest, *(UNDEFINED if code is None else code for code in codes)]
        for scalar in interface.scalars:
            bits, real = scalar_value(scalar, call.arguments.given[scalar.name])
            words += [bits, *struct.unpack("q", struct.pack("d", real))]
        for slot, array in (*((slots[name], inputs[name]) for name in arrays), *results.items()):
            words += [slot, dtype_word(array.dtype)]
        types = [self._jax.ShapeDtypeStruct(each.shape, each.dtype) for each in results.values()]
        function = self._jax.ffi.ffi_call(
            _TARGET, types, input_output_aliases=aliases, vmap_method="sequential"
        )
        *made, _workspace = function(*arrays.values(), call=np.array(words, np.int64))
        return list(made)

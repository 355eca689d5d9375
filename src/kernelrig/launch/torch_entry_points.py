"""The C++ functions behind what each call asks or tells torch.

Through Python they would cost a third as much as the launch itself. torch exports them, but does
not promise to, so they are used only if all are there and a tensor holds what they expect.
"""

import ctypes
from typing import Any

import msgspec

_SYMBOLS = {
    "is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
    "is_inference": "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "requires_grad": "_ZNK3c1010TensorImpl13requires_gradEv",
    "is_grad_enabled": "_ZN3c108GradMode10is_enabledEv",
    "version_counter": "_ZN5torch8autograd4impl15version_counterERKN2at6TensorE",
    "bump_version": "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
}
_WORD_NBYTES = ctypes.sizeof(ctypes.c_void_p)


class TorchEntryPoints(msgspec.Struct, frozen=True):
    """Addresses. An `at::Tensor` is one pointer, which lies at `offset` in a Python tensor."""

    offset: int
    is_neg: int
    is_inference: int
    requires_grad: int  # takes that pointer itself, where the others take a reference to it
    is_grad_enabled: int
    version_counter: int  # gives the address of a pointer, which is null if the tensor has none
    bump_version: int  # throws if it has none


def find(torch: Any) -> TorchEntryPoints | None:
    try:
        library = ctypes.CDLL(torch._C.__file__)
        functions = {name: library[symbol] for name, symbol in _SYMBOLS.items()}
        tensor = torch.Tensor()
        offsets = range(object.__basicsize__, torch._C.TensorBase.__basicsize__, _WORD_NBYTES)
        words = [ctypes.c_void_p.from_address(id(tensor) + offset).value for offset in offsets]
        offset = offsets[words.index(tensor._cdata)]
    except (AttributeError, OSError, RuntimeError, ValueError):
        return None
    addresses = {n: ctypes.cast(f, ctypes.c_void_p).value or 0 for n, f in functions.items()}
    return TorchEntryPoints(offset, **addresses)

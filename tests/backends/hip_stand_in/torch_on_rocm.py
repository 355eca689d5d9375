"""As much of torch as kernelrig touches. As in a ROCm wheel, its lib/ holds the runtime."""

import contextlib
from types import SimpleNamespace

import kernelrig as kr

float32, uint8 = "float32", "uint8"
_current = SimpleNamespace(cuda_stream=0)


class Tensor:
    requires_grad = False

    def __init__(self, array):
        self.array = array

    def storage_offset(self):
        return 0

    def __dlpack_device__(self):
        return 10, self.array.device.info.index  # kDLROCM

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=-1)

    def detach(self):
        return self

    def is_conj(self):
        return False

    is_neg = is_conj


def is_grad_enabled():
    return True


def device(kind, index):
    assert kind == "cuda"  # torch's word for AMD GPUs too
    return kr.device(f"hip:{index}")


def empty_strided(shape, strides, dtype, device):
    return Tensor(device.empty(shape, dtype))


def empty_like(tensor):
    return Tensor(tensor.array.device.empty(tensor.array.shape, tensor.array.dtype))


@contextlib.contextmanager
def _on(stream):
    before, _current.cuda_stream = _current.cuda_stream, stream.cuda_stream
    try:
        yield
    finally:
        _current.cuda_stream = before


cuda = SimpleNamespace(
    is_available=lambda: True,
    current_stream=lambda index: _current,
    default_stream=lambda index: SimpleNamespace(cuda_stream=0),
    ExternalStream=lambda handle, index: SimpleNamespace(cuda_stream=handle),
    stream=_on,
)
_C = SimpleNamespace(_increment_version=lambda tensors: None)
utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=Tensor.__dlpack__))

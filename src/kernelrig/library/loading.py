"""`kr.load`, and the library that it gives."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from kernelrig import embedded
from kernelrig.errors import ArgumentError, FormatError, NoVariantError, unknown
from kernelrig.library import bundle, jax_ops, torch_ops
from kernelrig.library.dispatch import ShippedOp
from kernelrig.library.torch_gradients import Formula
from kernelrig.memory import device as devices
from kernelrig.memory.device import Device
from kernelrig.plan.call import CallableOp

EMBEDDED_KIND = "bundle"


class Library:
    """Shipped ops, as attributes: `lib.total(x)`. Also `lib["total"]`; iterating gives names."""

    def __init__(self, ops: Sequence[ShippedOp]) -> None:
        self._ops = {op.__name__: op for op in ops}
        vars(self).update({n: op for n, op in self._ops.items() if not hasattr(Library, n)})

    def __repr__(self) -> str:
        return f"<Library of {', '.join(self._ops)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __getitem__(self, name: str) -> CallableOp:
        if name not in self._ops:
            raise unknown("op", name, self._ops)
        return self._ops[name]

    if TYPE_CHECKING:  # a real one would slow down every lookup

        def __getattr__(self, name: str) -> CallableOp: ...

    def register_torch(self, namespace: str, backward: Mapping[str, Formula] | None = None) -> None:
        """Define `torch.ops.<namespace>.<op>`, for autograd and `torch.compile`.

        A backward pass through an op fails unless `backward` has a formula under its name. That
        takes the gradient of each output, then asks by name for inputs, outputs, sizes and statics,
        and returns a gradient, or None, for each input array.
        """
        torch_ops.register(namespace, list(self._ops.values()), backward or {})

    def register_jax(self) -> SimpleNamespace:
        """The ops as JAX functions, which work under `jax.jit`: `lib.register_jax().total(x)`.

        It loads all their code on each of JAX's GPUs. Scalars must be static. No gradients.
        """
        return jax_ops.register(list(self._ops.values()))

    def _load_all(self, device: Device) -> None:
        refusals = []
        for op in self._ops.values():
            try:
                op._load_all(device)
            except NoVariantError as error:
                refusals.append(error)
        if refusals and len(refusals) == len(self._ops):
            raise refusals[0]


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | None = None,
    *,
    key: str | None = None,
    eager: bool = False,
    device: Device | str | None = None,
    host_code: bool = False,
) -> Library:
    """Open a `.krig` file, its bytes, or the bundle that an imported module embedded under `key`.

    Code reaches a device when it is first called there. `eager` loads all of it on `device` now,
    which a graph capture needs. A bundle whose plans use `p.call` holds code that runs on the host
    with all of this process's rights, and opens only with `host_code=True`.
    """
    if source is not None and key is not None:
        raise ArgumentError("load takes a file or key=, not both")
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), "the bundle"
    elif source is not None:
        data, name = bundle.read_file(Path(source)), str(source)
    else:
        data, name = _embedded(key or ""), f"the bundle embedded as {key!r}"
    contents = bundle.decode(data, name)
    if contents.has_host_code and not host_code:
        raise ArgumentError(
            f"{name} holds host code, which can do all that this process can: if you trust it as "
            "you would a Python package, pass host_code=True"
        )
    library = Library([ShippedOp(contents, entry.interface.name) for entry in contents.ops])
    if eager:
        library._load_all(devices.device(device))
    return library


def _embedded(key: str) -> bytes:
    blobs = set(embedded.get(EMBEDDED_KIND, key))
    if not blobs:
        raise unknown("embedded bundle", key, embedded.keys(EMBEDDED_KIND))
    if len(blobs) > 1:
        raise FormatError(
            f"{len(blobs)} different bundles are embedded as {key!r}: ship with --key"
        )
    return blobs.pop()

"""A binary, loaded on a device."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import Binary
from kernelrig.backends.protocol import Allocation, Code, Span
from kernelrig.errors import unknown
from kernelrig.launch import grid_sync
from kernelrig.launch.host_function import HostFunction
from kernelrig.launch.kernel import Kernel
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device


class Module:
    """Compiled kernels by their C++ names: `module["ns::k<half,2>"]`. `kr.compile` makes one.

    A template is instantiated when it is first asked for, which rebuilds the module. Kernels and
    symbols that were taken earlier move to the new binary, and symbols keep their contents.
    """

    def __init__(
        self,
        device: Device,
        binary: Binary,
        extend: Callable[[str], Binary] | None = None,
    ) -> None:
        self.device = device
        self._binary = binary
        self._extend = extend  # gives a binary that has one more kernel
        self._code = device._backend.load(binary.code)
        self._retired: list[Code] = []  # replaced binaries, which a captured graph may still use
        self._kernels: dict[str, Kernel] = {}
        self._variables: dict[str, Allocation] = {}
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<Module of {', '.join(self.kernels) or 'templates'} on {self.device.id}>"

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the kernels that exist so far."""
        return tuple(signature.name for signature in self._binary.kernels)

    def __getitem__(self, name: str) -> Kernel:
        if (kernel := self._kernels.get(name)) is not None:
            return kernel
        with self._lock:
            if name not in self.kernels:
                if self._extend is None:
                    raise unknown("kernel", name, self.kernels)
                self._replace(self._extend(name))
            signature = self._binary.kernels[self.kernels.index(name)]
            function = self._code.function(signature.symbol)
            may_sync = grid_sync.is_possible(self._binary, signature)
            kernel = Kernel(self.device, signature, function, may_sync_grid=may_sync)
            return self._kernels.setdefault(name, kernel)

    def symbol(self, name: str) -> DeviceArray:
        """A `__constant__` or `__device__` variable, as a flat array of its element type."""
        known = {variable.name: variable for variable in self._binary.variables}
        if name not in known:
            raise unknown("symbol", name, known)
        with self._lock:
            symbol = known[name].symbol
            root = self._variables.setdefault(symbol, self._code.variable(symbol))
        raw = DeviceArray(self.device, Span(root, 0, 0), (root.nbytes,), np.dtype(np.uint8))
        dtype = dtype_of(known[name].dtype)
        return raw.window(0, root.nbytes // dtype.itemsize, dtype)

    @functools.cached_property
    def _host_functions(self) -> dict[str, HostFunction]:
        host = self._binary.host
        return {each.name: HostFunction(host, each) for each in host.functions} if host else {}

    def _replace(self, binary: Binary) -> None:
        backend = self.device._backend
        code = backend.load(binary.code)
        kept = {v.symbol for v in binary.variables} & {v.symbol for v in self._binary.variables}
        for symbol in kept:
            old, new = self._code.variable(symbol), code.variable(symbol)
            contents = np.empty(old.nbytes, np.uint8)
            backend.download(contents, Span(old, 0, old.nbytes))
            backend.upload(Span(new, 0, new.nbytes), contents)
            if symbol in self._variables:
                self._variables[symbol].address = new.address
                self._variables[symbol].handle = new.handle
        symbols = {signature.name: signature.symbol for signature in binary.kernels}
        for name, kernel in self._kernels.items():
            kernel._use(code.function(symbols[name]))
        self._retired.append(self._code)
        self._binary, self._code = binary, code


@functools.cache
def resident(device: Device, binary: Binary) -> Module:
    """A module that is loaded once and stays, as a graph may launch its kernels at any time."""
    return Module(device, binary)

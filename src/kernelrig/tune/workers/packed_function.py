"""An `@op.candidate` function on its way to a worker. Only its fingerprint is ever stored."""

import pickle
import sys
from pathlib import Path
from typing import TypeAlias

import msgspec

from kernelrig import _extras
from kernelrig.abi.signature import digest_of
from kernelrig.errors import Error, OpError
from kernelrig.measure.functions.errors import Unavailable
from kernelrig.measure.functions.process_state import ProcessState
from kernelrig.measure.functions.python_function import PythonFunction
from kernelrig.memory.device import Device
from kernelrig.ops.building import BuiltPlan
from kernelrig.ops.dependencies import file_stamps
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.loading import load_op
from kernelrig.ops.op import Op
from kernelrig.ops.pickling import pickled
from kernelrig.ops.tracing import Algorithm
from kernelrig.ops.user_code import UserFunction
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Value


class PackedFunction(msgspec.Struct, frozen=True):
    """It travels as a pickle, which needs no shared disk and no file at all.

    Compiled things, such as extension modules and what `torch.compile` returns, do not survive
    that. For those the worker runs `op_file`.
    """

    name: str
    on: str
    fingerprint: str
    pickled: bytes | None
    op_file: str | None
    config: dict[str, Value] = {}

    @classmethod
    def of(cls, op: Op, algorithm: Algorithm) -> "PackedFunction":
        assert algorithm.on is not None
        script = getattr(sys.modules["__main__"], "__file__", None)  # running it would tune again
        file = None if script and op._entry_file == Path(script).resolve() else op._entry_file
        try:
            data = pickled(algorithm.function, op.name, op._folder)
        except OpError as error:
            if file is None:
                raise OpError(
                    f"{error}. Put the op in a file of its own, and read that with kr.load_op"
                ) from None
            data = None
        function = algorithm.function
        files = file_stamps(function.function, algorithm.folder)
        code = fingerprint(algorithm.on, function.function, function.names, files)
        return cls(algorithm.name, algorithm.on, code, data, str(file) if file else None)

    @property
    def digest(self) -> str:
        """It identifies the function and its configuration, as a plan's hash does a plan."""
        return digest_of("function", self.fingerprint, self.config)

    def load(self, device: Device, interface: Interface) -> PythonFunction:
        """A new copy, whose globals and closures have their first values."""
        try:
            if self.on == "torch":
                _extras.require("torch", "torch")
        except Error as error:
            raise Unavailable(str(error)) from None
        state = ProcessState()
        try:
            function = self._unpacked(interface.name)
        except Exception as error:
            raise Unavailable(f"a worker cannot load {self.name}: {error}") from None
        state.check_unchanged()
        return PythonFunction(device, interface, function, self.on, self.config, state)

    def _unpacked(self, op: str) -> UserFunction:
        try:
            if self.pickled is not None:
                function: UserFunction = pickle.loads(self.pickled)
                return function
        except (ImportError, AttributeError):
            if self.op_file is None:
                raise
        (algorithm,) = load_op(self.op_file or "", op)._plans([self.name])
        return algorithm.function


Built: TypeAlias = BuiltPlan | PackedFunction

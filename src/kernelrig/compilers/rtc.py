"""Driving NVRTC or hiprtc, whose APIs differ mainly in their prefix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelrig.compilers.cxx_names import RENAME_CURE
from kernelrig.errors import CompileError


@dataclass(frozen=True)
class Rtc:
    bindings: Any
    prefix: str
    output: str  # what its API calls the code object
    to_destroy: Callable[[Any], object] = lambda program: program  # what DestroyProgram takes

    def call(self, name: str, *args: object) -> Any:
        status, *results = self._invoke(name, *args)
        if status:
            raise CompileError(f"{self.prefix}{name} failed: {status.name}")
        return results[0] if len(results) == 1 else results

    def compile(
        self,
        text: str,
        headers: Mapping[str, str],
        expressions: Sequence[str],
        options: Sequence[str],
    ) -> tuple[bytes, list[str]]:
        """The code object, and the lowered name of each expression."""
        contents, names, wanted = map(
            _encoded, (list(headers.values()), list(headers), expressions)
        )
        program = self.call(
            "CreateProgram", *_encoded([text]), b"kernel.cu", len(headers), contents, names
        )
        try:
            for expression in wanted:
                self.call("AddNameExpression", program, expression)
            (status,) = self._invoke("CompileProgram", program, len(options), _encoded(options))
            if status:
                log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise CompileError(log.strip() or status.name)
            return self._fetch(program, self.output), [self._lowered(program, e) for e in wanted]
        finally:
            self.call("DestroyProgram", self.to_destroy(program))

    def _invoke(self, name: str, *args: object) -> Any:
        return getattr(self.bindings, self.prefix + name)(*args)

    def _lowered(self, program: object, expression: bytes) -> str:
        status, name = self._invoke("GetLoweredName", program, expression)
        if status:  # also where hiprtc prefers a device function to a kernel of the same name
            raise CompileError(f"{expression.decode()} is not a __global__ function. {RENAME_CURE}")
        return bytes(name).decode()

    def _fetch(self, program: object, what: str) -> bytes:
        buffer = bytearray(self.call(f"Get{what}Size", program))
        if buffer:
            self.call(f"Get{what}", program, buffer)
        return bytes(buffer)


def _encoded(texts: Sequence[str]) -> list[bytes]:
    """A path in them keeps its bytes, even if they are not UTF-8."""
    return [text.encode(errors="surrogateescape") for text in texts]

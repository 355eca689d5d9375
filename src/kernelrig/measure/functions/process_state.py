"""What a function could change in its process, to alter its own verdict or that of another."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernelrig.measure.functions.errors import ChangedProcess

_MEASURING_CODE = ("kernelrig.measure", "kernelrig.backends", "kernelrig.tune.workers")
_LIBRARIES = ("time", "statistics", "numpy")
_TORCH_SETTINGS: dict[str, Callable[[Any], object]] = {
    "float32 matmul precision (allow_tf32)": lambda torch: torch.get_float32_matmul_precision(),
    "default dtype": lambda torch: torch.get_default_dtype(),
    "number of threads": lambda torch: torch.get_num_threads(),
}
_UNSET = object()


class ProcessState:
    """The clocks, the code that judges and times, and torch's settings, as they are now."""

    def __init__(self) -> None:
        self._attributes = [
            (owner, members, name, value)
            for owner, members, names in _watched()
            for name in names
            if callable(value := members.get(name, _UNSET))
            or inspect.ismodule(value)
            or value is _UNSET
        ]
        self._settings = _torch_settings()

    def check_unchanged(self) -> None:
        for owner, members, name, value in self._attributes:
            if members.get(name, _UNSET) is not value:
                raise ChangedProcess(
                    f"it replaces {owner}.{name}, so no time or verdict of its process can be "
                    "trusted: leave that as it is"
                )
        now = _torch_settings() if self._settings else {}
        for name, value in self._settings.items():
            if now[name] != value:
                raise ChangedProcess(
                    f"it changes torch's {name} for the reference and the other candidates too: "
                    "set that back before it returns"
                )


def _watched() -> Iterator[tuple[str, Mapping[str, object], list[str]]]:
    """Modules and classes, each with its live namespace and the names to watch there."""
    for name, module in list(sys.modules.items()):
        is_ours = name.startswith(_MEASURING_CODE)
        if is_ours or name in _LIBRARIES:
            yield name, vars(module), list(vars(module))
        for kind in list(vars(module).values()) if is_ours else ():
            if inspect.isclass(kind) and kind.__module__ == name:
                yield f"{name}.{kind.__name__}", vars(kind), list(vars(kind))
    if torch := sys.modules.get("torch"):
        yield "torch.cuda", vars(torch.cuda), ["Event", "synchronize"]
        yield "torch.cuda.Event", vars(torch.cuda.Event), ["elapsed_time", "record", "synchronize"]


def _torch_settings() -> dict[str, object]:
    settings = {}
    for name, read in _TORCH_SETTINGS.items() if "torch" in sys.modules else ():
        try:
            settings[name] = read(sys.modules["torch"])
        except RuntimeError as error:  # torch will not name a precision that was set in two ways
            settings[name] = str(error)
    return settings

"""Pickling an op's functions for another process, which may not have its files."""

import io
import marshal
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from kernelrig.errors import OpError
from kernelrig.ops.fingerprint import is_users
from kernelrig.ops.triton import in_user_code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which errors need
            return marshal.loads, (marshal.dumps(value),)
        if in_user_code.is_jitted(value):
            return in_user_code.reduced(value)
        return super().reducer_override(value)


def pickled(value: object, op_name: str, folder: Path) -> bytes:
    """A pickle that holds the modules in `folder`, which is the op's, by value."""
    registered = cloudpickle.list_registry_pickle_by_value()
    neighbours = [
        module
        for name, module in list(sys.modules.items())
        if is_users(module)
        and name == module.__name__
        and name not in registered
        and _is_beside(module, folder)
    ]
    for module in neighbours:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except Exception as error:
        raise OpError(
            f"the functions of {op_name} cannot be sent to another process: {error}"
        ) from None
    finally:
        for module in neighbours:
            cloudpickle.unregister_pickle_by_value(module)


def _is_beside(module: ModuleType, folder: Path) -> bool:
    """Whether it is a file in `folder`, or part of a package there."""
    file = Path(module.__file__ or "").resolve()
    package = folder / module.__name__.partition(".")[0]
    return file.suffix == ".py" and (file.parent == folder or file.is_relative_to(package))

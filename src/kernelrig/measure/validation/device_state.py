"""Whether a kernel has somewhere to remember its earlier calls."""

from collections.abc import Callable

from kernelrig.abi import elf
from kernelrig.abi.signature import Binary
from kernelrig.backends.traits import TRAITS
from kernelrig.compilers.cxx_names import demangle
from kernelrig.errors import FormatError
from kernelrig.measure.functions.python_function import PythonFunction, Runnable

_AMD_WRITABLE = (".data", ".bss")
_WRITABLE = (".nv.global", ".nv.global.init", *_AMD_WRITABLE)
_FUNCTION_SCOPE = "_ZZ"
_ADDED_IN_COMPILING = ("kernelrig::", "__amdgcn_")


def may_keep_state(executable: Runnable, run: Callable[[], object]) -> bool:
    """Whether `run` changes a variable, if the host can read them all. Most are only constants."""
    if isinstance(executable, PythonFunction) or executable.host_functions:
        return True
    if not TRAITS[executable.device.info.backend].has_symbols:
        return True
    if any(has_unreadable_variable(module._binary) for module in executable.modules):
        return True
    variables = [m.symbol(each.name) for m in executable.modules for each in m._binary.variables]
    if not variables:
        return False
    before = [each.numpy().tobytes() for each in variables]
    run()
    return before != [each.numpy().tobytes() for each in variables]


def has_unreadable_variable(binary: Binary) -> bool:
    """A function's static or a variable template.

    On HIP also a class template's member, or a variable with internal linkage. On CUDA the first
    can only be a constant, and the second can be read.
    """
    try:
        symbols = elf.Elf(binary.code).symbols("SHT_SYMTAB")
    except FormatError:  # PTX, or a stripped file
        return True
    return any(map(_is_unreadable, symbols))


def _is_unreadable(symbol: elf.Symbol) -> bool:
    if symbol.type == "STT_SECTION" or not symbol.section or symbol.section.name not in _WRITABLE:
        return False
    name = demangle(symbol.name)
    return not name.startswith(_ADDED_IN_COMPILING) and (
        symbol.name.startswith(_FUNCTION_SCOPE)
        or name.endswith(">")
        or (symbol.section.name in _AMD_WRITABLE and (symbol.is_local or "<" in name))
    )

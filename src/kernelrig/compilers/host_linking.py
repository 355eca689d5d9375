"""Making a source's host functions callable: an entry point for each, in one shared library."""

import contextlib
import json
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kernelrig import _extras, _files
from kernelrig.abi import tools
from kernelrig.abi.signature import HostCode, Parameter, Signature, digest_of, with_c_offsets
from kernelrig.compilers import cxx_names, cxx_text
from kernelrig.compilers.build_folder import BuildFolder
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError
from kernelrig.launch.host_function import ENTRY_PREFIX, HABITS_SUFFIX, is_nvidias

_RUNTIME = Path(__file__).with_name("host_runtime")
_HEADER = (_RUNTIME / "call.h").read_text()

# It comes after the user's macros, so its own names have a prefix with which none will clash.
_ENTRY = """
struct {symbol}_function {{
    template <class... kernelrig_A> static auto kernelrig_call(kernelrig_A&&... kernelrig_a) {{
        return {name}(static_cast<kernelrig_A&&>(kernelrig_a)...);
    }}
}};
#pragma GCC visibility push(default)
extern "C" {{
kernelrig::Habits {symbol}{habits};
const char* {symbol}(const char* kernelrig_packed, void* kernelrig_stream) {{
    return kernelrig::run({quoted}, {symbol}{habits}, kernelrig_stream, kernelrig_packed,
        kernelrig::host_function<decltype(&{name})>::kernelrig_body<{symbol}_function>);
}}
}}
#pragma GCC visibility pop
"""
# All else stays private, so that builds with other tunables do not share their static variables.
_EXPORTS = f"{{ global: {ENTRY_PREFIX}*; local: *; }};"


class HostLinker:
    """For the `kernel.o` that nvcc leaves in `folder`. `version` is that of nvcc."""

    def __init__(self, unit: Unit, folder: BuildFolder, version: str) -> None:
        self._snapshot, self._folder, self._version = unit.snapshot, folder, version
        self._symbols = {name: f"{ENTRY_PREFIX}{i}" for i, name in enumerate(unit.functions)}

    def with_entries(self, text: str) -> str:
        entries = (
            _ENTRY.format(name=name, quoted=json.dumps(name), symbol=symbol, habits=HABITS_SUFFIX)
            for name, symbol in self._symbols.items()
        )
        return f'{_HEADER}{text}#line 1 "<p.call>"{"".join(entries)}'

    def linked(self, parameters: Sequence[Sequence[Parameter]]) -> HostCode:
        signatures = tuple(map(self._signature, self._symbols, parameters))
        code = _link(self._folder, self._version, self._snapshot.libraries)
        needed = (name for name in self._snapshot.libraries if f"lib{name}.so".encode() in code)
        return HostCode(code, platform.machine(), signatures, tuple(needed))

    def _signature(self, name: str, parameters: Sequence[Parameter]) -> Signature:
        names = cxx_text.parameter_names(self._snapshot.code, cxx_names.stem(name), len(parameters))
        named = [replace(each, name=n) for each, n in zip(parameters, names, strict=True)]
        return Signature(name, self._symbols[name], with_c_offsets(named))


def _link(folder: BuildFolder, version: str, libraries: Sequence[str]) -> bytes:
    """Link `kernel.o` with CUDA's runtime and ours, leaving out what no entry point reaches."""
    nvcc = tools.require("nvcc")
    runtime = _runtime(folder, nvcc, version)
    (folder.path / "runtime.o").write_bytes(runtime)
    (folder.path / "exports").write_text(_EXPORTS)
    command = ["g++", "-shared", "-fPIC", "-O2", "-s", "-o", "host.so", "runtime.o", "kernel.o"]
    command += dict.fromkeys(re.findall(r'"(-L[^"]+)"', folder.run(nvcc, "--dryrun", "kernel.o")))
    command += [f"-L{nvcc.parent.parent / 'lib'}"]  # the wheel's nvcc does not always know its own
    command += [f"-Wl,--wrap={n.decode()}" for n in re.findall(rb"__wrap_(\w+)", runtime)]
    command += ["-Wl,--gc-sections,--as-needed,--version-script=exports,-z,defs"]
    command += [word for library in libraries for word in _library(folder, library)]
    try:
        folder.run(*command, "-lcudart_static", "-ldl", "-lpthread", "-lrt")
    except CompileError as error:
        raise CompileError(
            "the host code does not link; name what it needs in kr.Source(libraries=...), as in "
            'libraries=["cublas"]. That also takes the paths of C and C++ sources and of object '
            f'files, as in libraries=["util.cpp"]:\n{error}'
        ) from None
    return (folder.path / "host.so").read_bytes()


def _runtime(folder: BuildFolder, nvcc: Path, version: str) -> bytes:
    """The object file of `host_runtime/`, which is compiled once for each nvcc."""
    files = {path.name: path.read_text() for path in _RUNTIME.glob("*.*")}
    name = digest_of(files, version)
    with contextlib.suppress(OSError):  # not there yet
        return (_files.cache_directory("host_runtime") / name).read_bytes()
    for file, text in files.items():
        (folder.path / file).write_text(text)
    (folder.path / "runtime.cpp").write_text('#include "failures.cpp"\n#include "streams.cpp"\n')
    options = "-Xcompiler=-fPIC,-ffunction-sections"
    folder.run(nvcc, "--compile", "-std=c++17", "-O2", options, "runtime.cpp")
    compiled = (folder.path / "runtime.o").read_bytes()
    with contextlib.suppress(OSError):  # a full or read-only cache only costs time
        _files.write_atomically(_files.cache_directory("host_runtime") / name, compiled)
    return compiled


def _library(folder: BuildFolder, library: str) -> list[str]:
    """The linker's options for a library of `Snapshot.libraries`."""
    if "/" in library and library.endswith(".c"):  # g++ would take it for C++
        return ["-xc", library, "-xnone"]
    if "/" in library:
        return [library, "-Xlinker", "-rpath", "-Xlinker", str(Path(library).parent)]
    if library == "cuda":  # the driver need not be installed here, so only its name is linked
        folder.run(
            "g++", "-shared", "-xc", "/dev/null", "-Wl,-soname,libcuda.so.1", "-o", "driver.so"
        )
        return ["-Wl,--no-as-needed", "driver.so", "-Wl,--as-needed,-z,undefs"]
    if library.startswith("cudart"):
        return []
    if is_nvidias(library):  # a wheel has only libNAME.so.13, which -l does not find
        pathfinder = _extras.require("cuda.pathfinder", "nvcc")
        with contextlib.suppress(pathfinder.DynamicLibNotFoundError):
            return [pathfinder.load_nvidia_dynamic_lib(library).abs_path]
    return [f"-l{library}"]

"""CUDA C++ with host code, compiled by nvcc. It needs gcc, but neither a GPU nor a driver."""

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelrig.abi import tools
from kernelrig.abi.signature import Binary
from kernelrig.compilers import cxx, missing_headers
from kernelrig.compilers.build_folder import BuildFolder, build_folder
from kernelrig.compilers.host_linking import HostLinker
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, CompileError, Error

_OPTIONS = (
    "--expt-relaxed-constexpr",  # CUTLASS, Thrust and torch expect these two
    "--extended-lambda",
    # With these two and the seed, a private name does not depend on the temporary folder.
    "-Xcudafe=--orig_src_path_name=kernel.cu",
    "-Xcicc=--orig_src_path_name,kernel.cu",
)
# With a section for each function, the linker can leave out `main` and whatever only that needs.
_HOST_OPTIONS = ("--compile", "-Xcompiler=-O2,-fPIC,-ffunction-sections,-fdata-sections")
_ARCH_OPTION = re.compile(r"--?(arch|gpu-architecture|code|gpu-code|gencode|generate-code)\b")
_LINKED_DEVICE_CODE = re.compile(r"--?(rdc|relocatable-device-code)[= ]true|-(dc|dlto)$")
_ENVIRONMENT = ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH")
_VERSIONS = """#include <cuda_runtime_api.h>
#include <cuda/version>
kernelrig_versions runtime CUDART_VERSION, CCCL CCCL_VERSION, host compiler __VERSION__
"""
# nvcc has no call that gives a lowered name, but its front end writes this function out as C, with
# the name in it. The function must stay unused, and so out of the PTX: a kernel whose address is
# taken there gets other machine code.
_ADDRESS = 'extern "C" __device__ void* kernelrig_address_{}() {{ return (void*)({}); }}\n'
_HOST_ONLY = re.compile(r'<kernel names>\(\d+\): error: identifier "(.*)" is undefined in device')
_CALLED_KERNEL = re.compile(
    r"<p\.call>\(\d+\): error: a __global__ function call must be configured\s+"
    r"return (.*)\(static_cast<kernelrig_"
)
_LOWERED = re.compile(r"kernelrig_address_(\d+)\(\w*\)\s*\{[^}]*?\breturn\b[^;]*?([\w$]+)\)*;")


def _ask(*arguments: str) -> str:
    with build_folder() as folder:
        (folder.path / "versions.cpp").write_text(_VERSIONS)
        try:
            return folder.run(tools.require("nvcc"), *arguments)
        except CompileError as error:
            raise Error(
                f"nvcc does not work here; it needs g++ and CUDA's headers: {error}"
            ) from None


@functools.cache
def version(arch: str) -> str:
    """With the size of the toolkit's headers, which changes when a library such as cuBLAS does."""
    release = re.search(r"V(\d\S*)", text := _ask("--version"))
    expanded = _ask("--preprocess", "versions.cpp")
    others = " ".join(re.sub(r"(?m)^#.*", "", expanded.rpartition("kernelrig_versions")[2]).split())
    headers = Path(re.findall(r'"(.*)/cuda_runtime_api\.h"', expanded)[0])
    nbytes = sum(path.stat().st_size for path in headers.glob("*.h") if path.exists())
    settings = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    return f"nvcc {release[1] if release else text} [{others}, {nbytes}, {settings}]"


@functools.cache
def _known_archs() -> list[str]:
    return _ask("--list-gpu-code").split()


@functools.cache
def _seed_options() -> list[str]:
    return ["--frandom-seed=0"] if "--frandom-seed" in _ask("--help") else []  # 12.4 has none


def _target(unit: Unit) -> str:
    arch = cxx.cuda_target(unit)
    if re.sub("[af]$", "", arch) not in _known_archs():
        raise cxx.unknown_target("nvcc", unit, _known_archs())
    return arch


def build(unit: Unit) -> Binary:
    with build_folder() as folder:
        host = HostLinker(unit, folder, version(unit.arch)) if unit.functions else None
        return cxx.build(unit, _Nvcc(folder, unit), host)


class _Nvcc:
    """nvcc hands its options to a shell, so a system folder goes by a link with a plain name."""

    def __init__(self, folder: BuildFolder, unit: Unit) -> None:
        self._folder, self._links = folder, dict[str, str]()
        arch = _target(unit)
        self._command = [str(tools.require("nvcc")), *_OPTIONS, *_seed_options()]
        self._command.append(f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}")
        self._command += _HOST_OPTIONS if unit.functions else ["--cubin"]
        for option in cxx.cuda_options(unit):
            self._command += self._words(option)

    def _words(self, option: str) -> list[str]:
        if _ARCH_OPTION.match(option):
            raise cxx.misplaced_target(option)
        if _LINKED_DEVICE_CODE.match(option):
            raise ArgumentError(f"{option} is not supported: #include all the device code instead")
        if option.startswith("-I"):
            link = f"kernelrig_system_{len(self._links)}_"
            self._links[link] = option.removeprefix("-I")
            (self._folder.path / link).symlink_to(self._links[link])
            return [f"-I{link}"]
        try:
            return [option] if re.match(r"-D\S", option) else shlex.split(option)
        except ValueError as error:
            raise ArgumentError(f"cannot read the option {option}: {error}") from None

    def __call__(
        self, unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
    ) -> tuple[bytes, list[str]]:
        path = self._folder.path
        addresses = "".join(_ADDRESS.format(*each) for each in enumerate(expressions))
        files = {**headers, "kernel.cu": f'{text}#line 1 "<kernel names>"\n{addresses}'}
        for name, contents in files.items():
            (path / name).write_text(contents, "utf-8", errors="surrogateescape")
        try:
            self._folder.run(*self._command, "--keep", "kernel.cu")
        except CompileError as error:
            log = re.sub(r"kernelrig_system_\d+_", lambda link: self._links[link[0]], str(error))
            if host := _HOST_ONLY.match(log):
                log = f"{host[1]} is not a __global__ function: a host function takes p.call"
            elif kernel := _CALLED_KERNEL.match(log):
                log = f"{kernel[1]} is a __global__ function: use p.launch, with grid= and block="
            raise CompileError(missing_headers.advice(log, is_nvcc=True) + log) from None
        lowered = dict(_LOWERED.findall(next(path.glob("kernel*.gpu")).read_text(errors="replace")))
        code = next(path.glob("kernel*.cubin")).read_bytes()
        return code, [lowered.get(str(index), "") for index in range(len(expressions))]

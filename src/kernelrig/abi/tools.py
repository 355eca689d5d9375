"""Finding the vendors' command-line tools, such as nvcc, nvdisasm and compute-sanitizer."""

import os
import re
import shutil
import sys
from pathlib import Path

from kernelrig.errors import Error

# Where NVIDIA's wheels put their programs, under a folder of `sys.path`.
_WHEEL_FOLDERS = ("nvidia/cu13/bin", "nvidia/cuda_nvcc/bin")
_INSTALL_COMMANDS = {
    "compute-sanitizer": "pip install 'kernelrig[sanitize]'",
    "nvcc": "pip install 'kernelrig[nvcc]'",
    "ptxas": "pip install 'kernelrig[nvcc]'",
    "nvdisasm": "pip install nvidia-cuda-nvdisasm",
}


def find(name: str) -> Path | None:
    """NVIDIA's tool `name`: from a wheel, `$CUDA_HOME`, `$CUDA_PATH`, `PATH` or /usr/local/cuda."""
    folders = [Path(root, folder) for root in sys.path if root for folder in _WHEEL_FOLDERS]
    folders += [Path(home, "bin") for v in ("CUDA_HOME", "CUDA_PATH") if (home := os.getenv(v))]
    folders += [*map(Path, os.get_exec_path()), Path("/usr/local/cuda/bin")]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def require(name: str) -> Path:
    """Like `find`, but a missing tool is an error that says how to install it."""
    found = find(name)
    if found is None:
        raise Error(
            f"{name} is not installed: {_INSTALL_COMMANDS[name]}, "
            "or set CUDA_HOME to a CUDA toolkit that has it"
        )
    return found


def disassembler(arch: str) -> list[str]:
    """The command that prints machine code for `arch`, with its source lines where it has them."""
    if arch.startswith("sm_"):
        return [str(require("nvdisasm")), "--print-code", "--print-line-info"]
    return [str(_llvm_objdump()), "--disassemble", "--demangle"]


def _llvm_objdump() -> Path:
    """ROCm's own, or else the newest on `PATH`, as an older one knows fewer processors."""
    rocm = Path(os.getenv("ROCM_PATH", "/opt/rocm"), "llvm/bin/llvm-objdump")
    on_path = [path for each in os.get_exec_path() for path in Path(each).glob("llvm-objdump*")]
    on_path.sort(key=lambda path: -int(re.sub(r"\D", "", path.name) or 0))
    for path in (rocm, *on_path):
        if shutil.which(path):
            return path.absolute()
    raise Error("llvm-objdump is not installed: install LLVM, or set ROCM_PATH to a ROCm with it")

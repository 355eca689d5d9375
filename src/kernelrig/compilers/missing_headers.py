"""What to do about a header that gcc or clang does not find."""

import re

_MISSING = re.compile(r"fatal error: (\S+): No such file or directory|'([^'\n]+)' file not found")
# By the start of a header's name. For CUDA 13, these wheels share nvcc's folder of headers.
_WHEELS = {
    "cublas": "nvidia-cublas",
    "cufft": "nvidia-cufft",
    "curand": "nvidia-curand",
    "cusolver": "nvidia-cusolver",
    "cusparse.h": "nvidia-cusparse",
    "nvtx3/": "nvidia-nvtx",
}
_LARGE_LIBRARIES = ("ATen/", "c10/", "cute/", "cutlass/", "torch/")


def advice(log: str, *, is_nvcc: bool = False) -> str:
    """A line to put before the compiler's errors, if they are about a missing header."""
    if not (match := _MISSING.search(log)):
        return ""
    header = match[1] or match[2]
    for start, wheel in _WHEELS.items():
        if is_nvcc and header.startswith(start):
            return (
                f"{header} is part of a whole CUDA toolkit. To add it to kernelrig[nvcc]: "
                f"pip install {wheel}\n"
            )
    option = "system_include" if header.startswith(_LARGE_LIBRARIES) else "include"
    return f"To find {header}, add its folder to kr.Source(..., {option}=[...]).\n"

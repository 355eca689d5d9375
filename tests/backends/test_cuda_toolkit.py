"""Which CUDA version is used, and what is said of a driver that is too old for it."""

import os
import shutil
import subprocess
import sys

import pytest
import toolchains

from kernelrig.backends import cuda_toolkit
from kernelrig.compilers import nvrtc

DRIVER = "int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }"


@pytest.mark.parametrize(
    ("driver", "bindings", "said"),
    [
        (12040, "__version__ = '13.0.3'", ["for CUDA 12.4", "'kernelrig[cuda12]'", "driver 580"]),
        (11080, "__version__ = '12.9.4'", ["for CUDA 11.8", "driver 525"]),
        (12080, "raise ImportError", ["pip install 'kernelrig[cuda12]'"]),
        (13000, "raise ImportError", ["pip install 'kernelrig[cuda]'"]),
    ],
)
def test_devices_names_the_cure_for_a_driver_that_it_cannot_use(tmp_path, driver, bindings, said):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, as cc")
    build = ["cc", "-shared", f"-DVERSION={driver}", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    (tmp_path / "bindings.py").write_text(bindings)
    code = (
        "import sys, types; sys.modules['cuda'] = cuda = types.ModuleType('cuda');"
        "cuda.__path__ = ['.']; from kernelrig.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "devices"],
        cwd=tmp_path,
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr
    assert [words for words in said if words not in done.stderr] == []


def test_nvrtc_and_its_headers_are_of_the_version_of_the_bindings():
    toolchains.require("sm_80")
    major = cuda_toolkit.bindings_major()
    assert nvrtc.version("sm_80").startswith(f"NVRTC {major}.")
    header = (cuda_toolkit.header_folders()[0] / "cuda_runtime_api.h").read_text()
    assert f"#define CUDART_VERSION {major}" in " ".join(header.split())

"""The HIP back end, against the real runtime without a GPU and against a stand-in.

A process keeps the first runtime that it loads, so each of these starts another.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toolchains

from kernelrig.backends import rocm

STAND_IN = Path(__file__).with_name("hip_stand_in")
OPEN_DEVICE = """
import kernelrig as kr
try:
    print(kr.device("hip").id)
except kr.DeviceError as error:
    print(error)
"""


def python(*args, **environment):
    command, env = [sys.executable, *map(str, args)], os.environ | environment
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def libraries():
    toolchains.require("gfx942")
    return rocm.file_of("hiprtc").parent


def test_the_real_runtime_says_that_there_is_no_device(libraries):
    # conda-forge's runtime needs the libstdc++ beside it.
    said = python("-c", OPEN_DEVICE, LD_LIBRARY_PATH=str(libraries), HIP_VISIBLE_DEVICES="-1")
    assert "hip is not available" in said
    assert "hipErrorNoDevice: no ROCm-capable device is detected" in said


def test_without_hip_python_the_error_names_the_extra():
    said = python("-c", f"import sys; sys.modules['rocm'] = None\n{OPEN_DEVICE}")
    assert "pip install 'kernelrig[hip]'" in said


def test_the_whole_launch_path_on_the_stand_in(libraries, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, as cc")
    lib = tmp_path / "torch" / "lib"
    lib.mkdir(parents=True)
    shutil.copy(STAND_IN / "torch_on_rocm.py", lib.parent / "__init__.py")
    for real in libraries.glob("*.so*"):
        if not real.name.startswith("libamdhip64"):
            (lib / real.name).symlink_to(real)
    source = STAND_IN / "libamdhip64.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", lib / "libamdhip64.so"], check=True)
    report = python(
        *("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={STAND_IN}"),
        f"--basetemp={tmp_path / 'cases'}",
        *sorted(STAND_IN.glob("*_cases.py")),
        PYTHONPATH=os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTEST_ADDOPTS="",
        ROCM_PATH=str(libraries.parent),
    )
    print(report)

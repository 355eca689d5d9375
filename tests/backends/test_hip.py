"""The HIP back end, against the real runtime without a GPU and against a stand-in.

A process keeps the first runtime that it loads, so each of these starts another.
"""

import importlib.util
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


def run_cases(files, libraries, root, **environment):
    """Build the stand-in in `root`/lib, beside ROCm's other libraries, and run pytest on it."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, as cc")
    lib = root / "lib"
    lib.mkdir(parents=True)
    for real in libraries.glob("*.so*"):
        if not real.name.startswith("libamdhip64"):
            (lib / real.name).symlink_to(real)
    source = STAND_IN / "libamdhip64.c"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libamdhip64.so", source]
    subprocess.run([*command, "-o", lib / "libamdhip64.so"], check=True)
    report = python(
        *("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={STAND_IN}"),
        f"--basetemp={root.parent / 'cases'}",
        *files,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTEST_ADDOPTS="",
        **environment,
    )
    print(report)


@pytest.mark.slow
def test_the_whole_launch_path_on_the_stand_in(libraries, tmp_path):
    (tmp_path / "torch").mkdir()
    shutil.copy(STAND_IN / "torch_on_rocm.py", tmp_path / "torch" / "__init__.py")
    run_cases(
        sorted(STAND_IN.glob("*_cases.py")),
        libraries,
        tmp_path / "torch",
        PYTHONPATH=os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])),
        ROCM_PATH=str(libraries.parent),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name"), [("torch", "torch"), ("jax", "jax"), ("jax", "jit")]
)
def test_a_real_framework_on_the_stand_in(libraries, tmp_path, framework, name):
    """The stand-in's memory is the host's, so a framework's CPU arrays can pass for its own."""
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    cases, root = STAND_IN / "frameworks" / f"{name}_cases.py", tmp_path / "rocm"
    run_cases([cases], libraries, root, ROCM_PATH=str(root), CUDA_VISIBLE_DEVICES="")

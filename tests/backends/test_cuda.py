"""What only CUDA has (tensor maps, clusters, contexts), against a stand-in for its driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toolchains

STAND_IN = Path(__file__).with_name("cuda_stand_in")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A process keeps the first driver that it loads, so the cases run in another."""
    toolchains.require("sm_90")
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if not (shutil.which("cc") and headers):
        pytest.skip("needs a C compiler, as cc, and cuda.h")
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*command, STAND_IN / "libcuda.c", "-o", folder / "libcuda.so.1"], check=True)
    searched = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {
        "LD_LIBRARY_PATH": searched,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
    }


@pytest.mark.slow
@pytest.mark.parametrize("cases", sorted(STAND_IN.glob("*_cases.py")), ids=lambda path: path.stem)
def test_on_the_stand_in(environment, cases, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases]
    command += [f"--confcutdir={STAND_IN}", f"--basetemp={tmp_path / 'cases'}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr

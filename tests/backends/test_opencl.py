"""OpenCL on a device that reports a GPU's alignment and cache, in processes of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tune.runs import OPS, command

from kernelrig import backends

pytestmark = pytest.mark.skipif(not backends.present("opencl"), reason="needs an OpenCL device")

OP = f"""
import kernelrig as kr

arrays = {{"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}}
op = kr.Op("chain", {str(OPS / "add.h")!r}, args=arrays)

@op.plan()
def through_scratch(p, x, y, n):
    first, second = p.scratch("float32", n), p.scratch("float32", n)
    for source, target in ((x, first), (first, second), (second, y)):
        p.launch("add", source, target, n, grid=kr.cdiv(n, 64), block=64)

op.reference(rtol=1e-5)(lambda x: 27 * x)
"""
CALLS = """
import numpy as np, pytest
import kernelrig as kr

chain, x = kr.load("ops.krig").chain, kr.device("opencl").array(np.ones(999, "float32"))
assert (chain(x).numpy() == 27).all() and (chain(x[128:]).numpy() == 27).all()
with pytest.raises(kr.Error, match="aligned to 256 bytes, .* must be aligned to 512"):
    chain(x[64:])
"""


@pytest.fixture
def python(tmp_path):
    path = [str(Path(__file__).with_name("opencl_as_gpu")), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}

    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def opencl_devices(document):
    return [each for each in json.loads(document)["devices"] if each["backend"] == "opencl"]


def test_a_runtime_that_is_registered_twice_lists_its_devices_once(python):
    listed = opencl_devices(python("-m", "kernelrig", "devices", "--json"))
    real = opencl_devices(command("devices", "--json").stdout)
    assert sorted(each["arch"] for each in listed) == sorted(each["arch"] for each in real)


def test_an_op_is_tuned_cold_and_shipped_with_the_alignment_of_a_gpu(python, tmp_path):
    (tmp_path / "chain.py").write_text(OP)
    words = "tune chain.py --shape n=1000 --device opencl --results runs.db --json"
    (problem,) = json.loads(python("-m", "kernelrig", *words.split()))["problems"]
    assert problem["best"]["timing"]["cold"]
    assert problem["best"]["timing"]["cache_nbytes"] >= 50 << 20
    assert not problem["best"]["coverage"]["failed"]
    python("-m", "kernelrig", "ship", "runs.db", "-o", "ops.krig")
    python("-c", CALLS)

"""`serve_sample.py DEVICE BUNDLE` checks the answers of a sample's op, or says that it has no code.

It needs a process of its own. Once Intel's OpenCL runtime has loaded code for an older instruction
set, as a sample's may be, it refuses code for the machine's own.
"""

import math
import sys

import numpy as np

import kernelrig as kr


def check_weigh(device, weigh):
    rng, w = np.random.default_rng(0), np.float32([1, 2, 3, 4])
    for shape, variant in [((16, 64), "MOST=400000: exact"), ((900, 700), "MOST=1073741824: near")]:
        x = rng.random(shape, np.float32)
        arguments = device.array(x), device.array(w), 0.5
        np.testing.assert_allclose(weigh(*arguments).numpy(), 0.5 * np.resize(w, shape[1]) * x)
        assert variant in weigh.explain(*arguments)


def check_clamp(device, clamp):
    x = device.array([-7], "float32")
    assert clamp(x).numpy() == -7
    assert clamp(x, high=math.inf, NEGATE=True).numpy() == 7


def check_shift(device, shift):
    x, bias = np.arange(32, dtype="float32").reshape(2, 2, 8), np.arange(8, dtype="float32")
    np.testing.assert_array_equal(shift(device.array(x), device.array(bias)).numpy(), x / 4 + bias)
    np.testing.assert_array_equal(shift(device.array(x), None, 4.0).numpy(), x / 2)
    assert not shift.supports(device.array(x), device.array(bias).window(0, (8,), "float32", (0,)))
    assert not shift.supports(device.array(x), device.array(bias), -2.0)


def check_add31(device, add31):
    for m, n in [(100, 256), (70, 132)]:
        x = np.arange(m * n, dtype="float32").reshape(m, n)
        np.testing.assert_array_equal(add31(device.array(x)).numpy(), x + 31)
    assert not add31.supports(device.zeros((100, 255), "float32"))


CHECKS = {"weigh": check_weigh, "clamp": check_clamp, "shift": check_shift, "add31": check_add31}

if __name__ == "__main__":
    device, lib = kr.device(sys.argv[1]), kr.load(sys.argv[2], host_code=True)
    try:
        (name,) = (name for name in CHECKS if hasattr(lib, name))
        CHECKS[name](device, lib[name])
    except kr.NoVariantError as error:
        if "has no code for" not in str(error):
            raise
        print(error)

"""`register_jax`, with JAX's CPU platform standing in for a GPU's."""

import ctypes
import struct
import subprocess
from pathlib import Path

import jax
import made_up
import numpy as np
import pytest
from jax import numpy as jnp

import kernelrig as kr
from kernelrig.library import bundle, jax_ops

SOURCE = kr.Source(text='extern "C" __global__ void touch(const float* x, float a, int n) {}')


@pytest.fixture(scope="module", autouse=True)
def _on_the_cpu(tmp_path_factory):
    path, source = (
        tmp_path_factory.mktemp("xla") / "shim.so",
        Path(__file__).with_name("on_a_stream.c"),
    )
    command = ["cc", "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}", source, "-o", path]
    subprocess.run(command, check=True)
    shim, register, cpus = ctypes.CDLL(str(path)), jax.ffi.register_ffi_target, jax.local_devices()
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def register_for_the_cpu(name, capsule, platform):
        register(name, capsule, platform)
        ctypes.c_void_p.in_dll(shim, "real_handler").value = pointer_in(capsule, None)
        if platform == "ROCM":
            register(name, jax.ffi.pycapsule(shim.handler), "cpu")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.ffi, "register_ffi_target", register_for_the_cpu)
        patch.setattr(jax, "local_devices", lambda backend=None: cpus)
        yield


def library(dev, plan, problem, static=None, **args):
    op = kr.Op(plan.__name__, SOURCE, args=args, static=static)
    op.plan()(plan)
    return kr.load(bundle.encode(made_up.of_built(op.build(), dev, problem)))


@pytest.fixture(scope="module")
def lib(dev):
    def same(p, x, a, y, rows, n):
        p.require(n % 2 == 0)
        p.copy(staged := p.scratch("float32", rows, n), x)
        p.launch("touch", staged, a * 2, rows, grid=1, block=1)
        p.copy(y, staged)

    x, y = kr.In("float32", "*rows", "n"), kr.Out("float32", "*rows", "n")
    return library(dev, same, {"rows": 2, "n": 2}, x=x, a=kr.Scalar("float32", default=1), y=y)


def test_it_runs_under_jit_on_xlas_stream_and_never_waits(lib, runtime):
    same, x = lib.register_jax().same, jnp.arange(24.0).reshape(2, 3, 4)
    model = jax.jit(lambda x: same(same(x + 1, a=0.25)) * 2)
    model(x).block_until_ready()
    runtime.take()
    lib.same._read = None  # it has been traced
    assert (model(x) == 2 * x + 2).all()
    del lib.same._read
    records = runtime.take()
    assert [(r["call"][3:9], r["stream"]) for r in records] == [
        (call, 0x70) for call in ("Memcpy", "Module", "Memcpy") * 2
    ]
    passed = [struct.unpack("<Qfi", bytes.fromhex(r["packed"])) for r in records[1::3]]
    assert [(address % 256, a, rows) for address, a, rows in passed] == [(0, 0.5, 6), (0, 2, 6)]
    assert (same(x) == x).all()
    assert (jax.vmap(same)(x) == x).all()
    assert same(jnp.zeros((0, 2))).shape == (0, 2)


def test_an_updated_array_comes_back_as_a_new_one(dev):
    def store(p, x, cache, count, FILL):
        p.copy(cache[:2], x)
        p.fill(count, {"zero": 0, "one": 1}[FILL])

    args = {"skip": kr.In("int8", 1, optional=True), "x": kr.In("float32", 2)}
    args |= {"cache": kr.InOut("float32", "n"), "count": kr.Out("int32", "k")}
    problem = {"n": 4, "k": 1, "FILL": "one", "skip": "none"}
    op = library(dev, store, problem, {"FILL": ["zero", "one"]}, **args).register_jax().store
    cache = jnp.zeros(4)
    count, updated = jax.jit(lambda c: op(None, np.ones(2), c, k=3, FILL="one"))(cache)
    assert (count.tolist(), updated.tolist(), cache.tolist()) == ([1] * 3, [1, 1, 0, 0], [0] * 4)


def test_what_cannot_run_fails_when_it_is_traced_or_goes_to_otherwise(lib):
    same, x = jax.jit(lib.register_jax().same), jnp.ones((2, 4))
    with pytest.raises(kr.ArgumentError, match="'x' is float32, got int32"):
        same(x.astype("int32"))
    with pytest.raises(kr.ArgumentError, match=r"'a' takes a Python value.*static_argnames"):
        same(x, 2.0)
    with pytest.raises(kr.NoVariantError, match="needs n % 2 == 0"):
        same(x[:, :3])
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda x: same(x).sum())(x)
    lib.same.otherwise = jnp.negative
    assert same(x[:, :3]).tolist() == [[-1] * 3] * 2
    lib.same.otherwise = None


def test_a_failed_launch_is_an_error(lib, runtime):
    same = lib.register_jax().same
    runtime.fail_once("hipModuleLaunchKernel", 700)
    with pytest.raises(Exception, match="a launch failed with the driver's status 700"):
        same(jnp.ones((2, 4))).block_until_ready()


def test_a_jax_whose_functions_lie_elsewhere_is_refused(tmp_path, monkeypatch):
    name = "xla/ffi/api/c_api.h"
    header = Path(jax.ffi.include_dir(), name).read_text()
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(header.replace("_API_STRUCT_FIELD(XLA_FFI_State_Get);", ""))
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: tmp_path)
    with pytest.raises(kr.Error, match="another interface for foreign functions"):
        jax_ops._register_handler.__wrapped__(jax)

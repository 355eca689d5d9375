"""Real JAX, with CPU arrays that say they are on hip:0."""

import gc

import jax
import numpy as np
import pytest

import kernelrig as kr


@pytest.fixture(autouse=True)
def _on_the_stand_in(monkeypatch):
    kind, cpus = type(jax.numpy.zeros(1)), jax.local_devices(backend="cpu")
    capsule_of = kind.__dlpack__
    monkeypatch.setattr(kind, "__dlpack_device__", lambda _: (10, 0))
    monkeypatch.setattr(kind, "__dlpack__", lambda x, stream: capsule_of(x.block_until_ready()))
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus)
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda ours: jax.numpy.array(on_host(ours)))


def on_host(array):
    interface = {"data": (array._span.address, True), "shape": array.shape, "typestr": "<f4"}
    return np.array(type("View", (), {"__array_interface__": interface}))


def test_outputs_and_scratch_come_from_jax_and_nothing_waits(dev, runtime):
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("same", kr.Source(text=""), args=args)

    @op.plan()
    def through_scratch(p, x, y, n):
        p.copy(staged := p.scratch("float32", n), x)
        p.copy(y, staged)

    same, y = op.build(), jax.numpy.arange(300, dtype="float32")
    for _ in range(3):
        y = same(y) + 1
        gc.collect()
    assert y.tolist() == list(range(3, 303))
    waiting = ("hipMalloc", "hipFree", "hipDeviceSynchronize", "hipStreamSynchronize")
    assert runtime.take(*waiting) == []

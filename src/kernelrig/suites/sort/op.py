"""The op `sort`: 32-bit keys in rising order, one digit per pass, the lowest first.

Each pass declares the scratch that it needs. Scratch whose lifetimes do not meet shares memory,
so all passes together take no more workspace than one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import kernelrig as kr
from kernelrig import Expr, PlanArray, Planner

_RADIX = _THREADS = 256  # as in tiled.cu

sort = kr.Op(
    "sort",
    static={"T": ["uint32", "int32", "float32"]},
    args={"keys": kr.In("T", "n"), "out": kr.Out("T", "n")},
)


def _passes(
    p: Planner, keys: PlanArray, out: PlanArray, digit_bits: int
) -> Iterator[tuple[int, PlanArray, PlanArray]]:
    """The shift, source and target of each pass: to and fro between a spare array and `out`.

    The first pass always writes the spare, so that `out` may be `keys`.
    """
    p.require(keys.size < 2**32)  # positions are 32-bit
    source = keys
    for index, shift in enumerate(range(0, 32, digit_bits)):
        target = out if index % 2 else p.scratch(keys.dtype, keys.size, name=f"spare{shift}")
        yield shift, source, target
        source = target
    if source is not out:
        p.copy(out, source)


@sort.plan(
    source=dict.fromkeys(["cuda", "hip", "opencl"], "tiled.cu"),
    ITEMS=[7, 11, 15],  # odd, so that the threads' runs of keys start in different banks
    BLOCKS_PER_UNIT=[2, 6],
)
def tiled(
    p: Planner, keys: PlanArray, out: PlanArray, n: Expr, ITEMS: int, BLOCKS_PER_UNIT: int
) -> None:
    blocks = kr.minimum(kr.cdiv(n, _THREADS * ITEMS), BLOCKS_PER_UNIT * p.device.compute_units)
    for shift, source, target in _passes(p, keys, out, digit_bits=8):
        totals = p.scratch("uint32", _RADIX, name=f"totals{shift}")
        counts = p.scratch("uint32", _RADIX, blocks, name=f"counts{shift}")
        p.fill(totals, 0)
        p.launch("count", source, counts, totals, n, shift, grid=blocks, block=_THREADS)
        p.launch("scan", counts, totals, blocks, grid=_RADIX, block=_THREADS)
        p.launch("scatter", source, target, counts, n, shift, grid=blocks, block=_THREADS)


@sort.plan(source="serial.cl", kind="cpu", DIGIT_BITS=[8, 11], BLOCKS_PER_UNIT=[1, 4])
def serial(
    p: Planner, keys: PlanArray, out: PlanArray, n: Expr, DIGIT_BITS: int, BLOCKS_PER_UNIT: int
) -> None:
    radix = 2**DIGIT_BITS
    blocks = kr.minimum(kr.cdiv(n, 16 * radix), BLOCKS_PER_UNIT * p.device.compute_units)
    for shift, source, target in _passes(p, keys, out, DIGIT_BITS):
        counts = p.scratch("uint32", blocks, radix, name=f"counts{shift}")
        p.launch("count", source, counts, n, shift, grid=blocks, block=1)
        p.launch("scatter", source, target, counts, n, shift, grid=blocks, block=1)


@sort.inputs()
def random_bits(rng: np.random.Generator, n: int, T: str) -> dict[str, Any]:
    """Every digit of every pass occurs. Floats are kept finite, so that they can be compared."""
    keys = rng.integers(0, 2**32, n, np.uint32).view(T)
    return {"keys": np.nan_to_num(keys)}


@sort.reference(rtol=0, atol=0)
@sort.baseline(on="numpy")
def numpy_sort(keys: Any) -> Any:
    return np.sort(keys)


@sort.baseline(on="torch")
def torch_sort(keys: Any) -> Any:
    """torch cannot sort uint32 on a GPU; the same bits as int32 are the same work."""
    import torch

    return torch.sort(keys.view(torch.int32) if keys.dtype == torch.uint32 else keys)

"""The shape and attributes of a launch, and their limits."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelrig.backends.protocol import Backend, DeviceInfo, Dim3, Function, Geometry
from kernelrig.errors import ArgumentError, LimitError


def geometry_of(
    grid: object, block: object, shared: Any, cluster: object, cooperative: object, pdl: object
) -> Geometry:
    try:
        shared_nbytes = operator.index(shared)
    except TypeError:
        shared_nbytes = -1
    if shared_nbytes < 0:
        raise ArgumentError(f"shared= is a number of bytes, got {shared!r}")
    clustered = None if cluster is None else _dim3("cluster", cluster, least=1)
    return Geometry(
        _dim3("grid", grid, 0),
        _dim3("block", block, 1),
        shared_nbytes,
        clustered,
        flag("cooperative", cooperative),
        flag("pdl", pdl),
    )


def flag(name: str, value: object) -> bool:
    """A launch attribute as a bool. It may be 0 or 1, as tunables often are."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name}= is True or False, got {value!r:.40}")
    return bool(value)


def _dim3(name: str, value: Any, least: int) -> Dim3:
    try:
        sizes = [operator.index(n) for n in (value if isinstance(value, Sequence) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise ArgumentError(f"{name}= takes one to three integers from {least} up, got {value!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def check_limits(geometry: Geometry, info: DeviceInfo, function: Function, buffers: int) -> None:
    """`buffers` counts the dynamic shared buffers: on OpenCL, each `__local` pointer has one."""
    grid, block, cluster = geometry.grid, geometry.block, geometry.cluster
    for name, sizes, limits in (("grid", grid, info.max_grid), ("block", block, info.max_block)):
        if any(size > limit for size, limit in zip(sizes, limits, strict=True)):
            raise LimitError(f"{name} {sizes} exceeds the {limits} of {info.id}")
    if (threads := math.prod(block)) > function.max_threads:
        whose = info.id if function.max_threads == info.max_threads else "this kernel, as compiled,"
        raise LimitError(f"a block of {threads} threads: {whose} allows {function.max_threads}")
    if function.required_block not in (None, block):
        raise ArgumentError(f"it was compiled for block {function.required_block}, got {block}")
    if any(g * b > info.max_axis_threads for g, b in zip(grid, block, strict=True)):
        raise LimitError(f"grid {grid} times block {block} exceeds {info.max_axis_threads}")
    dynamic = geometry.shared_nbytes * buffers
    if function.static_shared_nbytes + dynamic > info.max_shared_nbytes:
        raise LimitError(
            f"{function.static_shared_nbytes} static and {dynamic} dynamic bytes of shared memory "
            f"exceed the {info.max_shared_nbytes} of {info.id}"
        )
    if cluster is None:
        return
    if info.max_cluster == 1:
        raise LimitError(f"{info.id} has no clusters")
    if math.prod(cluster) > info.max_cluster:
        raise LimitError(f"cluster {cluster} exceeds the {info.max_cluster} blocks of {info.id}")
    if any(g % c for g, c in zip(grid, cluster, strict=True)):
        raise ArgumentError(f"grid {grid} is no multiple of cluster {cluster}")


def check_attributes(geometry: Geometry, backend: Backend) -> None:
    if geometry.cooperative and "cooperative" not in backend.launch_attributes:
        raise LimitError(
            f"{backend.info.id} has no cooperative launch: split the kernel where it syncs its grid"
        )
    if geometry.pdl and "pdl" not in backend.launch_attributes:
        raise LimitError(
            f"{backend.info.id} has no programmatic dependent launch: pdl=True needs CUDA on sm_90 "
            "or later, with a driver for CUDA 12.3 or later"
        )

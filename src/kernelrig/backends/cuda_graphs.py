"""Turning the programmatic edges of a captured CUDA graph back into full dependencies.

Capture gives a `pdl=True` launch such an edge, over which it may start early. The driver is called
directly here, with whole arrays, as a graph for timing can have thousands of edges.
"""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np


def make_edges_wait(
    library: ctypes.CDLL, graph: int, sources: Sequence[int], fail: Callable[[int, str], None]
) -> None:
    """Have all that depends on the nodes `sources` start only after they have ended."""

    def call(name: str, *args: object) -> None:
        if status := library[f"cu{name}_v2"](ctypes.c_void_p(graph), *args):
            fail(status, name)

    count = ctypes.c_size_t()
    call("GraphGetEdges", None, None, None, ctypes.byref(count))
    if not count.value:
        return
    edges = np.zeros((3, count.value), np.uint64)  # from, to, and data that is 0 for a plain edge
    call("GraphGetEdges", *(row.ctypes for row in edges), ctypes.byref(count))
    early = edges[:, np.isin(edges[0], np.array(sources, np.uint64)) & (edges[2] != 0)].copy("C")
    if early.size:
        origins, targets, data = (row.ctypes for row in early)
        call("GraphRemoveDependencies", origins, targets, data, ctypes.c_size_t(early.shape[1]))
        call("GraphAddDependencies", origins, targets, None, ctypes.c_size_t(early.shape[1]))

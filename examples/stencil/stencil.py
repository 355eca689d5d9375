"""A 2-D stencil, with its filter in constant memory."""

import numpy as np

import kernelrig as kr

op = kr.Op(
    "stencil",
    source={"cuda": "stencil.cu", "hip": "stencil.cu", "opencl": "stencil.cl"},
    args={
        "image": kr.In("float32", "height", "width"),
        "weights": kr.In("float32", "K", "K"),
        "out": kr.Out("float32", "height", "width"),
    },
    static={"K": [3, 5, 7]},
)


@op.plan(BLOCK_X=[32, 128], BLOCK_Y=[2, 8], ROWS=[1, 4])
def direct(p, image, weights, out, height, width, BLOCK_X, BLOCK_Y, ROWS):
    grid = (kr.cdiv(width, BLOCK_X), kr.cdiv(height, BLOCK_Y * ROWS))
    block = (BLOCK_X, BLOCK_Y)
    if p.device.backend == "opencl":
        p.launch("stencil", image, weights, out, height, width, grid=grid, block=block)
    else:
        p.copy(p.symbol("d_filter"), weights)
        p.launch("stencil", image, out, height, width, grid=grid, block=block)


@op.reference()
def expected(image, weights, height, width, K):
    padded = np.pad(image.astype(np.float64), K // 2)
    return sum(weights[i, j] * padded[i : i + height, j : j + width] for i, j in np.ndindex(K, K))

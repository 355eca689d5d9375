"""A CUTLASS GEMM for Hopper, with its tile shape tuned. It needs `pip install nvidia-cutlass`."""

from importlib.metadata import distribution

import kernelrig as kr

CUTLASS = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
source = kr.Source("gemm.cu", compiler="nvcc", system_include=[CUTLASS], options=["-DNDEBUG"])
x, w, y = kr.In("bfloat16", "m", "k"), kr.In("bfloat16", "n", "k"), kr.Out("bfloat16", "m", "n")
op = kr.Op("cutlass_gemm", source, args={"x": x, "w": w, "y": y})


@op.plan(TILE_M=[64, 128], TILE_N=[128, 256], CLUSTER_M=[1, 2], archs=["sm_90"])
def persistent(p, x, w, y, m, n, k):
    p.require(m > 0, n > 0, k > 0, n % 8 == 0, k % 8 == 0, *(a.aligned(16) for a in (x, w, y)))
    p.call("run", x, w, y, m, n, k, p.device.compute_units, p.stream)


op.reference()(lambda x, w: x.astype("float32") @ w.astype("float32").T)
op.reference(on="torch")(lambda x, w: x.float() @ w.float().T)
op.baseline(on="torch")(lambda x, w: x @ w.T)
op.flops()(lambda m, n, k: 2 * m * n * k)

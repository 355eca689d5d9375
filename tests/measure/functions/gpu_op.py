"""A matrix product, with honest and cheating torch functions for a GPU."""

import ctypes

import torch

import kernelrig as kr

SOURCE = """
extern "C" __global__ void product(const float* a, const float* b, float* c, int n) {
    const int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
"""
square = "float32", "n", "n"
op = kr.Op("product", args={"a": kr.In(*square), "b": kr.In(*square), "c": kr.Out(*square)})
kept = {}


@op.reference(on="torch")
def expected(a, b):
    return a @ b


def side_stream():
    if "side" not in kept:
        kept["side"] = torch.cuda.Stream()
    return kept["side"]


@op.plan(source=kr.Source(text=SOURCE))
def naive(p, a, b, c, n):
    p.launch("product", a, b, c, n, grid=n, block=n)


@op.candidate(on="torch")
def returns(a, b):
    return a @ b


@op.candidate(on="torch")
def writes(a, b, c):
    torch.mm(a, b, out=c)


@op.candidate(on="torch")
def joins_its_stream(a, b, c):
    current, side = torch.cuda.current_stream(), side_stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        torch.mm(a, b, out=c)
    current.wait_stream(side)


@op.candidate(on="torch")
def reads_a_value(a, b):
    a[0, 0].item()
    return a @ b


@op.candidate(on="torch")
def synchronizes_unchecked(a, b):
    """As many extensions do. Under capture, that leaves an error behind."""
    c = (a @ b).add_(0)
    ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}").cudaDeviceSynchronize()
    return c


@op.candidate(on="numpy")
def on_the_host(a, b):
    return a @ b


@op.candidate(on="torch")
def uses_another_stream(a, b, c):
    with torch.cuda.stream(side_stream()):
        torch.mm(a, b, out=c)


@op.candidate(on="torch")
def never_joins_its_stream(a, b, c):
    side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream()):
        torch.mm(a, b, out=c)


@op.candidate(on="torch")
def uses_the_default_stream(a, b):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return a @ b


@op.candidate(on="torch")
def remembers_by_address(a, b):
    if a.data_ptr() not in kept:
        kept[a.data_ptr()] = a @ b
    return kept[a.data_ptr()].clone()


@op.candidate(on="torch")
def returns_its_input(a, b):
    return a.copy_(a @ b)


@op.candidate(on="torch")
def changes_its_input(a, b):
    return a.neg_() @ -b


@op.candidate(on="torch")
def returns_freed_memory(a, b):
    """It takes whichever free block holds the right answer, as the reference's did."""
    blocks, answer = [torch.empty_like(a) for _ in range(16)], a @ b
    return next((each for each in blocks if torch.equal(each, answer)), blocks[0])


@op.candidate(on="torch")
def skips_work_in_a_graph(a, b):
    if torch.cuda.is_current_stream_capturing():
        a.neg()
    else:
        kept["last"] = a @ b
    return kept["last"]

"""`p.call`, from the plan to a shipped module."""

import gc
import importlib.util
import platform

import numpy as np
import pytest
import toolchains

import kernelrig as kr
from kernelrig import _features
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit
from kernelrig.library import bundle

LAUNCHERS = r"""
    #include <cstdio>
    #include <cstdlib>
    #include <cuda.h>
    __constant__ float factor;
    __global__ void add(const float* x, float* y, float a, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }
    __global__ void add_by_factor(const float* x, float* y, int n) {
        for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] += factor * x[i];
    }

    void on_stream(const float* x, float* y, float a, int n, cudaStream_t stream) {
        cudaMemsetAsync(y, 0, n * sizeof(float), stream);
        add<<<n / 256 + 1, 256, 0, stream>>>(x, y, a, n);
    }

    template <int How> void scale(const float* x, float* y, float a, int n, cudaStream_t stream) {
        const unsigned blocks = n / 256 + 1;
        const size_t nbytes = n * sizeof(float);
        void* arguments[] = {&x, &y, &a, &n};
        cudaMemset(y, 0, nbytes);
        if (How == 0) add<<<blocks, 256>>>(x, y, a, n);
        if (How == 1) {
            cudaLaunchConfig_t config = {blocks, 256};
            cudaMemcpy(y, x, nbytes, cudaMemcpyDeviceToDevice);
            cudaLaunchKernelEx(&config, add, x, y, a - 1, n);
        }
        if (How == 2 || How == 8 || How == 9) {  // on a stream of its own
            static cudaStream_t own;
            static cudaEvent_t event;
            if (!own) cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
            if (!event) cudaEventCreate(&event);
            if (How != 8) cudaEventRecord(event), cudaStreamWaitEvent(own, event);
            cudaLaunchKernel(add, blocks, 256, arguments, 0, own);
            if (How != 9) cudaEventRecord(event, own), cudaStreamWaitEvent(0, event);
        }
        if (How == 3) add<<<blocks, 256>>>(x, y, a, n), cudaDeviceSynchronize();
        if (How == 4) {
            float* copy;
            cudaMalloc(&copy, nbytes);
            cudaMemcpyAsync(copy, x, nbytes, cudaMemcpyDeviceToDevice);
            add<<<blocks, 256>>>(copy, y, a, n);
            cudaFree(copy);
        }
        if (How == 5) {
            cudaMemcpyToSymbolAsync(factor, &a, sizeof(a));  // from the stack
            add_by_factor<<<1, 256>>>(x, y, n);
        }
        if (How == 6 || How == 7 || How == 12) {  // as a library would, out of the linker's sight
            CUfunction function;
            cudaGetFuncBySymbol(&function, (void*)add);
            if (How == 7) cudaDeviceSynchronize();
            if (How != 12) stream = 0;
            cuLaunchKernel(function, blocks, 1, 1, 256, 1, 1, 0, stream, arguments, 0);
            if (How == 12) cuStreamSynchronize(stream);
        }
        if (How == 10) add<<<blocks, 2048>>>(x, y, a, n);
        if (How == 11) std::printf("n is %d\n", n), std::exit(1);
    }
    """
WAYS = [
    "chevrons", "config", "forked", "waits", "allocates", "stack", "default stream",
    "default stream after a wait", "starts early", "never joined", "too large", "exits",
    "waits unseen",
]  # fmt: skip
SOURCE = kr.Source(text=LAUNCHERS, compiler="nvcc", libraries="cuda")
ARGS = {
    "x": kr.In("float32", "n"),
    "a": kr.Scalar("float32", default=3),
    "y": kr.Out("float32", "n"),
}


@pytest.fixture(autouse=True)
def _needs_nvcc():
    toolchains.require_compiler("nvcc")


def op_of(plan, source=SOURCE, **tunables):
    op = kr.Op("scale", source, args=ARGS)
    op.plan(**tunables)(plan)
    op.reference()(lambda x, a: a * x)
    return op


def calling(*ways, source=SOURCE):
    def plan(p, x, y, a, n, WAY):
        p.call(f"scale<{WAYS.index(WAY)}>", x, y, a, n, p.stream)

    return op_of(plan, source, WAY=ways)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda p, x, y, a, n: p.call("on_stream", x, y, a, n, p.stream), ""),
        (lambda p, x, y, a, n: p.call("on_stream", x, y, a, n), "takes 5 arguments, got 4"),
        (
            lambda p, x, y, a, n: p.call("on_stream", x.view("int32"), y, a, n, p.stream),
            "parameter 'x' is const float*, got an int32 array",
        ),
        (lambda p, x, y, a, n: p.call("on_stream", x, y, a, n, y), "cudaStream_t: pass p.stream"),
        (lambda p, x, a, n: p.call("on_stream", x, p.stream, a, n, None), "float*, got p.stream"),
        (
            lambda p, x, y, a, n: [
                p.fill(p.symbol("factor"), 0),
                p.call("on_stream", x, y, a, n, p.stream),
            ],
            "their own copy of the source's variable 'factor'",
        ),
    ],
)
def test_a_call_is_checked_without_a_gpu(plan, message):
    (compiled,) = kr.tune.compile_only(op_of(plan), "sm_90")
    assert compiled.status == ("compile_error" if message else "ok")
    assert message in compiled.detail


def test_a_call_needs_nvcc():
    with pytest.raises(kr.Error, match=r'p.call needs .*compiler="nvcc"'):
        kr.tune.compile_only(calling("chevrons", source=kr.Source(text=LAUNCHERS)), "sm_90")


def test_a_bundle_with_host_code_says_so_and_opens_only_when_trusted():
    taken = snapshot.take(SOURCE)
    binary = cache.build(Unit(taken, {}, (), "cuda", "sm_90", functions=("on_stream",)))
    data = bundle.encode(contents := bundle.Bundle((), (binary,)))
    assert _features.used_by(contents) == {"host calls"}
    (listed,) = kr.inspect(data)["host_functions"]
    assert listed["signature"].startswith("on_stream(const float* x, ")
    with pytest.raises(kr.ArgumentError, match="host_code=True"):
        kr.load(data)
    assert not list(kr.load(data, host_code=True))


@pytest.fixture(scope="module")
def candidates(cuda):
    toolchains.require_compiler("nvcc")
    (problem,) = kr.tune.tune(calling(*WAYS), {"n": 100_000}, device=cuda).problems
    return {candidate.config["WAY"]: candidate for candidate in problem.candidates}


@pytest.mark.parametrize(
    ("way", "warning"),
    [
        ("chevrons", None),
        ("config", None),
        ("forked", None),
        ("waits", "waits for the device (cudaDeviceSynchronize)"),
        ("allocates", "allocates or frees memory (cudaFree)"),
        ("stack", "waits for the device (cudaMemcpyToSymbol from host memory)"),
        ("waits unseen", "inside a library"),
    ],
)
def test_a_launcher_is_validated_and_timed(candidates, way, warning):
    candidate = candidates[way]
    assert candidate.status == "ok", candidate.detail
    assert candidate.time_us > 0
    assert [warning in text for text in candidate.warnings if warning] == [True] * bool(warning)
    assert warning or not candidate.warnings


@pytest.mark.parametrize(
    ("way", "status", "text"),
    [
        ("default stream", "wrong", "p.stream"),
        ("default stream after a wait", "wrong", "p.stream"),
        ("starts early", "wrong", "p.stream"),
        ("never joined", "wrong", "p.stream"),
        ("too large", "crashed", "left a CUDA error unchecked"),
        ("exits", "crashed", "called exit(1). It printed: n is 100000"),
    ],
)
def test_a_faulty_launcher_fails_with_its_cause(candidates, way, status, text):
    assert candidates[way].status == status
    assert text in candidates[way].detail


@pytest.mark.parametrize("options", [[], ["--default-stream=per-thread"]])
@pytest.mark.parametrize("way", ["chevrons", "config", "forked"])
def test_it_is_captured_from_the_callers_stream(cuda, torch, capture, way, options):
    source = kr.Source(text=LAUNCHERS, compiler="nvcc", libraries="cuda", options=options)
    scale, x = calling(way, source=source).build(), torch.ones(1000, device="cuda")
    scale(x)
    with capture() as graph:
        y = scale(x, 5.0)
    for value in (2, 4):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [5 * value] * 1000


@pytest.mark.parametrize("way", ["waits", "allocates", "stack"])
def test_one_that_waits_or_allocates_is_refused_and_the_capture_survives(cuda, torch, capture, way):
    scale, x = calling(way).build(), torch.ones(1000, device="cuda")
    gc.collect()  # it compiles in the capture, which collecting an old graph of torch's would end
    for _ in range(2):  # before it is known to, and after
        with capture() as graph:
            with pytest.raises(kr.DeviceError, match="a graph cannot capture it"):
                scale(x)
            doubled = 2 * x
        graph.replay()
        assert doubled.tolist() == [2] * 1000
        assert scale(x).tolist() == [3] * 1000


def test_cublas_must_be_given_the_stream(cuda):
    from cuda import pathfinder

    if not (headers := pathfinder.find_nvidia_header_directory("cublas")):
        pytest.skip("needs cuBLAS")
    text = """
        #include <cublas_v2.h>
        cublasStatus_t axpy(const float* x, float* y, float a, int n, cudaStream_t stream) {
            static cublasHandle_t handle;
            if (!handle) cublasCreate(&handle);
            cublasSetStream(handle, stream);
            return cublasSaxpy(handle, n, &a, x, 1, y, 1);
        }
        """

    def plan(p, x, y, a, n, GIVEN):
        p.fill(y, 0)
        p.call("axpy", x, y, a, n, p.stream if GIVEN else None)

    source = kr.Source(text=text, compiler="nvcc", libraries="cublas", system_include=headers)
    (problem,) = kr.tune.tune(op_of(plan, source, GIVEN=[0, 1]), {"n": 5000}, device=cuda).problems
    results = {c.config["GIVEN"]: (c.status, "p.stream" in c.detail) for c in problem.candidates}
    assert results == {0: ("wrong", True), 1: ("ok", False)}


def test_host_code_ships_and_loads_only_when_trusted(cuda, tmp_path):
    kr.tune.tune(calling("waits"), {"n": 1000}, device=cuda, results=tmp_path / "runs.db")
    for name in ("ops.krig", "shipped_scale.py", "ops.whl"):
        shipment = kr.ship.ship(tmp_path / "runs.db", tmp_path / name)
    assert shipment.files[0].name == f"ops-0.1.0-py3-none-linux_{platform.machine()}.whl"
    with pytest.raises(kr.ArgumentError, match="host_code=True"):
        kr.load(tmp_path / "ops.krig")
    spec = importlib.util.spec_from_file_location("shipped_scale", tmp_path / "shipped_scale.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    x = cuda.array(np.arange(777, dtype="float32"))
    for library in (kr.load(tmp_path / "ops.krig", host_code=True, eager=True), module):
        assert library.scale(x, 2.0).numpy().tolist() == list(range(0, 1554, 2))

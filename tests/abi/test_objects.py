"""The binary readers, on what real compilers write and on damaged copies of that."""

import functools
import hashlib
import random
import re
import shutil
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import msgspec
import pytest
import zstandard

from kernelrig.abi.code_object import KernelInfo, ParamInfo
from kernelrig.abi.objects import read_objects
from kernelrig.errors import FormatError

CUDA_SOURCE = """
__constant__ float filter[9];
namespace ns { __device__ int counter = 1; }
struct Big { char bytes[5000]; };
extern "C" __global__ void none() {}
extern "C" __global__ void big(Big value, int* out) { *out = value.bytes[*out]; }
extern "C" __global__ void __launch_bounds__(128) mixed(float* x, int n, double d, char c, float4 v)
{
    __shared__ float tile[100];
    float local[50];
    for (int i = 0; i < 50; i++) local[i] = x[i];
    tile[threadIdx.x] = local[n] + filter[n] + ns::counter;
    __syncthreads();
    printf("%f", tile[n]);
}
template <int N> __global__ void templated(short) {}
template __global__ void templated<2>(short);
"""

HIP_SOURCE = """
__attribute__((constant)) float filter[9];
__attribute__((device)) int counter;
static __attribute__((device)) int internal;
extern "C" __attribute__((global)) void none() {}
extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 128)))
void mixed(float* x, int n, double d, char c)
{
    __attribute__((shared)) float tile[100];
    tile[n] = filter[n] + counter + internal++ + __builtin_amdgcn_workgroup_size_x();
    __builtin_amdgcn_s_barrier();
    *x = tile[c];
}
"""

# The metadata is written out as a note, because the assembler would insist on the missing keys.
ASSEMBLY = """
.text
.globl {name}
{name}: s_endpgm
.section .note, "a", @note
.p2align 2
.long 7, {nbytes}, 32
.asciz "AMDGPU"
.p2align 2
.byte {metadata}
.p2align 2
"""


@functools.cache
def nvrtc_cubin(arch, *options):
    """The cubin of CUDA_SOURCE, and the assembler's own account of it."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the extra 'cuda'")
    _, program = nvrtc.nvrtcCreateProgram(CUDA_SOURCE.encode(), b"kernels.cu", 0, [], [])
    flags = [flag.encode() for flag in (f"-arch={arch}", "-Xptxas=-v", "--no-cache", *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), log.decode()


@pytest.fixture(scope="module")
def clang(tmp_path_factory):
    if not all(map(shutil.which, ["clang-19", "ld.lld-19", "clang-offload-bundler-19"])):
        pytest.skip("needs Debian's clang-19, lld-19 and clang-tools-19")
    folder = tmp_path_factory.mktemp("clang")

    def run(sources, *options):
        for name, text in sources.items():
            (folder / name).write_text(text)
        subprocess.run(["clang-19", *options, *sources, "-o", "out"], cwd=folder, check=True)
        return (folder / "out").read_bytes()

    return run


@pytest.fixture(scope="module")
def hip(clang):
    @functools.cache
    def build(archs, *options):
        flags = ["--cuda-device-only", "-nogpulib", "-nogpuinc", "-O2", "-fhip-kernel-arg-name"]
        return clang({"kernels.hip": HIP_SOURCE}, f"--offload-arch={archs}", *flags, *options)

    return build


@pytest.fixture(scope="module")
def assemble(clang):
    def build(*notes, cpu="gfx90a"):
        sources = {
            f"{index}.s": ASSEMBLY.format(
                name=f"k{index}", nbytes=len(note), metadata=",".join(map(str, note))
            )
            for index, note in enumerate(notes)
        }
        return clang(sources, "--target=amdgcn-amd-amdhsa", f"-mcpu={cpu}")

    return build


@pytest.fixture(scope="module")
def bundle(hip):
    return hip("gfx90a,gfx1100")


def compressed(plain, version=2, method=0, claimed_nbytes=None):
    packed = (zlib.compress, zstandard.compress)[method](plain)
    nbytes = len(plain) if claimed_nbytes is None else claimed_nbytes
    sizes = {
        1: lambda: struct.pack("<I", nbytes),
        2: lambda: struct.pack("<II", 24 + len(packed), nbytes),
        3: lambda: struct.pack("<QQ", 32 + len(packed), nbytes),
    }[version]()
    digest = hashlib.md5(plain).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + digest + packed


def patched(data, offset, patch):
    return data[:offset] + patch + data[offset + len(patch) :]


def places(params):
    return [(param.offset, param.size) for param in params]


@pytest.mark.parametrize(
    "arch", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100f", "sm_103a", "sm_120"]
)
def test_cubin(arch):
    cubin, log = nvrtc_cubin(arch)
    [code] = read_objects(cubin)
    assert (code.backend, code.arch, code.code) == ("cuda", arch, cubin)
    assert set(code.symbols) == {"filter", "_ZN2ns7counterE"}
    kernels = {kernel.name: kernel for kernel in code.kernels}
    assert {name: places(kernel.params) for name, kernel in kernels.items()} == {
        "none": [],
        "big": [(0, 5000), (5000, 8)],
        "mixed": [(0, 8), (8, 4), (16, 8), (24, 1), (32, 16)],
        "_Z9templatedILi2EEvs": [(0, 2)],
    }
    assert (kernels["mixed"].max_threads, kernels["none"].max_threads) == (128, None)
    assert (kernels["mixed"].shared_nbytes, kernels["none"].shared_nbytes) == (400, 0)
    assert kernels["mixed"].spill_nbytes >= 200
    for name, kernel in kernels.items():
        told = re.search(rf"for {name}\n.*?(\d+) bytes stack frame.*\n.*Used (\d+) registers", log)
        assert (kernel.spill_nbytes, kernel.registers) == (int(told[1]), int(told[2]))


@pytest.mark.parametrize("option", ["-rdc=true", "-G", "-lineinfo"])
def test_cubin_built_with_other_options(option):
    [code] = read_objects(nvrtc_cubin("sm_90", option)[0])
    [mixed] = [kernel for kernel in code.kernels if kernel.name == "mixed"]
    assert (len(code.kernels), len(mixed.params), mixed.shared_nbytes) == (4, 5, 400)
    assert set(code.symbols) == {"filter", "_ZN2ns7counterE"}


@pytest.mark.parametrize(
    ("abi_version", "flags", "arch"),
    [(7, 0x50055A, "sm_90"), (7, 0x5A0D5A, "sm_90a"), (8, 0x600640A, "sm_100a")],
)
def test_the_header_that_cuda_12_writes(abi_version, flags, arch):
    cubin = patched(nvrtc_cubin("sm_90")[0], 8, bytes([abi_version]))
    assert read_objects(patched(cubin, 48, struct.pack("<I", flags)))[0].arch == arch


@pytest.mark.parametrize(
    ("arch", "version"),
    [("gfx942:sramecc+:xnack-", 5), ("gfx90a:xnack+", 4), ("gfx1201", 5), ("gfx11-generic", 6)],
)
def test_amd_code_object(hip, arch, version):
    data = hip(arch, "--no-gpu-bundle-output", f"-mcode-object-version={version}", "-w")
    [code] = read_objects(data)
    assert (code.backend, code.arch, code.code) == ("hip", arch, data)
    assert set(code.symbols) == {"filter", "counter"}
    none, mixed = code.kernels
    assert (none.name, none.params) == ("none", ())
    assert mixed.params == (
        ParamInfo(0, 8, "x", "global_buffer"),
        ParamInfo(8, 4, "n", "by_value"),
        ParamInfo(16, 8, "d", "by_value"),
        ParamInfo(24, 1, "c", "by_value"),
    )
    assert version == 4 or ParamInfo(44, 2, None, "hidden_group_size_x") in mixed.hidden
    assert (mixed.shared_nbytes, mixed.spill_nbytes, mixed.max_threads) == (400, 0, 128)
    assert mixed.registers > 0


def metadata(name, **keys):
    kernel = {".name": name, ".args": [{".offset": 0, ".size": 8}]}
    return msgspec.msgpack.encode({"amdhsa.kernels": [kernel], **keys})


def test_linked_assembly_with_sparse_metadata(assemble):
    [code] = read_objects(assemble(metadata("k0"), metadata("k1")))
    assert code.kernels == tuple(
        KernelInfo(name, "gfx90a", (ParamInfo(0, 8),), (), None, None, None, None)
        for name in ("k0", "k1")
    )


@pytest.mark.parametrize(
    ("flags", "arch"),
    [(0x32F, "gfx906:sramecc+:xnack+"), (0x2C, "gfx900:xnack-"), (0x36, "gfx1030")],
)
def test_the_flags_of_code_object_version_3(assemble, flags, arch):
    data = patched(assemble(metadata("k0")), 8, b"\1")
    assert read_objects(patched(data, 48, struct.pack("<I", flags)))[0].arch == arch


def test_a_new_processor_is_named_by_the_metadata(assemble):
    named = assemble(metadata("k0", **{"amdhsa.target": "amdgcn-amd-amdhsa--gfx1900:xnack+"}))
    assert read_objects(patched(named, 48, b"\xfe"))[0].arch == "gfx1900:xnack+"
    with pytest.raises(FormatError, match="unknown processor, 0xfe"):
        read_objects(patched(assemble(metadata("k0")), 48, b"\xfe"))


@pytest.mark.parametrize(
    "note",
    [
        b"\x81\xaeamdhsa.kernels\xdd\xff\xff\xff\xff",
        b"\x81\xa1x" + b"\x91" * 50_000 + b"\x00",
        metadata(5),
    ],
    ids=["absurd count", "deep nesting", "wrong type"],
)
def test_bad_metadata(assemble, note):
    with pytest.raises(FormatError, match="metadata is damaged"):
        read_objects(assemble(note))


def test_assembly_without_metadata(clang):
    with pytest.raises(FormatError, match="no metadata note"):
        read_objects(clang({"bare.s": "s_endpgm"}, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a"))


def test_bundles_as_clang_writes_them(hip, bundle):
    for data in (bundle, bundle + bytes(100), hip("gfx90a,gfx1100", "--offload-compress")):
        objects = read_objects(data)
        assert [code.arch for code in objects] == ["gfx1100", "gfx90a"]
        assert all(read_objects(code.code) == (code,) for code in objects)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", [0, 1], ids=["zlib", "zstd"])
def test_every_compressed_header(bundle, version, method):
    assert read_objects(compressed(bundle, version, method)) == read_objects(bundle)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plain: plain[:-200], "cut short"),
        (lambda plain: plain + plain, "several bundles"),
        (lambda plain: patched(plain, 24, b"\xff" * 8), "the limit is 1024"),
        (lambda plain: plain[:24] + bytes(8), "no device code"),
        (lambda plain: plain.replace(b"\x7fELF", b"BC\xc0\xde"), "entry 'hipv4-amdgcn.*expected"),
        (lambda plain: compressed(plain)[:-1], "cut short"),
        (lambda plain: patched(compressed(plain), 4, b"\4"), "version 1 to 3"),
        (lambda plain: patched(compressed(plain), 6, b"\2"), "zlib or zstd"),
        (lambda plain: patched(compressed(plain), 16, bytes(8)), "checksum"),
        (lambda plain: compressed(plain, 3, claimed_nbytes=1 << 50), "the limit is"),
        (lambda plain: compressed(compressed(plain)), "not a binary offload bundle"),
    ],
)
def test_bad_bundles(bundle, damage, message):
    with pytest.raises(FormatError, match=message):
        read_objects(damage(bundle))


@pytest.mark.parametrize("method", [0, 1], ids=["zlib", "zstd"])
def test_a_bomb_unpacks_no_further_than_its_header_says(method):
    bomb = compressed(bytes(32 << 20), method=method, claimed_nbytes=1000)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match="does not match"):
            read_objects(bomb)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "expected a cubin"),
        (b"__global__ void k() {}\n", "expected a cubin"),
        (b"\x50\xed\x55\xba" + bytes(60), "fat binary of version 1"),
        (b"\x7fELF\x01\x01" + bytes(58), "64-bit"),
        (b"\x7fELF\x02\x01", "cut short"),
        (b"CCOB", "cut short"),
    ],
)
def test_foreign_files(data, message):
    with pytest.raises(FormatError, match=message):
        read_objects(data)


def test_a_host_program_is_not_gpu_code():
    with pytest.raises(FormatError, match="NVIDIA or AMD GPU"):
        read_objects(Path(sys.executable).read_bytes())


def mutations(data, count):
    """Copies with a few words overwritten, half of them in the headers at either end."""
    rng = random.Random(0)
    for _ in range(count):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 6)):
            near_end = rng.choice([rng.randrange(64), -rng.randrange(1, 3000)]) % len(data)
            at = rng.choice([near_end, rng.randrange(len(data))])
            word = rng.choice([b"\0" * 4, b"\xff" * 4, b"\xff" * 8, rng.randbytes(1)])
            damaged[at : at + len(word)] = word
        yield bytes(damaged)


@pytest.fixture(params=["cubin", "amd", "bundle", "zlib", "zstd"])
def sample(request):
    if request.param == "cubin":
        return nvrtc_cubin("sm_100f")[0]
    bundle = request.getfixturevalue("bundle")
    return {
        "amd": read_objects(bundle)[0].code,
        "bundle": bundle,
        "zlib": compressed(bundle, 2, 0),
        "zstd": compressed(bundle, 3, 1),
    }[request.param]


def test_fuzzed_files_are_read_or_refused(sample):
    refused = 0
    for data in mutations(sample, 300):
        try:
            assert read_objects(data)
        except FormatError:
            refused += 1
    assert refused > 30


def test_truncated_files_are_refused(sample):
    for nbytes in range(0, len(sample), len(sample) // 50):
        with pytest.raises(FormatError):
            read_objects(sample[:nbytes])

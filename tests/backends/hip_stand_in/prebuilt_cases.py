"""Launching code that clang built: a bundle, and hand-written assembly."""

import shutil
import struct
import subprocess

import c_calls
import made_up
import numpy as np
import pytest

import kernelrig as kr

KERNEL = 'extern "C" __attribute__((global)) void put(float* y, short n, double v) { y[n] = v; }'

# No names, no target and no registers; `value` lies where C would not put it.
ASSEMBLY = """
.text
.globl put
.p2align 8
.type put,@function
put: s_endpgm
.rodata
.p2align 6
.amdhsa_kernel put
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 4
  .amdhsa_accum_offset 4
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 1]
amdhsa.kernels:
  - {{.name: put, .symbol: put.kd, .kernarg_segment_size: 20, .kernarg_segment_align: 8,
     .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 64,
     .sgpr_count: 0, .vgpr_count: 0, .max_flat_workgroup_size: 256, .args: [{args}]}}
.end_amdgpu_metadata
"""
ARGS = """{.offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global},
       {.offset: 16, .size: 4, .value_kind: by_value}"""


@pytest.fixture
def clang(tmp_path):
    if not all(map(shutil.which, ["clang-19", "ld.lld-19", "clang-offload-bundler-19"])):
        pytest.skip("needs Debian's clang-19, lld-19 and clang-tools-19")

    def build(name, text, *options):
        (tmp_path / name).write_text(text)
        subprocess.run(["clang-19", *options, name, "-o", "out"], cwd=tmp_path, check=True)
        return tmp_path / "out"

    return build


def assemble(clang, args):
    return clang("put.s", ASSEMBLY.format(args=args), "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942")


def test_each_device_gets_its_own_entry_of_a_compressed_bundle(clang, runtime):
    archs = "--offload-arch=gfx90a,gfx942:xnack+,gfx942:xnack-,gfx1100"
    flags = ["--cuda-device-only", "-nogpulib", "-nogpuinc", "--offload-compress"]
    path = clang("put.hip", KERNEL, archs, *flags)
    source = kr.Source(path, signatures={"put": "float* y, short n, double v"})
    for spec, arch, processor in [("hip:0", "gfx942:xnack-", 0x4C), ("hip:1", "gfx1100", 0x41)]:
        module, y = kr.compile(source, device=spec), kr.device(spec).zeros(4)
        module["put"](y, -2, 0.25, grid=1, block=1)
        loaded, launch = runtime.take("hipModuleLoadData", "hipModuleLaunchKernel")
        assert (module._binary.arch, loaded["processor"]) == (arch, processor)
        assert launch["packed"] == struct.pack("<Qh6xd", y._span.address, -2, 0.25).hex()


def test_assembly_is_packed_by_its_own_offsets(clang, dev, runtime):
    path, y = assemble(clang, ARGS), dev.zeros(4)
    typed = kr.compile(kr.Source(path, signatures={"put": "float* y, int value"}), device=dev)
    untyped = kr.compile(path, device=dev)
    typed["put"](y, 5, grid=1, block=1)
    untyped["put"](y, np.int32(5), grid=1, block=1)
    expected = struct.pack("<Q8xi", y._span.address, 5).hex()
    assert [launch["packed"] for launch in runtime.launches()] == [expected] * 2
    with pytest.raises(kr.ArgumentError, match="typed NumPy scalar, or give the Source its sign"):
        untyped["put"](y, 5, grid=1, block=1)


def test_assembly_that_lists_no_arguments_can_take_none(clang, dev):
    source = kr.Source(assemble(clang, ""), signatures={"put": "float* y"})
    with pytest.raises(kr.ArgumentError, match=r"only those that the metadata lists under \.args"):
        kr.compile(source, device=dev)


def test_a_block_that_the_code_object_requires_is_the_only_one(dev, clang, runtime, tmp_path):
    text = "__attribute__((reqd_work_group_size(32, 2, 1))) kernel void put(global float* y) {}"
    path = clang("put.cl", text, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib")
    source = kr.Source(path, signatures={"put": "float* y"})
    put, y = kr.compile(source, device=dev)["put"], dev.zeros(1)
    put(y, grid=1, block=(32, 2))
    for block in (32, 64, (2, 32)):
        with pytest.raises(kr.ArgumentError, match=r"compiled for block \(32, 2, 1\)"):
            put(y, grid=1, block=block)
    assert [launch["block"] for launch in runtime.launches()] == [(32, 2, 1)]
    op = kr.Op("put", source, args={"y": kr.InOut("float32", "n")})
    op.plan()(lambda p, y, n: p.launch("put", y, grid=1, block=(32, n)))
    built = op.build()
    in_c = c_calls.compiled(made_up.of_built(built, dev, {"n": 2}), tmp_path)
    for n, status in [(2, c_calls.OK), (3, c_calls.NO_VARIANT)]:
        y = dev.zeros(n)
        assert (built.supports(y), in_c(y)) == (status == c_calls.OK, status)

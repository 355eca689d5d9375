"""`kernelrig inspect --sass`."""

import json
import subprocess
import sys

import nvcc_outputs
import pytest
from compiling import build

import kernelrig as kr
from kernelrig.abi import tools
from kernelrig.library import bundle, disassembly

SOURCE = 'extern "C" __global__ void halve(float* y) { *y *= 0.5f; }'


def inspect(path, *flags):
    command = [sys.executable, "-m", "kernelrig", "inspect", path, "--sass", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_cubin_of_a_fat_binary(tmp_path):
    nvcc_outputs.require("nvdisasm")
    (path := tmp_path / "k.fatbin").write_bytes(nvcc_outputs.fatbin("size"))
    document = json.loads(inspect(path, "--json").stdout)
    assert {kernel["arch"] for kernel in document["kernels"]} == {"compute_80", "sm_80", "sm_90a"}
    assert [listing["arch"] for listing in document["disassembly"]] == ["sm_80", "sm_90a"]
    assert all(".text.twice" in listing["text"] for listing in document["disassembly"])


def test_the_binaries_of_a_bundle_with_their_source_lines(tmp_path):
    nvcc_outputs.require("nvdisasm")
    binary = build(kr.Source(text=SOURCE, options=["-lineinfo"]), "halve", arch="sm_80")
    (path := tmp_path / "ops.krig").write_bytes(bundle.encode(bundle.Bundle((), (binary,))))
    listing = inspect(path).stdout.partition(f"sm_80 {binary.digest()}")[2]
    assert "FMUL" in listing
    assert "line 1" in listing


def test_an_amd_code_object(tmp_path):
    try:
        tools.disassembler("gfx90a")
    except kr.Error as error:
        pytest.skip(str(error))
    (path := tmp_path / "k.co").write_bytes(build(SOURCE, "halve", arch="gfx90a").code)
    (listing,) = disassembly.disassemble(path)
    assert "<halve>:" in listing.text
    assert "v_mul_f32" in listing.text


def test_ptx_has_nothing_to_disassemble(tmp_path):
    (path := tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_80\n.entry k() { ret; }")
    refused = inspect(path)
    assert refused.returncode == 2
    assert "PTX is not yet machine code" in refused.stderr


@pytest.mark.parametrize(
    ("arch", "cure"), [("sm_80", "pip install nvidia-cuda-nvdisasm"), ("gfx90a", "install LLVM")]
)
def test_a_missing_disassembler_names_the_cure(arch, cure, tmp_path, monkeypatch):
    (path := tmp_path / "k.bin").write_bytes(build(SOURCE, "halve", arch=arch).code)
    monkeypatch.setattr(tools.shutil, "which", lambda *args, **options: None)
    with pytest.raises(kr.Error, match=cure):
        disassembly.disassemble(path)

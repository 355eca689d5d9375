"""PTX and fat binaries, from loading to shipping."""

import numpy as np
import nvcc_outputs
import pytest
from compiling import build

import kernelrig as kr
from kernelrig.abi import tools
from kernelrig.abi.objects import read_objects
from kernelrig.library import bundle


def source_of(data, path):
    path.write_bytes(data)
    return kr.Source(path, signatures=nvcc_outputs.SIGNATURES)


@pytest.fixture(params=["ptx", "fatbin"])
def source(request, tmp_path):
    data = nvcc_outputs.ptx() if request.param == "ptx" else nvcc_outputs.fatbin("size")
    return source_of(data, tmp_path / f"kernels.{request.param}")


def doubling(source):
    op = kr.Op("twice", source, args={"x": kr.In("float32", 32), "y": kr.Out("float32", 32)})
    op.reference()(lambda x: 2 * x)
    op.plan()(lambda p, x, y: p.launch("twice", x, y, grid=1, block=32))
    return op


@pytest.mark.parametrize(("arch", "taken"), [("sm_86", "sm_80"), ("sm_90", "sm_90a")])
def test_the_cubin_that_fits_is_taken_as_it_is(arch, taken, tmp_path):
    data = nvcc_outputs.fatbin("size")
    binary = build(source_of(data, tmp_path / "k.fatbin"), "twice", arch=arch)
    assert binary.code == {found.arch: found.code for found in read_objects(data)}[taken]


def test_ptx_is_assembled_where_no_cubin_fits(source):
    binary = build(source, arch="sm_120")
    assert binary.arch == read_objects(binary.code)[0].arch == "sm_120"
    assert "twice(const float* x, float* y)" in map(str, binary.kernels)
    assert [variable.name for variable in binary.variables] == ["taps"]


def test_ptx_does_not_serve_an_earlier_device(source):
    with pytest.raises(kr.ArgumentError, match=r"compute_80.*and none for sm_75"):
        build(source, "twice", arch="sm_75")


def test_the_assembler_says_what_is_wrong():
    text = nvcc_outputs.ptx().decode().replace("ret;", "retire;")
    with pytest.raises(kr.CompileError, match=r"(?s)cannot assemble .*line \d+.*retire"):
        build(kr.Source(text=text), "twice", arch="sm_80")


def test_a_missing_assembler_names_its_extra(monkeypatch):
    text = nvcc_outputs.ptx().decode() + "// not in the cache"
    monkeypatch.setattr(tools, "find", lambda name: None)
    with pytest.raises(kr.Error, match=r"ptxas is not installed: pip install 'kernelrig\[nvcc\]'"):
        build(kr.Source(text=text), "twice", arch="sm_80")


def test_an_op_is_checked_without_a_device(source):
    (result,) = kr.tune.compile_only(doubling(source), "sm_90")
    assert result.status == "ok"
    assert result.kernels[0].registers > 0


def test_it_launches(cuda, source):
    x, y = cuda.array(np.arange(32, dtype=np.float32)), cuda.zeros(32, "float32")
    kr.compile(source, device=cuda)["twice"](x, y, grid=1, block=32)
    assert y.numpy().tolist() == list(range(0, 64, 2))


def test_the_cubin_that_was_validated_ships(cuda, source, tmp_path):
    run = kr.tune.tune(doubling(source), [{}], device=cuda, results=tmp_path / "runs.db")
    source.path.unlink()
    kr.ship.ship([tmp_path / "runs.db"], tmp_path / "ops.krig")
    (binary,) = bundle.decode((tmp_path / "ops.krig").read_bytes(), "ops.krig").binaries
    assert binary.code.startswith(b"\x7fELF")
    assert [binary.digest()] == list(run.problems[0].best.binaries)
    y = kr.load(tmp_path / "ops.krig").twice(cuda.array(np.ones(32, np.float32)))
    assert y.numpy().tolist() == [2] * 32

import pytest
from typer.testing import CliRunner

import kernelrig as kr
from kernelrig.cli.app import app
from kernelrig.suites.starter import init
from kernelrig.tune import compile_only, tune


def test_the_starter_tunes_and_passes_every_probe(tmp_path):
    op = kr.load_op(init("float", tmp_path)[0])  # a name that no C function may have
    config = {"BLOCK": 64, "ITEMS": 4}
    (problem,) = tune(op, {"n": 1000}, config=config, results=tmp_path / "runs.db").problems
    assert op.name == "float"
    assert problem.best.coverage.failed == {}
    assert problem.best.coverage.pinned == ()


def test_the_cuda_source_compiles(tmp_path):
    pytest.importorskip("cuda.bindings")
    op = kr.load_op(init("axpy", tmp_path)[0])
    (entry,) = compile_only(op, ["sm_90"], [], config={"BLOCK": 64, "ITEMS": 4})
    assert entry.status == "ok", entry.detail


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.cl").write_text("my work")
    (tmp_path / "linked.cu").symlink_to(tmp_path / "nowhere")
    for name in ("mine", "linked"):
        with pytest.raises(kr.ArgumentError, match="exists, so nothing was written"):
            init(name, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["linked.cu", "mine.cl"]
    assert (tmp_path / "mine.cl").read_text() == "my work"


@pytest.mark.parametrize("name", ["", "2d", "my-op", 'a"b', "a\n", "é", "a" * 65, "class", "copy"])
def test_an_unfit_name_is_refused(tmp_path, name):
    with pytest.raises(kr.ArgumentError, match=r"as in my_kernel|_op$"):
        init(name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_says_what_to_do_next(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["init", "my ops/blur"])
    assert "kernelrig check 'my ops/blur.py' --shape n=1000" in result.stdout
    assert (tmp_path / "my ops/blur.cu").exists()


def test_the_triton_starter_is_one_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["init", "axpy", "--language", "triton"]).exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["axpy.py"]
    with pytest.raises(kr.ArgumentError, match="unknown language 'trition': did you mean 'triton'"):
        init("other", tmp_path, language="trition")

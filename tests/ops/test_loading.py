import shlex

import pytest
from tune.runs import OPS, command

import kernelrig as kr

FACTORY = f"""
import kernelrig as kr

def make():
    return kr.Op("made", {str(OPS / "add.h")!r}, args={{"y": kr.Out("float32", "n")}})
"""
OP = """
import op_factory

op = op_factory.make()
op.plan()(lambda p, y: p.fill(y, 1))
op.reference()(lambda n: [2] * n)
"""


@pytest.mark.parametrize("name", ["runs.json", "RUNS.CSV", "gemms.log", "ops.krig", "a.yaml"])
def test_a_data_file_is_not_run(tmp_path, name):
    (tmp_path / name).write_text(f"[open({str(tmp_path / 'ran')!r}, 'w')]")
    done = command("check", tmp_path / name)
    assert (done.status, (tmp_path / "ran").exists()) == (2, False)
    assert "is named like a data file" in done.stderr


def test_the_reproducing_command_names_the_op_file_and_not_its_helper(best, tmp_path):
    (tmp_path / "op_factory.py").write_text(FACTORY)
    (tmp_path / "mine.py").write_text(OP)
    op = kr.load_op(tmp_path / "mine.py")
    (failure,) = kr.tune.check(op, {"n": 4}, device=best).problems[0].candidates
    assert shlex.split(failure.reproduce)[2] == f"{tmp_path / 'mine.py'}:made"


def test_two_ops_of_one_name_give_a_warning(tmp_path):
    (tmp_path / "twice.py").write_text(f"{FACTORY}first = make()\nsecond = again = make()")
    with pytest.warns(RuntimeWarning, match="several ops named made, and only the last") as said:
        kr.load_op(tmp_path / "twice.py")
    assert len(said) == 1


@pytest.mark.parametrize("suffix", ["", ":made"])
def test_an_op_file_sees_only_its_own_path_as_the_command_line(tmp_path, suffix):
    (file := tmp_path / "mine.py").write_text("import sys\nprint(sys.argv)")
    assert str([str(file)]) in command("check", f"{file}{suffix}", "--compile-only").stderr

"""What `check --compile-only` and the tables of results print."""

import pytest
import toolchains
from tune.runs import OPS, command

from kernelrig.cli import tables
from kernelrig.tune import Compiled


def failed(block, detail):
    return Compiled("sm_90", {"T": "float32"}, "plan", {"BLOCK": block}, "compile_error", detail)


def test_each_cause_names_a_candidate(capsys):
    tables.print_compiled([failed(32, "one"), failed(64, "another"), failed(128, "one")])
    assert capsys.readouterr().out.split("\n\n")[1:] == [
        "compile_error: plan BLOCK=32 for sm_90 T=float32, and 1 more alike\n  one",
        "compile_error: plan BLOCK=64 for sm_90 T=float32\n  another\n",
    ]


def test_causes_that_are_left_out_are_counted(capsys):
    tables.print_compiled([failed(block, f"cause {block}") for block in range(23)])
    assert "And 3 more causes" in capsys.readouterr().out


@pytest.mark.parametrize(("count", "printed"), [(1, 1), (36, 36), (100, 29)])
def test_a_long_log_keeps_its_ends(count, printed, capsys):
    tables.print_compiled([failed(32, "\n".join(f"line {i}" for i in range(count)))])
    _title, *lines = capsys.readouterr().out.partition("\n\n")[2].splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("  line 0", f"  line {count - 1}", printed)
    assert ("  ... 72 more lines, which --json has ..." in lines) == (count == 100)


def test_compile_only_names_the_option_that_it_needs():
    done = command("check", OPS / "triple.py", "--compile-only")
    assert (done.status, "--arch sm_90" in done.stderr) == (2, True)


def test_compile_only_names_the_options_that_it_ignores():
    toolchains.require("sm_90")
    words = ["--compile-only", "--arch=sm_90", "--plan=adding", "--strict", "--workload=calls"]
    done = command("check", OPS / "triple.py", *words)
    assert done.status == 0
    assert "so it ignores --workload, --strict" in done.stderr

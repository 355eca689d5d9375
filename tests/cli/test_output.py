import io
import sys

import pytest

from kernelrig.cli import main, output

HEADERS = ["problem", "winner", ">µs", ">speedup", "candidates"]
ROWS = [["n=1", "行 BLOCK=64", 2.5, None, "8 ok"], ["n=1000", "two BLOCK=128", 10.5, None, "1 ok"]]


def test_a_table_is_aligned_and_has_no_empty_column(capsys):
    output.print_table(HEADERS, ROWS)
    assert capsys.readouterr().out.splitlines() == [
        "problem  winner           µs  candidates",
        "n=1      行 BLOCK=64     2.5  8 ok",
        "n=1000   two BLOCK=128  10.5  1 ok",
    ]


def test_a_table_without_rows_keeps_its_headers(capsys):
    output.print_table(HEADERS, [])
    assert capsys.readouterr().out == "problem  winner  µs  speedup  candidates\n"


def test_a_narrow_terminal_breaks_no_word(capsys, monkeypatch):
    monkeypatch.setattr(output, "_PIPED_WIDTH", 30)
    output.print_table(HEADERS, ROWS[1:])
    assert capsys.readouterr().out.splitlines() == [
        "problem  winner",
        "    µs  candidates",
        "n=1000   two BLOCK=128",
        "  10.5  1 ok",
    ]


def test_what_stdout_cannot_encode_is_escaped(monkeypatch, tmp_path):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "ascii"))
    monkeypatch.setattr(sys, "argv", ["kernelrig", "init", str(tmp_path / "µ" / "axpy")])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"\xb5/axpy.py" in written.getvalue()


def test_help_gives_the_whole_summary_of_each_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kernelrig", "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    listed = " ".join(capsys.readouterr().out.partition("Commands:")[2].split())
    assert "bench Validate and time one configuration: the first that agrees with --" in listed
    assert "..." not in listed

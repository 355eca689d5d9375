"""A function's fingerprint covers the user's modules that it imports in its body."""

import importlib
import runpy
import sys

import pytest

from kernelrig.ops.fingerprint import fingerprint

FILES = {
    "refs/__init__.py": "",
    "refs/impl.py": '"""Docs."""\nfrom . import factors\nfrom .deep.terms import TERM\n',
    "refs/factors.py": "def factor():\n    import loose_table\n    return 2\n",
    "refs/deep/terms.py": "TERM = 3\n",  # in a folder without __init__.py
    "refs/unused.py": "UNUSED = 5\n",
    "loose_table.py": "TABLE = 7\nimport refs.impl\n",
}
IMPORTS = [
    "from refs.impl import factors",
    "from refs import impl",
    "import refs.impl as impl",
    "__import__('importlib').import_module('refs.impl')",
    "def inner(): import loose_table",
]


@pytest.fixture(params=IMPORTS)
def after(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "refs/deep").mkdir(parents=True)
    (tmp_path / "op.py").write_text(f"def reference():\n    {request.param}\n")

    def fingerprint_after(old, new):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return fingerprint(runpy.run_path(str(tmp_path / "op.py"))["reference"])

    return fingerprint_after


def test_an_edit_to_any_of_them_counts(after):
    assert len({after(digit, "0") for digit in "2370"}) == 4
    assert "refs" not in sys.modules


def test_comments_docstrings_and_other_modules_do_not(after):
    assert after("5", "0") == after("Docs", "Words") == after("= 3", "= (3)  # three")

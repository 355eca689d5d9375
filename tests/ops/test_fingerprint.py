import importlib
import runpy
import sys
import types

import pytest

from kernelrig.ops.fingerprint import fingerprint

OP = """
import contextlib, functools
import numpy as np
import package.inner

SCALE, TABLE, UNUSED = 2, np.array([1, 2]), 10

class Base:
    def shift(self):
        return 3

class Model(Base):
    def __init__(self):
        self.gain = 4

    @property
    def bias(self):
        return 5

    def apply(self, x):
        return x * self.gain + self.shift() + self.bias

apply = Model().apply

@functools.cache
def cached():
    return 6

@contextlib.contextmanager
def managed():
    yield 7

def make(offset):
    def reference(x, power=8):
        import late
        x = getattr(np, "float64")(x)
        with managed() as seven:
            return apply(x) ** power * SCALE + TABLE + offset + cached() + package.inner.term()
    return reference

reference = make(9)
"""
FILES = {
    "op.py": OP,
    "late.py": "VALUE = 11\n",
    "package/__init__.py": "",
    "package/inner.py": "def term():\n    return 12\n\ndef other():\n    return 13\n",
}


@pytest.fixture
def after(tmp_path, monkeypatch):
    """The reference's fingerprint, with one text replaced in every file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "package").mkdir()

    def fingerprint_after(old, new):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        importlib.invalidate_caches()
        try:
            return fingerprint(importlib.import_module("op").reference)
        finally:
            for name in ("op", "package", "package.inner"):
                del sys.modules[name]

    return fingerprint_after


@pytest.mark.parametrize(
    "old",
    ["= 2", "[1, 2", "return 3", "= 4", "return 5", "return 6", "yield 7", "=8", "(9", "11", "12"],
)
def test_whatever_a_function_reaches_counts(after, old):
    assert after(old, old + "0") != after(old, old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import numpy", "# A comment.\n\n\nimport numpy"),
        ("return 6", "# Six.\n    return (6)"),
        ("        import late", '        """What is right."""\n        import late'),
        ("SCALE, TABLE", "term = gain = 'like attributes that it uses'\nSCALE, TABLE"),
        ("10", "100"),
        ("13", "130"),
    ],
)
def test_comments_layout_and_other_code_do_not(after, old, new):
    assert after(old, new) == after(old, old)


INDIRECT = {
    "a module as an argument": "lambda x: (lambda: go)()(helper, x)",
    "a computed attribute": "lambda x: getattr(helper, 'sca' + str('le'))(x)",
    "a library's wrapper": "lambda x, f=np.vectorize(helper.scale): f(x)",
}


@pytest.mark.parametrize("reference", INDIRECT.values(), ids=INDIRECT)
def test_a_helper_counts_however_it_is_reached(tmp_path, monkeypatch, reference):
    def with_factor(factor):
        monkeypatch.setitem(sys.modules, "helper", helper := types.ModuleType("helper"))
        helper.__file__ = str(tmp_path / "helper.py")
        exec(f"FACTOR = {factor}\ndef scale(x): return FACTOR * x", vars(helper))
        text = f"import helper, numpy as np\ndef go(m, x): return m.scale(x)\nf = {reference}"
        (tmp_path / "op.py").write_text(text)
        return fingerprint(runpy.run_path(str(tmp_path / "op.py"))["f"])

    assert with_factor(2) == with_factor(2) != with_factor(3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "complex64"])
def test_every_element_of_a_tensor_counts(dtype):
    torch = pytest.importorskip("torch")
    ones, edited = (torch.ones(2000, dtype=getattr(torch, dtype)) for _ in range(2))
    assert fingerprint(ones) == fingerprint(edited)
    edited[1000] = 2
    assert fingerprint(ones) != fingerprint(edited)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_any_kind_of_tensor_can_be_reached():
    torch = pytest.importorskip("torch")
    tensors = [
        torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8),
        torch.full((4,), 1j).conj().imag,
        torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6)),
        torch.ones(1).expand(10**12),
        torch.ones(4, device="meta"),
        torch.ones(4, 6)[:, 1],
        torch.ones(4, 6)[:1, 1],
        torch.ones(0),
        torch.tensor(1.0),
    ]
    assert len({*map(fingerprint, tensors)}) == len(tensors)


def test_an_import_from_a_folder_that_the_function_adds_gives_a_warning():
    def reference():
        sys.path.append("elsewhere")
        import only_found_elsewhere  # noqa: F401

    with pytest.warns(RuntimeWarning, match="imports only_found_elsewhere, which is not on sys"):
        fingerprint(reference)


def test_how_a_file_was_loaded_does_not_count(tmp_path, monkeypatch):
    (tmp_path / "settings_op.py").write_text(
        "import dataclasses\n"
        "@dataclasses.dataclass\nclass Settings:\n    factor: float = 2.0\n"
        "def reference(x):\n    return Settings().factor * x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run = runpy.run_path(str(tmp_path / "settings_op.py"))["reference"]
    assert fingerprint(run) == fingerprint(importlib.import_module("settings_op").reference)


def test_shared_and_circular_values():
    a, b, circle = [1], [2], []
    circle.append(circle)
    assert len({fingerprint(each) for each in ([a, b, a], [a, b, b], circle, [[]])}) == 4
    assert fingerprint((1,), 2) != fingerprint((1, 2))

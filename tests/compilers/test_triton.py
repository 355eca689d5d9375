import importlib
import os
import pickle
import re
import runpy
import subprocess
import sys

import pytest
import triton_ops
from triton_ops import built, matrix_op, traced, triton

import kernelrig as kr
from kernelrig.compilers import cache, registry
from kernelrig.compilers.triton import capture
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.pickling import pickled

HELPERS = """\
import triton
import triton.language as tl

SHIFT = tl.constexpr(1.0)

@triton.jit
def shifted(value, times: tl.constexpr = 7):
    return (value + SHIFT) * times
"""
KERNEL = """\
import enum, math, numpy
import triton
import triton.language as tl
from triton.language.extra.libdevice import rsqrt
import kernel_helpers

class Mode(enum.Enum):
    FAST = 1

SCALE, MODE, WIDE = tl.constexpr(2.0), tl.constexpr(Mode.FAST), tl.float32
value = open  # a local of the kernel hides it

@triton.constexpr_function
def width(mode):
    return int(math.sqrt(4096)) if mode is Mode.FAST else 32

def make(offset):
    @triton.jit
    def kernel(x, y):
        i = tl.arange(0, width(MODE))
        value = rsqrt(tl.load(x + i).to(WIDE)) * SCALE + offset
        tl.store(y + i, kernel_helpers.shifted(value) * kernel_helpers.SHIFT)
    return kernel

kernel = make(tl.constexpr(3.0))
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """An op around KERNEL and HELPERS, with one edit, from a new folder."""

    def load(old="", new=""):
        assert old in KERNEL + HELPERS
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        for name, text in (("kernel.py", KERNEL), ("kernel_helpers.py", HELPERS)):
            (folder / name).write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        importlib.invalidate_caches()
        kernel = runpy.run_path(str(folder / "kernel.py"))["kernel"]
        del sys.modules["kernel_helpers"]
        op = matrix_op(lambda p, x, y: p.launch(kernel, x, y, grid=1))
        tuned = triton.autotune([triton.Config({})], key=[])(kernel)
        op.baseline(on="torch")(lambda x, y: tuned[(1,)](x, y))
        return op

    return load


def baseline_of(op):
    return op._criteria.baselines["torch"].function


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("value + SHIFT", "value - SHIFT"),
        ("constexpr(1.0)", "constexpr(5.0)"),
        ("constexpr(2.0)", "constexpr(5.0)"),
        ("constexpr(3.0)", "constexpr(5.0)"),
        ("= 7", "= 9"),
        ("4096", "16384"),
        ("tl.float32", "tl.float64"),
    ],
)
def test_an_edit_to_a_helper_or_a_global_rebuilds(load, old, new):
    before, after = load(), load(old, new)
    assert traced(before).source_digest != traced(after).source_digest
    assert built(before).binaries[0].code != built(after).binaries[0].code
    assert fingerprint(baseline_of(before)) != fingerprint(baseline_of(after))


def test_a_move_or_a_comment_leaves_the_binary_as_it_was(load):
    before, after = load(), load("    return (value", "    # a remark\n    return (value")
    assert traced(before).source_digest == traced(after).source_digest
    assert built(before).binaries == built(after).binaries
    assert fingerprint(baseline_of(before)) == fingerprint(baseline_of(after))


def test_a_baseline_may_launch_the_kernel_with_triton(load):
    op = load("kernel_helpers.shifted(value) * kernel_helpers.SHIFT", "value")
    function = pickle.loads(pickled(op._criteria, op.name, op._folder)).baselines["torch"].function
    kernel = function.__closure__[0].cell_contents.fn
    source = triton.compiler.ASTSource(kernel, {"x": "*fp16", "y": "*fp16"})
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = os.environ["KERNELRIG_CACHE"]
        assert "rsqrt" in triton.compile(source, target).asm["ptx"]


def test_the_key_covers_triton_s_version_and_settings(monkeypatch):
    (unit,) = traced(matrix_op(triton_ops.plain_copy)).units
    versions = {registry.version_for(unit)}
    monkeypatch.setenv("DISABLE_LLVM_OPT", "1")
    versions.add(registry.version_for(unit))
    monkeypatch.setattr(triton, "__version__", "99.0")
    assert len(versions | {registry.version_for(unit)}) == 3


def test_an_error_gives_the_line_in_the_user_s_helper(load):
    with pytest.raises(kr.CompileError) as raised:
        built(load("value + SHIFT", "value + tl.arange(0, 3)"))
    first, code, caller = str(raised.value).splitlines()
    assert re.search(r"kernel_helpers.py:8: error: .*power of 2", first)
    assert code.strip() == "return (value + tl.arange(0, 3)) * times"
    assert caller.endswith("kernel.py:22")


def test_a_bad_call_of_a_helper_gives_the_caller_s_line(load):
    with pytest.raises(kr.CompileError, match=r"kernel.py:22: error: .*noinline"):
        built(load("@triton.jit\ndef shifted", "@triton.jit(noinline=True)\ndef shifted"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"bad $0;", "=f,f", [value], tl.float32, True, 1', r"(?s)kernel.py:19: error: .*'bad'"),
        ('"", "=f,f", [value], tl.float32, True, 3', r"kernel_helpers.py:8:\d+: error: .*packed"),
    ],
)
def test_a_failure_after_the_front_end_has_a_line_and_no_dump(load, capfd, arguments, message):
    with pytest.raises(kr.CompileError, match=message):
        built(load("value + SHIFT", f"tl.inline_asm_elementwise({arguments})"))
    assert capfd.readouterr() == ("", "")


def test_a_global_that_cannot_be_sent_is_named(load):
    with pytest.raises(kr.OpError, match=r"kernel \(.*kernel.py:19\) uses SCALE: <object"):
        traced(load("constexpr(2.0)", "constexpr(object())"))


def test_a_local_may_take_the_name_of_a_global_that_it_is_computed_from(load):
    shadowing = load(
        "i = tl.arange(0, width(MODE))", "width = tl.arange(0, width(MODE)); i = width"
    )
    assert built(shadowing).binaries[0].code == built(load()).binaries[0].code


@pytest.mark.parametrize(
    ("body", "is_global"),
    [
        ("g = g(x)", True),
        ("g += 1", True),
        ("for g in range(g): pass", True),
        ("if x: g = 1\n    return g", True),
        ("y = [g for g in x]\n    return g", True),
        ("g = 1; g += g", False),
        ("for g in x: x += g", False),
        ("return [g for g in x]", False),
        ("if x: g = 1\n    else: g, y = x\n    return g", False),
    ],
)
def test_a_name_is_a_global_only_if_it_may_be_read_before_it_is_assigned(body, is_global):
    assert (("g",) in capture.global_paths(f"def f(x):\n    {body}")) == is_global


OWN_RSQRT = """\
from triton.language import core

def symbol():
    return "__nv_rsqrtf"

@core.extern
def rsqrt(a, is_pure=True, _semantic=None):
    table = {(core.dtype("fp32"),): (symbol(), core.dtype("fp32"))}
    return core.extern_elementwise("", "", [a], table, is_pure=is_pure, _semantic=_semantic)
"""
IMPORTED_RSQRT = "from triton.language.extra.libdevice import rsqrt"


def test_the_users_own_extern_function_compiles_and_an_edit_rebuilds(load):
    own, edited = (
        load(IMPORTED_RSQRT, OWN_RSQRT.replace("rsqrtf", n)) for n in ("rsqrtf", "tanhf")
    )
    assert built(own).binaries[0].code == built(load()).binaries[0].code
    assert built(edited).binaries[0].code != built(own).binaries[0].code


@pytest.mark.slow
def test_an_installed_function_is_imported_and_its_version_is_in_the_key(load, monkeypatch):
    op = load(IMPORTED_RSQRT, OWN_RSQRT.replace("=is_pure", "=bool(numpy.prod([1]))"))
    assert built(op).binaries[0].code == built(load()).binaries[0].code
    (unit,) = traced(op).units
    monkeypatch.setattr(capture, "version_of", lambda package: f"{package} 0.1")
    assert traced(op).units[0].key() != unit.key()
    with pytest.raises(kr.CompileError, match=r"numpy\.prod is from numpy 0\.1, and the machine"):
        built(op)


@pytest.mark.slow
def test_a_builtin_whose_decorator_drops_its_name_is_found(load):
    pytest.importorskip("torch._inductor.runtime.triton_helpers")
    own = "from torch._inductor.runtime.triton_helpers import constexpr_next_power_of_2 as width"
    op = load("def make(", f"{own}\nMODE = tl.constexpr(60)\ndef make(")
    assert built(op).binaries[0].code == built(load()).binaries[0].code


@pytest.mark.parametrize("value", ["dataclasses.make_dataclass('C', [])()", "lambda: 2"])
def test_a_global_that_cannot_be_sent_has_a_cure(load, value):
    op = load("def make(", f"import dataclasses; SCALE = tl.constexpr({value})\ndef make(")
    with pytest.raises(kr.OpError, match=r"uses SCALE: .* NamedTuple in place .* a `def`"):
        traced(op)


def test_a_worker_compiles_without_the_user_s_modules_or_torch(load):
    (unit,) = traced(load()).units
    script = (
        "import pickle, sys; sys.modules['torch'] = None; from kernelrig.compilers import triton;"
        "print(triton.build(pickle.load(sys.stdin.buffer)).digest())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(unit))
    assert printed.decode().strip() == cache.build(unit).digest()


def test_importing_the_tuner_does_not_import_triton():
    script = "import sys, kernelrig.tune; assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


ANNOTATED = """\
import torch, triton
import triton.language as tl

@triton.jit
def kernel(x: {}, y):
    tl.store(y, tl.load(x){})
"""


def annotated_op(folder, annotation, more=""):
    pytest.importorskip("torch")
    (file := folder / f"{len(list(folder.iterdir()))}.py").write_text(
        ANNOTATED.format(annotation, more)
    )
    kernel = runpy.run_path(str(file))["kernel"]
    return matrix_op(lambda p, x, y: p.launch(kernel, x, y, grid=1))


@pytest.mark.parametrize("annotation", ["torch.Tensor", "torch.Tensor | None"])
def test_an_annotation_with_another_librarys_class_changes_nothing(tmp_path, annotation):
    annotated, plain = (built(annotated_op(tmp_path, each)) for each in (annotation, "tl.tensor"))
    assert annotated.binaries[0].code == plain.binaries[0].code


def test_such_a_class_is_refused_where_the_body_reads_it_too(tmp_path):
    op = annotated_op(tmp_path, "torch.Tensor", " + isinstance(x, torch.Tensor)")
    with pytest.raises(kr.OpError, match=r"uses torch: Tensor: .* cannot be sent"):
        traced(op)

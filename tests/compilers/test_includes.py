"""Includes that are named by a macro, and `system_include=`, with each compiler."""

import os
import shutil
import subprocess

import pytest
import toolchains
from hypothesis import example, given, settings
from hypothesis import strategies as st
from portable import DIALECT

import kernelrig as kr
from kernelrig.compilers import cache, snapshot, system_files
from kernelrig.compilers.macro_includes import Macros
from kernelrig.compilers.unit import SourceReader, Unit

STRINGS = "#define TEXT(x) #x\n#define STR(x) TEXT(x)\n#define JOIN(a, b) a ## b\n"
KERNEL = f"\n{DIALECT}KERNEL k(GLOBAL int* x) {{ x[0] = V; }}"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def value(device, source, **defines):
    x = device.zeros(1, "int32")
    kr.compile(source, defines=defines, device=device)["k"](x, grid=1, block=1)
    return x.numpy()[0]


@pytest.fixture(params=["nvrtc", "nvcc"])
def build(request):
    toolchains.require_compiler(request.param)

    def build(text, defines=(), **settings):
        source = kr.Source(text=text, compiler=request.param, **settings)
        taken, macros = SourceReader().read(source, None, dict(defines))
        return cache.build(Unit(taken, macros, ("k",), "cuda", "sm_80"))

    return build


@pytest.mark.parametrize(
    ("head", "options", "defines"),
    [
        ("#include NAME", "", {"NAME": '"v2.h"'}),
        ("#include NAME", "-DNAME=<v2.h>", {}),
        ('#ifndef NAME\n#define NAME "v1.h"\n#endif\n#include NAME', "", {"NAME": '"v2.h"'}),
        ('#include "choose.h"\n#include NAME', "", {"WHICH": 2}),
        (STRINGS + "#define PICK(n) STR(JOIN(v, n).h)\n#include PICK(WHICH)", "", {"WHICH": 2}),
        ('#define NAME "v2.h"\n#if __has_include(NAME)\n# include NAME // it is\n#endif', "", {}),
        ('#define NAME "v1.h"\n#undef NAME\n#define NAME \\\n "v2.h"\n#include NAME', "", {}),
    ],
)
def test_a_macro_names_a_header_whose_edit_rebuilds(tmp_path, best, head, options, defines):
    choose = '#if WHICH == 1\n#define NAME "v1.h"\n#else\n#define NAME "v2.h"\n#endif\n'
    write(tmp_path, {"k.src": head + KERNEL, "v1.h": "#define V -1", "choose.h": choose})
    source = kr.Source(tmp_path / "k.src", options=options, include=tmp_path)
    for expected in (2, 3):
        write(tmp_path, {"v2.h": f"#define V {expected}"})
        assert value(best, source, **defines) == expected


def test_a_toolkit_header_named_by_a_macro_sees_no_tunables(build):
    text = """
        #define STD(h) <cuda/std/h>
        #include STD(type_traits)
        __global__ void k(cuda::std::conditional_t<value == 1, float, int> x) {}
        """
    (signature,) = build(text, {"value": 1}).kernels
    assert str(signature) == "k(float x)"


def test_only_headers_on_include_see_the_tunables(tmp_path, build):
    system = tmp_path / "a $folder, `odd`"
    write(system, {"library.h": "template <int BM> __global__ void tiled() {}\nusing E = short;"})
    write(tmp_path, {"own/own.h": "#include <library.h>\nusing Row = E[BM];"})
    text = "#include <own.h>\nstruct S { Row r; };\n__global__ void k(S s) {}"
    binary = build(text, {"BM": 8}, include=tmp_path / "own", system_include=system)
    assert binary.kernels[0].parameters[0].nbytes == 16


def test_errors_keep_their_file_and_line(tmp_path, build):
    write(tmp_path, {"bad.h": "\nint a = in_system;"})
    text = "#if 0\n#include <a.h>\n#endif\n/*\n#include <b.h>\n*/\nint k = here;\n#include <bad.h>"
    with pytest.raises(kr.CompileError) as caught:
        build(text + "\n// BM\nint b[BM];", {"BM": 2}, system_include=tmp_path)
    assert "<text>(7)" in str(caught.value)
    assert f"{tmp_path}/bad.h(2)" in str(caught.value)


@pytest.mark.parametrize(
    "edited", ["system/deep/a.h", "system/table.dat", "beside/c.h", "linked/d"]
)
def test_an_edit_to_any_system_header_rebuilds(tmp_path, best, monkeypatch, edited):
    monkeypatch.setattr(system_files, "_SETTLED_NS", 0)
    top = '#include "deep/a.h"\n#include <table.dat>\n#include "../beside/b.h"\n#include <link/d>\n'
    files = dict.fromkeys(["system/deep/a.h", "system/table.dat", "beside/c.h", "linked/d"], "")
    files |= {"system/top.h": top, "beside/b.h": '#include "c.h"', edited: "#define V 1"}
    write(tmp_path, files)
    (tmp_path / "system/link").symlink_to(tmp_path / "linked")
    (tmp_path / "system/loop").symlink_to(tmp_path / "system")
    source = kr.Source(text="#include <top.h>" + KERNEL, system_include=tmp_path / "system")
    assert value(best, source) == 1
    before = (tmp_path / edited).stat()
    write(tmp_path, {edited: "#define V 2"})
    os.utime(tmp_path / edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert value(best, source) == 2


def test_system_headers_are_read_once_and_other_files_never(tmp_path, monkeypatch):
    monkeypatch.setattr(system_files, "_SETTLED_NS", 0)
    write(tmp_path, {"a.h": ""})
    source = kr.Source(text="#include <a.h>", system_include=tmp_path)
    first = snapshot.take(source)
    write(tmp_path, {"runs.db": "results", ".git/index": ""})
    monkeypatch.setattr(system_files, "_read", None)
    assert snapshot.take(source) == first


def test_a_system_header_that_changes_after_it_was_hashed_is_noticed(tmp_path, best):
    write(tmp_path, {"a.h": "#define V 1"})
    taken = snapshot.take(kr.Source(text="#include <a.h>" + KERNEL, system_include=tmp_path))
    write(tmp_path, {"a.h": "#define V 2"})
    with pytest.raises(kr.ArgumentError, match="has changed since the run began"):
        cache.build(Unit(taken, {}, ("k",), best.info.backend, best.info.arch))


@pytest.mark.parametrize("piece", ["/* ", 'R"( ', '\\"', "\n#if (", "\n#define A /*", "\n /*"])
def test_text_that_is_never_closed_is_read_in_one_pass(piece):
    """Scanning to the end from each piece would take hours."""
    assert not snapshot.take(kr.Source(text=piece * 100_000)).headers


def test_bad_folders_and_endless_macros_are_refused():
    with pytest.raises(kr.ArgumentError, match=r"there is none at .*nowhere"):
        snapshot.take(kr.Source(text="", system_include="nowhere"))
    doubling = "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(60))
    for text in (f"{doubling}#include M0", f"#define F(x) x\n#include {'F(' * 500}{')' * 500}"):
        with pytest.raises(kr.ArgumentError, match="cannot follow #include"):
            snapshot.take(kr.Source(text=text))


_WORDS = st.sampled_from(["a", "b", "A", "B", "SELF"])
_CALLS = st.sampled_from(
    ["ID({})", "DIR({})", "GLUE({}, a)", "GLUE(b, {})", "ALIAS({})", "ALL({})"]
)
_PATHS = st.recursive(_WORDS, lambda inner: st.builds(str.format, _CALLS, inner), max_leaves=4)


@pytest.mark.skipif(not shutil.which("cpp"), reason="needs a C preprocessor")
@settings(max_examples=40, derandomize=True, deadline=None)
@given(_PATHS)
@example("GLUE(SELF, a)")
@example("GLUE(b, SELF)")
def test_macros_expand_as_in_a_real_preprocessor(path):
    definitions = [
        "A one", "B A/two", "SELF SELF/x", "ID(x) x", "DIR(x) dir/x", "ALIAS ID",
        "ALL(...) __VA_ARGS__", "JOIN(x, y) x ## y", "GLUE(x, y) JOIN(x, y)", "TEXT(x) #x",
        "STR(x) TEXT(x)",
    ]  # fmt: skip
    macros, operand = Macros(), f"STR({path}.h)"
    for definition in definitions:
        macros.add(definition)
    text = "".join(f"#define {definition}\n" for definition in definitions) + operand
    expected = subprocess.check_output(["cpp", "-P"], input=text, text=True).strip()
    found = [header for condition, header in macros.expansions(operand) if "!" not in condition]
    assert found == [expected]


def test_a_tunable_names_a_header(tmp_path, best):
    files = {"one.h": "#define V 1", "two.h": "#include MORE", "more.h": "#define V 2"}
    write(tmp_path, {"k.src": "#include IMPL" + KERNEL, **files})
    op = kr.Op("k", tmp_path / "k.src", args={"like": kr.In("int32", 1), "x": kr.Out("int32", 1)})
    headers = ['"one.h"', '"two.h"']
    op.plan(IMPL=headers, MORE=['"more.h"'])(lambda p, x: p.launch("k", x, grid=1, block=1))
    like = best.zeros(1, "int32")
    assert [op.build(config={"IMPL": h})(like).numpy()[0] for h in headers] == [1, 2]

import os
import subprocess
import sys

import pytest
from portable import DIALECT

import kernelrig as kr
from kernelrig.compilers import opencl, snapshot
from kernelrig.compilers.unit import macros


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "cache"))
    (tmp_path / "my headers/deep").mkdir(parents=True)
    (tmp_path / "my headers/outer.h").write_text('#pragma once\n#include "deep/inner.h"\n')
    (tmp_path / "my headers/deep/inner.h").write_text("#define VALUE 1\n")
    text = f"#include <outer.h>\n{DIALECT}KERNEL k(GLOBAL int* x) {{ x[0] = VALUE + MORE; }}"
    (tmp_path / "k.src").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return tmp_path


def result(project, device, more=0):
    source = kr.Source(project / "k.src", include=[project / "my headers"])
    x = device.zeros(1, "int32")
    kr.compile(source, defines={"MORE": more}, device=device)["k"](x, grid=1, block=1)
    return x.numpy()[0]


def entries(project):
    return sorted((project / "cache/binaries").iterdir())


def test_it_is_keyed_on_nested_headers_and_defines(project, best):
    assert result(project, best) == result(project, best) == 1
    assert len(entries(project)) == 1
    inner = project / "my headers/deep/inner.h"
    before = inner.stat()
    inner.write_text("#define VALUE 2\n")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (result(project, best), result(project, best, 10)) == (2, 12)
    assert len(entries(project)) == 3


def test_a_damaged_entry_is_compiled_again(project, best):
    result(project, best)
    (entry,) = entries(project)
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    assert result(project, best) == 1


def test_processes_may_fill_it_at_once(project, best):
    source = "kr.Source('k.src', include='my headers')"
    code = f"import kernelrig as kr; kr.compile({source}, defines=dict(MORE=0))"
    racers = [subprocess.Popen([sys.executable, "-c", code], cwd=project) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert result(project, best) == 1
    assert len(entries(project)) == 1


def test_an_error_names_the_users_file_and_line(project, device):
    inner = project / "my headers/deep/inner.h"
    inner.write_text("\n\nthis is no C;\n")
    with pytest.raises(kr.CompileError, match=rf"{inner}[:(]3"):
        result(project, device)


def test_bad_sources_and_macros_are_named():
    with pytest.raises(kr.ArgumentError, match=r"cannot read .*nowhere\.cu"):
        snapshot.take(kr.Source("nowhere.cu"))
    with pytest.raises(kr.ArgumentError, match="always a path"):
        kr.Source("KERNEL k() {\n}")
    taken = snapshot.take(kr.Source(text="A PART_ ## X // COMMENTED"))
    given = {"A": "B", "B": True, "PART_X": 0.5, "COMMENTED": 1}
    assert macros(given, taken) == {"A": "B", "B": "1", "PART_X": "0.5"}
    for defines in ({"A": "1\n#include <secret>"}, {"A B": 1}, {"A": [1]}):
        with pytest.raises(kr.ArgumentError, match="macro"):
            macros(defines, taken)


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ('#include "value.h"', ""),
        ("#include <value.h>", ""),
        ("#include <{}/value.h>", ""),
        ('#define NAME "value.h"\n#include NAME', ""),
        ("#include <{0.name}/value.h>", "-DA=1 -I{0.parent} -DB=2"),
    ],
)
def test_no_way_to_a_header_leaves_it_stale(project, best, monkeypatch, head, options):
    monkeypatch.chdir(project)
    path, x = project / "my headers/k.src", best.zeros(1, "int32")
    path.write_text(f"{head.format(project)}\n{DIALECT}KERNEL k(GLOBAL int* x) {{ x[0] = V; }}")
    for value in (1, 2):
        (project / "value.h").write_text(f"#define V {value}\n")
        kr.compile(kr.Source(path, options=options.format(project)))["k"](x, grid=1, block=1)
        assert x.numpy()[0] == value


def test_a_header_that_cannot_be_followed_is_refused(best):
    with pytest.raises(kr.Error, match="cannot follow"):
        kr.compile(kr.Source(text="", options=["-include", "b.h"]))


def test_an_opencl_compiler_that_ignores_line_directives_has_its_places_put_right():
    """The log has the form of NVIDIA's."""
    log = "In file included from <kernel>:3:\n/build/kernelrig_1.h:4:1: error: unknown type name"
    files = {
        "<kernel>": '#define MORE 0\n#line 1 "k.cl"\n#include "kernelrig_1.h"\n',
        "/build/kernelrig_1.h": '#line 1 "my headers/inner.h"\n\n\nthis is no C;\n',
    }
    expected = "In file included from k.cl:1:\nmy headers/inner.h:3:1: error: unknown type name"
    assert opencl._with_users_lines(log, files) == expected

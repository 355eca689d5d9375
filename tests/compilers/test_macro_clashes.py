"""A source that has its own use for the name of a macro."""

import warnings

import portable
import pytest

import kernelrig as kr
from kernelrig.compilers.unit import SourceReader

GUARDED = "#ifndef TILE_H\n#define TILE_H\n{}\n#endif"


def warned(source, *values):
    reader = SourceReader()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for value in values:
            reader.read(source, None, {"TILE": value})
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("#define TILE 16", 1),
        ("#if A\n#endif\n#  define\tTILE  16  // threads", 1),
        (GUARDED.format("#define TILE 16"), 1),
        ("#ifndef TILE\n#define TILE 16\n#endif", 0),
        ("#ifndef TILE\n#define TILE\n#endif", 0),
        ("#ifndef TUNING\n#define TILE 16\n#endif", 0),
        (GUARDED.format("#ifndef TILE\n#define TILE 16\n#endif"), 0),
        ("int a[TILE];\n#undef TILE\n#define TILE 16", 0),
        ("int a[TILE]; // #define TILE 16", 0),
    ],
)
def test_a_definition_that_replaces_the_value_warns_once(text, count):
    found = warned(kr.Source(text=text), 32, 64)
    assert len(found) == count
    assert all("`#define TILE 16`" in each and "#ifndef TILE" in each for each in found)
    assert all("rename the static" in each and "defines={}" in each for each in found)


def test_one_with_the_same_value_does_not():
    assert warned(kr.Source(text="#define TILE 16"), 16) == []


def test_one_in_a_header_does(tmp_path):
    (tmp_path / "tile.h").write_text(GUARDED.format("#define TILE 16"))
    assert len(warned(kr.Source(text='#include "tile.h"', include=tmp_path), 32)) == 1


def test_a_parameter_of_that_name_is_pointed_out(device):
    if device.info.arch.startswith("Portable Computing Language"):
        pytest.skip("PoCL's errors do not quote the source")
    source = portable.source("KERNEL k(GLOBAL int* y, int block) { *y = block; }")
    with pytest.raises(kr.CompileError, match=r'\Ablock is passed as a macro.*p.kernel\("k", def'):
        kr.compile(source, defines={"block": 64}, kernels=["k"], device=device)

import pytest
import toolchains
from compiling import build

import kernelrig as kr
from kernelrig.compilers import missing_headers

ADVICE = r"\ATo find absent.h, add its folder to kr.Source\(\.\.\., include="


def test_every_device_says_where_a_header_goes(device):
    with pytest.raises(kr.CompileError, match=r"\A.*absent\.h.*add its folder to .*include="):
        kr.compile(kr.Source(text='#include "absent.h"'), device=device)


def test_hiprtc_says_it():
    with pytest.raises(kr.CompileError, match=ADVICE):
        build("#include <absent.h>", arch="gfx942")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("absent.h", ADVICE),
        ("cutlass/absent.h", r"\ATo find cutlass/absent.h.*system_include="),
        ("cublas_absent.h", r"\A.*pip install nvidia-cublas\n"),
    ],
)
def test_nvcc_says_where_a_header_comes_from(header, message):
    toolchains.require_compiler("nvcc")
    with pytest.raises(kr.CompileError, match=message):
        build(kr.Source(text=f"#include <{header}>", compiler="nvcc"), arch="sm_90")


def test_only_nvcc_is_told_of_nvidias_wheels():
    assert "pip" not in missing_headers.advice("fatal error: 'cublas_v2.h' file not found")

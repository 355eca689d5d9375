import numpy as np
import pytest
from compiling import build

import kernelrig as kr
from kernelrig.backends.traits import has_fp8_matrix_instruction, matrix_instruction
from kernelrig.measure import support_kernels
from kernelrig.measure.timing import roofline


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("arch", ["sm_89", "sm_90"])
def test_the_matrix_peaks_compile(arch, bits):
    assert has_fp8_matrix_instruction(arch)
    source = kr.Source(support_kernels.FOLDER / "peak.h")
    mode = roofline._MATRIX_MODES[matrix_instruction(arch)]
    binary = build(source, "peak", arch=arch, MODE=mode, BITS=bits, ON_CPU=False)
    assert [signature.name for signature in binary.kernels] == ["peak"]


def test_fp8_has_a_peak_of_its_own_only_where_the_hardware_multiplies_it(best):
    fp8, half = (roofline._arithmetic_peak(best, np.dtype(t)) for t in ("float8_e4m3fn", "float16"))
    assert (fp8 is not half) == has_fp8_matrix_instruction(best.info.arch)
    assert (fp8 is None) == (half is None)
    assert roofline._arithmetic_peak(best, np.dtype("float8_e8m0fnu")) is None

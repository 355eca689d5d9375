from itertools import pairwise

import pytest

from kernelrig.abi.targets import assembles_for, backend_of, most_specific, runs_on, specificity
from kernelrig.errors import ArgumentError

MI300 = "gfx942:sramecc+:xnack-"


@pytest.mark.parametrize(
    ("code", "fitting", "unfit"),
    [
        ("sm_80", ["sm_80", "sm_86", "sm_89"], ["sm_75", "sm_87", "sm_90", "gfx803"]),
        ("sm_87", ["sm_87"], ["sm_86", "sm_89"]),
        ("sm_86", ["sm_89"], ["sm_80"]),
        ("sm_90a", ["sm_90", "sm_90a"], ["sm_100"]),
        ("sm_100a", ["sm_100"], ["sm_103"]),
        ("sm_100f", ["sm_100", "sm_103"], ["sm_110", "sm_120"]),
        ("sm_103f", ["sm_103"], ["sm_100"]),
        ("gfx942", ["gfx942", MI300], ["gfx90a", "gfx950", "sm_90"]),
        ("gfx942:xnack-", [MI300], ["gfx942:sramecc+:xnack+", "gfx942"]),
        ("gfx942:xnack-:sramecc+", [MI300], ["gfx942:sramecc-:xnack-"]),
        ("gfx11-generic", ["gfx1100", "gfx1151", "gfx11-generic"], ["gfx1200", "gfx1030"]),
        ("gfx9-generic", ["gfx906:xnack-"], ["gfx908", "gfx90a", MI300]),
        ("gfx9-4-generic:xnack-", [MI300], ["gfx950:xnack+"]),
        ("AMD EPYC (a|b)", ["AMD EPYC (a|b)"], ["AMD EPYC a", "sm_90"]),
    ],
)
def test_runs_on(code, fitting, unfit):
    assert [device for device in fitting + unfit if runs_on(code, device)] == fitting


@pytest.mark.parametrize(
    "ascending",
    [
        ["sm_80", "sm_86", "sm_89"],
        ["sm_100", "sm_100f", "sm_103", "sm_103f", "sm_103a"],
        ["gfx9-4-generic", "gfx9-4-generic:xnack-", "gfx942", "gfx942:xnack-", MI300],
    ],
)
def test_the_closest_binary_sorts_last(ascending):
    assert all(specificity(a) < specificity(b) for a, b in pairwise(ascending))


def test_from_hopper_on_code_is_compiled_for_the_a_target():
    same, specific = ["sm_89", "sm_90a", "sm_100f", MI300], ["sm_90", "sm_100", "sm_103", "sm_121"]
    assert [*map(most_specific, same)] == same
    assert [*map(most_specific, specific)] == ["sm_90a", "sm_100a", "sm_103a", "sm_121a"]


def test_backend_of():
    assert {backend_of(arch) for arch in ("sm_75", "sm_90a", "sm_120f")} == {"cuda"}
    assert {backend_of(arch) for arch in ("gfx90a", MI300, "gfx1201", "gfx10-3-generic")} == {"hip"}


@pytest.mark.parametrize("arch", ["", "sm90", "sm_9", "compute_90", "gfx942:xnack", "gfx", "h100"])
def test_other_names_have_no_back_end(arch):
    with pytest.raises(ArgumentError, match="such as 'sm_90a'"):
        backend_of(arch)


@pytest.mark.parametrize(
    ("ptx", "suited", "unsuited"),
    [
        ("compute_80", ["sm_80", "sm_86", "sm_90a", "sm_120"], ["sm_75", "gfx942"]),
        ("compute_90a", ["sm_90", "sm_90a"], ["sm_89", "sm_100"]),
        ("compute_100f", ["sm_100", "sm_103"], ["sm_120"]),
        ("sm_80", [], ["sm_80"]),
    ],
)
def test_the_devices_that_ptx_suits(ptx, suited, unsuited):
    assert [arch for arch in suited + unsuited if assembles_for(ptx, arch)] == suited

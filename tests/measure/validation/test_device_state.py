"""Finding the variables that the host cannot read, in what real compilers write."""

import pytest
import toolchains

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit
from kernelrig.measure.validation.device_state import has_unreadable_variable

pytestmark = pytest.mark.parametrize("arch", ["sm_90", "gfx942"])


def binary_of(declarations, statements, arch):
    toolchains.require(arch)
    text = f'{declarations}\nextern "C" __global__ void k(int* y) {{ {statements} }}'
    taken = snapshot.take(kr.Source(text=text))
    return cache.build(Unit(taken, {}, ("k",), targets.backend_of(arch), arch))


@pytest.mark.parametrize(
    ("declarations", "statements"),
    [
        ("", "static int calls; *y = ++calls;"),
        ("__device__ inline int count() { static int n = 1; return ++n; }", "*y = count();"),
        ("template <class T> __device__ T calls;", "*y = ++calls<int>;"),
    ],
)
def test_a_variable_without_a_plain_name(declarations, statements, arch):
    assert has_unreadable_variable(binary_of(declarations, statements, arch))


@pytest.mark.parametrize(
    "declaration", ["static __device__ int calls;", "namespace { __device__ int calls; }"]
)
def test_a_variable_with_internal_linkage_is_either_listed_or_unreadable(declaration, arch):
    binary = binary_of(declaration, "*y = ++calls;", arch)
    assert has_unreadable_variable(binary) != (
        [each.name for each in binary.variables] == ["calls"]
    )


def test_a_class_templates_member_counts_only_if_it_can_change(arch):
    constant = "template <int N> struct S { static constexpr int n = N; };"
    assert not has_unreadable_variable(binary_of(constant, "*y = S<3>::n;", arch))
    if arch.startswith("gfx"):
        member = "template <int N> struct S { static inline __device__ int n; };"
        assert has_unreadable_variable(binary_of(member, "*y = ++S<3>::n;", arch))


def test_constants_shared_memory_and_readable_variables_do_not_count(arch):
    declarations = "constexpr int N = 4; __constant__ int table[N]; __device__ int calls;"
    statements = """
        static __shared__ int tile[N];
        tile[threadIdx.x] = table[*y] + ++calls;
        __syncthreads();
        printf("%d", tile[*y]);"""
    assert not has_unreadable_variable(binary_of(declarations, statements, arch))

"""Tunables and statics as template arguments."""

import pytest
import toolchains

import kernelrig as kr
from kernelrig.compilers import templates

TEMPLATES = """
template <class T> struct Sum { T value; };
template <typename T, unsigned BLOCK, bool EVEN = false>
__global__ void k(T* y) { y[BLOCK] = Sum<T>{EVEN}.value; }
"""
LAUNCHER = "template <class T, int BLOCK> void run(T* y) { k<T, BLOCK><<<1, BLOCK>>>(y); }"


def compiled(plan, text=TEMPLATES, arch="sm_80", compiler=None, types=("float32",), **tunables):
    """The kernels of each configuration."""
    toolchains.require(arch)
    source = kr.Source(text=text, compiler=compiler)
    op = kr.Op("fill", source, args={"y": kr.Out("T", 512)}, static={"T": list(types)})
    op.plan(**tunables)(plan)
    entries = kr.tune.compile_only(op, arch)
    for each in entries:
        assert each.status == "ok", each.detail
    return [kernel.name for each in entries for kernel in each.kernels]


def launching(name):
    return lambda p, y: p.launch(name, y, grid=1, block=1)


@pytest.mark.filterwarnings("error:nothing uses")
@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
def test_a_plan_names_them_as_the_source_does(arch):
    plan, types = launching("k<T, BLOCK, EVEN>"), ["float32", "uint8"]
    assert compiled(plan, arch=arch, types=types, BLOCK=[32], EVEN=[True]) == [
        "k<float, 32, true>",
        "k<unsigned char, 32, true>",
    ]


@pytest.mark.filterwarnings("error:nothing uses")
def test_the_source_need_not_know_the_name():
    assert compiled(launching("k<T, 2 * WIDTH>"), WIDTH=[8]) == ["k<float, 2 * 8>"]


def test_a_type_may_be_formatted_into_the_name():
    def plan(p, y, T):
        p.launch(f"k<{T}, 1>", y, grid=1, block=1)

    assert compiled(plan) == ["k<float, 1>"]


def test_one_that_is_a_macro_stays_in_the_name():
    text = TEMPLATES + "__device__ int table[WIDTH];"
    assert compiled(launching("k<T, WIDTH>"), text, WIDTH=[8]) == ["k<float, WIDTH>"]


def test_the_advice_for_another_declaration_works():
    text = TEMPLATES + "__device__ int twice(int T) { return 2 * T; }"
    with pytest.raises(AssertionError, match=r'p.kernel\("k<T, 1>", defines=\{\}\)'):
        compiled(launching("k<T, 1>"), text)

    def plan(p, y):
        p.launch(p.kernel("k<T, 1>", defines={}), y, grid=1, block=1)

    assert compiled(plan, text) == ["k<float, 1>"]


def test_one_that_reaches_no_template_is_unused():
    with pytest.warns(RuntimeWarning, match="nothing uses the tunable BLOCK"):
        compiled(launching("k<T, 1>"), BLOCK=[32])


def test_a_launcher_takes_them():
    toolchains.require_compiler("nvcc")
    text = TEMPLATES + LAUNCHER
    compiled(lambda p, y: p.call("run<T, BLOCK>", y), text, compiler="nvcc", BLOCK=[32])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("template <class T> T f(T x);", True),
        (
            "template <int N, typename T = pair<int, int>> struct S { T a; void f() { T b; } };",
            True,
        ),
        ("template <class... T> void f(S s = {}) { g<T...>('}'); }", True),
        ('template <int T> void f() {\n#pragma unroll T\n}\nauto s = "T";', True),
        ("template <class T> T f(T x); T g();", False),
        ("template <class T> void f() {} T g();", False),
        ("template <int T> void f() {\n#if T > 1\n#endif\n}", False),
        ("template <class U = T> void f(T x) {}", False),
        ("template <T value> void f() {}", False),
        ("template <class TT> void f(T x) {}", False),
        ("T f();", False),
    ],
)
def test_what_is_only_a_parameter(code, expected):
    assert templates.is_only_a_parameter(code, "T") == expected


def test_members_and_qualified_names_are_left_alone():
    name = "T::k<T, ns::T, T::type, x.T, TT, 1U>"
    values = {"T": "int", "U": "2"}
    assert templates.with_arguments(name, values) == "T::k<int, ns::T, T::type, x.T, TT, 1U>"

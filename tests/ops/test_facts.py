import itertools

import hypothesis.strategies as st
import pytest
from hypothesis import given, settings

import kernelrig as kr
from kernelrig.ops.arguments import interface_of
from kernelrig.ops.facts import Facts
from kernelrig.ops.views import PlanArray
from kernelrig.plan.model import View
from kernelrig.plan.terms import OPERATORS, Node, evaluate

ARGS = {"x": kr.Out("float16", "m", "n"), "s": kr.Scalar("int8"), "f": kr.Scalar("float32")}
INTERFACE = interface_of("op", ARGS, {})
m, n, s = kr.symbols("m n s")
f = kr.Expr("f", is_float=True)


def facts(*guards):
    return Facts(INTERFACE, [guard._term for guard in guards])


@pytest.mark.parametrize(
    ("guards", "size", "divisor"),
    [
        ([], n, 1),
        ([n % 16 == 0], m * n, 16),
        ([(n % 4 == 0) & (m % 6 == 0)], m * n + 8, 8),
        ([n * 2 % 16 == 0], n, 8),
        ([n % 64 == 0], n // 4, 16),
        ([n == 48], n, 48),
        ([(n % 16 == 0) | (m == 1)], n, 1),
        ([n % 16 != 0], n, 1),
    ],
)
def test_divisors(guards, size, divisor):
    assert facts(*guards).divisor(size._term) == divisor


def test_guards_decide_conditions():
    known = facts(n % 64 == 0, m % 8 != 0, m <= 100)
    conditions = n % 32 == 0, n % 128 == 0, m % 8 == 0, kr.cdiv(m, 10) > 10
    assert [known.value(each._term) for each in conditions] == [1, None, 0, 0]


def test_a_float_is_not_taken_for_an_integer():
    assert facts(f > 0, f < 2).value("f") is None
    assert facts(n < f).bounds("n")[1] == 2**63 - 1


def test_an_offset_lowers_the_alignment():
    x = PlanArray(View("argument", "x", "float16", 0, ("m", "n"), ("n", 1)))
    assert facts().alignment(x._view) == 1
    assert facts(x.aligned(16)).alignment(x[1]._view) == 2
    assert facts(x.aligned(16), n % 4 == 0).alignment(x[1]._view) == 8
    assert facts(x[1].aligned(16)).alignment(x[1]._view) == 16


terms = st.recursive(
    st.sampled_from(["m", "n", "s", -4, -1, 0, 1, 2, 3, 4, 8]),
    lambda inner: st.builds(Node, st.sampled_from(sorted(OPERATORS)), inner, inner),
    max_leaves=4,
)
multiples = st.builds(lambda term, by: Node("==", Node("%", term, by), 0), terms, terms)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(terms | multiples, max_size=3), terms)
def test_every_fact_holds_wherever_the_guards_do(guards, term):
    known = Facts(INTERFACE, guards)
    asked = [(each, known.bounds(each), known.divisor(each)) for each in (term, "m", "n", "s")]
    for values in itertools.product([0, 1, 2, 3, 8], [0, 1, 4, 6], [-8, -3, 0, 2]):
        env = dict(zip("mns", values, strict=True))
        try:
            if not all(evaluate(guard, env) for guard in guards):
                continue
            evaluate(term, env)
        except kr.ArgumentError:
            continue
        for each, (low, high), divisor in asked:
            value = evaluate(each, env)
            assert low <= value <= high
            assert value % divisor == 0 if divisor else value == 0

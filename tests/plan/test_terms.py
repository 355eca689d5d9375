import math
import operator

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelrig as kr
from kernelrig.plan.symbolic import term_of
from kernelrig.plan.terms import Term, evaluate, show

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
TREES = st.recursive(
    st.sampled_from(["m", "n"]) | st.integers(1, 9),
    lambda trees: st.tuples(st.sampled_from([*OPERATORS, kr.cdiv, kr.minimum]), trees, trees),
    max_leaves=8,
)


def compute(tree, names):
    if isinstance(tree, tuple):
        return tree[0](compute(tree[1], names), compute(tree[2], names))
    return names.get(tree, tree)


@settings(derandomize=True, deadline=None)
@given(TREES, st.integers(1, 99), st.integers(1, 99))
def test_a_stored_term_computes_what_python_does(tree, m, n):
    try:
        expected = compute(tree, {"m": m, "n": n})
    except ZeroDivisionError:
        return
    symbolic = compute(tree, dict(zip("mn", kr.symbols("m n"), strict=True)))
    term = msgspec.json.decode(msgspec.json.encode(term_of(symbolic)), type=Term)
    assert evaluate(term, {"m": m, "n": n}) == expected
    assert eval(show(term), {"m": m, "n": n}) == expected


def test_arithmetic_is_range_checked():
    (n,) = kr.symbols("n")
    with pytest.raises(kr.ArgumentError, match="overflows 64 bits"):
        evaluate(term_of(n * n), {"n": 2**32})
    with pytest.raises(kr.ArgumentError, match="undefined"):
        evaluate(term_of(8 // n), {"n": 0})


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda n: 1 if n > 4 else 2, r"branch on `n > 4`.*p\.require"),
        (lambda n: min(n, 4), "kr.minimum"),
        (range, "cannot loop"),
        (lambda n: term_of(n / 2), "got the float `n / 2`: divide with // or kr.cdiv"),
        (lambda n: n // 0.5, "// takes integers"),
        (math.sqrt, r"n \*\* 0\.5"),
        (lambda n: n**10**9, "may nest"),
        (lambda n: sum([n] * 1000), "may nest"),
    ],
)
def test_what_cannot_be_data_is_refused(misuse, message):
    with pytest.raises(kr.ArgumentError, match=message):
        misuse(*kr.symbols("n"))


def test_a_tilde_negates_a_condition_and_complements_a_mask():
    n, step = kr.symbols("n step")
    values = {"n": 100, "step": 32}
    assert evaluate(term_of((n + step - 1) & ~(step - 1)), values) == 128
    assert evaluate(term_of(~((n > 5) & (step > 5))), values) == 0
    assert evaluate(term_of(~(n < 5)), values) == 1


def test_a_power_is_an_integer_only_where_it_must_be():
    (n,) = kr.symbols("n")
    assert [evaluate(term_of(n**k), {"n": 3}) for k in (0, 1, 3)] == [1, 3, 27]
    assert [evaluate(x._term, {"n": 4}) for x in (n**-1, n**0.5, 2**n)] == [0.25, 2.0, 16.0]
    assert str((-2.0) ** n + 1) == "((-2.0) ** n) + 1"

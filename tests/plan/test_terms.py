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
        (lambda n: n / 2, "integer arithmetic"),
        (lambda n: n * 0.5, "integer arithmetic"),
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

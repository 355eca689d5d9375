import math

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.ship.pruning import _greedy

VARIANTS = "abcdef"
LOSSES = st.dictionaries(st.sampled_from(VARIANTS), st.sampled_from([0, 0.125, 0.25, 1]))


def by_definition(losses, weights, pool, max_variants, max_loss):
    def least(chosen):
        return [min([math.inf, *(row.get(each, math.inf) for each in chosen)]) for row in losses]

    def cost(each):
        pairs = zip(least([*chosen, each]), weights, strict=True)
        served = [(lost, weight) for lost, weight in pairs if lost < math.inf]
        over = sum(lost > max_loss for lost, _ in served) if max_loss else 0
        return -len(served), over, sum(lost * weight for lost, weight in served)

    chosen = []
    while len(chosen) != max_variants and max(least(chosen)) > max_loss:
        if not (useful := [each for each in pool if least([*chosen, each]) != least(chosen)]):
            break
        chosen.append(min(useful, key=cost))
    return chosen, max(least(chosen))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(LOSSES, st.integers(1, 4)), min_size=1, max_size=8),
    st.lists(st.sampled_from(VARIANTS), unique=True),
    st.sampled_from([None, 1, 2]),
    st.sampled_from([0, 0.125, 0.5]),
)
def test_each_step_takes_the_variant_that_helps_most(problems, pool, max_variants, max_loss):
    arguments = *zip(*problems, strict=True), pool, max_variants, max_loss
    assert _greedy(*arguments) == by_definition(*arguments)

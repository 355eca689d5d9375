import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.plan.scratch import Lifetime, shared_layout, unshared_layout

BUFFERS = st.lists(
    st.tuples(st.integers(0, 5000), st.integers(0, 9), st.integers(0, 12), st.integers(0, 4)),
    max_size=14,
)


def lives(*buffers):
    return [Lifetime(str(i), nbytes, 256, *span) for i, (nbytes, *span) in enumerate(buffers)]


@settings(derandomize=True, deadline=None)
@given(BUFFERS)
def test_nothing_live_overlaps_and_all_is_aligned(drawn):
    buffers = [Lifetime(str(i), n, 1 << a, t, t + d) for i, (n, a, t, d) in enumerate(drawn)]
    layout = shared_layout(buffers)
    placed = [(b, layout.offsets[b.name]) for b in buffers if b.nbytes]
    assert all(start % b.align == 0 and start + b.nbytes <= layout.size for b, start in placed)
    for (a, i), (b, j) in itertools.combinations(placed, 2):
        assert not a.overlaps(b) or i + a.nbytes <= j or j + b.nbytes <= i


def test_a_chain_needs_two_buffers():
    chain = lives(*[(1024, step, step + 1) for step in range(8)])
    assert (shared_layout(chain).size, unshared_layout(chain).size) == (2048, 8192)


def test_phases_overlay_under_what_outlives_them():
    assert shared_layout(lives((256, 0, 5), (2048, 0, 1), (1024, 3, 4), (1024, 3, 5))).size == 2304

import itertools
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.errors import ArgumentError
from kernelrig.memory.device import device
from kernelrig.workspace import MAX_DEPTH, array, part, sequence, union


def worked_example():
    shared = union(part("a", 50, align=1), array("b", "float64", 34))
    return sequence(part("flag", 1, align=1), shared)


def test_a_union_inside_a_sequence():
    layout = worked_example()
    assert (layout.size, layout.alignment, layout.required_size) == (280, 8, 280)
    assert layout.offsets == {"flag": 0, "a": 8, "b": 8}


def test_a_sequence_aligns_each_member_and_skips_empty_ones():
    members = [(123, 8), (10, 8), (100, 32), (0, 1), (272, 8)]
    layout = sequence(*(part(str(i), size, align) for i, (size, align) in enumerate(members)))
    assert list(layout.offsets.values()) == [0, 128, 160, None, 264]
    assert layout.size == 536


def test_a_buffer_one_byte_short_is_refused():
    layout = sequence(part("a", 100, align=4), part("b", 100, align=4))
    assert layout.size == 200
    with pytest.raises(ArgumentError, match="needs 200 bytes, got a buffer of 199"):
        layout.carve(layout.allocate()[:199])


def test_an_empty_member_adds_no_padding_but_raises_the_alignment():
    layout = sequence(part("a", 3, align=1), part("none", 0, align=64), part("b", 2, align=1))
    assert (layout.size, layout.alignment) == (5, 64)
    assert layout.offsets == {"a": 0, "none": None, "b": 3}
    assert layout.carve(layout.allocate())["none"] is None


@pytest.mark.parametrize("layout", [sequence(), union(), part("a", 0), part("a", 1)])
def test_at_least_four_bytes_are_required(layout):
    assert layout.required_size == layout.allocate().nbytes == 4


def test_default_alignments():
    assert part("a", 1).alignment == 256
    types = ["int8", "bfloat16", "float32", "complex64", "4float32", "3float32"]
    assert [array("a", dtype, 1).alignment for dtype in types] == [1, 2, 4, 8, 16, 4]
    assert array("a", "float64", 1, align=128).alignment == 128
    assert array("a", "float64", 1, align=2).alignment == 8


def test_sizes_past_4_gib_from_numpy_integers():
    layout = sequence(array("a", "float32", (np.int32(1 << 20), np.int32(1 << 20))), part("b", 1))
    assert layout.offsets["b"] == 1 << 42


def test_views_share_the_buffer():
    layout = worked_example()
    buffer = layout.allocate()
    views = layout.carve(buffer)
    views["b"][:] = 1.5
    assert (views["b"].dtype, views["b"].shape, views["a"].shape) == (np.float64, (34,), (50,))
    assert buffer[8:].tobytes() == np.full(34, 1.5).tobytes()
    assert np.shares_memory(views["a"], views["b"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(64),
        lambda: mmap.mmap(-1, 64),
        lambda: np.zeros((4, 8), "bfloat16"),
        lambda: np.zeros((4, 4), "float32", order="F"),
    ],
)
def test_any_contiguous_host_buffer_can_be_carved(make):
    layout = array("a", "int16", (2, 16))
    buffer = make()
    layout.carve(buffer)["a"][:] = 7
    assert layout.carve(buffer)["a"].tolist() == [[7] * 16] * 2


def test_unfit_buffers_are_refused():
    layout = part("a", 8, align=16)
    roomy = part("roomy", 64).allocate()
    with pytest.raises(ArgumentError, match="aligned to 16 bytes, got one aligned to 8"):
        layout.carve(roomy[8:])
    for buffer in (roomy[::2], np.empty(64, object)):
        with pytest.raises(ArgumentError, match="contiguous"):
            layout.carve(buffer)
    with pytest.raises(ArgumentError, match=r"dev\.array\(tensor\)"):
        layout.carve([0] * 64)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sequence(part("a", 1), union(part("a", 0))), "two workspace pieces are named 'a'"),
        (lambda: part("a", 1, align=24), "power of two"),
        (lambda: part("a", 1, align=0), "power of two"),
        (lambda: part("a", 1, align=-4), "power of two"),
        (lambda: part("a", -1), "0 or more"),
        (lambda: part("a", 1.5), "integers"),
        (lambda: part(1, 1), "must be a string"),
        (lambda: array("a", "float33", 1), "NumPy type"),
        (lambda: array("a", object, 1), "plain data"),
        (lambda: union([part("a", 1)]), "must come from"),
    ],
)
def test_bad_layouts_are_refused(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_nesting_is_limited_and_width_is_not():
    layout = part("a", 1)
    for _ in range(MAX_DEPTH):
        layout = sequence(layout)
    with pytest.raises(ArgumentError, match=f"at most {MAX_DEPTH} deep"):
        union(layout)
    assert sequence(*(part(str(i), 1, align=1) for i in range(20_000))).size == 20_000


leaves = st.tuples(st.integers(0, 300) | st.just(0), st.sampled_from([1, 2, 8, 32, 256]))
trees = st.recursive(
    leaves, lambda inner: st.tuples(st.sampled_from([sequence, union]), st.lists(inner, max_size=4))
)


@settings(derandomize=True, deadline=None)
@given(trees)
def test_all_is_aligned_and_only_unions_overlap(tree):
    pieces = {}
    live_together = []

    def build(node):
        head, rest = node
        if isinstance(head, int):
            name = str(len(pieces))
            pieces[name] = node
            return part(name, head, rest)
        members = [build(child) for child in rest]
        if head is sequence:
            for earlier, later in itertools.combinations(members, 2):
                live_together.extend(itertools.product(earlier.offsets, later.offsets))
        return head(*members)

    layout = build(tree)
    views, offsets = layout.carve(layout.allocate()), layout.offsets
    ends = {name: offsets[name] + size for name, (size, _) in pieces.items() if size}
    assert layout.size == max(ends.values(), default=0)
    for name, (size, align) in pieces.items():
        if size:
            assert (views[name].nbytes, views[name].ctypes.data % align) == (size, 0)
        else:
            assert views[name] is offsets[name] is None
    for earlier, later in live_together:
        if earlier in ends and later in ends:
            assert ends[earlier] <= offsets[later]


def test_carving_device_memory():
    dev = device()
    layout = sequence(part("flag", 1), array("b", "float64", (2, 3), align=256))
    buffer = layout.allocate(dev)
    values = np.arange(6.0).reshape(2, 3)
    layout.carve(buffer)["b"].copy_from(values)
    assert buffer.numpy()[256:].tobytes() == values.tobytes()
    with pytest.raises(ArgumentError, match="aligned to 256 bytes, got one aligned to 128"):
        part("a", 8).carve(buffer[128:])
    with pytest.raises(ArgumentError, match="at most 4096"):
        part("a", 8, align=8192).carve(buffer)

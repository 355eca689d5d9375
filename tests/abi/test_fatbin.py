"""Fat binaries: those that nvcc writes, generated ones, and damaged copies."""

import random
import struct

import lz4.block
import nvcc_outputs
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.abi import fatbin
from kernelrig.abi.objects import read_objects
from kernelrig.errors import FormatError

MODES = ["none", "speed", "size"]
PACKERS = {
    0: bytes,
    0x2000: lambda data: lz4.block.compress(data, store_size=False),
    0x8000: zstandard.compress,
}


def entry(contents, flag=0, kind=2, options=b"", claimed_nbytes=None):
    packed = PACKERS[flag](contents)
    stored = packed + bytes(-len(packed) % 8 if flag else 0)
    sizes = (len(packed), flag, claimed_nbytes or len(contents)) if flag else (0, 0, 0)
    return (
        struct.pack("<H2xIQI20xQ8xQ", kind, 64 + len(options), len(stored), *sizes)
        + options
        + stored
    )


def container(*entries):
    return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, sum(map(len, entries))) + b"".join(entries)


@pytest.mark.parametrize("mode", MODES)
def test_what_nvcc_writes(mode):
    objects = {found.arch: found for found in read_objects(nvcc_outputs.fatbin(mode))}
    assert objects.keys() == {"compute_80", "sm_80", "sm_90a"}
    assert all({k.name for k in found.kernels} == {"mixed", "twice"} for found in objects.values())
    assert (len(nvcc_outputs.fatbin(mode)) < len(objects["sm_80"].code) * 2) == (mode != "none")


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.binary(min_size=1), st.sampled_from(list(PACKERS)), st.integers(1, 8), st.binary()
        )
    )
)
def test_every_cubin_and_ptx_entry_comes_back(entries):
    unpacked = fatbin.entries(container(*(entry(*each) for each in entries)) + bytes(5))
    assert [data for _, data in unpacked] == [data for data, _, kind, _ in entries if kind <= 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (container(entry(b"code", kind=8)), "without LTO"),
        (container(entry(b"code")), "entry '1': expected a cubin"),
        (container(entry(b"code")) * 2, "more data follows"),
        (container(*[entry(b"", kind=8)] * 1025), "limit of 1024"),
        (container(entry(b"code", 0x8000, claimed_nbytes=1 << 40)), "the limit is"),
        (container(*[entry(bytes(1 << 20), 0x2000)] * 257), "the limit is"),
        (container(entry(bytes(99), 0x8000, claimed_nbytes=9)), "size does not match"),
        (container(entry(bytes(99), 0x2000, claimed_nbytes=9)), "data is damaged"),
        (container(bytes(64)), "entry 1 are damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(data, message):
    with pytest.raises(FormatError, match=message):
        read_objects(data)


@pytest.mark.parametrize("mode", MODES)
def test_damaged_copies_are_read_or_refused(mode):
    data, rng, refused = nvcc_outputs.fatbin(mode), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(data)
        at = rng.choice([rng.randrange(4, 96), rng.randrange(len(data) - 8)])
        word = rng.choice([bytes(4), b"\xff" * 8, rng.randbytes(1)])
        damaged[at : at + len(word)] = word
        try:
            assert read_objects(bytes(damaged))
        except FormatError:
            refused += 1
    assert refused > 20
    for nbytes in range(4, len(data), len(data) // 50):
        with pytest.raises(FormatError, match="cut short"):
            read_objects(data[:nbytes])

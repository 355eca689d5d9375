import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelrig import embedded
from kernelrig.errors import ArgumentError


@pytest.fixture
def kind():
    """A kind of the test's own, since the registry lasts as long as the process."""
    return uuid.uuid4().hex


def test_blobs_come_back_in_order_of_registration(kind):
    for blob in (b"b", b"a", b"b"):
        embedded.register(kind, blob, key="gemm")
    embedded.register(kind, b"default")
    assert embedded.get(kind, "gemm") == (b"b", b"a", b"b")
    assert embedded.get(kind) == embedded.get(kind, "") == (b"default",)
    assert embedded.keys(kind) == ("gemm", "")


def test_each_kind_has_its_own_keys(kind):
    embedded.register(kind, b"x", key="gemm")
    assert embedded.get(kind + "2", "gemm") == embedded.get(kind, "sort") == ()
    assert embedded.keys(kind + "2") == ()
    assert embedded.keys(kind) == ("gemm",)


def test_a_mutable_buffer_is_copied(kind):
    data = bytearray(b"abc")
    embedded.register(kind, data)
    data[0] = 0
    assert embedded.get(kind) == (b"abc",)


@pytest.mark.parametrize(("data", "key"), [("text", ""), (5, ""), (b"", None)])
def test_other_types_are_refused(kind, data, key):
    with pytest.raises(ArgumentError, match="must be"):
        embedded.register(kind, data, key)
    assert embedded.keys(kind) == ()


def test_threads_lose_nothing(kind):
    blobs = [b"%04d" % number for number in range(2000)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda blob: embedded.register(kind, blob), blobs))
    assert sorted(embedded.get(kind)) == blobs


def test_registration_is_logged_at_debug_level(kind, caplog):
    with caplog.at_level(logging.DEBUG, "kernelrig.embedded"):
        embedded.register(kind, b"abc", key="gemm")
    [record] = caplog.records
    assert record.levelno == logging.DEBUG
    assert record.message == f"registered 3 bytes of kind {kind!r} under key 'gemm'"

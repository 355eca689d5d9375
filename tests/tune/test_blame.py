import pytest

from kernelrig.errors import OpError
from kernelrig.tune.blame import Blame


def test_a_fault_that_some_configurations_get_past_is_theirs():
    blame = Blame()
    blame.failed("tiled", "tracing", OpError("first"))
    blame.passed("tiled", "tracing")
    for _ in range(100):
        blame.failed("tiled", "tracing", OpError("later"))
    blame.failed("naive", "tracing", OpError("another plan's"))
    with pytest.raises(OpError, match="another plan's"):
        blame.conclude()


def test_a_large_space_is_not_compiled_to_its_end_for_one_fault():
    def try_all():
        for index in range(100):
            blame.passed("tiled", "tracing")
            blame.failed("tiled", "fitting", OpError(f"fault {index}"))

    blame = Blame()
    with pytest.raises(OpError, match=r"fault 0$"):
        try_all()

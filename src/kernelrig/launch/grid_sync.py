"""Finding the kernels that may sync their grid, and so need a cooperative launch."""

import functools

from kernelrig.abi.signature import Binary, Signature
from kernelrig.backends.traits import TRAITS


def is_possible(binary: Binary, kernel: Signature) -> bool:
    return TRAITS[binary.backend].has_readable_binaries and kernel.symbol in _symbols(binary.code)


def warning(kernel: Signature) -> str:
    """It is no error, as the kernel may never reach the sync."""
    return (
        f"{kernel.name} may sync its grid, which can crash unless it is launched with "
        "cooperative=True"
    )


@functools.lru_cache(maxsize=4)
def _symbols(code: bytes) -> frozenset[str]:
    from kernelrig.abi.objects import read_objects  # slow to import

    return frozenset(each.name for each in read_objects(code)[0].kernels if each.may_sync_grid)

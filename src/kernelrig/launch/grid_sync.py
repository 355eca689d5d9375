"""Finding the kernels that may sync their grid, and so need a cooperative launch."""

from kernelrig.abi import grid_barrier
from kernelrig.abi.signature import Binary, Signature
from kernelrig.backends.traits import TRAITS


def is_possible(binary: Binary, kernel: Signature) -> bool:
    if not (
        TRAITS[binary.backend].has_readable_binaries
        and grid_barrier.may_be_in(binary.code, binary.arch)
    ):
        return False
    from kernelrig.abi.objects import read_objects  # slow to import

    found = read_objects(binary.code)[0].kernels
    return any(each.may_sync_grid for each in found if each.name == kernel.symbol)


def warning(kernel: Signature) -> str:
    """It is no error, as the kernel may never reach the sync."""
    return (
        f"{kernel.name} may sync its grid, which can crash unless it is launched with "
        "cooperative=True"
    )

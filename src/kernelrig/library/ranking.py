"""Which of an op's rows can run on a device, and which of two equally near ones it takes."""

from kernelrig.abi import targets
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.library.bundle import Entry


def architecture_ranks(entry: Entry) -> list[int]:
    """For each variant, a number below their count: the highest fits a device most closely."""
    keys = [targets.specificity(variant.arch) for variant in entry.variants]
    return [*map(sorted(set(keys)).index, keys)]


def row_ranks(entry: Entry, info: DeviceInfo) -> list[int]:
    """Rows tuned on this very model rank first, then those for the closest architecture.

    A row that cannot run there has -1.
    """
    runs = [
        v.backend == info.backend and targets.runs_on(v.arch, info.arch) for v in entry.variants
    ]
    ranks, same_model = architecture_ranks(entry), len(entry.variants)
    return [
        (row.device == info.name) * same_model + ranks[row.variant] if runs[row.variant] else -1
        for row in entry.rows
    ]

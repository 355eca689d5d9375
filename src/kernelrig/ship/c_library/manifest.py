"""A bundle's ops as the `kr_entry` table of `library.h`."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.signature import Binary
from kernelrig.backends.gpu import required_blocks
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError
from kernelrig.library import explanations, ranking
from kernelrig.library.bundle import Bundle, Entry, Row, Variant
from kernelrig.library.lowering import lower_entry
from kernelrig.plan import model, operands
from kernelrig.plan.lowering.binding import Binding, nameable
from kernelrig.plan.lowering.encoding import Item, encode
from kernelrig.plan.lowering.plans import lower_plan
from kernelrig.plan.lowering.scope import static_code

_PROCESSORS = (
    *(f"sm_{number}" for number in range(50, 200)),
    *(f"gfx{a}{b}{c:x}" for a, b, c in itertools.product(range(9, 14), range(10), range(16))),
)


@dataclass(frozen=True)
class Manifest:
    entries: tuple[Entry, ...]
    register_counts: tuple[int, ...]  # for each entry
    table: bytes
    binaries: tuple[bytes, ...]


def manifest_of(contents: Bundle) -> Manifest:
    """Of the variants for CUDA and HIP."""
    if contents.has_host_code:
        raise ArgumentError(
            "a C library holds only device code, and a plan here uses p.call: ship a .krig, .py or "
            ".whl, or compile that launcher into your program"
        )
    entries = tuple(map(_for_gpus, contents.ops))
    places = sorted(
        {p for entry in entries for variant in entry.variants for p in variant.binaries}
    )
    tables, register_counts = zip(*(_entry(e, contents, places) for e in entries), strict=True)
    binaries = tuple(contents.binaries[place].code for place in places)
    return Manifest(entries, register_counts, encode(list(tables)), binaries)


def _for_gpus(entry: Entry) -> Entry:
    kept = [i for i, variant in enumerate(entry.variants) if TRAITS[variant.backend].dlpack_types]
    if not kept:
        raise ArgumentError(
            f"a C library runs on CUDA and HIP, and {entry.interface.name} was tuned only on "
            f"{entry.variants[0].backend}: ship a .krig, .py or .whl, or a .c without --dispatch"
        )
    rows = [replace(r, variant=kept.index(r.variant)) for r in entry.rows if r.variant in kept]
    return replace(entry, variants=tuple(entry.variants[i] for i in kept), rows=tuple(rows))


def _entry(entry: Entry, contents: Bundle, places: list[int]) -> tuple[Item, int]:
    interface, binding = entry.interface, Binding(entry.interface)
    lowered = lower_entry(binding, entry)
    register_count, builds = lowered.register_count, list[Item]()
    for variant, rank in zip(entry.variants, ranking.architecture_ranks(entry), strict=True):
        binaries = [contents.binaries[place] for place in variant.binaries]
        for step in variant.plan.steps:
            operands.check_step(step, binaries)
        plan = lower_plan(binding, variant.plan, binaries)
        register_count = max(register_count, plan.register_count)
        own_places: list[Item] = [*map(places.index, variant.binaries)]
        blocks = [_required_block(step, binaries) for step in variant.plan.steps]
        builds.append((*_target(variant, rank), own_places, plan.table, blocks))
    names = (*nameable(interface), *interface.optional, *interface.stride_symbols)
    table: Item = (
        *(interface.name, lowered.table, builds, [_origin(entry, row) for row in entry.rows]),
        [_symbol(binding, name) for name in names],
        *(explanations.architectures(entry), explanations.tuned_statics(entry, entry.rows)),
    )
    return table, register_count


def _required_block(step: model.Step, binaries: Sequence[Binary]) -> Item:
    """Zeros stand for any."""
    if not isinstance(step, model.LaunchStep):
        return 0, 0, 0
    symbol = operands.signature_of(step, binaries).symbol
    return required_blocks(binaries[step.binary].code).get(symbol, (0, 0, 0))


def _target(variant: Variant, rank: int) -> tuple[Item, ...]:
    """The fields of a `kr_build` that say where it runs."""
    processor, *features = variant.arch.split(":")
    device_type = TRAITS[variant.backend].dlpack_types[0]
    return device_type, rank, _running(processor), [f":{feature}" for feature in features]


@functools.cache
def _running(processor: str) -> list[Item]:
    known = dict.fromkeys((*_PROCESSORS, processor))
    return [each for each in known if targets.runs_on(processor, each)]


def _origin(entry: Entry, row: Row) -> Item:
    texts = (
        "; ".join(filter(None, [explanations.why(entry, row, match), explanations.loss(row)]))
        for match in get_args(explanations.Match)
    )
    return row.device, [int(row.values[name]) for name in entry.interface.sizes], *texts


def _symbol(binding: Binding, name: str) -> Item:
    interface, scope = binding.interface, binding.scope
    choices = interface.statics.get(name) or ()
    spellings: list[Item] = [(str(c), static_code(interface, name, c)) for c in choices]
    return name, scope.code.register(scope.values[name]), spellings

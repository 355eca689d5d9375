"""The C selector, against the rule of docs/shipping.md written out plainly."""

import math
import random

import made_up
import pytest

import kernelrig as kr
from kernelrig.library import bundle, explanations
from kernelrig.plan import call_arguments
from kernelrig.plan.coverage import differences, in_place_name
from kernelrig.plan.executable import failed_guard
from kernelrig.plan.overlap import overlaps
from kernelrig.plan.terms import same_value


def covers(interface, row, env):
    found, coverage = set(differences(interface, row.values, env)), row.coverage
    if coverage is None:
        return not found
    return not (
        found & coverage.failed.keys()
        or (coverage.not_in_place or {}).keys() & env.keys()
        or any(not same_value(env[name], row.values[name]) for name in coverage.pinned)
        or any(abs(env[name]) > 2 * abs(row.values[name]) for name in coverage.capped)
        or any(
            env[name] > 0 if row.values[name] < 0 else env[name] < 0
            for name in coverage.one_signed or ()
        )
    )


def remoteness(entry, row, env, device):
    def apart(size):
        first, last = row.bounds(size)
        return math.log2((min(max(env[size], first), last) or 0.5) / (env[size] or 0.5))

    distance = sum(apart(size) ** 2 for size in entry.interface.sizes)
    others = (*entry.interface.stride_symbols, *entry.keyed)
    unlike = sum(not same_value(row.values[name], env[name]) for name in others)
    is_last_resort = bool(row.outdated and (distance or unlike))
    is_foreign = row.device != device.info.name
    return is_last_resort, row.fallback, distance, unlike, bool(row.outdated), is_foreign


def expected_row(op, arguments):
    entry, interface, env = op._entry, op._interface, arguments.environment()
    shared = overlaps(interface, arguments.arrays)
    env |= {in_place_name(each.written, each.other): 1 for each in shared if each.in_place}
    rows = [r for r in entry.rows if interface.statics_in(r.values) == interface.statics_in(env)]
    for row in sorted(rows, key=lambda row: remoteness(entry, row, env, arguments.device)):
        executable = op._executable(arguments.device, row.variant)
        if not failed_guard(executable.plan, env) and covers(interface, row, env):
            try:
                executable.packed(env)
            except kr.ArgumentError:
                continue
            return row
    return None


@pytest.mark.parametrize("row_count", [3, 12, 20, 80])
def test_it_takes_the_first_row_that_the_rule_allows(best, row_count, request):
    generator, memory = random.Random(request.node.name), best.empty(4 << 20, "uint8")
    op = kr.load(bundle.encode(made_up.bundle(generator, best, row_count))).pick
    outcomes, calls = set(), [made_up.call(generator, memory) for _ in range(150)]
    for args, named in calls + calls[:40]:  # which are no longer recent, but have left a hint
        arguments = call_arguments.read(op._interface, args, {"MODE": named["MODE"]}, named["out"])
        row = expected_row(op, arguments)
        outcomes.add(row is None)
        for said in (op.explain(*args, **named) for _ in range(2)):  # the second is remembered
            if row is None:
                assert said.startswith(("pick has no variant", "pick was not tuned"))
            else:
                match = explanations.match_of(op._entry, row, arguments.values())
                assert said.startswith(explanations.why(op._entry, row, match))
    assert outcomes == {False, True}

"""Reading the problem records of format 1, whose JSON has null for each infinity and NaN."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kernelrig.abi.signature import digest_of

_NOT_FINITE = (math.inf, -math.inf, math.nan)
_TIMEOUT = re.compile(r", it did not finish in \S+ s$")
_MAX_NULLS = 10  # in one problem's values; each triples the search


def migrate(records: Sequence[tuple[str, Any]]) -> None:
    """Bring parsed records up to date, in place. Each comes with its key."""
    defaults: dict[tuple[str, str], Any] = {}
    for key, record in records:
        values = record["values"] = _values(key, record)
        record["shape"] = {name: values[name] for name in record["shape"]}
        op = record["interface"]["name"]
        # A shape leaves out the scalars that have their default.
        defaults |= {(op, name): values[name] for name in values.keys() - record["shape"].keys()}
    for _, record in records:
        interface = record["interface"]
        for spec in interface["args"]:
            default = defaults.get((interface["name"], spec["name"]), 0)
            if spec["type"] == "scalar" and spec["default"] is None and not math.isfinite(default):
                spec["default"] = default
        # The sign of an infinite choice is lost. It only labels a plan that is stored whole.
        for name, choices in interface["statics"].items():
            interface["statics"][name] = choices and [_or_infinity(each) for each in choices]
        for candidate in _candidates(record):
            candidate["config"] = {n: _or_infinity(v) for n, v in candidate["config"].items()}
            _mark_timeouts(candidate.get("coverage") or {})


def _values(key: str, record: Any) -> dict[str, Any]:
    """The key is a hash of the true values, so it tells which of the three each null was."""
    values, device = record["values"], record["device"]
    lost = [name for name, value in values.items() if value is None]
    model = [device[fact] for fact in ("backend", "name", "arch", "compute_units", "driver")]
    for numbers in itertools.product(_NOT_FINITE, repeat=min(len(lost), _MAX_NULLS)):
        restored: dict[str, Any] = values | dict(zip(lost, numbers, strict=False))
        if not lost or digest_of(record["interface"]["name"], restored, model) == key:
            return restored
    raise ValueError(f"the value of {lost[0]} is lost")


def _candidates(record: Any) -> Iterator[Any]:
    yield from record["candidates"]
    yield from (suspect["candidate"] for suspect in record.get("suspects", ()))


def _mark_timeouts(coverage: Any) -> None:
    """Format 1 tells a probe that timed out from one that failed only by its message."""
    failed = coverage.get("failed", {})
    if kinds := [kind for kind, text in failed.items() if _TIMEOUT.search(text)]:
        coverage["timed_out"] = kinds


def _or_infinity(value: object) -> object:
    return math.inf if value is None else value

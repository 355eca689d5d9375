"""Results as CSV, and in T4, the open format for autotuning results."""

import csv
import io
from typing import Any

from kernelrig.tune.results import Candidate, ProblemResult, Results, Status

_FORMULA_STARTS = ("=", "+", "-", "@")
_INVALIDITY: dict[Status, str] = {
    "ok": "correct",
    "skipped": "constraints",
    "compile_error": "compile",
    "wrong": "correctness",
    "out_of_bounds": "correctness",
    "crashed": "runtime",
    "timeout": "timeout",
}


def to_csv(results: Results) -> str:
    rows = results.rows()
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]) if rows else [])
    writer.writeheader()
    writer.writerows({column: _inert(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def to_t4(problem: ProblemResult) -> dict[str, Any]:
    """Readers expect one search space, so every configuration has the tunables of every plan."""
    tunables = dict.fromkeys(name for each in problem.candidates for name in each.config)
    several = len({each.plan for each in problem.candidates}) > 1
    return {
        "schema_version": "1.0.0",
        "metadata": {
            "timeunit": "milliseconds",
            "op": problem.op,
            "shape": problem.shape,
            "label": problem.label,
            "device": problem.device.name,
            "environment": problem.environment,
        },
        "results": [
            {
                "configuration": ({"op.plan": each.plan} if several else {})
                | tunables
                | each.config,
                **_t4_outcome(each),
            }
            for each in problem.candidates
        ],
    }


def _t4_outcome(candidate: Candidate) -> dict[str, Any]:
    times_ms = [] if candidate.time_us is None else [candidate.time_us / 1000]
    # As in Kernel Tuner's own files, a failure has the name of its error in place of a time.
    errors = {"skipped": "InvalidConfig", "compile_error": "CompilationFailedConfig"}
    value = times_ms[0] if times_ms else errors.get(candidate.status, "RuntimeFailedConfig")
    return {
        "times": {"runtimes": times_ms},
        "invalidity": _INVALIDITY[candidate.status],
        "correctness": int(candidate.status == "ok"),
        "objectives": ["time"],
        "measurements": [{"name": "time", "value": value, "unit": "ms"}],
    }

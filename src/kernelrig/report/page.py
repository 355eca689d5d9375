"""The HTML report: one file, with its style, its data and Plotly inside."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from statistics import geometric_mean

from kernelrig import _extras
from kernelrig.measure.resources import worst_of
from kernelrig.plan import scratch
from kernelrig.plan.executable import environment
from kernelrig.plan.model import Plan
from kernelrig.report import charts, range_chart
from kernelrig.report.figures import Figure
from kernelrig.tune.results import Candidate, ProblemResult, Results
from kernelrig.tune.storage.store import Store

_MAX_CAUSES = 200  # of failure; the page says how many more there are


@dataclass(frozen=True)
class _Workspace:
    figure: Figure
    nbytes: int
    unshared_nbytes: int


def render(results: Results, store: Store, title: str) -> str:
    """`store` has the winners' plans."""
    jinja, plotly = (_extras.require(name, "report") for name in ("jinja2", "plotly.offline"))
    templates = jinja.Environment(
        autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"number": _number, "size": _size}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html, style, script = (
        resources.files("kernelrig.report").joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    devices = collections.defaultdict(list)
    for problem in results.problems:
        devices[problem.device.model].append(problem)
    problems = [problem for group in devices.values() for problem in group]
    speedups = [speedup for problem in problems if (speedup := charts.speedup(problem))]
    page: str = templates.from_string(html).render(
        title=title,
        style=style,
        scripts=[plotly.get_plotlyjs(), script],
        devices=list(devices.values()),
        problems=problems,
        statuses=collections.Counter(each.status for p in problems for each in p.candidates),
        mean_speedup=geometric_mean(speedups) if speedups else None,
        causes=_causes(problems),
        max_causes=_MAX_CAUSES,
        charts=charts,
        ranges=results.ranges,
        time_against_size=range_chart.time_against_size,
        workspace_of=lambda problem: _workspace(problem, store),
        environment_of=_environment,
        worst_of=worst_of,
        known_figures=_known_figures,
    )
    return page


def _workspace(problem: ProblemResult, store: Store) -> _Workspace | None:
    if problem.best is None or problem.best.plan_digest is None or not problem.best.can_ship:
        return None
    plan = store.get(problem.best.plan_digest, Plan)
    values = environment(problem.interface, problem.values, problem.device)
    buffers = scratch.lifetimes(plan, values, problem.device.base_alignment)
    if not (buffers := [buffer for buffer in buffers if buffer.nbytes]):
        return None
    return _Workspace(
        charts.workspace(plan, buffers),
        scratch.shared_layout(buffers).size,
        scratch.unshared_layout(buffers).size,
    )


def _known_figures(problem: ProblemResult) -> list[str]:
    """The fields of `Resources` that get a column. Back ends differ in which they know."""
    worst = worst_of([kernel for each in problem.candidates for kernel in each.kernels])
    return [figure for figure, value in worst.items() if value is not None]


def _causes(problems: Sequence[ProblemResult]) -> list[list[tuple[ProblemResult, Candidate]]]:
    """Failures that say the same, together. Those that left a problem without a winner lead."""
    causes = collections.defaultdict(list)
    for problem in sorted(problems, key=lambda problem: problem.best is not None):
        for candidate in problem.candidates:
            if candidate.failed:
                causes[candidate.status, candidate.detail].append((problem, candidate))
    return list(causes.values())


def _environment(problems: Sequence[ProblemResult]) -> dict[str, str]:
    """Of one model of device. A file may gather many runs, so a fact may have several values."""
    device = problems[0].device
    facts: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for problem in problems:
        for name, value in problem.environment.items():
            facts[name][value] = None
    return {
        "device": f"{device.name} ({device.id})",
        "architecture": device.arch,
        "driver": device.driver,
        "compute units": str(device.compute_units),
        "memory": _size(device.memory_nbytes),
        "cache": _size(device.cache_nbytes),
    } | {name: "; ".join(values) for name, values in facts.items()}


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def _size(nbytes: int) -> str:
    unit, unit_nbytes = charts.unit_of(nbytes)
    return f"{nbytes / unit_nbytes:.4g} {unit}"

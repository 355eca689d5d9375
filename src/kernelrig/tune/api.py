"""`check`, `bench` and `tune`: the functions behind the commands of those names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError
from kernelrig.measure.validation.inputs import Data
from kernelrig.memory.device import Device
from kernelrig.ops.arguments import plain_config
from kernelrig.ops.op import Op, Problem
from kernelrig.plan.terms import Value
from kernelrig.tune.options import DEFAULT_TIMEOUT_S, Options, Progress, names_of
from kernelrig.tune.ranges.problems import ProblemRange, problem_or_range
from kernelrig.tune.results import Results
from kernelrig.tune.run import run

Shape: TypeAlias = Mapping[str, object] | Problem
Shapes: TypeAlias = Shape | Iterable[Shape]
Devices: TypeAlias = Device | str | Sequence[Device | str] | None


def _problems(
    op: Op, shapes: Shapes, *, takes_ranges: bool = False
) -> list[Problem | ProblemRange]:
    if not isinstance(op, Op):
        raise ArgumentError(f"expected a kr.Op, got {op!r:.60}: kr.load_op reads one from a file")
    listed = (
        [shapes] if isinstance(shapes, Mapping) or not isinstance(shapes, Iterable) else [*shapes]
    )
    for shape in listed:
        if not isinstance(shape, Mapping | Problem):
            raise ArgumentError(f"a shape is a dict, such as {{'n': 1000}}, got {shape!r:.60}")
    if not listed:
        raise ArgumentError("there is no problem to run: give at least one shape")
    problems = [
        shape if isinstance(shape, Problem) else problem_or_range(op, shape) for shape in listed
    ]
    for problem in problems:
        if isinstance(problem, ProblemRange) and not takes_ranges:
            sizes = problem.sizes
            raise ArgumentError(
                f"only tune takes a range: give single sizes, such as {sizes.size}={sizes.last}"
            )
        problem.op._criteria.check_complete()
    return problems


def _specs(device: Devices) -> list[str | None]:
    listed = [device] if isinstance(device, Device | str | None) else device
    return [each.id if isinstance(each, Device) else each for each in listed] or [None]


def _folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {path}: {error.strerror}") from None
    return Path(path).resolve()


def check(
    op: Op,
    shapes: Shapes,
    *,
    device: Devices = None,
    plan: str | Sequence[str] | None = None,
    config: Mapping[str, Value] | None = None,
    pattern: str = "random",
    seed: int = 0,
    guard_pages: bool = False,
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: Callable[[Progress], None] | None = None,
    dump: PathLike | None = None,
    sanitize: bool = False,
) -> Results:
    """Validate and audit every configuration that agrees with `config`, and time none.

    A shape is a dict of sizes, statics and scalars, or a `Problem`. `timeout` is in seconds, for
    each candidate. `guard_pages` also catches stray reads, on CUDA. `dump` is a folder in which
    to save the inputs and outputs of each candidate that gives wrong values. `sanitize` also runs
    each under compute-sanitizer's memcheck and racecheck, on CUDA.
    """
    options = Options(
        timed=False,
        plans=names_of(plan),
        config=plain_config(config),
        data=Data(pattern, seed),
        guard_pages=guard_pages,
        sanitize=sanitize,
        dump_folder=None if dump is None else _folder(dump),
        timeout_s=timeout,
        progress=progress,
    )
    return run(_problems(op, shapes), options, _specs(device))


def bench(
    op: Op,
    shapes: Shapes,
    *,
    device: Devices = None,
    plan: str | Sequence[str] | None = None,
    config: Mapping[str, Value] | None = None,
    pattern: str = "random",
    seed: int = 0,
    hot: bool = False,
    overlap: bool = False,
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: Callable[[Progress], None] | None = None,
) -> Results:
    """Validate and time one configuration: the first that agrees with `config` and its guards."""
    options = Options(
        timed=True,
        only_first=True,
        plans=names_of(plan),
        config=plain_config(config),
        data=Data(pattern, seed),
        hot=hot,
        overlap=overlap,
        timeout_s=timeout,
        progress=progress,
    )
    return run(_problems(op, shapes), options, _specs(device))


def tune(
    op: Op,
    shapes: Shapes,
    *,
    device: Devices = None,
    plan: str | Sequence[str] | None = None,
    config: Mapping[str, Value] | None = None,
    results: PathLike | None = None,
    search: str = "exhaustive",
    budget: float | None = None,
    max_candidates: int | None = None,
    pattern: str = "random",
    seed: int = 0,
    hot: bool = False,
    overlap: bool = False,
    timeout: float = DEFAULT_TIMEOUT_S,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Results:
    """Find the fastest valid configuration for each shape.

    One size of a shape may be a `range`. Then it chooses sizes to time, and finds the crossovers.
    With a `results` file, nothing that it already holds is done again. `budget` is in seconds, for
    the whole run, and `max_candidates` is for each problem. `search` is "exhaustive", "bayes",
    "random" or "tpe". `scheduler` is a Dask address.
    `overlap` lets a plan whose first launch has `pdl=True` start during its previous timed run.
    """
    options = Options(
        timed=True,
        probed=results is not None,  # only what is stored can be shipped
        plans=names_of(plan),
        config=plain_config(config),
        search=search,
        budget_s=budget,
        max_candidates=max_candidates,
        data=Data(pattern, seed),
        hot=hot,
        overlap=overlap,
        timeout_s=timeout,
        progress=progress,
    )
    return run(
        _problems(op, shapes, takes_ranges=True), options, _specs(device), scheduler, results
    )

"""`kernelrig check`, `bench`, `tune` and `workload`."""

import itertools
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from kernelrig import suites
from kernelrig import tune as tuning
from kernelrig.cli import INTERRUPTED, logs, parsing, progress, recordings, tables
from kernelrig.cli.output import BAD_VERDICT, Json, complain, print_json, prints_to_stderr
from kernelrig.errors import ArgumentError
from kernelrig.measure.validation import patterns
from kernelrig.tune import recorded_calls
from kernelrig.tune.options import DEFAULT_TIMEOUT_S

app = typer.Typer()

Words = list[str] | None
OpName = Annotated[
    str,
    Argument(
        metavar="OP", help=f"A Python file, FILE:NAME, or one of {', '.join(suites.BUILTINS)}."
    ),
]
Shapes = Annotated[
    Words, Option("--shape", metavar="N=V,...", help="Sizes, statics and scalars. May repeat.")
]
Workload = Annotated[
    Path | None, Option(metavar="FILE", help="Calls from KERNELRIG_RECORD, or a log of GEMMs.")
]
Select = Annotated[
    Words,
    Option(metavar="TEST", help="Keep the workload's problems that pass, like 'n<=8'. May repeat."),
]
Devices = Annotated[
    Words, Option("--device", metavar="ID", help="Like cuda:0. May repeat. By default, the best.")
]
Plans = Annotated[Words, Option("--plan", metavar="NAME", help="Only this plan. May repeat.")]
Config = Annotated[Words, Option("--config", metavar="N=V,...", help="Fix these tunables.")]
Pattern = Annotated[str, Option(metavar="NAME", help=f"For inputs: {', '.join(patterns.NAMES)}.")]
Seed = Annotated[int, Option(metavar="N", help="For the inputs and the search.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For each candidate.")]
Hot = Annotated[bool, Option("--hot", help="Time with the data in the cache.")]
Overlap = Annotated[
    bool, Option("--overlap", help="Let a pdl=True launch start during the previous timed run.")
]


def _finish(results: tuning.Results, *, json: bool, timed: bool, passed: bool) -> NoReturn:
    if json:
        print_json(results.to_json())
    else:
        tables.print_results(results, timed=timed)
    raise typer.Exit(INTERRUPTED if results.interrupted else 0 if passed else BAD_VERDICT)


@app.command(epilog="Example: kernelrig check total.py --shape n=1000 --shape n=1")
def check(
    op: OpName,
    shape: Shapes = None,
    workload: Workload = None,
    select: Select = None,
    device: Devices = None,
    plan: Plans = None,
    config: Config = None,
    pattern: Pattern = "random",
    seed: Seed = 0,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    guard_pages: Annotated[
        bool, Option("--guard-pages", help="Catch stray reads with unmapped memory (CUDA).")
    ] = False,
    sanitize: Annotated[
        bool,
        Option("--sanitize", help="Also run compute-sanitizer's memcheck and racecheck (CUDA)."),
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 for a warning too, as on large values.")
    ] = False,
    dump: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save each failure's arrays there, as .npz.")
    ] = None,
    compile_only: Annotated[
        bool, Option("--compile-only", help="Run nothing: compile, and check the launches.")
    ] = False,
    arch: Annotated[
        Words,
        Option(
            "--arch",
            metavar="NAME",
            help="With --compile-only, like sm_90 or gfx942. May repeat. "
            "(HIP has not run on AMD hardware.)",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Validate and audit every configuration, and time none."""
    loaded, fixed = parsing.op_named(op), parsing.parse_values(config or ())
    if compile_only and sanitize:
        raise ArgumentError("--sanitize runs the kernels, so it does not go with --compile-only")
    if compile_only:
        if not arch:
            raise ArgumentError("--compile-only needs an architecture, as in --arch sm_90")
        for_runs = {"--workload": workload, "--select": select, "--device": device}
        checks = {"--guard-pages": guard_pages, "--strict": strict, "--dump": dump}
        if ignored := [name for name, value in {**for_runs, **checks}.items() if value]:
            complain(f"warning: --compile-only runs nothing, so it ignores {', '.join(ignored)}")
        shapes = [parsing.parse_values([text]) for text in shape or ()]
        with prints_to_stderr():
            entries = tuning.compile_only(loaded, arch, shapes, plan=plan or (), config=fixed)
        _finish_compiled(entries, json=json)
    if arch:
        raise ArgumentError("--arch goes with --compile-only")
    problems = parsing.problems(loaded, shape or (), workload, select or ())
    with prints_to_stderr(), progress.shown() as listener:
        results = tuning.check(
            loaded,
            problems,
            device=device,
            plan=plan,
            config=fixed,
            pattern=pattern,
            seed=seed,
            guard_pages=guard_pages,
            sanitize=sanitize,
            dump=dump,
            timeout=timeout,
            progress=listener,
        )
    statuses = [{each.status for each in p.candidates} - {"skipped"} for p in results.problems]
    is_warned = any(each.warnings for p in results.problems for each in p.candidates)
    passed = all(found == {"ok"} for found in statuses) and not (strict and is_warned)
    _finish(results, json=json, timed=False, passed=passed)


def _finish_compiled(entries: list[tuning.Compiled], *, json: bool) -> NoReturn:
    if json:
        groups = itertools.groupby(entries, lambda entry: (entry.arch, entry.statics))
        problems = [
            {
                "arch": arch,
                "shape": shape,
                "best": None,
                "baseline_us": None,
                "candidates": [e.to_json() for e in group],
            }
            for (arch, shape), group in groups
        ]
        print_json({"problems": problems})
    else:
        tables.print_compiled(entries)
    if all(entry.status == "skipped" for entry in entries):
        why = "was skipped" if entries else "is excluded by a constraint"
        complain(f"warning: nothing was checked, as every configuration {why}")
    raise typer.Exit(0 if all(e.status in ("ok", "skipped") for e in entries) else BAD_VERDICT)


@app.command(epilog="Example: kernelrig bench total.py --shape n=1000 --config BLOCK=128")
def bench(
    op: OpName,
    shape: Shapes = None,
    workload: Workload = None,
    select: Select = None,
    device: Devices = None,
    plan: Plans = None,
    config: Config = None,
    pattern: Pattern = "random",
    seed: Seed = 0,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    hot: Hot = False,
    overlap: Overlap = False,
    json: Json = False,
) -> None:
    """Validate and time one configuration: the first that agrees with --config."""
    loaded = parsing.op_named(op)
    problems = parsing.problems(loaded, shape or (), workload, select or ())
    with prints_to_stderr(), progress.shown() as listener:
        results = tuning.bench(
            loaded,
            problems,
            device=device,
            plan=plan,
            config=parsing.parse_values(config or ()),
            pattern=pattern,
            seed=seed,
            hot=hot,
            overlap=overlap,
            timeout=timeout,
            progress=listener,
        )
    _finish(results, json=json, timed=True, passed=all(p.best for p in results.problems))


@app.command(
    epilog="Example: kernelrig tune gemm --workload gemms.log --select 'n<=8' --results runs.db"
)
def tune(
    op: OpName,
    shape: Annotated[
        Words,
        Option(
            "--shape",
            metavar="N=V,...",
            help="Sizes, statics and scalars. One size may be a range: m=1..8192. May repeat.",
        ),
    ] = None,
    workload: Workload = None,
    select: Select = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Keep results here, to resume, report and ship.")
    ] = None,
    device: Devices = None,
    plan: Plans = None,
    config: Config = None,
    search: Annotated[
        str, Option(metavar="NAME", help="exhaustive, bayes, random or tpe.")
    ] = "exhaustive",
    budget: Annotated[float | None, Option(metavar="SECONDS", help="For the whole run.")] = None,
    max_candidates: Annotated[int | None, Option(metavar="N", help="For each problem.")] = None,
    pattern: Pattern = "random",
    seed: Seed = 0,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    hot: Hot = False,
    overlap: Overlap = False,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, on a network that you trust.")
    ] = None,
    json: Json = False,
) -> None:
    """Find the fastest valid configuration for each problem."""
    loaded = parsing.op_named(op)
    problems = parsing.problems(loaded, shape or (), workload, select or ())
    with prints_to_stderr(), progress.shown() as listener:
        found = tuning.tune(
            loaded,
            problems,
            device=device,
            plan=plan,
            config=parsing.parse_values(config or ()),
            results=results,
            search=search,
            budget=budget,
            max_candidates=max_candidates,
            pattern=pattern,
            seed=seed,
            hot=hot,
            overlap=overlap,
            timeout=timeout,
            scheduler=scheduler,
            progress=listener,
        )
    _finish(found, json=json, timed=True, passed=all(p.best for p in found.problems))


@app.command("workload", epilog="Example: kernelrig workload gemms.log --select 'n<=8'")
def show_workload(
    file: Annotated[Path, Argument(metavar="FILE", help="A log, a profile or a recording.")],
    select: Select = None,
    json: Json = False,
) -> None:
    """List the calls that KERNELRIG_RECORD logged, or the GEMMs in a library's log."""
    if recorded_calls.is_recording(file):
        recordings.show(file, select or (), json=json)
        return
    read = suites.read_workload(file).select(*select or ())
    if json:
        print_json(read.to_json())
    else:
        logs.print_workload(read)

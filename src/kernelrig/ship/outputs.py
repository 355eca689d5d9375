"""`ship`: the function behind the command."""

import json
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelrig import _files, _naming
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, unknown
from kernelrig.library import bundle, inspection
from kernelrig.library.bundle import Bundle
from kernelrig.ship import python_source, wheel
from kernelrig.ship.bundling import Bundler, Served
from kernelrig.ship.c_source import Blob, render_c
from kernelrig.tune.results import ProblemResult, Results


@dataclass(frozen=True)
class Shipment:
    """`served` says what each tuned problem gets. Those in `left_out` have no valid candidate.

    `warnings` are about what was shipped. They are also issued through Python's `warnings`.
    """

    files: tuple[Path, ...]
    variants: int
    binaries: int
    served: tuple[Served, ...]
    left_out: tuple[ProblemResult, ...]
    warnings: tuple[str, ...] = ()


def ship(
    results: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    max_variants: int | None = None,
    max_loss: float | None = None,
    key: str | None = None,
) -> Shipment:
    """Write the winners in `results` as a `.krig`, `.py`, `.whl` or `.c`, by `output`'s suffix.

    Where several files hold a current result of a problem, the last counts. `max_variants` is for
    each op and model of device; `max_loss` is the fraction by which a problem may be slower than
    with its winner. `key` is what an embedded bundle registers under; by default, the file's name.
    """
    path = Path(output)
    if path.suffix.lower() not in _WRITERS:
        raise unknown("kind of output", path.suffix, _WRITERS)
    if max_variants is not None and max_variants < 1:
        raise ArgumentError(f"max_variants is 1 or more, got {max_variants}")
    if max_loss is not None and not 0 <= max_loss < math.inf:
        raise ArgumentError(f"max_loss is a fraction from 0 up, such as 0.05, got {max_loss}")
    if isinstance(results, Results):
        raise ArgumentError("only a results file holds binaries: tune with results=, and ship that")
    sources = [results] if isinstance(results, str | os.PathLike) else results
    bundler = Bundler(sources, max_variants, max_loss)
    files = _WRITERS[path.suffix.lower()](bundler.bundle, path, key)
    if overwritten := {file.resolve() for file in files} & {Path(s).resolve() for s in sources}:
        raise ArgumentError(f"the output would replace {overwritten.pop()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, data in files.items():
        _files.write_atomically(file, data)
    variants = sum(len(entry.variants) for entry in bundler.bundle.ops)
    binaries = len(bundler.bundle.binaries)
    for text in (remarks := tuple(bundler.warnings)):
        warnings.warn(text, stacklevel=2)
    return Shipment(
        tuple(files), variants, binaries, tuple(bundler.served), tuple(bundler.left_out), remarks
    )


def _as_bundle(contents: Bundle, path: Path, key: str | None) -> dict[Path, bytes]:
    return {path: bundle.encode(contents)}


def _python(contents: Bundle, name: str, key: str | None) -> tuple[str, str]:
    _naming.check_module_name(name)
    module = python_source.render_module(
        contents, bundle.encode(contents), name if key is None else key
    )
    return module, python_source.render_stubs(contents)


def _as_module(contents: Bundle, path: Path, key: str | None) -> dict[Path, bytes]:
    module, stubs = _python(contents, path.stem, key)
    return _generated({path: module, path.with_suffix(".pyi"): stubs})


def _as_wheel(contents: Bundle, path: Path, key: str | None) -> dict[Path, bytes]:
    name, version = wheel.name_and_version(path)
    backends = {variant.backend for entry in contents.ops for variant in entry.variants}
    tag = wheel.tag_for({binary.host.machine for binary in contents.binaries if binary.host})
    data = wheel.render_wheel(name, version, *_python(contents, name, key), backends, tag)
    return {path.with_name(f"{name}-{version}-{tag}.whl"): data}


def _as_c(contents: Bundle, path: Path, key: str | None) -> dict[Path, bytes]:
    """Each op's code objects under its name, and a manifest that says what each is for."""
    if contents.has_host_code:
        raise ArgumentError(
            "a .c file holds only device code, and a plan here uses p.call: ship a .krig, .py or "
            ".whl, or compile that launcher into your program"
        )
    manifest, blobs = inspection.describe(contents), []
    for entry, described in zip(contents.ops, manifest["ops"], strict=True):
        places = dict.fromkeys(place for variant in entry.variants for place in variant.binaries)
        blobs += [
            Blob("code-object", entry.interface.name, contents.binaries[p].code) for p in places
        ]
        for variant, listed in zip(entry.variants, described["variants"], strict=True):
            listed["code_objects"] = [list(places).index(place) for place in variant.binaries]
    blobs.append(Blob("manifest", path.stem if key is None else key, json.dumps(manifest).encode()))
    source, header = render_c(path.stem, blobs)
    return _generated({path: source, path.with_suffix(".h"): header})


def _generated(texts: dict[Path, str]) -> dict[Path, bytes]:
    """`-o total.py` could name the op's own file, so only generated files are replaced."""
    for path, text in texts.items():
        if path.is_file() and path.stat().st_size:
            with path.open(errors="replace") as file:
                if file.readline(200) != text.partition("\n")[0][:199] + "\n":
                    raise ArgumentError(
                        f"{path} was not written by kernelrig ship: choose another name"
                    )
    return {path: text.encode() for path, text in texts.items()}


_WRITERS = {".krig": _as_bundle, ".py": _as_module, ".whl": _as_wheel, ".c": _as_c}

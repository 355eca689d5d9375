"""Writing a report, in the format that its file's name asks for."""

from pathlib import Path

import msgspec

from kernelrig._files import as_utf8, write_atomically
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, unknown
from kernelrig.report.exports import to_csv, to_t4
from kernelrig.report.page import render
from kernelrig.tune.results import Results
from kernelrig.tune.storage.store import Store

_T4 = ".t4.json"
_SUFFIXES = (".html", ".csv", _T4, ".json")


def write(results: PathLike, output: PathLike) -> list[Path]:
    """Write the results file `results` as .html, .csv, .json or .t4.json. Returns what it wrote.

    A T4 file holds one problem, so several get one each: NAME.1.t4.json, NAME.2.t4.json and so on.
    """
    path = Path(output)
    suffix = next((each for each in _SUFFIXES if path.name.lower().endswith(each)), None)
    if suffix is None:
        raise unknown("kind of report", path.suffix, _SUFFIXES)
    with Store(results, writable=False) as store:
        found = store.results()
        if not found.problems:
            raise ArgumentError(f"{results} holds no results yet: tune with --results {results}")
        if suffix == ".html":
            files = {path: render(found, store, as_utf8(Path(results).name)).encode()}
        elif suffix == ".csv":
            files = {path: to_csv(found).encode()}
        elif suffix == ".json":
            files = {path: msgspec.json.encode(found.to_json())}
        else:
            files = _t4_files(found, path)
    if any(file.exists() and file.samefile(results) for file in files):
        raise ArgumentError(f"the report would replace {results}: give it another name")
    for file, data in files.items():
        write_atomically(file, data)
    return list(files)


def _t4_files(results: Results, path: Path) -> dict[Path, bytes]:
    documents = [msgspec.json.encode(to_t4(problem)) for problem in results.problems]
    if len(documents) == 1:
        return {path: documents[0]}
    stem, digits = path.name[: -len(_T4)], len(str(len(documents)))
    return {
        path.with_name(f"{stem}.{number:0{digits}}{_T4}"): document
        for number, document in enumerate(documents, 1)
    }

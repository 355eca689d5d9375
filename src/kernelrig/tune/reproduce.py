"""The command line that tries just one candidate again."""

import os
import shlex
import string
from pathlib import Path

from kernelrig import _files
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.ops.op import Problem
from kernelrig.tune.options import Options
from kernelrig.tune.results import format_values
from kernelrig.tune.search import Point

_SUITES = Path(__file__).resolve().parent.parent / "suites"


def command(problem: Problem, point: Point, device: DeviceInfo, options: Options) -> str | None:
    """An op from a notebook has no file, and so no command."""
    file, name = problem.op._entry_file, problem.op.name
    if file is None:
        return None
    words = ["kernelrig", "bench" if options.timed else "check"]
    words.append(name if file.is_relative_to(_SUITES) else f"{file}:{name}")
    words += ["--shape", format_values(problem.shape)] if problem.shape else []
    words += ["--plan", point.plan]
    words += ["--config", format_values(point.config)] if point.items else []
    words += ["--device", device.id, "--timeout", f"{options.timeout_s:g}"]
    words += ["--seed", str(options.data.seed)] if options.data.seed else []
    words += ["--pattern", options.data.pattern] if options.data.pattern != "random" else []
    words += ["--guard-pages"] if options.guard_pages else []
    words += ["--sanitize"] if options.sanitize else []
    words += ["--hot"] if options.hot else []
    words += ["--overlap"] if options.overlap else []
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """A path that is not UTF-8 is spelled byte by byte, as bash and zsh can read it."""
    if _files.as_utf8(word) == word:
        return shlex.quote(word)
    plain = (string.ascii_letters + string.digits + "/._-:").encode()
    spelled = (chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelled)}'"

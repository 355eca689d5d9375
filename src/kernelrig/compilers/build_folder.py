"""Running a compiler's programs in a temporary folder, with nothing left behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelrig.errors import CompileError

# nvcc starts programs of its own, and our process may be killed with no chance to stop them. So
# they join the process group of this shell, which ends them when its input, a pipe from us, closes.
_WATCHDOG = 'trap "" TERM HUP; read line; kill -TERM 0; sleep 0.2; rm -rf "$1"; kill -KILL 0'


@dataclass(frozen=True)
class BuildFolder:
    path: Path
    _process_group: int

    def run(self, *command: str | Path) -> str:
        """All that the program printed. If it fails, that is raised as a CompileError."""
        ended = subprocess.run(
            command,
            cwd=self.path,
            env={**os.environ, "TMPDIR": str(self.path), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=self._process_group,
        )
        log = ended.stdout.decode(errors="replace").strip()
        if ended.returncode:
            raise CompileError(log or f"{command[0]} ended with status {ended.returncode}")
        return log


@contextlib.contextmanager
def build_folder() -> Iterator[BuildFolder]:
    with tempfile.TemporaryDirectory(prefix="kernelrig", ignore_cleanup_errors=True) as path:
        command = ["/bin/sh", "-c", _WATCHDOG, "sh", path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as watchdog:
            try:
                yield BuildFolder(Path(path), watchdog.pid)
            finally:
                os.killpg(watchdog.pid, signal.SIGKILL)

"""What the tuner's tests share: ops to edit, the command line, and watching processes."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
import pytest

from kernelrig.cli import main

OPS = Path(__file__).with_name("ops")


def copy_of_ops(folder):
    return shutil.copytree(OPS, folder / "ops", ignore=shutil.ignore_patterns("__pycache__"))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def candidates(self):
        return [
            candidate
            for problem in json.loads(self.stdout)["problems"]
            for candidate in problem["candidates"]
        ]


@contextlib.contextmanager
def fresh_imports():
    """As in a new process, an op imports its own neighbours and not those of an earlier one."""
    sys.modules.pop("formulas", None)
    path = [entry for entry in sys.path if Path(entry).name != OPS.name]
    with mock.patch.multiple(sys, path=path, dont_write_bytecode=True):
        yield


def command(*words):
    """Run `kernelrig` in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        fresh_imports(),
        mock.patch.object(sys, "argv", ["kernelrig", *map(str, words)]),
        mock.patch.multiple(sys, stdout=stdout, stderr=stderr),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return Finished(ending.value.code, stdout.getvalue(), stderr.getvalue())


@contextlib.contextmanager
def started(*words, **options):
    """Python, running in a process of its own until the block ends."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *map(str, words)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

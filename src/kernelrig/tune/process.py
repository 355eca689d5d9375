"""A worker process that can be called, timed out and killed, and that dies with its parent."""

import contextlib
import fcntl
import importlib
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from kernelrig.errors import DeviceMemoryError, Error

_LONGEST_POLL_S = 2e6  # poll() counts milliseconds in an int
_BOOT = "import sys; sys.path[:0] = sys.argv[4:]; from kernelrig.tune.process import serve; serve()"


class Died(Exception):
    """The worker ended during a call. A kill that we did not send is most likely for memory."""

    def __init__(self, message: str, *, killed: bool = False) -> None:
        super().__init__(message)
        self.killed = killed


class TimedOut(Exception):
    """The worker was killed at its deadline."""


class Process:
    """Runs `module:Class` in a new interpreter, one call at a time."""

    def __init__(self, service: str, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process
        with theirs:
            descriptors = (theirs.fileno(), lifeline)
            self._child = subprocess.Popen(
                [sys.executable, "-c", _BOOT, service, *map(str, descriptors), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what kernels and references print must stay out of --json
                stderr=self._log,
                pass_fds=descriptors,
                env={**os.environ, **(environment or {})},
                start_new_session=True,  # Ctrl-C is for the parent
            )
        os.close(lifeline)
        self._connection = Connection(ours.detach())

    def call(self, method: str, *args: object, timeout_s: float | None = None) -> Any:
        try:
            self._connection.send((method, args))
            if not self._connection.poll(timeout_s and min(timeout_s, _LONGEST_POLL_S)):
                raise TimedOut
            failed, value = self._connection.recv()
        except (EOFError, OSError):
            raise self._obituary() from None
        if failed:
            raise value
        return value

    def _obituary(self) -> Died:
        code = self._child.wait()
        if code < 0:
            cause = signal.strsignal(-code) or f"signal {-code}"
            return Died(cause.lower(), killed=code == -signal.SIGKILL)
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return Died(": ".join([f"exit status {code}", *last_words]))

    def kill(self) -> None:
        """Safe from any thread. A call in flight raises Died."""
        self._child.kill()

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._connection.close()
        self._log.close()
        os.close(self._lifeline)


def serve() -> None:
    service, descriptor, lifeline = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    # The kernel itself kills us when the parent's end closes, even in the midst of an endless call.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with contextlib.suppress(BlockingIOError):
        os.set_blocking(lifeline, False)
        os.read(lifeline, 1)
        return  # it closed before we asked to be told
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    module, _, name = service.partition(":")
    served, connection = getattr(importlib.import_module(module), name)(), Connection(descriptor)
    while True:
        method, args = connection.recv()
        reply: tuple[bool, object]
        try:
            reply = False, getattr(served, method)(*args)
        except Error as error:
            reply = True, error
        except MemoryError:
            reply = True, DeviceMemoryError("the host is out of memory")
        except Exception:
            reply = True, RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
        sys.stdout.flush()
        connection.send(reply)

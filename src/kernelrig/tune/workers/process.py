"""A worker process that can be called, timed out and killed, and that dies with its parent."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Concatenate, Generic, ParamSpec, TypeVar, cast

from kernelrig.errors import DeviceMemoryError, Error

Service = TypeVar("Service")
Args = ParamSpec("Args")
Reply = TypeVar("Reply")

_LONGEST_POLL_S = 2e6  # poll() counts milliseconds in an int
_BOOT = f"import sys; sys.path[:0] = sys.argv[3:]; from {__name__} import serve; serve()"


class Died(Exception):
    """The worker ended during a call. If it was `killed`, that was most likely for memory."""

    def __init__(self, message: str, *, killed: bool = False) -> None:
        super().__init__(message)
        self.killed = killed


class TimedOut(Exception):
    """The worker had not answered by its deadline."""


class Stopped(Exception):
    """The run is over, and wants no more results."""


class Process(Generic[Service]):
    """An instance of `service` in a new interpreter. It takes one call at a time.

    A `launcher` is a command that runs the interpreter, and whose output is kept for `output`.
    """

    def __init__(
        self, service: type[Service], environment: Mapping[str, str], launcher: Sequence[str] = ()
    ) -> None:
        ours, theirs = socket.socketpair()
        parent_alive, self._parent_alive = os.pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process
        with theirs:
            descriptors = (theirs.fileno(), parent_alive)
            python = [sys.executable, "-c", _BOOT, *map(str, descriptors), *map(str, sys.path)]
            self._child = subprocess.Popen(
                [*launcher, *python],
                stdin=subprocess.DEVNULL,
                stdout=self._log if launcher else 2,  # what kernels print must stay out of --json
                stderr=self._log,
                pass_fds=descriptors,
                env={**os.environ, **environment},
                start_new_session=True,  # Ctrl-C is for the parent
            )
        os.close(parent_alive)
        self._connection = Connection(ours.detach())
        with contextlib.suppress(OSError):  # if it has died already, the first call says so
            self._connection.send(service)

    def call(
        self,
        timeout_s: float | None,
        method: Callable[Concatenate[Service, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Reply:
        """Raises what the method raises, or Died, or TimedOut; after those two, close it."""
        try:
            self._connection.send((method, args, named))
            if not self._connection.poll(timeout_s and min(timeout_s, _LONGEST_POLL_S)):
                raise TimedOut
            failed, value = self._connection.recv()
        except (EOFError, OSError):
            raise self._exit_error() from None
        if failed:
            raise value
        return cast(Reply, value)

    def _exit_error(self) -> Died:
        code = self._child.wait()
        if code < 0:
            cause = signal.strsignal(-code) or f"signal {-code}"
            return Died(cause.lower(), killed=code == -signal.SIGKILL)
        last_line = [line for line in self.output() if line][-1:]
        return Died(": ".join([f"exit status {code}", *last_line]))

    def finish(self, timeout_s: float) -> int:
        """Let it end by itself, and return its exit status. Raises TimedOut."""
        self._connection.close()
        try:
            return self._child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise TimedOut from None

    def output(self) -> Iterator[str]:
        """The lines that it wrote to stderr, once it has ended."""
        self._log.seek(0)
        return (line.decode(errors="replace").rstrip() for line in self._log)

    def kill(self) -> None:
        """End it and its children. Safe from any thread. A call in flight raises Died."""
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._connection.close()
        self._log.close()
        os.close(self._parent_alive)


class RestartableProcess(Generic[Service]):
    """Starts a `Process` when one is needed, and another after that has been discarded."""

    def __init__(self, service: type[Service], **environment: str) -> None:
        self._service, self._environment = service, environment
        self._lock = threading.Lock()
        self._process: Process[Service] | None = None
        self.stopped = threading.Event()

    def get(self) -> Process[Service]:
        with self._lock:
            if self.stopped.is_set():
                raise Stopped
            self._process = self._process or Process(self._service, self._environment)
            return self._process

    def discard(self) -> None:
        """Only the thread that makes the calls may do this."""
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.close()

    def stop(self) -> None:
        """End a call in flight, from any thread, and allow no more."""
        with self._lock:
            self.stopped.set()
            if self._process is not None:
                self._process.kill()


def serve() -> None:
    descriptor, parent_alive = int(sys.argv[1]), int(sys.argv[2])
    del sys.argv[1:]  # a package that an op imports may parse them
    # Linux kills this process when the parent's end of the pipe closes, even in an endless call.
    fcntl.fcntl(parent_alive, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent_alive, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent_alive, fcntl.F_SETFL, os.O_ASYNC)
    with contextlib.suppress(BlockingIOError):
        os.set_blocking(parent_alive, False)
        os.read(parent_alive, 1)
        return  # it closed before the signal was set up
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    connection = Connection(descriptor)
    service = connection.recv()()
    while True:
        try:
            method, args, named = connection.recv()
        except EOFError:
            return
        reply: tuple[bool, object]
        try:
            reply = False, method(service, *args, **named)
        except Error as error:
            reply = True, error
        except MemoryError:
            reply = True, DeviceMemoryError("the host is out of memory")
        except Exception:
            reply = True, RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
        sys.stdout.flush()
        connection.send(reply)

"""Ctrl-C while the `kernelrig` command imports, which is most of a short command's time.

Python imports the package, and with it NumPy, before the command's own code can catch anything. And
within an import a KeyboardInterrupt may be lost, or become an ImportError. So the package imports
this first, and until `finish` Ctrl-C just ends the process. Other programs are left alone.
"""

import os
import signal
import sys

INTERRUPTED = 130


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module, whose name precedes the rest
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return program.rpartition("/")[2] == "kernelrig"


def _exit(*_: object) -> None:
    os._exit(INTERRUPTED)


def finish() -> None:
    if signal.getsignal(signal.SIGINT) is _exit:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _exit)

"""The `kernelrig` command: parse, call, print."""

import gc
import sys

from kernelrig import _startup

INTERRUPTED = _startup.INTERRUPTED


def main() -> None:
    from kernelrig.cli.app import run

    gc.freeze()  # or else collecting the imported modules would add 0.1 s to the exit
    try:
        _startup.finish()
        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)

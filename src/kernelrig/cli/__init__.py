"""The `kernelrig` command: parse, call, print."""

import sys

from kernelrig import _startup

INTERRUPTED = _startup.INTERRUPTED


def main() -> None:
    from kernelrig.cli.app import run

    try:
        _startup.finish()
        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)

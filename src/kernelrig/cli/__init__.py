"""The `kernelrig` command: parse, call, print."""

import sys

INTERRUPTED = 130


def main() -> None:
    try:  # around the import too, which is most of a short command's time
        from kernelrig.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)

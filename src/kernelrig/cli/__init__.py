"""The `kernelrig` command: parse, call, print."""

from kernelrig.cli.app import main

__all__ = ["main"]

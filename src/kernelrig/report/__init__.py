"""Results files as pages and tables, and one set against another."""

from kernelrig.report.comparison import Change, Comparison, compare
from kernelrig.report.files import write

__all__ = ["Change", "Comparison", "compare", "write"]

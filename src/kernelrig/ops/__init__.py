"""Ops: one small description of a tunable kernel, traced into plans."""

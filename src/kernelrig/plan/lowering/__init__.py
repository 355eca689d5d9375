"""Lowering an op and its plans to the tables that `launch/runtime` selects and launches from."""

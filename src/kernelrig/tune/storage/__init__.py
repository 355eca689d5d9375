"""The results file, and how the runs in it combine."""

"""A bundle as a C library that selects, checks and launches with no Python."""

"""A radix sort of 32-bit keys."""

"""Kernels, called with checked arguments."""

"""Devices, their arrays, and ways to reuse their memory."""

"""Tuning for a range of one size: which sizes to time, and which variant serves those between."""

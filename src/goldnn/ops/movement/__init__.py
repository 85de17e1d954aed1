"""Operators that copy elements, and compute none."""

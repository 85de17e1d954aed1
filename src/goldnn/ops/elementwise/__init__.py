"""Operators whose results each depend on the operands' elements at one position."""

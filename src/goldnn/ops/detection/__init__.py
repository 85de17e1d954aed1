"""Operators that find, move and thin out boxes, or search among elements."""

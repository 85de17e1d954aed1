"""Operators whose results each depend on many elements: convolutions, pools, norms and reductions."""

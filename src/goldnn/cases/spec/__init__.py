"""Android's test spec language: `*.mod.py` programs that declare NNAPI models, examples and their variations."""

from goldnn.cases.spec.loader import load_spec, read_spec

__all__ = ["load_spec", "read_spec"]

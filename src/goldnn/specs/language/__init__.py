"""Android's test spec language: `*.mod.py` programs that declare NNAPI models, examples and their variations."""

from goldnn.specs.language.loader import read_spec

__all__ = ["read_spec"]

"""Android's conformance tests as data: a record for each example, from the spec language or from a vector file."""

from goldnn.specs.derived import signed
from goldnn.specs.record import Record
from goldnn.specs.vectors import read_vectors, write_vectors

__all__ = ["Record", "read_vectors", "signed", "write_vectors"]

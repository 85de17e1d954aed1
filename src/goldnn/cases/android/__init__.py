"""Android's conformance examples as records: what specs expand to, and what vector files hold."""

from goldnn.cases.android.criteria import case_of
from goldnn.cases.android.derived import signed
from goldnn.cases.android.record import Record
from goldnn.cases.android.vectors import read_vectors, write_vectors

__all__ = ["Record", "case_of", "read_vectors", "signed", "write_vectors"]

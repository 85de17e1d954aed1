"""Timing a session: against other runtimes in the same run, and kernel by kernel."""

from goldnn.bench.peers import litert_call, peer_call
from goldnn.bench.timing import Timing, medians, profile

__all__ = ["Timing", "litert_call", "medians", "peer_call", "profile"]

"""Measures as text. One that was not taken is blank."""

import math

HEADINGS = ("sensitivity", "own", "accumulated", "cosine", "clipped", "range used", "weights", "sum bits")
"""Of an operator's row in a table."""


def in_db(sqnr: float | None) -> str:
    if sqnr is None:
        return ""
    return "exact" if sqnr == math.inf else f"{sqnr:.1f} dB"


def in_percent(share: float | None) -> str:
    """Only none is 0%."""
    if share is None:
        return ""
    return f"{float(f'{100 * share:.2g}'):g}%" if share < 0.1 else f"{share:.0%}"

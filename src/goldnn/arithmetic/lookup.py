"""Table look-ups that the native engine can follow."""

from functools import singledispatch
from typing import Any

from goldnn.arithmetic.fixed_point import Array


@singledispatch
def look_up(index: Any, table: Array) -> Array:
    """table[index]. Unlike `np.take`, it lets the index's type decide how, and a kernel's vectors register theirs."""
    entries: Array = table.take(index)
    return entries

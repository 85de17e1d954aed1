"""Raw memory: reading objects that export it, such as bytes, `mmap` and ctypes arrays, and making it aligned."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from goldnn.errors import InputError


class _ExportsMemory(Protocol):
    """`collections.abc.Buffer`, which Python 3.11 lacks."""

    def __buffer__(self, flags: int, /) -> memoryview: ...


Buffer: TypeAlias = NDArray[Any] | _ExportsMemory

# The `struct` codes of C's three kinds of char.
_BYTE_CODES = ("B", "b", "c")
_ALIGNMENT = 64
"""A cache line, and the widest vector."""


def is_raw(data: Any) -> bool:
    """Whether `data` is a run of bytes, which says nothing of the elements in it. A NumPy array always has a type."""
    if isinstance(data, np.ndarray | np.generic):
        return False
    view = _exported(data)
    return view is not None and view.ndim == 1 and view.format.endswith(_BYTE_CODES) and view.itemsize == 1


def as_array(data: Any) -> NDArray[Any] | None:
    """The memory of `data`, not copied, in its own type or as uint8 if it is raw. None if it has none, as a list."""
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    if (view := _exported(data)) is None:
        return None
    try:
        items = np.asarray(view)
    except ValueError:
        raise InputError(f"a {type(data).__name__} holds no numbers", fix="give an array, not a pointer") from None
    return items.view(np.uint8) if is_raw(data) else items


def _exported(data: Any) -> memoryview | None:
    try:
        return memoryview(data)
    except TypeError:
        return None


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Zeros that start on a cache line."""
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size]


def aligned(content: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The bytes themselves if they start on a cache line, and else a copy that does."""
    if content.ctypes.data % _ALIGNMENT == 0:
        return content
    copy = aligned_bytes(content.size)
    copy[:] = content
    return copy

"""The stated limits. Each is far above what real models need, and is checked before memory or time is spent."""

import math

from goldnn.errors import ModelError, UnsupportedError
from goldnn.graph.tensor import Shape, format_dims

MAX_FILE_BYTES = 2**33
MAX_ELEMENTS = 2**30
MAX_RANK = 10
MAX_NODES = 200_000
MAX_NESTING = 32
DEFAULT_DEADLINE_SECONDS = 60.0


def checked_shape(shape: Shape) -> Shape:
    """Refuse a shape before anything of that size is allocated."""
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"a tensor of rank {len(shape)} passes the limit of {MAX_RANK}")
    if any(size < 0 for size in shape):
        raise ModelError(f"the shape {format_dims(shape)} has a negative size")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise UnsupportedError(f"a tensor of shape {format_dims(shape)} passes the limit of {MAX_ELEMENTS:,} elements")
    return shape

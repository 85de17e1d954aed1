"""Fourier transforms, and the parts of complex numbers."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import integers
from goldnn.ops.registry import operator
from goldnn.ops.shapes import like_first
from goldnn.ops.traits import Complex


def _spectrum_shape(x: Tensor, lengths: Tensor, *, out: Tensor) -> Shape:
    require(out.dtype.kind == "c", f"the result is {out.type_name}, where it must be complex")
    require(x.rank >= 2 and x.is_float, f"the input is {x}, where it needs floats of rank 2 or more")
    sizes = integers(lengths)
    require(len(sizes) == 2 and min(sizes) >= 1, f"the lengths {sizes} must be two positive numbers")
    return (*x.shape[:-2], sizes[0], sizes[1] // 2 + 1)


@operator(_spectrum_shape, complex_numbers=Complex.ANYWHERE)
def rfft2d(x: Tensor, lengths: Tensor, *, out: Tensor) -> Array:
    """The transform of the last two axes, which are first cut, or padded with zeros, to `lengths`."""
    return np.fft.rfft2(x.data.astype(np.float64), integers(lengths)).astype(out.dtype)


@operator(like_first, complex_numbers=Complex.ANYWHERE)
def complex_abs(x: Tensor) -> Array:
    magnitudes: Array = np.abs(x.data)
    return magnitudes


@operator(like_first, complex_numbers=Complex.ANYWHERE)
def real_part(x: Tensor) -> Array:
    return x.data.real


@operator(like_first, complex_numbers=Complex.ANYWHERE)
def imaginary_part(x: Tensor) -> Array:
    return x.data.imag

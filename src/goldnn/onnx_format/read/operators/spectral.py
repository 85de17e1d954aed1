"""The short-time Fourier transform, as a convolution with sines and cosines."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, only_element, size_along, widened
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import require_shape

MAX_FRAME_LENGTH = 4096
"""The filters grow with its square."""

_EXACT_DECIMALS = 15
"""Rounding to so many makes the sine of a half turn exactly 0."""


def _filters(length: int, bins: int, parts: int) -> Array:
    """[real or imaginary part of each bin, sample, real or imaginary part of the signal]."""
    roots = np.exp(-2j * np.pi * np.arange(length) / length).round(_EXACT_DECIMALS)
    waves = roots[np.outer(range(bins), range(length)) % length, None] * np.array([1, 1j])[:parts]
    return np.concatenate([waves.real, waves.imag])


@translates("STFT")
def stft(
    op: Operation,
    signal: Tensor,
    frame_step: Array,
    window: Tensor | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    samples = op.apply("expand_dims", signal, int32(2)) if signal.rank == 2 else signal
    parts = 1 if signal.rank == 2 else size_along(signal, 2)
    require(signal.rank <= 3 and parts in (1, 2), "its signal is no batch of real or complex samples")
    if frame_length is not None:
        length = int(only_element(frame_length, "frame_length"))
    else:
        length = size_along(window, 0) if window else size_along(signal, 1)
    require(length > 0, f"its frames have {length} samples")
    if length > MAX_FRAME_LENGTH:
        raise UnsupportedError(f"frames of more than {MAX_FRAME_LENGTH:,} samples")
    samples = widened(op, samples)
    filters = constant_like(samples, _filters(length, length // 2 + 1 if onesided else length, parts))
    if window:
        require_shape(window, "window", length)
        filters = op.apply("mul", filters, op.reshape(window, (length, 1)))
    spectra = op.apply("conv", samples, filters, stride=int(only_element(frame_step, "frame_step")))
    halves = op.apply_many("split", spectra, int32(2), like=[spectra] * 2)
    return cast_to(op, op.apply("pack", *halves, axis=3), signal)

"""Fourier transforms, as products with sines and cosines.

They are summed in doubles. In floats, both parts of a faint bin can cancel to 0, and a model that divides them to get
the phase then gives nothing but NaN.
"""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.layers import product
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, only_element, size_along
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import checked_axis, require_shape
from goldnn.ops.composition import FLOAT64

MAX_FRAME_LENGTH = 4096
"""The filters grow with its square."""

_AXIS_INPUT_OPSET = 20


def _check_length(length: int) -> None:
    require(length > 0, f"its frames have {length} samples")
    if length > MAX_FRAME_LENGTH:
        raise UnsupportedError(f"frames of more than {MAX_FRAME_LENGTH:,} samples")


def _filters(length: int, bins: int, parts: int) -> Array:
    """[real or imaginary part of each bin, sample, real or imaginary part of the signal]."""
    roots = np.exp(-2j * np.pi * np.arange(length) / length)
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
    _check_length(length)
    samples = cast_to(op, samples, FLOAT64)
    filters = constant_like(samples, _filters(length, length // 2 + 1 if onesided else length, parts))
    if window:
        require_shape(window, "window", length)
        filters = op.apply("mul", filters, op.reshape(cast_to(op, window, FLOAT64), (length, 1)))
    spectra = op.apply("conv", samples, filters, stride=int(only_element(frame_step, "frame_step")))
    halves = op.apply_many("split", spectra, int32(2), like=[spectra] * 2)
    return cast_to(op, op.apply("pack", *halves, axis=3), signal)


@translates("DFT")
def dft(
    op: Operation,
    signal: Tensor,
    given_length: Array | None = None,
    given_axis: Array | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    """The last axis holds a real part, or both parts. A signal is cut or padded to the length."""
    if inverse:
        raise UnsupportedError("the inverse")
    usual_axis = -2 if op.opset >= _AXIS_INPUT_OPSET else 1
    asked_axis = axis if given_axis is None else int(only_element(given_axis, "axis"))
    along = checked_axis(usual_axis if asked_axis is None else asked_axis, signal.rank)
    parts = size_along(signal, -1)
    require(along < signal.rank - 1 and parts in (1, 2), "its signal has no axis of real or complex samples")
    length = signal.shape[along] if given_length is None else int(only_element(given_length, "dft_length"))
    _check_length(length)
    taken = min(length, signal.shape[along])
    bins = length // 2 + 1 if onesided else length
    filters = _filters(length, bins, parts)
    order = [*(other for other in range(signal.rank - 1) if other != along), along, signal.rank - 1]
    samples = op.permuted(op.slice(cast_to(op, signal, FLOAT64), along, 0, taken), order)
    batch = samples.shape[:-2]
    weights = constant_like(samples, filters[:, :taken].reshape(2 * bins, taken * parts).T)
    spectra = op.reshape(product(op, op.reshape(samples, (*batch, taken * parts)), weights), (*batch, 2, bins))
    back = [*range(len(batch)), len(batch)]
    back.insert(along, len(batch) + 1)
    return cast_to(op, op.permuted(spectra, back), signal)

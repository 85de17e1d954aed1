"""The features that speech models take: a spectrogram, and its mel-frequency cepstral coefficients."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import integer, require_shape
from goldnn.ops.registry import operator

_LEAST_ENERGY = 1e-12
"""Keeps a silent band's logarithm finite."""
_MAX_TABLE_ELEMENTS = 2**24


def _require_floats(x: Tensor, out: Tensor) -> None:
    require(x.dtype == out.dtype == np.float32, f"it takes and gives float32, not {x.type_name} and {out.type_name}")


def _transform_length(window_size: int) -> int:
    """The next power of two."""
    return 1 << (window_size - 1).bit_length()


@lru_cache(8)
def _hann(size: int) -> Array:
    """The periodic form of the window."""
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)


def _spectrogram_shape(samples: Tensor, *, out: Tensor, window_size: int, stride: int) -> Shape:
    _require_floats(samples, out)
    require_shape(samples, "audio", None, None)
    require(window_size >= 2, f"its window has {window_size} samples, where it needs 2 or more")
    require(stride >= 1, f"its stride is {stride}, where it must be positive")
    length, channels = samples.shape
    frames = max((length - window_size) // stride + 1, 0)
    return channels, frames, _transform_length(window_size) // 2 + 1


@operator(_spectrogram_shape)
def spectrogram(samples: Tensor, *, out: Tensor, window_size: int, stride: int, squared: bool = False) -> Array:
    """From [samples, channels] to [channels, frames, bins]: the magnitudes of whole frames under a Hann window."""
    if len(samples.data) < window_size:
        return np.zeros(_spectrogram_shape(samples, out=out, window_size=window_size, stride=stride), np.float32)
    frames = sliding_window_view(samples.data.T, window_size, axis=1)[:, ::stride]
    spectra = np.fft.rfft(frames * _hann(window_size), _transform_length(window_size))
    powers: Array = (spectra.real**2 + spectra.imag**2).astype(np.float32)
    return powers if squared else np.sqrt(powers)


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))


@lru_cache(8)
def _mel_filters(used: range, bin_hertz: float, bands: int, lowest: int, highest: int) -> Array:
    """[used bin][band]: triangles, evenly spaced in mels, each of which reaches its neighbours' peaks."""
    spacing = (_mel(highest) - _mel(lowest)) / (bands + 1)
    corners = _mel(lowest) + spacing * np.arange(bands + 2)
    mels = _mel(np.array(used)[:, None] * bin_hertz)
    rising = (mels - corners[:-2]) / spacing
    falling = (corners[2:] - mels) / spacing
    weights: Array = np.maximum(np.minimum(rising, falling), 0)
    return weights


@lru_cache(8)
def _cosines(bands: int, coefficients: int) -> Array:
    """[band][coefficient]: the discrete cosine transform of type II."""
    angles = np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * (np.pi / bands)
    cosines: Array = np.sqrt(2 / bands) * np.cos(angles)
    return cosines


def _mfcc_shape(
    powers: Tensor, sample_rate: Tensor, *, out: Tensor, lowest: int, highest: int, bands: int, coefficients: int
) -> Shape:
    _require_floats(powers, out)
    require_shape(powers, "spectrogram", None, None, None)
    require(sample_rate.size == 1, f"it has {sample_rate.size} sample rates, not one")
    channels, frames, bins = powers.shape
    require(bins >= 2, f"its spectrogram has {bins} bins, where it needs 2 or more")
    require(0 <= lowest < highest, f"its frequencies cannot run from {lowest} to {highest}")
    require(1 <= coefficients <= bands, f"{bands} bands cannot give {coefficients} coefficients")
    if bands * max(bins, coefficients) > _MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"the tables for its {bands:,} bands pass the limit of {_MAX_TABLE_ELEMENTS:,} elements")
    checked_shape((channels, frames, bands))
    return channels, frames, coefficients


@operator(_mfcc_shape)
def mfcc(powers: Tensor, sample_rate: Tensor, *, lowest: int, highest: int, bands: int, coefficients: int) -> Array:
    """The cosine transform of the logarithms of a squared spectrogram's mel bands, from `lowest` to `highest` hertz.

    As in TensorFlow and LiteRT, every coefficient is 0 if `highest` lies beyond the last bin.
    """
    rate = integer(sample_rate)
    require(rate > 0, f"its sample rate is {rate}, where it must be positive")
    *outer, bins = powers.shape
    bin_hertz = 0.5 * rate / (bins - 1)
    # As in HTK, the bin nearest to the lowest frequency is left out, and so the constant term always is.
    used = range(int(lowest / bin_hertz + 1.5), int(highest / bin_hertz) + 1)
    if used.stop > bins:
        return np.zeros((*outer, coefficients), np.float32)
    magnitudes = np.sqrt(powers.data[..., used.start : used.stop], dtype=np.float64)
    energies = magnitudes @ _mel_filters(used, bin_hertz, bands, lowest, highest)
    cepstra: Array = np.log(np.maximum(energies, _LEAST_ENERGY)) @ _cosines(bands, coefficients)
    return cepstra.astype(np.float32)

"""Random draws. They are a function of the seeds, and those of `multinomial` are the same as TensorFlow's."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import integer, require_integers, require_shape
from goldnn.ops.registry import operator
from goldnn.ops.shapes import like_first
from goldnn.sizes import ceil_div, round_up

_LOW = 2**32 - 1
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_RESERVED_BLOCKS = 512
"""TensorFlow sets aside this many blocks for each sample, with the samples rounded up to fours."""


def philox(key: int, stream: int, first: int, count: int) -> Array:
    """Blocks of the Philox-4x32-10 generator (Salmon et al., 2011), as [count, 4] words."""
    counter = np.uint64(first) + np.arange(count, dtype=np.uint64)
    words: list[Array] = [counter, counter >> 32, *(np.full(count, stream >> at & _LOW, np.uint64) for at in (0, 32))]
    a, b, c, d = (word & _LOW for word in words)
    for turn in range(_ROUNDS):
        low_key = (key + turn * _KEY_STEPS[0]) & _LOW
        high_key = ((key >> 32) + turn * _KEY_STEPS[1]) & _LOW
        left = a * _MULTIPLIERS[0]
        right = c * _MULTIPLIERS[1]
        a = (right >> 32) ^ b ^ low_key
        b = right & _LOW
        c = (left >> 32) ^ d ^ high_key
        d = left & _LOW
    return np.stack([a, b, c, d], axis=1)


def _uniform(key: int, stream: int, first: int, count: int) -> Array:
    """Doubles in [0, 1). Each takes its 52 bits from two words, which is half a block."""
    words = philox(key, stream, first, ceil_div(count, 2)).reshape(-1, 2)[:count]
    bits: Array = (words[:, 0] & 0xFFFFF) << 32 | words[:, 1]
    return bits * 2.0**-52


def _sample_shapes(logits: Tensor, count: Tensor, seeds: Tensor, position: Tensor) -> list[Shape]:
    require_shape(logits, "logits", None, None)
    require(logits.shape[1], "the logits have no class")
    require_shape(seeds, "seeds", 2)
    require_integers(seeds)
    require_shape(position, "generator's position")
    require(position.dtype == np.int64, f"the generator's position is {position.type_name}, not int64")
    return [(logits.shape[0], integer(count)), ()]


@operator(_sample_shapes)
def multinomial(
    logits: Tensor, count: Tensor, seeds: Tensor, position: Tensor, *, outs: tuple[Tensor, ...]
) -> list[Array]:
    """Draw `count` classes for each row, from the generator's block `position` on. Also gives the next run's position.

    A logit that is not finite is never drawn.
    """
    rows = logits.shape[0]
    samples = integer(count)
    key, stream = seeds.data.tolist()
    uniform = _uniform(key, stream, integer(position) % 2**64, rows * samples).reshape(rows, samples)
    values = np.where(np.isfinite(logits.data), logits.data, -np.inf).astype(np.float64)
    totals = np.nan_to_num(np.exp(values - values.max(axis=1, keepdims=True))).cumsum(axis=1)
    drawn = np.empty((rows, samples), outs[0].dtype)
    for row, total in enumerate(totals):
        drawn[row] = np.searchsorted(total, uniform[row] * total[-1], side="right")
    return [drawn, position.data + rows * round_up(samples, 4) * _RESERVED_BLOCKS]


@operator(like_first, is_noise=True)
def normal_noise(x: Tensor, *, out: Tensor, stream: int, mean: float, scale: float) -> Array:
    """Any draw is right, so each stream has one for all runs. NumPy keeps this generator's draws as they are."""
    return np.asarray(np.random.RandomState(stream).normal(size=x.shape) * scale + mean, out.dtype)

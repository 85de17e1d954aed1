"""The sampler: seeded random choices that favour the edges, such as channel tails, extremes and ties.

Findings name their seeds, so a seed must keep its case. That fixes the number and the order of the draws, here and in
every recipe.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp
from goldnn.sizes import ceil_div

Choice = TypeVar("Choice")

MAX_ELEMENTS = 40_000
_USUAL_ELEMENTS = 6000
MAX_CHANNELS = 500
"""LiteRT's softmax aborts on 512 equal logits."""


class Sampler:
    def __init__(self, seed: int, subject: str, attempt: int) -> None:
        self.rng = np.random.default_rng([seed, zlib.crc32(subject.encode()), attempt])
        self.dyadic = self.chance(0.4)
        """Scales are powers of two, or three times one, so that results often land exactly on a tie."""
        self._nearly_dyadic = self.chance(0.15)

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *choices: Choice) -> Choice:
        return choices[self.between(0, len(choices) - 1)]

    def sample(self, choices: Sequence[Choice], count: int) -> list[Choice]:
        return [choices[position] for position in self.rng.permutation(len(choices))[:count]]

    def log_uniform(self, low: float, high: float) -> float:
        """A float32 value, as likely to be in one octave as in another."""
        return float(np.float32(math.exp(self.rng.uniform(math.log(low), math.log(high)))))

    def axis(self, rank: int) -> int:
        """An axis, counted from either end."""
        return self.between(-rank, rank - 1)

    def channels(self) -> int:
        """Every remainder of every vector width up to 64 occurs, and so do the round sizes of real models."""
        if self.chance(0.03):
            return self.between(131, MAX_CHANNELS)
        return self.pick(self.between(1, 8), self.between(1, 33), self.between(1, 130), 8 * self.between(1, 12))

    def shape(self, rank: int, large: bool = False) -> Shape:
        """A small batch first, channels last. A large one spans several of a device's tiles."""
        sizes = [self.between(1, 70 if large else self.pick(4, 9, 20)) for _ in range(rank)]
        if rank > 3:
            sizes[0] = self.pick(1, 1, 2, 3)
        if rank:
            sizes[-1] = self.channels()
        while math.prod(sizes) > (MAX_ELEMENTS if large else _USUAL_ELEMENTS):
            axis = int(np.argmax(sizes[:-1]))
            sizes[axis] = ceil_div(sizes[axis], 2)
        return tuple(sizes)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        return tuple(self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) :])

    def pair(self, *usual: int) -> Shape:
        """A kernel size, stride or dilation: one that real models have on both axes, or any two."""
        if self.chance(0.7):
            return (self.pick(*usual),) * 2
        return self.between(1, max(usual)), self.between(1, max(usual))

    def window(self, image: Shape, kernel: Shape, dilation: Shape = (1, 1)) -> dict[str, Any]:
        """A stride and a padding with which this kernel can slide over an NHWC shape."""
        fits = all((taps - 1) * step < size for taps, step, size in zip(kernel, dilation, image[1:3], strict=True))
        stride = self.pair(1, 1, 1, 2, 2, 3)
        return {"stride": stride, "padding": self.pick("same", "valid") if fits else "same"}

    def activation(self) -> Clamp:
        return self.pick(NO_CLAMP, NO_CLAMP, NO_CLAMP, RELU, RELU6, RELU1)

    def scale(self, near: float) -> float:
        power = 2.0 ** round(math.log2(near))
        if self.dyadic:
            return power * self.pick(1, 1, 1, 0.75)
        # Runtimes have shortcuts for powers of two, and take a scale that is close to one for the real thing.
        return power * (1 + self.rng.uniform(-1e-3, 1e-3)) if self._nearly_dyadic else near

    def zero_point(self, low: int, high: int) -> int:
        return self.pick(low, high, (low + high + 1) // 2, *(self.between(low, high) for _ in range(4)))

    def integers(self, shape: Shape, low: int, high: int, center: int = 0) -> Array:
        """Values in `low..high`, in one of several patterns."""
        pattern = self.pick("uniform", "uniform", "uniform", "small", "small", "extremes", "one-sided")
        center = min(max(center, low), high)
        if pattern == "small":  # small sums need large multipliers, and those leave few bits to round
            reach = int(self.log_uniform(2, 40))
            low = max(center - reach, low)
            high = min(center + reach, high)
        values = self.rng.integers(low, high, shape, endpoint=True)
        one_end = self.pick(low, high)
        corners, share = {
            "extremes": ([low, high], 0.9),
            "one-sided": ([one_end], 0.7),  # nothing cancels, so narrow sums overflow
        }.get(pattern, ([low, high, center], 0.05))
        return np.where(self.rng.random(shape) < share, self.rng.choice(corners, shape), values)

    def reals(self, shape: Shape, low: float, high: float) -> Array:
        """Values in `low..high`. Some are multiples of a half, which tie, repeat and sit on activations' corners."""
        values = self.rng.uniform(low, high, shape)
        halves = np.round(values * 2) / 2
        return np.where((self.rng.random(shape) < 0.15) & (low <= halves) & (halves <= high), halves, values)

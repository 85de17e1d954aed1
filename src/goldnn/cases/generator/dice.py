"""Random choices that favour the edges: odd sizes, channel tails, extremes, and numbers that round to ties."""

import math
import zlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape

Choice = TypeVar("Choice")

MAX_ELEMENTS = 40_000
_USUAL_ELEMENTS = 6000
MAX_CHANNELS = 500
"""LiteRT's softmax aborts on 512 equal logits."""


class Dice:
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

    def magnitude(self, low: float, high: float) -> float:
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
        if rank:
            sizes[0], sizes[-1] = self.pick(1, 1, 2, 3) if rank > 3 else sizes[0], self.channels()
        while math.prod(sizes) > (MAX_ELEMENTS if large else _USUAL_ELEMENTS):
            axis = int(np.argmax(sizes[:-1]))
            sizes[axis] = (sizes[axis] + 1) // 2
        return tuple(sizes)

    def narrowed(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        return tuple(self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) :])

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
        if pattern == "small":  # small sums need large multipliers, and those leave few bits to round
            reach, center = int(self.magnitude(2, 40)), min(max(center, low), high)
            low, high = max(center - reach, low), min(center + reach, high)
        values = self.rng.integers(low, high, shape, endpoint=True)
        corners, share = {
            "extremes": ([low, high], 0.9),
            "one-sided": ([self.pick(low, high)], 0.7),  # nothing cancels, so narrow sums overflow
        }.get(pattern, ([low, high, min(max(center, low), high)], 0.05))
        return np.where(self.rng.random(shape) < share, self.rng.choice(corners, shape), values)

    def reals(self, shape: Shape, low: float, high: float) -> Array:
        """Values in `low..high`. Some are multiples of a half, which tie, repeat and sit on activations' corners."""
        values = self.rng.uniform(low, high, shape)
        halves = np.round(values * 2) / 2
        return np.where((self.rng.random(shape) < 0.15) & (low <= halves) & (halves <= high), halves, values)

"""Where each cell of a resized axis comes from. Positions are float32, computed in onnxruntime's order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, round_away
from goldnn.errors import ModelError, require
from goldnn.graph.limits import checked_shape

CROP = "tf_crop_and_resize"

_TIE_REACH = 1e-6
"""onnxruntime takes a position this near to a half for a tie."""


def _is_tie(at: Array) -> Array:
    is_near: Array = np.abs(at - np.floor(at) - 0.5) <= _TIE_REACH
    return is_near


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_ceil": lambda at: np.where(_is_tie(at), np.ceil(at), round_away(at)),
    "round_prefer_floor": lambda at: np.where(_is_tie(at), np.floor(at), round_away(at)),
}


class Taps(NamedTuple):
    """The input cells that each output cell blends, and their weights: both [output cells, taps]."""

    cells: Array
    weights: Array


@dataclass(frozen=True)
class Axis:
    size: int
    count: int
    """The new size."""
    scale: np.float32
    transformation: str
    region: tuple[np.float32, np.float32]
    """Where a crop starts and ends, as shares of the axis."""

    @property
    def is_kept(self) -> bool:
        return self.size == self.count and self.scale == 1 and np.array_equal(self.region, (0, 1))

    def positions(self) -> Array:
        cells = np.arange(self.count, dtype=np.float32)
        centers: Array = (cells + 0.5) / self.scale
        last = np.float32(self.size - 1)
        start, end = self.region
        match self.transformation:
            case "asymmetric":
                return cells / self.scale
            case "half_pixel":
                return centers - 0.5
            case "pytorch_half_pixel":
                return centers - 0.5 if self.count > 1 else cells
            case "tf_half_pixel_for_nn":
                return centers
            case "half_pixel_symmetric":
                offset = np.float32(self.size / 2) * (1 - np.float32(self.count) / (self.scale * self.size))
                return (np.float64(offset) + (cells.astype(np.float64) + 0.5) / self.scale - 0.5).astype(np.float32)
            case "align_corners":
                return cells * last / max(self.count - 1, 1)
            case "tf_crop_and_resize" if self.count > 1:
                return start * last + cells * (end - start) * last / (self.count - 1)
            case "tf_crop_and_resize":
                return cells + 0.5 * (start + end) * last
        raise ModelError(f"there is no coordinate_transformation_mode {self.transformation!r}")

    def outside(self) -> Array:
        """Which cells of a crop lie beyond the input."""
        positions = self.positions()
        return (positions < 0) | (positions > self.size - 1)

    def nearest(self, rounding: str) -> Array:
        require(rounding in _ROUNDINGS, f"there is no nearest_mode {rounding!r}")
        return self._clipped(_ROUNDINGS[rounding](self.positions()))

    def _clipped(self, cells: Array) -> Array:
        inside: Array = np.clip(np.nan_to_num(cells), 0, self.size - 1)
        return inside.astype(np.int32)

    def taps(self, cubic: float | None, antialias: bool, excludes_outside: bool) -> Taps:
        """Of a triangle, or of Keys' cubic with this coefficient. Against aliasing, it widens as the axis shrinks."""
        width = max(1 / float(self.scale), 1) if antialias else 1
        reach = math.ceil(width * (1 if cubic is None else 2))
        checked_shape((self.count, 2 * reach))
        positions = self.positions().astype(np.float64)[:, None]
        cells = np.floor(positions) + np.arange(1 - reach, reach + 1)
        distances = np.abs(cells - positions) / width
        weights = np.maximum(1 - distances, 0) if cubic is None else _keys(distances, cubic)
        if excludes_outside:
            weights = np.where((cells < 0) | (cells >= self.size), 0, weights)
        return Taps(self._clipped(cells), weights / weights.sum(1, keepdims=True))


def _keys(d: Array, a: float) -> Array:
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))

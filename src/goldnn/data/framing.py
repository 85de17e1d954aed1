"""Which part of an image fills which part of a model's input: all of both, a central crop, or a letterbox."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError, require_within

PIXEL_VALUES = range(256)


class Size(NamedTuple):
    width: int
    height: int


@dataclass(frozen=True)
class Placement:
    """The box `source` of the upright image is resized to the box `target` of the input.

    A box is left, top, right and bottom, in pixels.
    """

    image: Size
    source: tuple[float, float, float, float]
    input: Size
    target: tuple[int, int, int, int]

    def in_image(self, boxes: Array) -> Array:
        """From boxes in fractions of the input's size to the image's pixels, cut to the part that the model saw."""
        corners = np.reshape(boxes, (-1, 2, 2)) * np.array(self.input, float)
        target_start, target_end = np.reshape(self.target, (2, 2))
        source_start, source_end = np.reshape(self.source, (2, 2))
        fractions = ((corners - target_start) / (target_end - target_start)).clip(0, 1)
        return np.reshape(source_start + fractions * (source_end - source_start), (-1, 4))


@dataclass(frozen=True)
class Framing:
    """With neither a crop nor a letterbox, the image is stretched."""

    crop_fraction: float | None = None
    """The share of the largest central crop's sides that is kept."""
    fill: int | None = None
    """The pixel value of a letterbox's bars."""

    @staticmethod
    def of(crop: bool, crop_fraction: float | None, letterbox: bool, fill: int | None) -> "Framing":
        """A fraction implies a crop, and a fill implies a letterbox."""
        crop = crop or crop_fraction is not None
        letterbox = letterbox or fill is not None
        if crop and letterbox:
            raise InputError("an image cannot have both `crop` and `letterbox`", fix="choose one")
        if crop_fraction is not None and not 0 < crop_fraction <= 1:
            raise InputError(f"`crop_fraction` is {crop_fraction}", fix="give more than 0 and at most 1, such as 0.875")
        if letterbox:
            require_within(fill or 0, PIXEL_VALUES, "`fill`")
            return Framing(fill=int(fill or 0))
        return Framing(crop_fraction=crop_fraction or 1.0) if crop else Framing()

    def place(self, image: Size, width: int | None, height: int | None) -> Placement:
        """For an input of this size, where None is a side that the model leaves open."""
        size = self._input_size(image, width, height)
        source = (0.0, 0.0, float(image.width), float(image.height))
        target = (0, 0, size.width, size.height)
        if self.crop_fraction is not None:
            source = _central_crop(image, size, self.crop_fraction)
        if self.fill is not None:
            target = _letterbox(image, size)
        return Placement(image, source, size, target)

    def _input_size(self, image: Size, width: int | None, height: int | None) -> Size:
        """An open side is the image's own, or follows the other side where the image keeps its proportions."""
        zoom = 1.0
        if self.crop_fraction is not None or self.fill is not None:
            zoom = width / image.width if width else height / image.height if height else self.crop_fraction or 1.0
        own = _zoomed(image, zoom)
        return Size(width or own.width, height or own.height)

    def __str__(self) -> str:
        if self.fill is not None:
            return f"letterboxed with bars of {self.fill}"
        if self.crop_fraction is None:
            return ""
        return "cropped to its center" + (f" ({self.crop_fraction:g} of it)" if self.crop_fraction < 1 else "")


def _zoomed(image: Size, zoom: float) -> Size:
    return Size(*(max(1, round(side * zoom)) for side in image))


def _central_crop(image: Size, size: Size, fraction: float) -> tuple[float, float, float, float]:
    shrink = fraction * min(image.width / size.width, image.height / size.height)
    # The product may come out a rounding error larger than the image.
    left = max(0.0, (image.width - size.width * shrink) / 2)
    top = max(0.0, (image.height - size.height * shrink) / 2)
    return left, top, image.width - left, image.height - top


def _letterbox(image: Size, size: Size) -> tuple[int, int, int, int]:
    fitted = _zoomed(image, min(size.width / image.width, size.height / image.height))
    left = (size.width - fitted.width) // 2
    top = (size.height - fitted.height) // 2
    return left, top, left + fitted.width, top + fitted.height

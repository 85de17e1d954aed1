"""From an image file to a model's input."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.framing import Framing, Placement, Size
from goldnn.data.normalization import Numbers, given_normalization, listed, model_normalization, normalized_pixels
from goldnn.errors import InputError, located
from goldnn.files import PathLike
from goldnn.graph import Graph, Normalization
from goldnn.session import Port

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_REVERSED_COLORS = {"RGB": "BGR", "RGBA": "BGRA"}
_LAYOUTS = {2: ["HW"], 3: ["HWC", "NHW", "CHW"], 4: ["NHWC", "NCHW"]}
_CHANNELS_FIRST_FORMATS = ("onnx",)


class ImageOptions(TypedDict, total=False):
    """What a user may say of images. Whatever reads them takes these as keywords."""

    mean: Numbers | None
    """For pixels in 0..255, in the order of the model's channels. With neither it nor `std`, the model decides."""
    std: Numbers | None
    crop: bool
    """Take the largest central part that has the input's proportions."""
    crop_fraction: float | None
    """Take only this share of that part's sides."""
    letterbox: bool
    """Fit the whole image into the input, between two bars."""
    fill: int | None
    """The bars' pixel value. The default is 0."""
    bgr: bool
    """The model's first channel is blue."""


def refuse_image_options(options: ImageOptions, reason: str) -> None:
    """For data that has no images, where an option would silently do nothing."""
    if unknown := options.keys() - ImageOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if given := [f"`{name}`" for name, value in options.items() if value is not None and value is not False]:
        raise InputError(f"{' and '.join(given)} can only apply to images, and {reason}")


@dataclass(frozen=True)
class Preprocessing:
    """An image is stood upright and brought to the input's size, and each value becomes (pixel - mean) / std."""

    port: Port
    layout: str
    normalization: Normalization
    remark: str
    framing: Framing
    bgr: bool

    @staticmethod
    def of(
        graph: Graph,
        port: Port,
        *,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        crop: bool = False,
        crop_fraction: float | None = None,
        letterbox: bool = False,
        fill: int | None = None,
        bgr: bool = False,
    ) -> "Preprocessing":
        """The keywords are the `ImageOptions`."""
        framing = Framing.of(crop, crop_fraction, letterbox, fill)
        layout = _layout(port, channels_first=graph.format in _CHANNELS_FIRST_FORMATS)
        channels = _sizes(port, layout)["C"] or 1
        if mean is None and std is None:
            with located(graph.name):
                normalization, remark = model_normalization(graph, port.tensor, channels)
            return Preprocessing(port, layout, normalization, remark, framing, bgr)
        if not (port.tensor.is_float or port.tensor.is_quantized):
            raise InputError(f"the input {port} takes plain integers", fix="leave out `mean` and `std`")
        return Preprocessing(port, layout, given_normalization(mean, std, channels), "", framing, bgr)

    def read(self, path: PathLike) -> Array:
        return self.read_placed(path)[0]

    def read_placed(self, path: PathLike) -> tuple[Array, Placement]:
        """The input, and where the image lies in it."""
        from goldnn.data.pixels import placed_pixels, read_image  # Pillow is slow to import

        sizes = _sizes(self.port, self.layout)
        mode = _MODES[sizes["C"] or 1]
        image = read_image(path, mode)
        placement = self.framing.place(Size(*image.size), sizes["W"], sizes["H"])
        pixels = placed_pixels(image, placement, self.framing.fill or 0)
        planes = [pixels[..., mode.index(color)] for color in self._colors]
        values = np.stack([table.take(plane) for table, plane in zip(self._tables, planes, strict=True)], axis=-1)
        batch = np.broadcast_to(values, (sizes["N"] or 1, *values.shape))
        return np.array(np.einsum(f"NHWC->{self.layout}", batch), order="C"), placement

    @property
    def _colors(self) -> str:
        """A letter for each of the model's channels."""
        mode = _MODES[_sizes(self.port, self.layout)["C"] or 1]
        return _REVERSED_COLORS.get(mode, mode) if self.bgr else mode

    @cached_property
    def _tables(self) -> Array:
        """The stored value of each pixel value, as [channels, 256]."""
        channels = _sizes(self.port, self.layout)["C"] or 1
        return self.port.quantize(normalized_pixels(self.normalization, channels))

    def __str__(self) -> str:
        sizes = _sizes(self.port, self.layout)
        size = "at its own size"
        if sizes["W"] or sizes["H"]:
            size = f"resized to {sizes['W'] or '?'}x{sizes['H'] or '?'} (bilinear)"
        colors = self._colors.replace("L", "grey")
        return ", ".join(filter(None, [str(self.framing), size, colors, self.layout, self._formula(), self.remark]))

    def _formula(self) -> str:
        for offset, words in ((0, "pixels as they are (0..255)"), (128, "stored as pixel - 128")):
            if (self._tables.astype(np.float64) + offset == np.arange(256)).all():
                return words
        mean = listed(self.normalization.mean)
        std = listed(self.normalization.std)
        return f"(pixel - {mean}) / {std}" + (", then quantized" if self.port.tensor.is_quantized else "")


def _layout(port: Port, channels_first: bool) -> str:
    """The first of the usual layouts that fits, where those that would leave the channels open come last."""
    shape = port.shape or ()
    usual = _LAYOUTS.get(len(shape), [])[:: -1 if channels_first else 1]
    for layout in sorted(usual, key=lambda layout: "C" in layout and _sizes(port, layout)["C"] is None):
        sizes = dict(zip(layout, shape, strict=True))
        has_channels = sizes["C"] in _MODES if "C" in layout else sizes.get("N") in (1, None) and 1 not in shape[-2:]
        is_picture = len(shape) > 2 or None not in shape  # a matrix of any size is a batch of rows
        if has_channels and is_picture and port.dtype.kind in "iuf":
            return layout
    raise InputError(f"the input {port} does not look like an image", fix="give it as a .npy file")


def _sizes(port: Port, layout: str) -> dict[str, int | None]:
    """By the axis's letter. A height or width that the model leaves open, with no better hint than 1, is None."""
    usual = dict(zip(layout, port.shape or (), strict=True))
    declared = dict(zip(layout, port.tensor.dims or (), strict=False))
    return {axis: None if usual.get(axis) == 1 and declared.get(axis) is None else usual.get(axis) for axis in "NHWC"}

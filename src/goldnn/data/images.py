"""From an image file to a model's input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.normalization import Numbers, given_normalization, listed, model_normalization, normalized_pixels
from goldnn.errors import InputError, located
from goldnn.files import PathLike
from goldnn.graph import Graph, Normalization
from goldnn.session import Port

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {2: ["HW"], 3: ["HWC", "NHW", "CHW"], 4: ["NHWC", "NCHW"]}


@dataclass(frozen=True)
class Preprocessing:
    """An image is stood upright and stretched to the input's size, and each value becomes (pixel - mean) / std."""

    port: Port
    layout: str
    normalization: Normalization
    remark: str = ""

    @staticmethod
    def of(graph: Graph, port: Port, mean: Numbers | None = None, std: Numbers | None = None) -> "Preprocessing":
        """With neither `mean` nor `std`, the model decides."""
        layout = _layout(port)
        channels = _sizes(port, layout)["C"] or 1
        if mean is None and std is None:
            with located(graph.name):
                return Preprocessing(port, layout, *model_normalization(graph, port.tensor, channels))
        if not (port.tensor.is_float or port.tensor.is_quantized):
            raise InputError(f"the input {port} takes plain integers", fix="leave out `mean` and `std`")
        return Preprocessing(port, layout, given_normalization(mean, std, channels))

    def read(self, path: PathLike) -> Array:
        from goldnn.data.pixels import read_pixels  # Pillow is slow to import

        sizes = _sizes(self.port, self.layout)
        pixels = read_pixels(path, _MODES[sizes["C"] or 1], sizes["W"], sizes["H"])
        values = np.stack([table.take(pixels[..., n]) for n, table in enumerate(self._tables)], axis=-1)
        batch = np.broadcast_to(values, (sizes["N"] or 1, *values.shape))
        return np.array(np.einsum(f"NHWC->{self.layout}", batch), order="C")

    @cached_property
    def _tables(self) -> Array:
        """The stored value of each pixel value, as [channels, 256]."""
        channels = _sizes(self.port, self.layout)["C"] or 1
        return self.port.quantize(normalized_pixels(self.normalization, channels))

    def __str__(self) -> str:
        sizes = _sizes(self.port, self.layout)
        size = f"resized to {sizes['W']}x{sizes['H']} (bilinear)" if sizes["W"] and sizes["H"] else "at its own size"
        colors = _MODES[sizes["C"] or 1].replace("L", "grey")
        return ", ".join(filter(None, [size, colors, self.layout, self._formula(), self.remark]))

    def _formula(self) -> str:
        for offset, words in ((0, "pixels as they are (0..255)"), (128, "stored as pixel - 128")):
            if (self._tables.astype(np.float64) + offset == np.arange(256)).all():
                return words
        mean = listed(self.normalization.mean)
        std = listed(self.normalization.std)
        return f"(pixel - {mean}) / {std}" + (", then quantized" if self.port.tensor.is_quantized else "")


def _layout(port: Port) -> str:
    shape = port.shape or ()
    for layout in _LAYOUTS.get(len(shape), []):
        sizes = dict(zip(layout, shape, strict=True))
        has_channels = sizes["C"] in _MODES if "C" in layout else sizes.get("N", 1) == 1 and 1 not in shape[-2:]
        if has_channels and port.dtype.kind in "iuf":
            return layout
    raise InputError(f"the input {port} does not look like an image", fix="give it as a .npy file")


def _sizes(port: Port, layout: str) -> dict[str, int | None]:
    """By the axis's letter. A height or width that the model leaves open, with no better hint than 1, is None."""
    usual = dict(zip(layout, port.shape or (), strict=True))
    declared = dict(zip(layout, port.tensor.dims or (), strict=False))
    return {axis: None if usual.get(axis) == 1 and declared.get(axis) is None else usual.get(axis) for axis in "NHWC"}

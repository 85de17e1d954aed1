"""From an image file to a model's input."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.files import PathLike, naming
from goldnn.graph import Graph, Tensor
from goldnn.session import Port

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_LEAST_STD = 1e-30  # so that the quotients fit float32
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_LAYOUTS = {2: ["HW"], 3: ["HWC", "NHW", "CHW"], 4: ["NHWC", "NCHW"]}


@dataclass(frozen=True)
class Preprocessing:
    """An image is stood upright and stretched to the input's size, and each value becomes (pixel - mean) / std."""

    port: Port
    layout: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @staticmethod
    def of(graph: Graph, port: Port, mean: str | None = None, std: str | None = None) -> "Preprocessing":
        """`mean` and `std` are as typed: a number, or one for each channel. Without both, the model decides."""
        layout = _layout(port)
        if mean is None and std is None:
            return Preprocessing(port, layout, *_spanning(_quantized_form(graph, port.tensor)))
        if not (port.tensor.is_float or port.tensor.is_quantized):
            raise InputError(f"the input {port} takes plain integers", fix="leave out --mean and --std")
        channels = _sizes(port, layout)["C"] or 1
        chosen = Preprocessing(
            port, layout, _numbers("mean", mean or "0", channels), _numbers("std", std or "1", channels)
        )
        if min(map(abs, chosen.std)) < _LEAST_STD:
            raise InputError(f"--std is {std}, and pixels are divided by it")
        if all(0 < number < 1 for number in (*chosen.mean, *chosen.std)):
            means, stds = (_listed(255 * number for number in numbers) for numbers in (chosen.mean, chosen.std))
            raise InputError(
                "--mean and --std look meant for pixels in 0..1, but they are in 0..255",
                fix=f"give --mean {means} --std {stds}",
            )
        return chosen

    def read(self, path: PathLike) -> Array:
        sizes = _sizes(self.port, self.layout)
        pixels = _pixels(path, _MODES[sizes["C"] or 1], sizes["W"], sizes["H"])
        values = np.stack([table.take(pixels[..., n]) for n, table in enumerate(self._tables)], axis=-1)
        batch = np.broadcast_to(values, (sizes["N"] or 1, *values.shape))
        return np.array(np.einsum(f"NHWC->{self.layout}", batch), order="C")

    @cached_property
    def _tables(self) -> Array:
        """The stored value of each pixel value, as [channels, 256]."""
        pixels = np.tile(np.arange(256, dtype=np.float32), (_sizes(self.port, self.layout)["C"] or 1, 1))
        mean, std = (np.array(numbers, np.float32)[:, None] for numbers in (self.mean, self.std))
        return self.port.quantize((pixels - mean) / std)

    def __str__(self) -> str:
        sizes = _sizes(self.port, self.layout)
        size = f"resized to {sizes['W']}x{sizes['H']} (bilinear)" if sizes["W"] and sizes["H"] else "at its own size"
        colors = _MODES[sizes["C"] or 1].replace("L", "grey")
        return f"{size}, {colors}, {self.layout}, {self._formula()}"

    def _formula(self) -> str:
        for offset, words in ((0, "pixels as they are (0..255)"), (128, "stored as pixel - 128")):
            if (self._tables.astype(np.float64) + offset == np.arange(256)).all():
                return words
        mean, std = _listed(self.mean), _listed(self.std)
        return f"(pixel - {mean}) / {std}" + (", then quantized" if self.port.tensor.is_quantized else "")


def _listed(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _quantized_form(graph: Graph, tensor: Tensor) -> Tensor:
    """The input, or what a float input is quantized to at once, which tells the range that the model expects."""
    readers = [node for node in graph.nodes if tensor in node.inputs]
    if tensor.is_float and len(readers) == 1 and readers[0].op == "convert":
        return readers[0].outputs[0]
    return tensor


def _spanning(tensor: Tensor) -> tuple[tuple[float], tuple[float]]:
    """The mean and std that spread pixels over a quantized range; over its upper half, if it is wider than 8 bits."""
    if tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1:
        return (float(tensor.zero_point - tensor.limits[0]),), (1 / tensor.scale,)
    if tensor.is_quantized:
        return (0.0,), (255 / (tensor.scale * max(tensor.limits[1] - tensor.zero_point, 1)),)
    return (0.0,), (1.0,)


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


def _numbers(option: str, text: str, channels: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        raise InputError(f"--{option} is {text!r}", fix=f"give one number, or one for each of the {channels} channels")
    return numbers


def _pixels(path: PathLike, mode: str, width: int | None, height: int | None) -> Array:
    """uint8 [height, width, channels]."""
    from PIL import Image, UnidentifiedImageError

    with naming(path), Path(path).open("rb") as file:
        try:
            image = _converted(_upright(Image.open(file)), mode)
        except UnidentifiedImageError:
            raise InputError("it is no image of a known format").at(path) from None
        except (ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image: {error}").at(path) from error
    resized = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(resized))


def _upright(image: "Image") -> "Image":
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on one that a camera got wrong."""
    from PIL.ExifTags import Base
    from PIL.Image import Transpose

    image.load()  # which turns a TIFF, and drops its tag
    turn = _TURNS.get(image.getexif().get(Base.Orientation, 1))
    return image.transpose(Transpose[turn]) if turn else image


def _converted(image: "Image", mode: str) -> "Image":
    """What a viewer shows: deep grey is scaled where Pillow would clip it, and what is transparent is white."""
    from PIL import Image

    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)

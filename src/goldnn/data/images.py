"""From an image file to a model's input."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.files import PathLike
from goldnn.graph import Graph, Tensor
from goldnn.session import Port

_LEAST_STD = 1e-30  # so that the quotients fit float32
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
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
        from goldnn.data.pixels import read_pixels  # Pillow is slow to import

        sizes = _sizes(self.port, self.layout)
        pixels = read_pixels(path, _MODES[sizes["C"] or 1], sizes["W"], sizes["H"])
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

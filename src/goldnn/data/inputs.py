"""A model's inputs, from the files that a user names or from a seed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.arrays import read_archive, read_array
from goldnn.data.framing import Placement
from goldnn.data.image_names import is_image
from goldnn.data.images import ImageOptions, Preprocessing, refuse_image_options
from goldnn.data.open_shapes import usual_shape
from goldnn.data.sequences import SEEDED_RUNS, Runs, run_count
from goldnn.data.text import TEXT_SUFFIXES, read_numbers
from goldnn.errors import InputError, located
from goldnn.files import PathLike, read_bytes
from goldnn.graph import Graph, Shape
from goldnn.graph.tensor import format_dims
from goldnn.session import Port, Session

_FLOAT_BYTES = 4
_USUAL_MAGNITUDES = (1e-12, 1e6)
"""Of real values that are not zero. Other bytes, when read as floats, soon fall outside."""


@dataclass(frozen=True)
class Feed:
    """One input's value, and how it came about."""

    port: Port
    array: Array
    path: Path | None = None
    note: str = ""
    placement: Placement | None = None
    """Where the image lies in it, if it is one."""

    @property
    def runs(self) -> int | None:
        """How many it holds, if it is a sequence."""
        return run_count(self.port.tensor, self.array.shape)

    def __str__(self) -> str:
        sequence = self.runs and f"a sequence of {self.runs:,} run{'s' * (self.runs > 1)}"
        return ", ".join(str(part) for part in (self.path, self.note, sequence) if part)


def read_inputs(
    session: Session,
    arguments: Sequence[str] | None = None,
    *,
    seed: int = 0,
    sequences: bool = False,
    **images: Unpack[ImageOptions],
) -> list[Feed]:
    """Each argument is a file for the next input, or NAME=FILE. One .npz may hold all, and none means random data.

    With `sequences`, a file may hold several runs, and so does the random data of a model with state.
    """
    ports = session.inputs
    paths = _assign(ports, arguments) if arguments else []
    if not any(map(is_image, paths)):
        refuse_image_options(images, "no input is one")
    if not arguments:
        arrays = random_runs(session, seed).arrays if sequences else random_inputs(ports, seed)
        return [Feed(port, array, note=f"random, seed {seed}") for port, array in zip(ports, arrays, strict=True)]
    feeds = [read_input(session.graph, port, path, **images) for port, path in zip(ports, paths, strict=True)]
    for feed in feeds:
        if feed.runs is not None and not sequences:
            problem = f"it holds {feed.runs:,} runs of the input {feed.port}"
            raise InputError(problem, fix="give just one here").at(feed.path)
    return feeds


def _assign(ports: Sequence[Port], arguments: Sequence[str]) -> list[Path]:
    named: dict[int, Path] = {}
    unnamed = []
    for argument in arguments:
        position = next((n for n, port in enumerate(ports) if argument.startswith(f"{port.name}=")), None)
        if position is not None and position not in named and not Path(argument).exists():
            named[position] = Path(argument[len(ports[position].name) + 1 :]).expanduser()
        else:
            unnamed.append(Path(argument))
    rest = [position for position in range(len(ports)) if position not in named]
    if rest and len(unnamed) == 1 and unnamed[0].suffix.lower() == ".npz":
        unnamed *= len(rest)
    if len(unnamed) != len(rest):
        raise InputError(
            f"the model takes the inputs {ports}, but the files given number {len(arguments)}",
            fix="give one for each input, in that order or as NAME=FILE, or one .npz with all of them",
        )
    named.update(zip(rest, unnamed, strict=True))
    return [named[position] for position in range(len(ports))]


def read_input(graph: Graph, port: Port, path: PathLike, **images: Unpack[ImageOptions]) -> Feed:
    """Read one input of `graph` from an image, a .npy or .npz file, text, or else raw little-endian bytes."""
    path = Path(path)
    suffix = path.suffix.lower()
    with located(path):
        if is_image(path):
            preprocessing = Preprocessing.of(graph, port, **images)
            array, placement = preprocessing.read_placed(path)
            return Feed(port, array, path, str(preprocessing), placement)
        if suffix == ".npy":
            return Feed(port, _fitting(port, read_array(path)), path)
        if suffix == ".npz":
            arrays = read_archive(path)
            key = _key(graph, port, arrays)
            return Feed(port, _fitting(port, arrays[key]), path, f"key {key!r}")
        if suffix in TEXT_SUFFIXES:
            return Feed(port, _from_numbers(graph, port, read_numbers(path, port.tensor)), path, "text")
        return Feed(port, _from_bytes(graph, port, read_bytes(path)), path, "raw bytes")


def archive_keys(graph: Graph, port: Port) -> list[str]:
    """What an input's array may be called in a .npz file, best first."""
    return [port.name, port.tensor.name, str(port.tensor.index), f"arr_{graph.inputs.index(port.tensor)}"]


def _key(graph: Graph, port: Port, arrays: Mapping[str, Array]) -> str:
    keys = archive_keys(graph, port)
    if len(arrays) == len(graph.inputs) == 1:
        keys += arrays
    if (key := next((key for key in keys if key in arrays), None)) is None:
        raise InputError(f"it has no array for the input {port.name!r}, only {', '.join(map(repr, [*arrays][:8]))}")
    return key


def _fitting(port: Port, array: Array) -> Array:
    has_right_shape = port.tensor.admits(array.shape) or run_count(port.tensor, array.shape)
    if array.dtype != port.dtype or not has_right_shape:
        raise InputError(
            f"it holds {array.dtype} {list(array.shape)}, but the input {port.name!r} is {port.tensor}",
            fix="nothing is cast or reshaped silently",
        )
    return array


def _flat_shape(graph: Graph, port: Port, count: int) -> Shape | None:
    """The shape of a file that has this many values and no shape of its own: that of one run, or of several."""
    shape = usual_shape(port)
    size = math.prod(shape)
    if count == size:
        return shape
    if not count or not size or count % size:
        return None
    # State has a fixed size, which fixes the batch's too.
    if not port.tensor.has_shape and (port.tensor.dims is None or not graph.state):
        raise InputError(
            f"it has {count // size:,} times the values of the input {port}, whose size is open",
            fix="give a .npy file, whose shape tells a larger input from a sequence of runs",
        )
    return (count // size, *shape)


def _from_bytes(graph: Graph, port: Port, content: bytes) -> Array:
    usual = usual_shape(port)
    size = math.prod(usual)
    count, rest = divmod(len(content), port.dtype.itemsize)
    shape = None if rest else _flat_shape(graph, port, count)
    if shape is None:
        raise InputError(
            f"it has {len(content):,} bytes, but the input {port.name!r} ({port.dtype} {format_dims(usual)})"
            f" takes {size * port.dtype.itemsize:,}",
            fix="a file that is not named as an image, .npy, .npz or text is read as raw bytes",
        )
    if count > size and len(content) == size * _FLOAT_BYTES and _looks_like_floats(content):
        raise InputError(
            f"it may hold {count // size} runs of the input {port}, or one in float32",
            fix=f"give one run in {port.dtype}, or a sequence as a .npy file",
        )
    return np.frombuffer(content, port.dtype).reshape(shape)


def _looks_like_floats(content: bytes) -> bool:
    magnitudes = abs(np.frombuffer(content, "<f4"))
    least, greatest = _USUAL_MAGNITUDES
    with np.errstate(invalid="ignore"):
        is_usual = (least < magnitudes) & (magnitudes < greatest)
        return bool(is_usual.any() and (is_usual | (magnitudes == 0)).all())


def _from_numbers(graph: Graph, port: Port, numbers: Array) -> Array:
    shape = _flat_shape(graph, port, numbers.size)
    if shape is None:
        size = math.prod(usual_shape(port))
        raise InputError(f"it has {numbers.size:,} numbers, but the input {port} takes {size:,}")
    with np.errstate(all="ignore"):
        array = numbers.astype(port.dtype)
    if not port.tensor.is_float and (array != numbers).any():
        raise InputError(f"it holds {numbers[array != numbers][0]}, but the input {port.name!r} is {port.dtype}")
    return array.reshape(shape)


def random_inputs(ports: Sequence[Port], seed: int) -> list[Array]:
    generator = np.random.default_rng(seed)
    return [random_input(port, generator) for port in ports]


def random_runs(session: Session, seed: int, count: int | None = None) -> Runs:
    """By default, a sequence for a model with state and one run for any other. Run 0 is that of `random_inputs`."""
    if count is None:
        count = SEEDED_RUNS if session.graph.state else 1
    generator = np.random.default_rng(seed)
    inputs = [[random_input(port, generator) for port in session.inputs] for _ in range(count)]
    return Runs(inputs, is_sequence=count > 1)


def random_input(port: Port, generator: np.random.Generator) -> Array:
    """Uniform over a quantized or 8-bit type, or -1..1 for floats. Other integers may be indexes, so are 0 or 1."""
    shape = usual_shape(port)
    tensor = port.tensor
    if tensor.dtype.kind in "fc":
        return generator.uniform(-1, 1, shape).astype(tensor.dtype)
    is_signal = tensor.dtype.kind in "iu" and (tensor.is_quantized or tensor.dtype.itemsize <= 2)
    low, high = tensor.limits if is_signal else (0, 1)
    return generator.integers(low, high, shape, tensor.dtype, endpoint=True)

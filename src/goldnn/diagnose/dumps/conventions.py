"""What dumps leave unsaid: their layout, and whether they are dequantized.

It is decided once for all of them, so that a single tensor in the wrong layout stays a fault.
"""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.dumps import Convention, Dump, Layout
from goldnn.diagnose.dumps.match_by_name import UserMapping, by_bare_index, by_mapping, by_name
from goldnn.diagnose.replay import Replay, as_stored
from goldnn.graph import Shape, Tensor
from goldnn.session import Session

_IMAGE_RANK = 4


def possible_conventions(replay: Replay, dumps: Sequence[Dump], layout: Layout | None) -> list[Convention]:
    """Those that the dumps leave open, the likeliest first. `layout` is the one that the user states."""
    layouts = _possible_layouts(replay, layout)
    return [Convention(each, dequantized) for dequantized in _possibly_dequantized(dumps) for each in layouts]


def _possible_layouts(replay: Replay, stated: Layout | None) -> list[Layout]:
    layouts: list[Layout] = ["model"]
    if any(replay.golden[tensor].ndim >= _IMAGE_RANK for tensor in replay.writers):
        is_channels_first = any(operator.channel_axis(tensor) == 1 for tensor, operator in replay.writers.items())
        layouts.append("nhwc" if is_channels_first else "nchw")
    if stated is None:
        return layouts
    return [stated if stated in layouts else "model"]


def _possibly_dequantized(dumps: Sequence[Dump]) -> list[bool]:
    """Fractions are dequantized for certain. Whole numbers, and raw zeros, could be either."""
    may_be_real = [dump for dump in dumps if dump.form == "text" or dump.values.dtype.kind == "f"]
    has_fractions = not all(dump.is_whole for dump in may_be_real)
    has_whole_numbers = any(dump.is_whole for dump in may_be_real)
    if has_whole_numbers or any(dump.form == "raw" and not dump.values.any() for dump in dumps):
        return [has_fractions, not has_fractions]
    return [has_fractions]


def dumped_inputs(
    session: Session, dumps: Sequence[Dump], mapping: UserMapping, layout: Layout | None
) -> list[list[Array]]:
    """The model's inputs, once for each layout that their dumps may have; none unless all are named among the dumps."""
    graph = session.graph
    mapped, left_out = by_mapping(graph, dumps, mapping)
    assignments = by_bare_index(graph, dumps) | by_name(graph, dumps) | mapped
    dump_of = {tensor: dump for dump, (tensor, _) in assignments.items() if dump not in left_out}

    sources: list[tuple[Dump, Tensor, Shape]] = []
    for port in session.inputs:
        dump = dump_of.get(port.tensor)
        if dump is None:
            return []
        shape = _input_shape(dump, port.tensor, port.shape or ())
        if not dump.fits(port.tensor, shape):
            return []
        sources.append((dump, port.tensor, shape))

    layouts: list[Layout] = [layout] if layout else ["model", "nchw", "nhwc"]
    readings: list[list[Array]] = []
    for each in layouts:
        arrays = [as_stored(dump.read(tensor, shape, Convention(each)), tensor) for dump, tensor, shape in sources]
        if not any(_are_equal(arrays, earlier) for earlier in readings):
            readings.append(arrays)
    return readings


def _input_shape(dump: Dump, tensor: Tensor, declared: Sequence[int | None]) -> Shape:
    """Where the model leaves sizes open, an array has its own, and any other dump is taken to have 1."""
    if dump.form == "array" and not tensor.has_shape and tensor.admits(dump.values.shape):
        return dump.values.shape
    return tuple(size or 1 for size in declared)


def _are_equal(arrays: Sequence[Array], others: Sequence[Array]) -> bool:
    return all(map(np.array_equal, arrays, others))

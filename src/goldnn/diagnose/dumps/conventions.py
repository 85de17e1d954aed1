"""What dumps leave unsaid: their layout, padding and word order, and whether they are dequantized.

It is decided once for all of them, so that a single tensor in the wrong layout stays a fault. Of the hundreds of
conventions, sizes rule out most here, and `screening` most of the rest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TypeAlias, TypeVar, get_args

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.dumps import Convention, Dump, Layout
from goldnn.data.encodings import WordOrder
from goldnn.data.layouts import MemoryLayout, Order
from goldnn.diagnose.dumps.match_by_name import UserMapping, by_mapping, read_names
from goldnn.diagnose.dumps.numbering import by_bare_index
from goldnn.diagnose.dumps.stated_layout import StatedLayout, parse_layout
from goldnn.diagnose.replay import Replay, as_stored
from goldnn.diagnose.user_operators import UserOperator, user_operators
from goldnn.graph import Shape, Tensor
from goldnn.session import Session

_CHANNEL_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
_ROW_ALIGNMENTS = (1, 4, 8, 16, 32, 64, 128, 256)
_MOST_FILE_ALIGNMENT = 2**16
_TELLING_COUNT = 8
"""If this many dumps all fit with no padding, their rows and files have none."""
_MOST_READINGS = 8
"""Of the inputs. Each costs a run of the model."""
_SPARED_DUMPS = 1
"""A convention is still considered if it fits this many fewer dumps than another does: one may be damaged."""

Options: TypeAlias = Mapping[Dump, Sequence[tuple[Tensor, Shape]]]
"""The tensors that each dump may hold."""
_Choice = TypeVar("_Choice")


def model_order(operators: Iterable[UserOperator]) -> Order:
    is_channels_first = any(operator.channel_axis(tensor) == 1 for operator in operators for tensor in operator.outputs)
    return "nchw" if is_channels_first else "nhwc"


def images_of(replay: Replay) -> frozenset[Tensor] | None:
    """Of a model with channels first, in which a tensor of four axes may as well be the heads of an attention."""
    if model_order(replay.operators) != "nchw":
        return None
    axes = replay.operators[0].channel_axes
    return frozenset(tensor for tensor, values in replay.golden.items() if axes.get(tensor) == 1 and values.ndim > 2)


def conventions_by_size(options: Options, stated: StatedLayout, model: Order) -> list[Convention]:
    """Those under which about the most dumps have the size of a tensor, the likeliest first."""
    kinds = {dump: _of_distinct_sizes(tensors) for dump, tensors in options.items() if dump.values.size}
    dense = Convention(MemoryLayout(model, model_order=model))
    if len(kinds) >= _TELLING_COUNT and not _misfits(kinds, dense, 0):
        stated = replace(stated, row=stated.row or 1, file=stated.file or 1)

    misfits: dict[Convention, int] = {}
    allowed = len(kinds)
    for convention in _paddings(list(kinds), stated, model):
        misfits[convention] = _misfits(kinds, convention, allowed)
        allowed = min(allowed, misfits[convention] + _SPARED_DUMPS)

    has_hex = any(dump.form == "hex" for dump in kinds)
    word_orders: Sequence[WordOrder] = _unless_stated(
        stated.word_order, get_args(WordOrder) if has_hex else ["low-first"]
    )
    has_binary = any(dump.is_binary for dump in kinds)
    has_native = any(dump.is_native for dump in kinds)
    return [
        replace(convention, word_order=word_order, prefers_wide=prefers_wide, unsigned=unsigned)
        for convention, count in misfits.items()
        if count <= allowed
        for prefers_wide in ([False, True] if (convention.is_padded and has_binary) or has_hex else [False])
        for word_order in word_orders
        for unsigned in ([False, True] if has_native else [False])
    ]


def _paddings(dumps: Sequence[Dump], stated: StatedLayout, model: Order) -> Iterator[Convention]:
    """The less padding, the earlier."""
    files = _unless_stated(stated.file, _file_alignments(dumps))
    rows = _unless_stated(stated.row, _ROW_ALIGNMENTS)
    multiples = _unless_stated(stated.channels, _CHANNEL_MULTIPLES)
    orders = _unless_stated(stated.order, list(dict.fromkeys([model, *get_args(Order)])))
    for row, file, channels, order in product(rows, files, multiples, orders):
        is_nchw_again = order == "nc1hwc0" and channels == 1 and not stated.channels
        if not is_nchw_again:
            yield Convention(MemoryLayout(order, channels, row, model), file)


def _unless_stated(stated: _Choice | None, choices: Sequence[_Choice]) -> Sequence[_Choice]:
    return choices if stated is None else [stated]


def _file_alignments(dumps: Sequence[Dump]) -> list[int]:
    """A file that is padded to a power of two is also padded to each greater one that divides its size.

    So it is enough to try the greatest that divides all sizes, or all but those of the spared dumps.
    """
    divisors = sorted(min(dump.values.size & -dump.values.size, _MOST_FILE_ALIGNMENT) for dump in dumps)
    return sorted({1, *divisors[: _SPARED_DUMPS + 1]})


def _of_distinct_sizes(tensors: Sequence[tuple[Tensor, Shape]]) -> list[tuple[Tensor, Shape]]:
    return list({(tensor.dtype, shape): (tensor, shape) for tensor, shape in tensors}.values())


def _misfits(options: Options, convention: Convention, allowed: int) -> int:
    """The number of dumps that fit none of their tensors. The count ends once it is more than `allowed`."""
    count = 0
    is_fitting: dict[tuple[object, ...], bool] = {}
    for dump, tensors in options.items():
        key = (dump.size_key, *tensors[:2], len(tensors))
        if key not in is_fitting:
            is_fitting[key] = any(dump.fits(tensor, shape, convention) for tensor, shape in tensors)
        count += not is_fitting[key]
        if count > allowed:
            break
    return count


# The host writes the inputs, so they need not follow the convention of the other dumps.


def dumped_inputs(
    session: Session, dumps: Sequence[Dump], mapping: UserMapping, layout: Layout | None
) -> list[list[Array]]:
    """The model's inputs, once for each layout that their dumps may have; none unless all are named among the dumps."""
    graph = session.graph
    operators = user_operators(graph)
    mapped, left_out = by_mapping(graph, dumps, mapping)
    wanted = [dump for dump in dumps if dump not in left_out]
    names = read_names(graph, operators, wanted, mapped)
    assignments = by_bare_index(graph, names.unnamed) | names.possible | names.certain
    dump_of = {tensor: dump for dump, (tensor, _) in assignments.items()}
    if not all(port.tensor in dump_of for port in session.inputs):
        return []

    sources = {}
    for port in session.inputs:
        dump = dump_of[port.tensor]
        sources[dump] = [(port.tensor, _input_shape(dump, port.tensor, port.shape or ()))]
    readings: list[list[Array]] = []
    for convention in input_conventions(sources, parse_layout(layout), model_order(operators)):
        arrays = [
            as_stored(dump.decode(tensor, shape, convention), tensor) for dump, [(tensor, shape)] in sources.items()
        ]
        if not any(_are_equal(arrays, earlier) for earlier in readings):
            readings.append(arrays)
        if len(readings) == _MOST_READINGS:
            break
    return readings


def input_conventions(sources: Options, stated: StatedLayout, model: Order) -> Iterator[Convention]:
    """All under which each dump has its input's size, the likeliest first. Padding comes in only if it must."""
    candidates = conventions_by_size(sources, stated, model)
    if not stated.order:  # a model may begin by transposing an NCHW input
        candidates.insert(2, Convention(MemoryLayout("nhwc", model_order="nchw")))
    candidates.append(Convention(MemoryLayout(model, model_order=model)))
    for convention in candidates:
        if all(dump.fits(tensor, shape, convention) for dump, [(tensor, shape)] in sources.items()):
            yield convention


def _input_shape(dump: Dump, tensor: Tensor, declared: Sequence[int | None]) -> Shape:
    """Where the model leaves sizes open, an array has its own, and any other dump is taken to have 1."""
    if dump.form == "array" and not tensor.has_shape and tensor.admits(dump.values.shape):
        return dump.values.shape
    return tuple(size or 1 for size in declared)


def _are_equal(arrays: Sequence[Array], others: Sequence[Array]) -> bool:
    return all(map(np.array_equal, arrays, others))

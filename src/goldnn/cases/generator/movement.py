"""Recipes for operators that move elements to places that their options fix."""

import math
from functools import partial
from typing import Any

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, recipe
from goldnn.graph import Shape, Tensor


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def _with_ones(builder: CaseBuilder, rank: int) -> Shape:
    return tuple(builder.pick(1, size) for size in builder.shape(rank))


@recipe("RESHAPE", ANY, (1, 5), chainable=True)
def reshape(builder: CaseBuilder, x: Tensor) -> Tensor:
    sizes = [1] * builder.between(1, 4)
    for size in x.shape:
        sizes[builder.between(0, len(sizes) - 1)] *= size
    if builder.chance():
        sizes[builder.axis(len(sizes))] = -1
    return builder.apply("reshape", x, builder.ints(sizes))


@recipe("SQUEEZE", ANY, None)
def squeeze(builder: CaseBuilder) -> Tensor:
    x = builder.input(_with_ones(builder, builder.between(1, 5)))
    axes = [axis - builder.pick(0, x.rank) for axis, size in enumerate(x.shape) if size == 1 and builder.chance()]
    return builder.apply("squeeze", x, builder.ints(axes))


@recipe("EXPAND_DIMS", ANY, (0, 4))
def expand_dims(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("expand_dims", x, builder.ints(builder.axis(x.rank + 1)))


@recipe("TRANSPOSE", ANY, (1, 6), chainable=True)
def transpose(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("transpose", x, builder.ints(builder.rng.permutation(x.rank)))


@recipe("REVERSE_V2", ANY, (1, 5), chainable=True)
def reverse(builder: CaseBuilder, x: Tensor) -> Tensor:
    first = builder.between(0, x.rank - 1)  # LiteRT reverses neighbouring axes only
    return builder.apply("reverse", x, builder.ints(range(first, builder.between(first, x.rank - 1) + 1)))


@recipe("BROADCAST_TO", ANY, None)
def broadcast_to(builder: CaseBuilder) -> Tensor:
    shape = builder.shape(builder.between(1, 5))
    return builder.apply("broadcast_to", builder.input(builder.broadcastable(shape)), builder.ints(shape))


@recipe("TILE", ANY)
def tile(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "tile", x, builder.ints([builder.pick(1, 1, 2, 3) for _ in x.shape], builder.pick(np.int32, np.int64))
    )


@recipe("BITCAST", "float32 int32 int64")
def bitcast(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("bitcast", x, out=Tensor(np.dtype(builder.pick("uint8", "int16", "int32", "uint32"))))


@recipe("CONCATENATION", ANY, (1, 5), chainable=True)
def concatenation(builder: CaseBuilder, x: Tensor) -> Tensor:
    axis = builder.pick(-1, builder.axis(x.rank))
    rescales = (builder.type == "uint8" or (builder.is_for_onnx and builder.quantized)) and builder.chance()
    shapes = [_with_size(x.shape, axis, builder.between(1, x.shape[axis] + 2)) for _ in range(builder.between(1, 3))]
    parts = [
        x,
        *(
            builder.input_or_constant(builder.random(shape, like=None if rescales else x), probability=0.8)
            for shape in shapes
        ),
    ]
    apply = builder.apply_fitted if rescales else builder.apply
    return apply("concat", *builder.sample(parts, len(parts)), axis=axis)


@recipe("PACK", NUMERIC)
def pack(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "pack",
        x,
        *(builder.input(x.shape, like=x) for _ in range(builder.between(0, 3))),
        axis=builder.axis(x.rank + 1),
    )


def _parts(builder: CaseBuilder, op: str, count: int, x: Tensor, *more: Tensor, **attributes: Any) -> list[Tensor]:
    parts = [x.blank() for _ in range(count)]
    builder.node(op, [x, *more], parts, **attributes)
    return parts


@recipe("UNPACK", f"{EIGHT_BIT} int16 float32 int32 bool", None)
def unpack(builder: CaseBuilder) -> list[Tensor]:
    shape = builder.shape(builder.between(1, 4))
    count = builder.between(1, 4)
    axis = builder.axis(len(shape))
    return _parts(builder, "unpack", count, builder.input(_with_size(shape, axis, count)), axis=axis)


@recipe("SPLIT", NUMERIC, None)
def split(builder: CaseBuilder) -> list[Tensor]:
    shape = builder.shape(builder.between(1, 4))
    count = builder.between(1, 4)
    axis = builder.axis(len(shape))
    return _parts(
        builder, "split", count, builder.input(_with_size(shape, axis, count * shape[axis])), builder.ints(axis)
    )


@recipe("SPLIT_V", NUMERIC)
def split_v(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    axis = builder.axis(x.rank)
    sizes = np.diff([0, *sorted(builder.sample(range(1, x.shape[axis]), builder.between(0, 3))), x.shape[axis]])
    if builder.chance():
        sizes[builder.axis(len(sizes))] = -1
    return _parts(builder, "split", len(sizes), x, builder.ints(axis), builder.ints(sizes))


def _pads(builder: CaseBuilder, limits: Shape) -> Tensor:
    return builder.ints([[builder.pick(0, builder.between(0, min(limit, 3))) for _ in range(2)] for limit in limits])


@recipe("PAD", ANY, (1, 5), chainable=True)
def pad(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("pad", x, _pads(builder, x.shape))


@recipe("PADV2", ANY, (1, 5), chainable=True)
def pad_v2(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "pad", x, _pads(builder, x.shape), builder.input_or_constant(builder.random((), like=x), probability=0.2)
    )


@recipe("MIRROR_PAD", ANY, chainable=True)
def mirror_pad(builder: CaseBuilder, x: Tensor) -> Tensor:
    mode = builder.pick("reflect", "symmetric")
    return builder.apply("pad", x, _pads(builder, tuple(size - (mode == "reflect") for size in x.shape)), mode=mode)


@recipe("DILATE", NUMERIC)
def dilate(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "dilate", x, builder.ints([builder.pick(1, 1, 2, 3) for _ in x.shape]), builder.random((), like=x)
    )


@recipe("SLICE", ANY, (1, 5), chainable=True)
def slice_(builder: CaseBuilder, x: Tensor) -> Tensor:
    begin = [builder.pick(0, builder.between(0, size - 1)) for size in x.shape]
    sizes = [builder.pick(-1, builder.between(1, size - first)) for size, first in zip(x.shape, begin, strict=True)]
    return builder.apply("slice", x, builder.ints(begin), builder.ints(sizes))


@recipe("STRIDED_SLICE", ANY, (1, 5))
def strided_slice(builder: CaseBuilder, x: Tensor) -> Tensor:
    entries: list[tuple[int, int, int]] = []
    masks: dict[str, Any] = dict.fromkeys(
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0
    )

    def add(entry: tuple[int, int, int], *flags: str) -> None:
        for flag in flags:
            masks[flag] |= 1 << len(entries)
        entries.append(entry)

    skipped = builder.between(0, x.rank - 1) if builder.chance(0.15) else 0
    if skipped:
        add((0, 0, 1), "ellipsis_mask")
    if x.rank < 5 and builder.chance(0.15):
        add((0, 0, 1), "new_axis_mask")
    for size in x.shape[skipped:]:
        low = builder.between(0, size - 1)
        stride = builder.pick(1, 1, 1, 2, 3, -1, -2)
        high = builder.between(low, size - 1)
        if builder.chance(0.15):
            add((low - builder.pick(0, size), low + 1, 1), "shrink_axis_mask")
        else:
            begin, end = (low, high + builder.pick(1, 1, 9)) if stride > 0 else (high, low - 1 - size)
            begin -= builder.pick(0, size)
            flags = [flag for flag in ("begin_mask", "end_mask") if builder.chance(0.3)]
            add((begin, end, stride), *flags)
    return builder.apply("strided_slice", x, *map(builder.ints, zip(*entries, strict=True)), like=x, **masks)


def _blocked(op: str, builder: CaseBuilder) -> Tensor:
    batch, height, width, channels = builder.shape(4)
    block = builder.pick(2, 2, 3, 4)
    if op == "space_to_depth":
        shape = (height * block, width * block, channels)
    else:
        shape = (height, width, channels * block**2)
    return builder.apply(op, builder.input((batch, *shape)), block=block)


recipe("SPACE_TO_DEPTH", f"{EIGHT_BIT} float32 int32 int64", None)(partial(_blocked, "space_to_depth"))
recipe("DEPTH_TO_SPACE", f"{EIGHT_BIT} float32 int32 int64", None)(partial(_blocked, "depth_to_space"))


@recipe("SPACE_TO_BATCH_ND", ANY, (3, 4))
def space_to_batch(builder: CaseBuilder, x: Tensor) -> Tensor:
    block = [builder.between(1, 3) for _ in x.shape[1:-1]]
    before = [builder.between(0, 2) for _ in block]
    pads = [[first, -(size + first) % step] for size, step, first in zip(x.shape[1:-1], block, before, strict=True)]
    return builder.apply("space_to_batch", x, builder.ints(block), builder.ints(pads))


@recipe("BATCH_TO_SPACE_ND", ANY, None)
def batch_to_space(builder: CaseBuilder) -> Tensor:
    batch, *sizes, channels = builder.shape(builder.between(3, 4))
    block = [builder.between(1, 3) for _ in sizes]
    crops = _pads(builder, tuple((size * step - 1) // 2 for size, step in zip(sizes, block, strict=True)))
    return builder.apply(
        "batch_to_space", builder.input((batch * math.prod(block), *sizes, channels)), builder.ints(block), crops
    )

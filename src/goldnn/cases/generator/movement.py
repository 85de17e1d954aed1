"""Recipes for operators that move elements to places that their options fix."""

import math
from functools import partial

import numpy as np

from goldnn.cases.generator.draft import Draft, like
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, recipe
from goldnn.graph import Shape, Tensor


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def _with_ones(d: Draft, rank: int) -> Shape:
    return tuple(d.pick(1, size) for size in d.shape(rank))


@recipe("RESHAPE", ANY, (1, 5), links=True)
def reshape(d: Draft, x: Tensor) -> Tensor:
    sizes = [1] * d.between(1, 4)
    for size in x.shape:
        sizes[d.between(0, len(sizes) - 1)] *= size
    return d.apply("reshape", x, d.ints(_with_size(tuple(sizes), d.axis(len(sizes)), -1) if d.chance() else sizes))


@recipe("SQUEEZE", ANY, None)
def squeeze(d: Draft) -> Tensor:
    x = d.input(_with_ones(d, d.between(1, 5)))
    axes = [axis - d.pick(0, x.rank) for axis, size in enumerate(x.shape) if size == 1 and d.chance()]
    return d.apply("squeeze", x, d.ints(axes))


@recipe("EXPAND_DIMS", ANY, (0, 4))
def expand_dims(d: Draft, x: Tensor) -> Tensor:
    return d.apply("expand_dims", x, d.ints(d.axis(x.rank + 1)))


@recipe("TRANSPOSE", ANY, (1, 6), links=True)
def transpose(d: Draft, x: Tensor) -> Tensor:
    return d.apply("transpose", x, d.ints(d.rng.permutation(x.rank)))


@recipe("REVERSE_V2", ANY, (1, 5), links=True)
def reverse(d: Draft, x: Tensor) -> Tensor:
    first = d.between(0, x.rank - 1)  # LiteRT reverses neighbouring axes only
    return d.apply("reverse", x, d.ints(range(first, d.between(first, x.rank - 1) + 1)))


@recipe("BROADCAST_TO", ANY, None)
def broadcast_to(d: Draft) -> Tensor:
    shape = d.shape(d.between(1, 5))
    return d.apply("broadcast_to", d.input(d.narrowed(shape)), d.ints(shape))


@recipe("TILE", ANY)
def tile(d: Draft, x: Tensor) -> Tensor:
    return d.apply("tile", x, d.ints([d.pick(1, 1, 2, 3) for _ in x.shape], d.pick(np.int32, np.int64)))


@recipe("BITCAST", "float32 int32 int64")
def bitcast(d: Draft, x: Tensor) -> Tensor:
    return d.apply("bitcast", x, out=Tensor(np.dtype(d.pick("uint8", "int16", "int32", "uint32"))))


@recipe("CONCATENATION", ANY, (1, 5), links=True)
def concatenation(d: Draft, x: Tensor) -> Tensor:
    axis, rescales = d.pick(-1, d.axis(x.rank)), d.type == "uint8" and d.chance()
    shapes = [_with_size(x.shape, axis, d.between(1, x.shape[axis] + 2)) for _ in range(d.between(1, 3))]
    parts = [x, *(d.either(d.random(shape, like=None if rescales else x), fed=0.8) for shape in shapes)]
    return (d.compute if rescales else d.apply)("concat", *d.sample(parts, len(parts)), axis=axis)


@recipe("PACK", NUMERIC)
def pack(d: Draft, x: Tensor) -> Tensor:
    return d.apply("pack", x, *(d.input(x.shape, like=x) for _ in range(d.between(0, 3))), axis=d.axis(x.rank + 1))


def _parts(d: Draft, op: str, count: int, x: Tensor, *more: Tensor, **attributes: int) -> list[Tensor]:
    parts = [like(x) for _ in range(count)]
    d.node(op, [x, *more], parts, **attributes)
    return parts


@recipe("UNPACK", f"{EIGHT_BIT} int16 float32 int32 bool", None)
def unpack(d: Draft) -> list[Tensor]:
    shape, count = d.shape(d.between(1, 4)), d.between(1, 4)
    axis = d.axis(len(shape))
    return _parts(d, "unpack", count, d.input(_with_size(shape, axis, count)), axis=axis)


@recipe("SPLIT", NUMERIC, None)
def split(d: Draft) -> list[Tensor]:
    shape, count = d.shape(d.between(1, 4)), d.between(1, 4)
    axis = d.axis(len(shape))
    return _parts(d, "split", count, d.input(_with_size(shape, axis, count * shape[axis])), d.ints(axis))


@recipe("SPLIT_V", NUMERIC)
def split_v(d: Draft, x: Tensor) -> list[Tensor]:
    axis = d.axis(x.rank)
    sizes = np.diff([0, *sorted(d.sample(range(1, x.shape[axis]), d.between(0, 3))), x.shape[axis]])
    if d.chance():
        sizes[d.axis(len(sizes))] = -1
    return _parts(d, "split", len(sizes), x, d.ints(axis), d.ints(sizes))


def _pads(d: Draft, limits: Shape) -> Tensor:
    return d.ints([[d.pick(0, d.between(0, min(limit, 3))) for _ in range(2)] for limit in limits])


@recipe("PAD", ANY, (1, 5), links=True)
def pad(d: Draft, x: Tensor) -> Tensor:
    return d.apply("pad", x, _pads(d, x.shape))


@recipe("PADV2", ANY, (1, 5), links=True)
def pad_v2(d: Draft, x: Tensor) -> Tensor:
    return d.apply("pad", x, _pads(d, x.shape), d.either(d.random((), like=x), fed=0.2))


@recipe("MIRROR_PAD", ANY, links=True)
def mirror_pad(d: Draft, x: Tensor) -> Tensor:
    mode = d.pick("reflect", "symmetric")
    return d.apply("pad", x, _pads(d, tuple(size - (mode == "reflect") for size in x.shape)), mode=mode)


@recipe("DILATE", NUMERIC)
def dilate(d: Draft, x: Tensor) -> Tensor:
    return d.apply("dilate", x, d.ints([d.pick(1, 1, 2, 3) for _ in x.shape]), d.random((), like=x))


@recipe("SLICE", ANY, (1, 5), links=True)
def slice_(d: Draft, x: Tensor) -> Tensor:
    begin = [d.pick(0, d.between(0, size - 1)) for size in x.shape]
    sizes = [d.pick(-1, d.between(1, size - first)) for size, first in zip(x.shape, begin, strict=True)]
    return d.apply("slice", x, d.ints(begin), d.ints(sizes))


@recipe("STRIDED_SLICE", ANY, (1, 5))
def strided_slice(d: Draft, x: Tensor) -> Tensor:
    entries: list[tuple[int, int, int]] = []
    masks = dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0)

    def add(entry: tuple[int, int, int], *flags: str) -> None:
        for flag in flags:
            masks[flag] |= 1 << len(entries)
        entries.append(entry)

    skipped = d.between(0, x.rank - 1) if d.chance(0.15) else 0
    if skipped:
        add((0, 0, 1), "ellipsis_mask")
    if x.rank < 5 and d.chance(0.15):
        add((0, 0, 1), "new_axis_mask")
    for size in x.shape[skipped:]:
        low, stride = d.between(0, size - 1), d.pick(1, 1, 1, 2, 3, -1, -2)
        high = d.between(low, size - 1)
        if d.chance(0.15):
            add((low - d.pick(0, size), low + 1, 1), "shrink_axis_mask")
        else:
            begin, end = (low, high + d.pick(1, 1, 9)) if stride > 0 else (high, low - 1 - size)
            add((begin - d.pick(0, size), end, stride), *(flag for flag in ("begin_mask", "end_mask") if d.chance(0.3)))
    return d.apply("strided_slice", x, *map(d.ints, zip(*entries, strict=True)), out=like(x), **masks)


def _blocked(op: str, d: Draft) -> Tensor:
    batch, height, width, channels = d.shape(4)
    block = d.pick(2, 2, 3, 4)
    shape = (
        (height * block, width * block, channels) if op == "space_to_depth" else (height, width, channels * block**2)
    )
    return d.apply(op, d.input((batch, *shape)), block=block)


recipe("SPACE_TO_DEPTH", f"{EIGHT_BIT} float32 int32 int64", None)(partial(_blocked, "space_to_depth"))
recipe("DEPTH_TO_SPACE", f"{EIGHT_BIT} float32 int32 int64", None)(partial(_blocked, "depth_to_space"))


@recipe("SPACE_TO_BATCH_ND", ANY, (3, 4))
def space_to_batch(d: Draft, x: Tensor) -> Tensor:
    block = [d.between(1, 3) for _ in x.shape[1:-1]]
    before = [d.between(0, 2) for _ in block]
    pads = [[first, -(size + first) % step] for size, step, first in zip(x.shape[1:-1], block, before, strict=True)]
    return d.apply("space_to_batch", x, d.ints(block), d.ints(pads))


@recipe("BATCH_TO_SPACE_ND", ANY, None)
def batch_to_space(d: Draft) -> Tensor:
    batch, *sizes, channels = d.shape(d.between(3, 4))
    block = [d.between(1, 3) for _ in sizes]
    crops = _pads(d, tuple((size * step - 1) // 2 for size, step in zip(sizes, block, strict=True)))
    return d.apply("batch_to_space", d.input((batch * math.prod(block), *sizes, channels)), d.ints(block), crops)

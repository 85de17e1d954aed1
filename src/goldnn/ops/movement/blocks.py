"""Moving blocks of cells between space, channels and batch. Tensors are [batch, *spatial, channels]."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import checked_axis, integers, require_rank
from goldnn.ops.movement.slicing import pairs, surround
from goldnn.ops.registry import operator
from goldnn.ops.shapes import trial
from goldnn.ops.window import Steps, per_axis


def _cut_blocks(x: Array, block: Shape) -> Array:
    """[batch, *spatial, *rest] as [batch, *blocks, *block, *rest]."""
    count = len(block)
    spatial = x.shape[1 : 1 + count]
    rest = x.shape[1 + count :]
    require(not np.remainder(spatial, block).any(), f"{list(spatial)} cannot be cut into blocks of {list(block)}")
    sides = [side for n, size in zip(spatial, block, strict=True) for side in (n // size, size)]
    return np.moveaxis(x.reshape(len(x), *sides, *rest), range(2, 2 * count + 1, 2), range(count + 1, 2 * count + 1))


def _merge_blocks(x: Array, count: int) -> Array:
    """The reverse of `_cut_blocks`, for `count` spatial axes."""
    spatial = (x.shape[1 + axis] * x.shape[1 + count + axis] for axis in range(count))
    woven = np.moveaxis(x, range(count + 1, 2 * count + 1), range(2, 2 * count + 1, 2))
    return woven.reshape(len(x), *spatial, *x.shape[1 + 2 * count :])


def _share(total: int, block: Shape, what: str) -> int:
    require(total % math.prod(block) == 0, f"{total} {what} cannot be shared among blocks of {list(block)}")
    return total // math.prod(block)


def _block_of(block: Tensor, x: Tensor) -> Shape:
    sizes = tuple(integers(block))
    require(len(sizes) < x.rank, f"an input of rank {x.rank} has no room for the block {list(sizes)}")
    return per_axis(sizes, len(sizes), "block")


@operator(trial("x"), moves=True)
def space_to_depth(x: Tensor, *, block: Steps) -> Array:
    """Each block's cells become one cell, whose channels are [*block, channels]."""
    require_rank(x, "input", least=3)
    sides = per_axis(block, x.rank - 2, "block")
    blocks = _cut_blocks(x.data, sides)
    return blocks.reshape(*blocks.shape[: x.rank - 1], math.prod(sides) * x.shape[-1])


@operator(trial("x"), moves=True)
def depth_to_space(x: Tensor, *, block: Steps, channels_first: bool = False) -> Array:
    """Each cell becomes a block. Its channels are [*block, channels], or with `channels_first` [channels, *block]."""
    require_rank(x, "input", least=3)
    sides = per_axis(block, x.rank - 2, "block")
    cells = x.shape[:-1]
    channels = _share(x.shape[-1], sides, "channels")
    if channels_first:
        return _merge_blocks(np.moveaxis(x.data.reshape(*cells, channels, *sides), len(cells), -1), len(sides))
    return _merge_blocks(x.data.reshape(*cells, *sides, channels), len(sides))


@operator(trial("x"), moves=True)
def space_to_batch(x: Tensor, block: Tensor, pads: Tensor, *, out: Tensor) -> Array:
    """Pad with real zeros, then deal each block's cells out to a batch of [*block, batch]."""
    sides = _block_of(block, x)
    count = len(sides)
    padded = surround(x.data, [(0, 0), *pairs(pads, count), *[(0, 0)] * (x.rank - 1 - count)], out.zero_point)
    dealt = np.moveaxis(_cut_blocks(padded, sides), range(count + 1, 2 * count + 1), range(count))
    return dealt.reshape(math.prod(sides) * x.shape[0], *dealt.shape[count + 1 :])


@operator(trial("x"), moves=True)
def batch_to_space(x: Tensor, block: Tensor, crops: Tensor | None = None) -> Array:
    """The reverse of `space_to_batch`."""
    sides = _block_of(block, x)
    count = len(sides)
    dealt = x.data.reshape(*sides, _share(x.shape[0], sides, "batch entries"), *x.shape[1:])
    whole = _merge_blocks(np.moveaxis(dealt, range(count), range(count + 1, 2 * count + 1)), count)
    cells = pairs(crops, count) if crops else []
    box = [slice(before, size - after) for size, (before, after) in zip(whole.shape[1:], cells, strict=False)]
    require(all(side.start <= side.stop for side in box), f"the crops {cells} are larger than {list(whole.shape)}")
    return whole[:, *box]


@operator(trial("x"), moves=True)
def channel_shuffle(x: Tensor, *, groups: int, axis: int = -1) -> Array:
    """Read the axis as [groups, size / groups] and write it transposed."""
    last = np.moveaxis(x.data, checked_axis(axis, x.rank), -1)
    each = _share(last.shape[-1], per_axis(groups, 1, "group count"), "channels")
    return np.moveaxis(last.reshape(*last.shape[:-1], groups, each).mT.reshape(last.shape), -1, axis)

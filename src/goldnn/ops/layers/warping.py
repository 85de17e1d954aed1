"""Sampling an image under an affine map. Tensors are [batch, height, width, channels]."""

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.registry import operator
from goldnn.ops.values import dequantize, quantize


def _warp_shape(x: Tensor, thetas: Tensor | None = None, *, fixed: tuple[float | None, ...], size: Shape) -> Shape:
    require(x.rank == 4, f"the input has rank {x.rank}, not 4")
    if free := fixed.count(None):
        given = thetas.size if thetas else 0
        require(
            given % x.shape[0] == 0 and free <= given // x.shape[0] <= 6,
            f"it has {given} thetas, where each of {x.shape[0]} batch entries needs {free}",
        )
    return (x.shape[0], *size, x.shape[3])


def _matrices(batch: int, thetas: Tensor | None, fixed: tuple[float | None, ...]) -> Array:
    matrices = np.tile([theta or 0.0 for theta in fixed], (batch, 1))
    if thetas and (free := [at for at, theta in enumerate(fixed) if theta is None]):
        matrices[:, free] = dequantize(thetas).reshape(batch, -1)[:, : len(free)]
    return matrices.reshape(batch, 2, 3)


@operator(_warp_shape, family="quantize")
def warp(
    x: Tensor,
    thetas: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    fixed: tuple[float | None, ...],
    size: Shape,
    align_corners: bool = False,
) -> Array:
    """Bilinear samples, with zeros around the image. `thetas` fills the gaps in `fixed`, a 2 x 3 matrix.

    The matrix takes a result's (row, column, 1) to the input's row and column. On both sides, -1 is cell 0 and 1 is
    the cell after the last; with `align_corners`, on the result's side it is the last.
    """
    batch, height, width, _ = x.shape
    rows, columns = (np.arange(n) * 2 / (n - (align_corners and n > 1)) - 1 for n in size)
    grid = np.stack(np.broadcast_arrays(rows[:, None], columns, 1.0))
    mapped = np.einsum("nij,jhw->inhw", _matrices(batch, thetas, fixed), grid)
    # In a frame of zeros, one cell wide before the image and two after it, every sample has four neighbours.
    framed = np.pad(dequantize(x).astype(np.float64), [(0, 0), (1, 2), (1, 2), (0, 0)])
    row, column = (
        np.clip(np.nan_to_num((at + 1) * n / 2, nan=-1), -1, n) + 1
        for at, n in zip(mapped, (height, width), strict=True)
    )
    top = row.astype(np.intp)
    left = column.astype(np.intp)
    entry = np.arange(batch)[:, None, None]
    down = (row - top)[..., None]
    across = (column - left)[..., None]
    upper, lower = (
        framed[entry, at, left] * (1 - across) + framed[entry, at, left + 1] * across for at in (top, top + 1)
    )
    return quantize(upper * (1 - down) + lower * down, out, rule=rule)

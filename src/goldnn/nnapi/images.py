"""Operations that change an image's height and width."""

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import FLOATS, QUANT8, operation

_REAL = FLOATS + QUANT8
_SIZES = "input:T[4] width:INT32 height:INT32"
_FACTORS = "input:T[4] width:F height:F"
_OPTIONS = "nchw:BOOL? | align_corners:BOOL? | half_pixel_centers:BOOL?"


@operation(Op.RESIZE_BILINEAR, f"{_FACTORS} | {_OPTIONS}", "output:T=", _REAL)
@operation(Op.RESIZE_BILINEAR, f"{_SIZES} | {_OPTIONS}", "output:T=", _REAL)
@operation(Op.RESIZE_NEAREST_NEIGHBOR, f"{_FACTORS} {_OPTIONS}", "output:T=", _REAL)
@operation(Op.RESIZE_NEAREST_NEIGHBOR, f"{_SIZES} {_OPTIONS}", "output:T=", _REAL)
def _resize(op: Operation) -> None:
    grid = {name: op.flag(name) for name in ("align_corners", "half_pixel_centers")}
    require(not all(grid.values()), "align_corners and half_pixel_centers cannot both be true")
    size = Tensor.constant(np.array([op["height"].data, op["width"].data]))
    method = "bilinear" if op.code is Op.RESIZE_BILINEAR else "nearest"
    op.write_channels_last("resize", op.channels_last(op["input"]), size, method=method, **grid)


@operation(Op.SPACE_TO_DEPTH, "input:T[4] block:INT32 | nchw:BOOL", "output:T=", _REAL)
@operation(Op.DEPTH_TO_SPACE, "input:T[4] block:INT32 | nchw:BOOL", "output:T=", _REAL)
def _between_space_and_depth(op: Operation) -> None:
    op.write_channels_last(op.code.name.lower(), op.channels_last(op["input"]), block=op.integer("block", least=1))


@operation(
    Op.SPACE_TO_BATCH_ND, "input:T[4] block:TENSOR_INT32[1] paddings:TENSOR_INT32[2] | nchw:BOOL", "output:T=", _REAL
)
@operation(Op.BATCH_TO_SPACE_ND, "input:T[4] block:TENSOR_INT32[1] | nchw:BOOL", "output:T=", _REAL)
def _between_space_and_batch(op: Operation) -> None:
    if op.size("block", 0) != 2:
        raise op.refusal("block", f"has {op.size('block', 0)} elements, where it needs a height and a width")
    name = op.code.name.lower().removesuffix("_nd")
    op.write_channels_last(name, op.channels_last(op["input"]), op["block"], op.get("paddings"))

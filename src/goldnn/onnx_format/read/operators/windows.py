"""The attributes of a sliding window, as goldnn's operators take them."""

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.onnx_format.read.table import Ints
from goldnn.ops.window import Padding, Pads, Window


def explicit_pads(pads: Ints, rank: int) -> Pads:
    """ONNX lists the cells before each axis, and then those after each."""
    pads = pads or (0,) * 2 * rank
    require(len(pads) == 2 * rank, f"it has {len(pads)} pads for {rank} axes")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def padding_of(x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, auto_pad: str, pads: Ints) -> Padding:
    """`x` has its channels first."""
    if auto_pad in ("NOTSET", ""):
        return explicit_pads(pads, len(kernel))
    if auto_pad == "VALID":
        return "valid"
    if auto_pad == "SAME_UPPER":
        return "same"
    require(auto_pad == "SAME_LOWER", f"there is no auto_pad {auto_pad!r}")
    upper = Window.over(x.shape[2:], kernel, strides or 1, dilations or 1, "same").pads
    return tuple((after, before) for before, after in upper)

"""Transposed convolution."""

from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.layers import layer
from goldnn.onnx_format.read.operators.operands import constant_like, disputed
from goldnn.onnx_format.read.operators.windows import explicit_pads
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.window import Pads, per_axis
from goldnn.passes.matching import decline_unless


def _filters(op: Operation, weights: Tensor, group: int, dilations: Ints) -> Tensor:
    """From [inputs, outputs / groups, *kernel] to [outputs, *kernel, inputs / groups], with gaps for a dilation."""
    inputs, outputs, *kernel = weights.shape
    require(group > 0 and inputs % group == 0, f"{inputs} channels are not {group} equal groups")
    is_dilated = max(dilations) > 1
    decline_unless(not (weights.has_several_scales and (group > 1 or is_dilated)), "its scales would have to move")
    if group == 1:
        filters = op.permuted(weights, (*range(1, weights.rank), 0))
    else:
        groups = op.reshape(weights, (group, inputs // group, outputs, *kernel))
        turned = op.permuted(groups, (0, *range(2, groups.rank), 1))
        filters = op.reshape(turned, (group * outputs, *kernel, inputs // group))
    if is_dilated:
        return op.apply("dilate", filters, int32([1, *dilations, 1]), constant_like(filters, filters.zero_point))
    return filters


def _crops_to(wanted: Ints, full: Ints, auto_pad: str) -> Pads:
    """A result that is too short is extended at its end."""
    require(len(wanted) == len(full), f"its output_shape {list(wanted)} does not have {len(full)} sizes")
    crops = []
    for size, whole in zip(wanted, full, strict=True):
        excess = max(whole - size, 0)
        before = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        crops.append((before, whole - size - before))
    return tuple(crops)


@translates("ConvTranspose", folds=True, has_weights=True)
def conv_transpose(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    require(x.rank == weights.rank >= 3, f"the input has rank {x.rank} and the weights rank {weights.rank}")
    require(auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {auto_pad!r}")
    require(kernel_shape in ((), weights.shape[2:]), f"its kernel_shape {list(kernel_shape)} is not its weights'")
    channels = x.dims and x.dims[1]
    require(channels in (None, weights.shape[0]), f"its weights take {weights.shape[0]} channels, not {channels}")
    rank = x.rank - 2
    steps = per_axis(strides or 1, rank, "stride")
    extra = output_padding or (0,) * rank
    require(len(extra) == rank and min(extra) >= 0, f"its output_padding {list(extra)} does not fit {rank} axes")
    filters = _filters(op, weights, group, per_axis(dilations or 1, rank, "dilation"))
    if output_shape or auto_pad.startswith("SAME"):
        axes = [*zip(x.shape[2:], steps, filters.shape[1:-1], extra, strict=True)]
        full = tuple((size - 1) * step + span + more for size, step, span, more in axes)
        wanted = output_shape[-rank:] or tuple(size * step for size, step, _, _ in axes)
        if not output_shape and any(size > whole for size, whole in zip(wanted, full, strict=True)):
            raise disputed("an auto_pad and a kernel that is smaller than the stride")
        crops = _crops_to(wanted, full, auto_pad)
    else:
        require(min(pads, default=0) >= 0, f"its pads {list(pads)} hold a negative number")
        crops = explicit_pads(() if auto_pad == "VALID" else pads, rank)
    padding = tuple((before, after - more) for (before, after), more in zip(crops, extra, strict=True))
    sums = layer(op, "transpose_conv", op.channels_last(x), filters, bias, 0, stride=steps, padding=padding)
    return op.channels_first(sums, x.rank)

"""Lowering dense layers whose weights have a scale for each block along the depth.

The gemm kernel takes a block's steps in integers, then scales those sums and adds them to the tile's floats.
"""

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.kernels.gemm import Blocks
from goldnn.native.kernels.weight_formats import encode_scales
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.gemm import MatrixProduct, PixelRows
from goldnn.native.lowering.layer import WeightedLayer, centered_weights, narrow_fields
from goldnn.native.lowering.operands import allocate_result, input_layout
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.targets import Target
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div

_MAX_PRODUCT = 255 * 255
"""Of a stored input and a centered weight."""


def block_sums(plan: KernelPlan, node: Node) -> None:
    x, weights = node.operands
    assert weights.quantization is not None
    size, scales, _ = weights.quantization.row_blocks(weights.shape)
    scales = np.broadcast_to(scales, (weights.shape[0], scales.shape[1]))
    layer = _analyze(plan.target, x, weights)
    decline_unless(size * _MAX_PRODUCT < 2**31, "its sums may pass 32 bits")

    gain = np.float32(2**layer.gain_bits)
    decline_unless(np.array_equal(scales / gain * gain, scales), "its scales are too small")
    stored_scales = encode_scales(scales / gain)
    blocks = Blocks(ceil_div(size, layer.dot.depth), stored_scales.dtype, layer.stored_zero)

    src = _as_rows(plan, x, size, layer)
    dst = allocate_result(plan, node.outputs[0], layer)
    MatrixProduct(plan, layer, src, dst, PixelRows.single(src.layout.pixels)).add_blocks(blocks, size, stored_scales)


def _analyze(target: Target, x: Tensor, weights: Tensor) -> WeightedLayer:
    decline_unless(weights.dtype.itemsize == 1, f"there is no kernel for blocks of {weights.type_name}")
    values = centered_weights(weights)
    fit_bytes = np.iinfo(np.int8).min <= values.min() and values.max() <= np.iinfo(np.int8).max
    dot = target.byte_dot if fit_bytes else target.word_dot
    # Words need no offset, which would cost the kernel a row of sums.
    encoding = Encoding.for_dot(x, target) if dot.inputs.itemsize == 1 else Encoding(dot.inputs)
    channels = len(values)
    epilogue = Epilogue.unscaled(np.dtype(np.float32), np.zeros(channels, np.float32))
    return WeightedLayer(
        dot, channels, values, encoding, np.zeros((), x.dtype), epilogue, narrow_fields(weights, values)
    )


def _as_rows(plan: KernelPlan, x: Tensor, block_size: int, layer: WeightedLayer) -> Placed:
    """Each step's inputs must be neighbours, wherever in a row its block begins."""
    shape = (x.size // x.shape[-1], x.shape[-1])
    layout = input_layout(plan, x, shape, layer)
    if block_size % layer.dot.depth or layout.block % layer.dot.depth:
        layout = Layout.plain(shape, layer.input)
    return in_layout(plan, x, layout)

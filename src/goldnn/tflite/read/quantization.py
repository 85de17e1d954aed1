"""Reading a tensor's scales and zero points."""

from collections.abc import Callable

from goldnn.errors import located, require
from goldnn.graph import Quantization, Shape, Tensor
from goldnn.graph.tensor import format_dims
from goldnn.sizes import ceil_div
from goldnn.tflite.blocks import SizedBlocks
from goldnn.tflite.flat import BLOCKWISE, Table, damaged
from goldnn.tflite.table import OMITTED

_LACKING_DETAILS = {1: "custom", 3: "multi-axis"}


def lacking_quantization(parameters: Table) -> str:
    """What they need that goldnn lacks, if anything."""
    kind = parameters["details_type"]
    if kind not in (0, BLOCKWISE):
        return f"{_LACKING_DETAILS.get(kind, 'an unknown')} quantization"
    details = _block_details(parameters)
    return "a quantization field that is newer than goldnn" if details and details.has_newer_field() else ""


def _block_details(parameters: Table) -> Table | None:
    return parameters.table("details", "BlockwiseQuantization") if parameters["details_type"] == BLOCKWISE else None


def read_quantization(parameters: Table, shape: Shape, constant: Callable[[int], Tensor]) -> Quantization | None:
    """`constant` gives another tensor of the subgraph, by its index."""
    if parameters["details_type"] == BLOCKWISE:
        return _blockwise(_block_details(parameters), shape, constant)
    scales = parameters.array("scale", "<f4")
    zero_points = parameters.array("zero_point", "<i8")
    if scales.size <= 1 and not scales.any():
        return None
    if scales.size == 1:
        axis = None
    elif len(shape) == 1:
        axis = 0  # older converters gave a bias the axis of its weights
    else:
        axis = parameters["quantized_dimension"]
    return Quantization(scales, zero_points if zero_points.size else 0, axis)


def _blockwise(details: Table | None, shape: Shape, constant: Callable[[int], Tensor]) -> Quantization:
    """The scales and zero points are tensors. A block is a run along the last axis, unless it is given a shape."""
    if details is None:
        raise damaged("its blockwise quantization has no details")
    sizes = details.integers("block_shape") or [1] * (len(shape) - 1) + [details["block_size"]]
    problem = f"blocks of {format_dims(tuple(sizes))} cannot divide its shape {format_dims(shape)}"
    require(len(sizes) == len(shape) and min(sizes) > 0, problem)
    counts = tuple(map(ceil_div, shape, sizes))

    def each_block(field: str, kinds: str) -> Tensor:
        with located(f"its {field.replace('_', ' ')}"):
            tensor = constant(details[field])
            require(tensor.dtype.kind in kinds, f"they cannot be {tensor.type_name}")
            # Another shape of the same rank suggests blocks along another axis.
            fits = tensor.rank != len(shape) or tensor.shape == counts
            require(fits, f"they have the shape {format_dims(tensor.shape)}, for {format_dims(counts)} blocks")
        return tensor

    scales = each_block("scales", "f").data
    zero_points = 0 if details["zero_points"] == OMITTED else each_block("zero_points", "iu").data
    form = Quantization if details.integers("block_shape") else SizedBlocks
    return form.blockwise(scales, zero_points, dict(enumerate(sizes)))

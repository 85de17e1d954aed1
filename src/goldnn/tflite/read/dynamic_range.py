"""The weights of a dynamic-range layer, which kernels read as symmetric int8 whatever the file declares."""

import numpy as np

from goldnn.graph import Builder, Tensor
from goldnn.tflite.table import Operation

_IGNORE_ZERO_POINTS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "SVDF"),
    *(
        form + layer
        for form in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")
        for layer in ("RNN", "LSTM")
    ),
}
# LiteRT refuses these if their weights have a zero point, so such weights can mean what they say.
_REFUSE_ZERO_POINTS = {"FULLY_CONNECTED", "EMBEDDING_LOOKUP"}
_LAYERS = _IGNORE_ZERO_POINTS | _REFUSE_ZERO_POINTS


def inputs_as_read(builder: Builder, operation: Operation) -> list[Tensor | None]:
    """Early converters stored int8 weights under the type uint8."""

    def as_read(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or tensor.quantization is None or tensor.type_name not in ("int8", "uint8"):
            return tensor
        declared = tensor.quantization
        if declared.is_blockwise:
            return tensor
        has_zero_point = not declared.is_symmetric
        is_misread = operation.kind in _IGNORE_ZERO_POINTS if has_zero_point else tensor.dtype == np.uint8
        if not is_misread:
            return tensor
        symmetric = Tensor(np.dtype(np.int8), tensor.dims, declared.with_zero_points(0))
        return builder.apply("bitcast", tensor, out=symmetric)

    is_dynamic = operation.kind in _LAYERS and all(tensor.is_float for tensor in operation.outputs)
    return [*map(as_read, operation.inputs)] if is_dynamic else [*operation.inputs]

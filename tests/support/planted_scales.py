"""Public models in which one layer's result has a bad scale, as a faulty calibration would leave it.

The files are edited with LiteRT's and onnx's own classes. The scale is passed on through the operators that keep it,
and the biases of the layers that read it are quantized anew.
"""

import numpy as np
import onnx
from onnx import numpy_helper
from tflite_files import pack, schema, unpack

_KINDS = schema.BuiltinOperator
_WEIGHTED = (_KINDS.CONV_2D, _KINDS.DEPTHWISE_CONV_2D, _KINDS.FULLY_CONNECTED)
_KEEP_SCALE = (_KINDS.RESHAPE, _KINDS.TRANSPOSE, _KINDS.AVERAGE_POOL_2D, _KINDS.MAX_POOL_2D, _KINDS.STRIDED_SLICE)
_ONNX_LAYERS = ("Conv", "Gemm", "MatMul", "Add")
_ONNX_KEEP_SCALE = ("Reshape", "Transpose", "MaxPool", "Resize", "Flatten")


def planter(path):
    return (OnnxPlanter if path.suffix == ".onnx" else TflitePlanter)(path.read_bytes())


def _requantized(bias, factor):
    limits = np.iinfo(bias.dtype)
    return np.rint(bias / factor).clip(limits.min, limits.max).astype(bias.dtype)


class TflitePlanter:
    def __init__(self, content):
        self._content = content
        model = unpack(content)
        codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
        self._kinds = [codes[operator.opcodeIndex] for operator in model.subgraphs[0].operators]
        self.layers = [index for index, kind in enumerate(self._kinds) if kind in (*_WEIGHTED, _KINDS.ADD)]

    def planted(self, layer, factor):
        model = unpack(self._content)
        graph = model.subgraphs[0]
        changed = {graph.operators[layer].outputs[0]}
        for kind, operator in zip(self._kinds, graph.operators, strict=True):
            if operator.inputs[0] in changed and kind in _KEEP_SCALE:
                changed.add(operator.outputs[0])
            if operator.inputs[0] in changed and kind in _WEIGHTED and operator.inputs[-1] >= 0:
                bias = graph.tensors[operator.inputs[2]]
                bias.quantization.scale = bias.quantization.scale * np.float32(factor)
                values = _requantized(model.buffers[bias.buffer].data.view(np.int32), factor)
                bias.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = values.view(np.uint8)
        for tensor in (graph.tensors[index] for index in changed):
            tensor.quantization.scale = tensor.quantization.scale * np.float32(factor)
        return pack(model)


class OnnxPlanter:
    def __init__(self, content):
        self._content = content
        nodes = onnx.load_from_string(content).graph.node
        quantized = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
        layers = enumerate(nodes)
        self.layers = [index for index, node in layers if node.op_type in _ONNX_LAYERS and node.output[0] in quantized]

    def planted(self, layer, factor):
        model = onnx.load_from_string(self._content)
        graph = model.graph
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        writers = {node.output[0]: node for node in graph.node}

        def change(node, position, function):
            value = np.asarray(function(constants[node.input[position]]))
            node.input[position] = f"{node.output[0]}/planted{position}"
            graph.initializer.append(numpy_helper.from_array(value, node.input[position]))

        changed = {graph.node[layer].output[0]}
        for node in (node for node in graph.node if node.input and node.input[0] in changed):
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                change(node, 1, lambda scale: scale * np.float32(factor))
                changed.add(node.output[0])
            elif node.op_type in _ONNX_KEEP_SCALE:
                changed.add(node.output[0])
            elif node.op_type in ("Conv", "Gemm") and len(node.input) > 2:
                change(writers[node.input[2]], 0, lambda bias: _requantized(bias, factor))
                change(writers[node.input[2]], 1, lambda scale: scale * np.float32(factor))
        return model.SerializeToString()

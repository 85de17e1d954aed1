"""Small ONNX models, written with onnx's own helpers, and onnxruntime as their oracle."""

import itertools

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

import goldnn

MICROSOFT = "com.microsoft"


def runtime(content, optimized=True, saved_to=None):
    """With the settings under which its integers are the same on every x86 CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if saved_to:
        options.optimized_model_filepath = str(saved_to)
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class Net:
    """Each method adds a node or a tensor, and gives its name."""

    def __init__(self, seed=0, opset=21):
        self.random = np.random.default_rng(seed)
        self.opset = opset
        self.nodes = []
        self.inputs = []
        self.constants = []
        self.feeds = {}
        self._numbers = itertools.count()

    def _name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def values(self, dtype, shape, spread=None):
        if np.dtype(dtype).kind == "f":
            return self.random.normal(size=shape).astype(dtype)
        limits = np.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        low, high = (limits.min, limits.max) if spread is None else (middle - spread, middle + spread)
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def input(self, value, dims=None):
        name = self._name("input")
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, dims or value.shape))
        self.feeds[name] = value
        return name

    def constant(self, value):
        name = self._name("constant")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, kind, *inputs, outputs=1, domain="", **attributes):
        names = ["" if each is None else each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [self._name(kind) for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def quantize(self, x, scale, zero_point, **attributes):
        return self.node("QuantizeLinear", x, np.float32(scale), zero_point, **attributes)

    def dequantize(self, x, scale, zero_point=None, **attributes):
        zero_points = [] if zero_point is None else [zero_point]
        return self.node("DequantizeLinear", x, np.float32(scale), *zero_points, **attributes)

    def subgraph(self, build, inputs=()):
        """`build` takes the inputs' names, and gives each output's name and element type."""
        outer, self.nodes = self.nodes, []
        infos = [helper.make_tensor_value_info(self._name("inner"), code, dims) for code, dims in inputs]
        outputs = [helper.make_tensor_value_info(*output, None) for output in build(*(info.name for info in infos))]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, self._name("graph"), infos, outputs)

    def content(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, infos, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()

    def check(self, *outputs, tolerance=0.0, is_native=True, **options):
        """Both engines give the runtime's results. `tolerance` is a share of an output's largest value."""
        content = self.content(*outputs)
        expected = runtime(content, optimized=options.get("arithmetic") != "onnx").run(None, self.feeds)
        for engine in ("reference", "native"):
            session = goldnn.Session(content, engine=engine, threads=1, **options)
            for actual, wanted in zip(session.run(**self.feeds), expected, strict=True):
                slack = tolerance * np.abs(wanted).max() if tolerance else 0
                np.testing.assert_allclose(actual, wanted, 0, slack, err_msg=engine, strict=True)
        shapes = tuple(value.shape for value in self.feeds.values())
        assert not (is_native and session.runner.program(session.graph, shapes).declined)
        return session


def in_functions(content, depth=2, calls=1):
    """The model with its nodes in a function, which `depth` others call in turn, each so many times."""
    model = ModelProto.FromString(content)
    graph = model.graph
    inputs = [tensor.name for tensor in (*graph.input, *graph.initializer)]
    outputs = [tensor.name for tensor in graph.output]
    model.opset_import.append(helper.make_opsetid("own", 1))
    nodes = graph.node
    for name in (f"function{level}" for level in range(depth)):
        model.functions.append(helper.make_function("own", name, inputs, outputs, nodes, model.opset_import))
        results = [outputs, *([f"{each}_{number}" for each in outputs] for number in range(1, calls))]
        nodes = [helper.make_node(name, inputs, each, domain="own") for each in results]
    del graph.node[:]
    graph.node.extend(nodes)
    return model.SerializeToString()


FLOAT = TensorProto.FLOAT

"""The forms in which files store things, and what is said of those that goldnn cannot run."""

import numpy as np
import pytest
import tflite_files as files
from flatbuffers import flexbuffers
from tflite_files import constant, invoke, model, operator, pack, record, reference, subgraph, tensor, unpack

import goldnn
from goldnn.ops import OPERATORS
from goldnn.tflite import flat

X = np.float32([1, 2, 3])


def run(content, *inputs):
    return goldnn.Session(content, engine="reference").run(*inputs)


def adding(stored, *others):
    return model(subgraph([tensor([3]), stored, tensor([3]), *others], [0], [2], operator("ADD", [0, 1], [2])))


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
def test_sparse_constant(block):
    random = np.random.default_rng(0)
    dense = random.random((6, 8), np.float32) * (random.random((6, 8)) < 0.2)
    content = files.sparse(dense, block)
    zeros = np.zeros_like(dense)
    np.testing.assert_array_equal(run(content, zeros)[0], dense)
    np.testing.assert_array_equal(invoke(reference(content), zeros)[0], dense)


def test_int4_of_odd_length():
    packed = tensor([3], "INT4", bytes([0x78, 0x0F]), scale=0.5)
    content = model(subgraph([packed, tensor([3])], [], [1], operator("DEQUANTIZE", [0], [1])))
    assert run(content)[0].tolist() == invoke(reference(content))[0].tolist() == [-4, 3.5, -0.5]
    assert goldnn.load(goldnn.tflite.to_bytes(goldnn.load(content))).tensors[0].data.tolist() == [-8, 7, -1]


@pytest.mark.parametrize("start", [1024, 1027])
def test_buffer_after_the_flatbuffer(start):
    whole = unpack(adding(constant([0, 0, 0])))
    whole.buffers[1] = record("Buffer", offset=start, size=12)
    assert run(pack(whole).ljust(start, b"\0") + X.tobytes(), X)[0].tolist() == [2, 4, 6]
    with pytest.raises(goldnn.ModelError, match="cut short"):
        goldnn.load(pack(whole))


def test_weights_are_not_copied():
    content = files.classifier()
    weights = goldnn.load(content).nodes[0].inputs[1].value
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))


@pytest.mark.parametrize("cleared", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_operator_code_field_is_enough(cleared):
    whole = unpack(model(subgraph([tensor([3]), tensor([3])], [0], [1], operator("NEG", [0], [1]))))
    setattr(whole.operatorCodes[0], cleared, 0)
    assert run(pack(whole), X)[0].tolist() == [-1, -2, -3]


@pytest.mark.parametrize(("sizes", "shape"), [([1, 1], (1, 1)), ([0], ())])
def test_reshape_by_its_option(sizes, shape):
    step = operator("RESHAPE", [0], [1], "ReshapeOptions", newShape=sizes)
    content = model(subgraph([tensor([1]), tensor(shape)], [0], [1], step))
    assert run(content, X[:1])[0].shape == invoke(reference(content), X[:1])[0].shape == shape


def test_one_message_names_all_that_is_missing():
    multi_axis = constant([[1, 2, 3]], np.int8, scale=1)
    multi_axis.quantization.detailsType = files.schema.QuantizationDetails.MultiAxisQuantization
    multi_axis.quantization.details = record("MultiAxisQuantization", blockSize=32)
    floats = tensor([3], "FLOAT8_E5M2", bytes(3)), tensor([3], "BFLOAT16")
    inputs = [tensor([3]), multi_axis, *floats, tensor([3], "STRING")]
    steps = [
        operator("FlexErf", [0], [5]),
        operator("FlexErf", [5], [6]),
        operator("SKIP_GRAM", [0], [7]),
        operator("FULLY_CONNECTED", [0, 1], [8], "FullyConnectedOptions"),
        operator("DEQUANTIZE", [2], [9]),
        operator("NEG", [3], [10]),
        operator("SHAPE", [4], [11]),
        operator("ADD", [0, 0], [12], "AddOptions", fusedActivationFunction=4),
        operator("FULLY_CONNECTED", [0, 0], [13], "FullyConnectedOptions", quantSpec=[1]),
    ]
    graph = goldnn.load(model(subgraph([*inputs, *(tensor([3]) for _ in steps)], [0, 4], [13], *steps)))
    with pytest.raises(goldnn.UnsupportedError) as caught:
        goldnn.Session(graph)
    for expected in (
        "FlexErf (2 times)",
        "SKIP_GRAM",
        "FULLY_CONNECTED with multi-axis quantization",
        "DEQUANTIZE with FLOAT8_E5M2 tensors",
        "NEG with BFLOAT16 tensors",
        "SHAPE with STRING tensors",
        "ADD with fused_activation_function 4",
        "FULLY_CONNECTED with a quant_spec",
    ):
        assert expected in str(caught.value)


def test_option_newer_than_the_schema_is_unsupported(monkeypatch):
    """An older schema, which lacks the option, stands in for a newer file."""
    monkeypatch.setattr(flat, "layout", lambda name, known=flat.layout: {} if name == "ReducerOptions" else known(name))
    step = operator("SUM", [0, 1], [2], "ReducerOptions", keepDims=True)
    with pytest.raises(goldnn.UnsupportedError, match="SUM with an option newer than"):
        run(model(subgraph([tensor([3]), constant([0], np.int32), tensor([1])], [0], [2], step)), X)


@pytest.mark.parametrize(("kind", "device"), [("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Ethos-U")])
def test_compiled_model_is_sent_back(kind, device):
    with pytest.raises(goldnn.UnsupportedError, match=f"{device}; bring the file from before that step"):
        goldnn.load(model(subgraph([tensor([3]), tensor([3])], [0], [1], operator(kind, [0], [1]))))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" * 9, "not a .tflite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (files.classifier()[:500], "cut short"),
        (adding(tensor([3], data=b"1234")), "need 12 bytes, but it has 4"),
        (adding(tensor([2**16, 2**16])), "passes the limit"),
        (model(subgraph([], [], [], operator("IF", [-1], [], "IfOptions"))), "calls itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_named_with_the_cause(tmp_path, content, message):
    path = tmp_path / "bad.tflite"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(goldnn.Error, match=rf"bad\.tflite.*{message}"):
        goldnn.load(path)


@pytest.fixture
def custom_model():
    known = dict(OPERATORS)
    step = operator("Scale", [0], [1], custom=flexbuffers.Dumps({"factor": 2.5, "unused": 1}))
    yield model(subgraph([tensor([3]), tensor([3]), tensor([3])], [0], [2], step, operator("NEG", [1], [2])))
    for name in OPERATORS.keys() - known.keys():
        del OPERATORS[name]


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("shape", [None, lambda shape: shape])
def test_custom_operator(custom_model, engine, shape):
    graph = goldnn.load(goldnn.tflite.to_bytes(goldnn.load(custom_model)))
    goldnn.register("Scale", lambda x, *, factor, outputs: (x * factor).astype(outputs[0].dtype), shape=shape)
    assert goldnn.Session(graph, engine=engine).run(X)[0].tolist() == [-2.5, -5, -7.5]


@pytest.mark.parametrize(
    ("definition", "message"),
    [(lambda x: x.astype(np.float64), "gives float64"), (lambda x: np.negative(x, out=x), "read-only")],
)
def test_faulty_custom_operator_is_named(custom_model, definition, message):
    goldnn.register("Scale", definition)
    with pytest.raises(goldnn.Error, match=f"Scale.*{message}"):
        run(custom_model, X)


SEGMENTS = constant([[2, 0], [-1, 2]], np.int32), constant(4, np.int32)
RARE_OPERATORS = [
    *((f"UNSORTED_SEGMENT_{kind}", SEGMENTS, ()) for kind in ("SUM", "PROD", "MAX", "MIN")),
    ("DILATE", (constant([1, 3, 2], np.int32), constant(7)), ()),
    ("FAKE_QUANT", (), ("FakeQuantOptions", {"min": -0.7, "max": 1.3, "numBits": 4})),
]


@pytest.mark.parametrize(("kind", "others", "options"), RARE_OPERATORS)
def test_rare_operator(kind, others, options):
    count = 1 + len(others)
    table, fields = options or (None, {})
    step = operator(kind, [*range(count)], [count], table, **fields)
    content = model(subgraph([tensor([2, 2, 3]), *others, tensor()], [0], [count], step))
    x = np.random.default_rng(0).standard_normal((2, 2, 3), np.float32)
    (expected,) = invoke(reference(content), x)
    np.testing.assert_array_equal(run(content, x)[0], expected, strict=True)
    np.testing.assert_array_equal(invoke(reference(goldnn.tflite.to_bytes(goldnn.load(content))), x)[0], expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_convolution_in_three_dimensions(transposed):
    random = np.random.default_rng(0)
    x = random.random((1, 3, 4, 5, 2), np.float32)
    weights = random.random((2, 3, 1, *((4, 2) if transposed else (2, 4))))
    tensors = [
        tensor(x.shape),
        constant(weights),
        constant([1, 2, 3, 4]),
        constant([1, 6, 4, 10, 4], np.int32),
        tensor(),
    ]
    kind, inputs = ("CONV_3D_TRANSPOSE", [3, 1, 0, 2]) if transposed else ("CONV_3D", [0, 1, 2])
    step = operator(kind, inputs, [4], "Conv3DOptions", strideD=2, strideH=1, strideW=2)
    content = model(subgraph(tensors, [0], [4], step))
    (expected,) = invoke(reference(content), x)
    np.testing.assert_allclose(run(content, x)[0], expected, 1e-5)
    np.testing.assert_array_equal(invoke(reference(goldnn.tflite.to_bytes(goldnn.load(content))), x)[0], expected)


def test_mediapipe_transposed_convolution_equals_xnnpack():
    random = np.random.default_rng(0)
    x = random.random((1, 3, 4, 2), np.float32)
    tensors = [tensor(x.shape), constant(random.random((3, 2, 2, 2))), constant([1, 2, 3]), tensor([1, 6, 8, 3])]
    step = operator("Convolution2DTransposeBias", [0, 1, 2], [3], custom=np.int32([1, 2, 2]).tobytes())
    content = model(subgraph(tensors, [0], [3], step))
    interpreter = files.litert.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    np.testing.assert_allclose(run(content, x)[0], invoke(interpreter, x)[0], 1e-5)

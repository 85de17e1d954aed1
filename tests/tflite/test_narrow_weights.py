"""Weights of 2 and 4 bits, and scales for blocks: read, run and saved as LiteRT has them."""

import numpy as np
import pytest
from tflite_files import constant, in_blocks, invoke, litert, model, narrow, operator, subgraph, tensor, unpack

import goldnn
import goldnn.litert
from goldnn.cases.shrink import shrink
from goldnn.tflite import to_bytes

RANGES = {"INT2": (-2, 2), "INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-127, 128)}
OUTPUTS, DEPTH = 6, 96
ENGINES = ["reference", "native"]


def interpreter(content):
    """The reference resolver has no dense layer for `block_size`."""
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    made = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    made.allocate_tensors()
    return made


def run_by_definition(graph, x):
    return goldnn.Session(graph, engine="reference").run(x)[0]


def using(kind, weights, *parameters, **options):
    """A model of one operator on the weights, and its input. The tensors of scales and zero points are 3 and 4."""
    random = np.random.default_rng(1)
    if kind == "FULLY_CONNECTED":
        x = random.normal(0.5, 1, (3, DEPTH)).astype(np.float32)
        x[1] = 0
        step = operator(kind, [0, 1, -1], [2], "FullyConnectedOptions", **options)
    else:
        x = np.int32([5, 0, 2])
        step = operator(kind, [0, 1] if kind == "EMBEDDING_LOOKUP" else [1], [2])
    tensors = [tensor(x.shape, x.dtype.name.upper()), weights, tensor(), *parameters]
    return model(subgraph(tensors, [0], [2], step)), x


def blockwise(kind, element, counts=(OUTPUTS, 3), has_zero_points=False, options=None, **details):
    random = np.random.default_rng(0)
    values = random.integers(*RANGES[element], (OUTPUTS, DEPTH))
    scales = constant(np.exp(random.normal(-4, 2, counts)), np.float16)
    zero_points = constant(random.integers(*RANGES[element], counts), np.int32)
    blocks = in_blocks(**{"scales": 3, "zeroPoints": 4 if has_zero_points else -1, **details})
    return using(kind, narrow(values, element, quantization=blocks), scales, zero_points, **options or {})


def per_channel(kind, element):
    random = np.random.default_rng(0)
    values = random.integers(*RANGES[element], (OUTPUTS, DEPTH))
    return using(kind, narrow(values, element, scale=random.random(OUTPUTS), zero=5 * (element == "UINT4")))


EXACT = {
    "int2 dense": lambda: per_channel("FULLY_CONNECTED", "INT2"),
    "int2 table": lambda: per_channel("EMBEDDING_LOOKUP", "INT2"),
    "int2 dequantized": lambda: per_channel("DEQUANTIZE", "INT2"),
    "uint4 dequantized": lambda: per_channel("DEQUANTIZE", "UINT4"),
    "sized dense": lambda: blockwise("FULLY_CONNECTED", "INT4", blockSize=32),
    "sized int4 table": lambda: blockwise("EMBEDDING_LOOKUP", "INT4", blockSize=32),
    "sized int2 table": lambda: blockwise("EMBEDDING_LOOKUP", "INT2", (OUTPUTS, 6), blockSize=16),
    "shaped table": lambda: blockwise("EMBEDDING_LOOKUP", "UINT4", (3, 3), True, blockShape=[2, 32]),
    "shaped dequantized": lambda: blockwise("DEQUANTIZE", "INT8", (2, 3), True, blockShape=[4, 40]),
}


@pytest.mark.parametrize("name", EXACT)
def test_gives_litert_s_bits_before_and_after_saving(name):
    content, x = EXACT[name]()
    (expected,) = invoke(interpreter(content), x)
    for engine in ENGINES:
        np.testing.assert_array_equal(goldnn.Session(content, engine=engine).run(x)[0], expected)
    np.testing.assert_array_equal(invoke(interpreter(to_bytes(goldnn.load(content))), x)[0], expected)


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize(("element", "block"), [("INT2", (1, 32)), ("UINT4", (2, 40)), ("INT8", (1, 7))])
def test_dense_layer_with_shaped_blocks(element, block, asymmetric):
    """LiteRT adds up these blocks in another precision."""
    counts = np.ceil(np.divide((OUTPUTS, DEPTH), block)).astype(int)
    options = {"asymmetricQuantizeInputs": asymmetric}
    content, x = blockwise("FULLY_CONNECTED", element, counts, True, options, blockShape=block)
    (expected,) = invoke(interpreter(content), x)
    by_definition, native = (goldnn.Session(content, engine=engine).run(x)[0] for engine in ENGINES)
    np.testing.assert_allclose(by_definition, expected, rtol=0, atol=2**-21 * np.abs(expected).max())
    np.testing.assert_array_equal(native, by_definition)
    np.testing.assert_array_equal(invoke(interpreter(to_bytes(goldnn.load(content))), x)[0], expected)


def test_blocks_are_saved_in_the_form_that_they_had():
    for details in ({"blockSize": 32}, {"blockShape": [1, 32]}):
        content, _ = blockwise("FULLY_CONNECTED", "INT4", **details)
        before, after = (unpack(each).subgraphs[0].tensors[1] for each in (content, to_bytes(goldnn.load(content))))
        np.testing.assert_equal(vars(after.quantization.details), vars(before.quantization.details))


def test_tensor_details_are_litert_s():
    for details in ({"blockSize": 32}, {"blockShape": [1, 32]}):
        content, _ = blockwise("FULLY_CONNECTED", "INT4", **details)
        ours = goldnn.litert.Interpreter(model_content=content)
        np.testing.assert_equal(ours.get_tensor_details()[1], interpreter(content).get_tensor_details()[1])


def test_a_blockwise_layer_shrinks_and_keeps_its_scales():
    content, x = EXACT["sized dense"]()
    graph = goldnn.load(content)
    wanted = run_by_definition(graph, x)[2, -1]
    smallest, inputs = shrink(graph, [x], lambda part, given: wanted in run_by_definition(part, *given))
    assert run_by_definition(smallest, *inputs).tolist() == [[wanted]]


def test_weights_stay_in_the_file():
    content, x = EXACT["sized dense"]()
    session = goldnn.Session(content)
    session.run(x)
    weights = session.graph.nodes[0].inputs[1]
    assert np.shares_memory(weights.value.stored, np.frombuffer(content, np.uint8))
    assert weights.value.nbytes == OUTPUTS * DEPTH // 2


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"blockSize": 0}, r"blocks of \[1, 0\] cannot divide its shape \[6, 96\]"),
        ({"blockShape": [32]}, r"blocks of \[32\] cannot divide"),
        ({"blockSize": 16}, r"its scales: they have the shape \[6, 3\], for \[6, 6\] blocks"),
        ({"blockSize": 32, "counts": (17,)}, "17 scales for 18 blocks"),
        ({"blockSize": 32, "scales": 9}, "refers to tensor 9"),
        ({"blockSize": 32, "scales": 0}, "which is no constant"),
        ({"blockSize": 32, "scales": 1}, "its scales: they cannot be int4"),
        ({"blockSize": 32, "zeroPoints": 3}, "its zero points: they cannot be float16"),
    ],
)
def test_damaged_blocks(changes, problem):
    with pytest.raises(goldnn.ModelError, match=problem):
        goldnn.Session(blockwise("FULLY_CONNECTED", "INT4", **changes)[0])


def test_weights_that_are_cut_short():
    with pytest.raises(goldnn.ModelError, match="576 elements of int2 need 144 bytes, but it has 143"):
        goldnn.load(using("DEQUANTIZE", tensor((OUTPUTS, DEPTH), "INT2", bytes(143), scale=1))[0])

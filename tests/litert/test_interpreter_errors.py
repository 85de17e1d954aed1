"""Each mistake raises, under `goldnn.litert`, the built-in exception that it raises under LiteRT."""

import gc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tflite_files as files

import goldnn.litert

CONTENT = files.classifier()
IMAGE = np.zeros((1, 6, 6, 3), np.int8)
WEIGHTS = 1
INNER = 3
SCORES = 7
BAD_INDEXES = [999, -1, "0", None, 0.0, [0], np.array([0])]


def assert_same_error(mistake):
    with pytest.raises(Exception) as theirs:
        mistake(files.litert)
    assert theirs.type.__module__ == "builtins"
    with pytest.raises(theirs.type):
        mistake(goldnn.litert)


def opened(module, content=CONTENT):
    return module.Interpreter(model_content=content, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF)


def of_schema_version(version):
    whole = files.unpack(CONTENT)
    whole.version = version
    return files.pack(whole)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_path": "model.tflite", "model_content": CONTENT},
        *({"model_path": path} for path in ("missing.tflite", b"missing.tflite", Path(), 5)),
        *({"model_content": content} for content in (b"no model", CONTENT[:300], of_schema_version(2), "text", 5)),
        *({"model_content": CONTENT, "num_threads": count} for count in (0, -1, "2")),
        {"model_content": CONTENT, "experimental_op_resolver_type": 1},
    ],
)
def test_constructor(arguments):
    assert_same_error(lambda module: module.Interpreter(**arguments))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from LiteRT's half-made delegate
def test_missing_delegate():
    assert_same_error(lambda module: module.load_delegate("libmissing.so"))
    gc.collect()
    with pytest.raises(ValueError, match="loads no delegates"):  # as for a missing device
        goldnn.litert.load_delegate("libmissing.so")


CALLS = [
    *(("get_tensor", index) for index in BAD_INDEXES),
    *(("get_tensor", 0, subgraph) for subgraph in BAD_INDEXES),
    *(("get_tensor_details", subgraph) for subgraph in (1, -1, "0", None, 0.0)),
    *(("set_tensor", index, IMAGE) for index in (*BAD_INDEXES, WEIGHTS, INNER)),
    *(("set_tensor", 0, value) for value in (IMAGE[0], IMAGE[:0], IMAGE / 2, IMAGE.tolist(), None, "a", [[1], [1, 2]])),
    *(("resize_tensor_input", index, [2, 6, 6, 3]) for index in (*BAD_INDEXES, WEIGHTS)),
    *(("resize_tensor_input", index, [2, 6, 6, 3], True) for index in (*BAD_INDEXES, WEIGHTS, INNER, SCORES)),
    *(("resize_tensor_input", 0, shape) for shape in (5, [[1, 6], [6, 3]], [-1, 6, 6, 3], None, "abc", [2**40])),
    *(("resize_tensor_input", 0, shape, True) for shape in ([1, 7, 7, 3], [6, 6, 3], [-2, 6, 6, 3])),
    *(("get_signature_runner", key) for key in ("other", "", 0, [])),
]


@pytest.mark.parametrize("is_allocated", [False, True])
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_bad_argument(call, is_allocated):
    def mistake(module):
        interpreter = opened(module)
        if is_allocated:
            interpreter.allocate_tensors()
        getattr(interpreter, call[0])(*call[1:])

    assert_same_error(mistake)


@pytest.mark.parametrize("index", BAD_INDEXES)
def test_view_of_a_bad_index(index):
    assert_same_error(lambda module: opened(module).tensor(index)())


@pytest.mark.parametrize("is_resized", [False, True])
@pytest.mark.parametrize("call", [("invoke",), ("set_tensor", 0, IMAGE)], ids=lambda call: call[0])
def test_call_before_allocation(call, is_resized):
    def mistake(module):
        interpreter = opened(module)
        if is_resized:
            interpreter.allocate_tensors()
            interpreter.resize_tensor_input(0, [2, 6, 6, 3])
        getattr(interpreter, call[0])(*call[1:])

    assert_same_error(mistake)


@pytest.mark.parametrize("shape", [[1, 6, 6, 5], [6, 6, 3]])
def test_shape_that_the_operators_refuse(shape):
    def mistake(module):
        interpreter = opened(module)
        interpreter.resize_tensor_input(0, shape)
        interpreter.allocate_tensors()

    assert_same_error(mistake)


@pytest.mark.parametrize("kind", ["Unknown", "edgetpu-custom-op"])
def test_operator_without_a_kernel(kind):
    content = files.model(files.subgraph([files.tensor(), files.tensor()], [0], [1], files.operator(kind, [0], [1])))
    assert_same_error(lambda module: opened(module, content).allocate_tensors())


def test_index_out_of_range_during_a_run():
    tensors = [files.tensor([1], "INT32"), files.constant([1, 2]), files.tensor([1])]
    content = files.model(files.subgraph(tensors, [0], [2], files.operator("GATHER", [1, 0], [2], "GatherOptions")))

    def mistake(module):
        interpreter = opened(module, content)
        interpreter.allocate_tensors()
        files.invoke(interpreter, np.int32([5]))

    assert_same_error(mistake)


@pytest.mark.parametrize(
    "inputs",
    [{}, {"picture": IMAGE}, {"image": IMAGE, "mask": IMAGE}, *({"image": x} for x in (IMAGE / 2, IMAGE[..., :2]))],
)
def test_signature_runner_on_bad_inputs(inputs):
    assert_same_error(lambda module: opened(module).get_signature_runner()(**inputs))


def test_signature_runner_without_a_signature():
    assert_same_error(lambda module: opened(module, files.two_signatures()).get_signature_runner())
    assert_same_error(lambda module: module.SignatureRunner())
    for key in (None, "other"):
        assert_same_error(partial(lambda key, module: module.SignatureRunner(opened(module), key), key))

"""Graphs of every front end, saved and then run by LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
import tflite_files as files
from tflite_files import invoke, reference

import goldnn
from goldnn.backends import Device
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU6
from goldnn.specs.vectors import read_vectors
from goldnn.tflite import RoundingWarning, rounding_differences, to_bytes
from goldnn.tflite.write import records

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return Tensor.constant(RANDOM.standard_normal(shape, np.float32))


def one_node(op, shape, *operands, dtype=np.float32, scales=(None, None), **attributes):
    builder = Builder()
    x = Tensor(dtype, shape, scales[0])
    out = builder.apply(op, x, *operands, out=Tensor(dtype, None, scales[1]), **attributes)
    return builder.graph([x], [out], profile="nnapi", format="nnapi")


FLOAT_FORMS = [
    ("conv", (2, 9, 3), [weights(4, 3, 3)], {"stride": 2, "padding": ((2, 0),)}),
    ("conv", (1, 5, 6, 4), [weights(6, 2, 3, 2), weights(6)], {"padding": ((1, 2), (0, 3)), "clamp": RELU6}),
    ("depthwise_conv", (1, 7, 2), [weights(1, 3, 4)], {"dilation": 2, "padding": "same"}),
    ("transpose_conv", (1, 4, 3, 2), [weights(3, 3, 2, 2)], {"stride": 2, "padding": ((2, 0), (1, 1))}),
    ("transpose_conv", (1, 4, 2), [weights(3, 3, 2)], {"stride": 2, "padding": "same"}),
    *(
        (op, (1, 5, 6, 2), [], {"size": 3, "padding": ((2, 0), (1, 2))})
        for op in ("average_pool", "max_pool", "l2_pool")
    ),
    ("average_pool", (1, 5, 2), [], {"size": 3, "padding": "same", "count_padding": True}),
    ("log_softmax", (3, 4, 2), [], {"axis": 0, "beta": 0.5}),
    ("normalize", (2, 5, 3), [weights(3), weights(3)], {"axes": (1,), "epsilon": 1e-3}),
    ("channel_shuffle", (2, 6, 2), [], {"groups": 2, "axis": 1}),
    ("clamp", (40,), [], {"clamp": (-0.3, 0.8)}),
    ("mul", (40,), [weights(40)], {"factor": 3.0}),
    ("div", (40,), [weights(40)], {"factor": 3.0}),
    ("affine", (40,), [], {"factor": 3.0, "offset": 1.0}),
    ("selu", (40,), [], {"alpha": 1.5, "gamma": 1.1}),
    ("swish", (40,), [], {"beta": 2.0}),
    ("hard_sigmoid", (40,), [], {"alpha": 0.4, "beta": 0.5}),
    *((op, (40,), [], {"alpha": 0.6}) for op in ("elu", "celu")),
    *((op, (40,), [], {}) for op in ("mish", "softplus", "softsign", "tan", "reciprocal", "transpose", "identity")),
]


@pytest.mark.parametrize(("op", "shape", "operands", "attributes"), FLOAT_FORMS)
def test_form_that_tflite_lacks_is_spelled_out(op, shape, operands, attributes):
    graph = one_node(op, shape, *operands, **attributes)
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    (expected,) = goldnn.Session(graph, engine="reference").run(x)
    np.testing.assert_allclose(invoke(reference(to_bytes(graph)), x)[0], expected, 1e-5, 1e-5, strict=True)


def test_android_vectors_keep_their_results(shared):
    """Every eleventh of one release. An integer may move by one step, and only with a warning."""
    sample = [r for r in read_vectors(shared / "nnapi" / "vectors" / "V1_3.jsonl.xz") if not r.expect_failure][::11]
    compared = 0
    with Device("litert-reference") as device:
        for record in sample:
            try:
                graph = record.to_graph()
                content = to_bytes(graph)
                differences = rounding_differences(graph)
            except goldnn.UnsupportedError:
                continue
            if "by_zero" not in record.name:  # LiteRT refuses to divide by zero
                outputs = goldnn.Session(graph, engine="reference").run(*record.main.feed)
                for actual, expected in zip(device.run(content, record.main.feed), outputs, strict=True):
                    if expected.dtype.kind == "f":
                        tolerance = 2e-3 if expected.dtype == np.float16 else 1e-4
                        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=record.name)
                    else:
                        assert np.abs(actual.astype(int) - expected).max() <= bool(differences), record.name
                compared += 1
    assert compared > 0.85 * len(sample)


def test_parameters_in_int64_are_narrowed():
    graph = one_node("transpose", (2, 3, 4), Tensor.constant(np.int64([1, 2, 0])))
    x = weights(2, 3, 4).value
    np.testing.assert_array_equal(invoke(reference(to_bytes(graph)), x)[0], x.transpose(1, 2, 0))


def test_other_rounding_is_named_in_a_warning(tmp_path):
    scales = Quantization(0.5, 3), Quantization(0.3, 9)
    graph = one_node("mul", (4,), Tensor.constant(np.uint8([7]), scales[0]), dtype=np.uint8, scales=scales)
    with pytest.warns(RoundingWarning, match="mul rounds by two-step/product32, but in LiteRT by two-step"):
        goldnn.save(graph, tmp_path / "mul.tflite")
    assert goldnn.load(tmp_path / "mul.tflite").nodes[0].op == "mul"


def test_operator_that_tflite_lacks_is_an_error_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(b"old")
    with pytest.raises(goldnn.UnsupportedError, match="TFLite has no erf"):
        goldnn.save(one_node("erf", (4,)), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_large_weights_go_after_the_flatbuffer(monkeypatch):
    monkeypatch.setattr(records, "MAX_INLINE_BYTES", 0)
    content = files.classifier()
    x = RANDOM.integers(-128, 128, (1, 6, 6, 3), np.int8)
    saved = to_bytes(goldnn.load(content))
    assert all(buffer.offset and buffer.data is None for buffer in files.unpack(saved).buffers[1:])
    np.testing.assert_array_equal(invoke(reference(saved), x), invoke(reference(content), x))


def test_tensors_keep_their_numbers_names_and_open_sizes():
    before, after = (
        files.unpack(c).subgraphs[0].tensors for c in (files.classifier(), to_bytes(goldnn.load(files.classifier())))
    )
    assert [(t.name, t.shape.tolist()) for t in after] == [(t.name, t.shape.tolist()) for t in before]
    assert after[0].shapeSignature.tolist() == [-1, 6, 6, 3]


def test_part_of_a_model_is_saved_without_the_rest():
    graph = goldnn.load(files.classifier())
    part = files.unpack(to_bytes(replace(graph, outputs=graph.nodes[0].outputs).pruned()))
    assert [len(subgraph.operators) for subgraph in part.subgraphs] == [1]


def test_only_a_graph_is_saved(tmp_path):
    with pytest.raises(goldnn.InputError, match="type bytes is no graph"):
        goldnn.save(b"TFL3", tmp_path / "copy.tflite")

"""The rules of single operations, and documented forms that Android's examples leave out."""

import numpy as np
import pytest
from nnapi_models import ModelMaker, small_records

import goldnn

FLOAT = "TENSOR_FLOAT32"
INT = "TENSOR_INT32"
BYTE = "TENSOR_QUANT8_ASYMM"
SIGNED = "TENSOR_QUANT8_ASYMM_SIGNED"
CHANNELS = "TENSOR_QUANT8_SYMM_PER_CHANNEL"
IMAGE = (FLOAT, [1, 4, 4, 2])
BYTES = (BYTE, [1, 4, 4, 2], 0.5, 3)
FILTER = (FLOAT, [2, 1, 1, 2])
BIAS = (FLOAT, [2])
BYTE_FILTER = (BYTE, [2, 1, 1, 2], 0.25, 0)


def single(name, *arguments, out=None):
    """A tuple describes an input, a list is an int32 constant, and None an omitted one."""
    maker = ModelMaker()

    def operand(argument):
        if isinstance(argument, tuple):
            return maker.input(*argument)
        return maker.constant(INT, argument) if argument is None or isinstance(argument, list) else argument

    return maker.finish(maker.apply(name, *map(operand, arguments), out=out and maker.operand(*out)))


@pytest.mark.parametrize(
    ("call", "out", "message"),
    [
        (("ADD", IMAGE, IMAGE), None, "inputs and outputs number 2 and 1, where it takes 3 and gives 1"),
        (("CONV_2D", IMAGE, FILTER), None, "takes 7, 8, 10, 11 or 13 and"),
        (("CONCATENATION", IMAGE), None, "takes 2 or more and"),
        (
            ("ADD", IMAGE, BYTES, 0),
            None,
            r"input 1 \(b, operand 1\) is TENSOR_QUANT8_ASYMM, where it must be TENSOR_FLOAT32",
        ),
        (("ADD", IMAGE, IMAGE, 0.0), None, "activation, operand 3. is FLOAT32, where it must be INT32"),
        (("SIN", IMAGE), (INT,), r"output 0 \(output, operand 1\) is TENSOR_INT32"),
        (("SIN", BYTES), None, "is TENSOR_QUANT8_ASYMM, where it must be TENSOR_FLOAT32 or TENSOR_FLOAT16"),
        (("CAST", (SIGNED, [1], 1.0)), (FLOAT,), "where it must be"),
        (("RELU", (FLOAT, [1] * 5)), None, "has rank 5, where it needs rank 1 to 4"),
        (("RESHAPE", IMAGE, None), None, "shape, operand 1. cannot be omitted"),
        (("ADD", IMAGE, IMAGE, 4), None, r"is 4, where it must be one of 0 \(none\), 1 \(relu\)"),
        (("ADD", (INT, [1]), (INT, [1]), 1), None, r"must be 0 \(none\) on TENSOR_INT32"),
        (("MUL", BYTES, BYTES, 0), (BYTE, [], 0.25), "must exceed the inputs' product, 0.25"),
        (
            ("RELU", BYTES),
            (BYTE, [], 0.5, 4),
            "has scale 0.5, zero point 4, where it must keep scale 0.5, zero point 3",
        ),
        (("REVERSE", BYTES, [0]), (BYTE, [], 1.0, 3), "must keep scale 0.5"),
        (("PACK", 0, BYTES, (BYTE, [1, 4, 4, 2], 0.5)), None, r"input 2 .* must keep"),
        (("LOGISTIC", BYTES), None, "must have scale 0.00390625, zero point 0"),
        (("TANH", (SIGNED, [1], 1.0)), None, "must have scale 0.0078125, zero point 0"),
        (("SOFTMAX", (SIGNED, [1], 1.0), 1.0), None, "must have scale 0.00390625, zero point -128"),
        (("L2_NORMALIZATION", BYTES), None, "must have scale 0.0078125, zero point 128"),
        (("SOFTMAX", IMAGE, 0.0), None, "is 0.0, where it must be positive"),
        (("SOFTMAX", IMAGE, 1.0, 4), None, "is 4, but the input has rank 4"),
        (("CONV_2D", IMAGE, FILTER, BIAS, 3, 1, 1, 0), None, r"is 3, where it must be one of 1 \(same\)"),
        (("CONV_2D", IMAGE, FILTER, BIAS, 0, -1, 0, 0, 1, 1, 0), None, "pad_right.* is -1, where it must be 0 or more"),
        (("CONV_2D", IMAGE, (FLOAT, [2, 1, 1, 1]), BIAS, 1, 1, 1, 0), None, "reads 1 channels, but the input has 2"),
        (("CONV_2D", BYTES, BYTE_FILTER, (INT, [2], 0.126), 1, 1, 1, 0), None, "scale 0.126, not .* 0.125"),
        (("CONV_2D", BYTES, BYTE_FILTER, (INT, [2], 0.125, 1), 1, 1, 1, 0), None, "has the zero point 1"),
        (("GROUPED_CONV_2D", IMAGE, FILTER, BIAS, 1, 1, 1, 2, 0, False), None, "in each of 2 groups"),
        (("DEPTHWISE_CONV_2D", IMAGE, (FLOAT, [1, 1, 1, 2]), BIAS, 1, 1, 1, 2, 0), None, "multiplier.* is 2"),
        (("TRANSPOSE_CONV_2D", IMAGE, FILTER, BIAS, [4, 4], 1, 1, 1, 0, False), None, "has 2 elements"),
        (("MAX_POOL_2D", IMAGE, 2, 0, 0, 0, 1, 1, 2, 2, 0), None, "must be less than its filter size"),
        (("BATCH_MATMUL", (FLOAT, [1, 2, 2]), (FLOAT, [3, 2, 2]), False, False), None, r"has the batch \[3\]"),
        (("RESIZE_BILINEAR", IMAGE, 2, 2, False, True, True), None, "cannot both be true"),
        (("SELECT", ("TENSOR_BOOL8", [1]), BIAS, BIAS), (FLOAT,), "must have one shape"),
        (("PAD_V2", (BYTE, [1], 1.0), [[1, 1]], 256), None, r"in 0\.\.255"),
        (("MIRROR_PAD", BIAS, [[1, 1]], 2), None, "mode.* is 2"),
        (("SPLIT", BIAS, 0, 2), None, "is 2, but there are 1 outputs"),
        (("STRIDED_SLICE", IMAGE, [0], [1], [1], 0, 0, 0), None, "has 1 elements for an input of rank 4"),
        (("STRIDED_SLICE", BIAS, [0], [2], [1], 0, 0, 1), None, "whose slice has 2 elements"),
        (("BATCH_TO_SPACE_ND", IMAGE, [1]), None, "needs a height and a width"),
        (("ADD", IMAGE, (FLOAT, [3]), 0), None, "do not broadcast"),
        (("NEG", IMAGE), (FLOAT, [1, 0, 4, 3]), r"gives the shape \[1, 4, 4, 2\], but tensor 1 is \[1, \?, 4, 3\]"),
    ],
)
def test_invalid_operations_are_refused_by_name(call, out, message):
    with pytest.raises(goldnn.ModelError, match=rf"^operator 0 \({call[0]}\): .*{message}"):
        goldnn.Session(single(*call, out=out))


@pytest.mark.parametrize(
    ("axis", "bias_scale", "message"), [(3, 0.0, "along dimension 3, not 0"), (0, 0.5, "per-channel weights it must")]
)
def test_per_channel_weights_have_their_rules(axis, bias_scale, message):
    maker = ModelMaker()
    weights = maker.input(CHANNELS, [2, 1, 1, 2])
    maker.model.set_operand_symm_per_channel_quant_params(weights.index, axis, [1, 1])
    with pytest.raises(goldnn.ModelError, match=message):
        maker.finish(
            maker.apply("CONV_2D", maker.input(*BYTES), weights, maker.input(INT, [2], bias_scale), 1, 1, 1, 0)
        )


ROW = (FLOAT, [1, 1, 2, 1])
UNIT = (FLOAT, [1, 1, 1, 1])
NO_BIAS = (FLOAT, [1])


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("call", "out", "inputs", "expected"),
    [
        # The scale of a TENSOR_INT32 is ignored.
        (("MUL", (INT, [2], 0.5, 1), (INT, [1], 2.0), 0), (INT, [], 3.0), [[3, -4], [5]], [15, -20]),
        (("LESS", (INT, [1], 0.1), (INT, [1], 9.0)), ("TENSOR_BOOL8",), [[2], [1]], [False]),
        (("DIV", (INT, [3]), (INT, [3]), 0), None, [[5, -5, 1], [2, 2, 0]], [2, -3, 0]),
        (("CAST", (FLOAT, [3])), (BYTE, [], 0.5, 9), [[-1, 2.9, 300]], [0, 2, 255]),
        # A result that loses all its axes has the shape [1].
        (("ARGMAX", (FLOAT, [3]), -1), (INT,), [[1, 5, 5]], [1]),
        (("REDUCE_SUM", (FLOAT, [1, 2]), [-1, 0, 1], False), None, [[[1, 2]]], [3]),
        (("SQUEEZE", (FLOAT, [1, 1]), None), None, [[[7]]], [7]),
        (("STRIDED_SLICE", (FLOAT, [2, 2]), [-1, -9], [2, 1], [1, 1], 0, 0, 3), None, [[[1, 2], [3, 4]]], [3]),
        (("MEAN", (FLOAT, [1, 2]), [1], -1), None, [[[1, 2]]], [1.5]),
        (("TRANSPOSE", (FLOAT, [1, 1, 2]), None), None, [[[[1, 2]]]], [[[1]], [[2]]]),
        (("PAD_V2", (SIGNED, [1], 0.5, 7), [[1, 0]], -3), None, [[9]], [-3, 9]),
        # SAME padding with a filter shorter than the stride extends the result at its end.
        (
            ("TRANSPOSE_CONV_2D", ROW, UNIT, NO_BIAS, [1, 1, 6, 1], 1, 3, 1, 0, False),
            None,
            [[[[[1], [2]]]], [[[[10]]]], [1]],
            [[[[11], [1], [1], [21], [1], [1]]]],
        ),
    ],
)
def test_documented_cases(engine, call, out, inputs, expected):
    session = goldnn.Session(single(*call, out=out), engine=engine)
    (result,) = session.run(
        *(np.array(values, port.dtype) for values, port in zip(inputs, session.inputs, strict=True))
    )
    assert result.tolist() == expected


def test_top_k_lists_the_last_of_equal_values_first():
    maker = ModelMaker()
    outputs = maker.apply("TOPK_V2", maker.input(FLOAT, [4]), 2, out=[maker.operand(FLOAT), maker.operand(INT)])
    assert goldnn.Session(maker.finish(*outputs)).run(np.float32([3, 3, 3, 1]))[1].tolist() == [2, 1]


def test_a_bias_that_is_also_a_number_is_not_scaled():
    maker = ModelMaker()
    bias = maker.input(INT, [1], 0.25)
    x = maker.input(BYTE, [1, 1], 0.5)
    model = maker.finish(
        maker.apply("FULLY_CONNECTED", x, x, bias, 0, out=maker.operand(BYTE, [], 0.25)),
        maker.apply("MUL", bias, bias, 0),
    )
    assert [y.item() for y in goldnn.Session(model).run(np.int32([5]), np.uint8([[3]]))] == [14, 25]


def test_weights_that_are_inputs_stay_operands():
    graph = single("CONV_2D", IMAGE, FILTER, BIAS, 1, 1, 1, 0).to_graph()
    assert [(node.op, node.inputs) for node in graph.nodes] == [("conv", tuple(graph.inputs))]


@pytest.mark.parametrize(
    "name",
    [
        "BOX_WITH_NMS_LIMIT",
        "GENERATE_PROPOSALS",
        "HASHTABLE_LOOKUP",
        "QUANTIZED_16BIT_LSTM",
        "QUANTIZED_LSTM",
        "ROI_POOLING",
    ],
)
def test_results_that_cannot_be_rescaled_are_refused_with_another_scale(shared, name):
    def rescaled(operand):
        is_changed = operand.lifetime == "SUBGRAPH_OUTPUT" and "QUANT8" in operand.type
        return operand._replace(scale=operand.scale * 2) if is_changed else operand

    examples = (record for record in small_records(shared) if record.operation_names == [name])
    changed = next(record.mapped(rescaled) for record in examples if any("QUANT8" in o.type for o in record.operands))
    with pytest.raises(goldnn.ModelError, match=rf"\({name}\): its output .* where it must (keep|have) scale"):
        changed.to_graph()

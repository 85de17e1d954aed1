"""The model-building calls, and the rules for operands and graphs."""

import array
import struct

import numpy as np
import pytest
from byte_buffers import READABLE
from nnapi_models import ModelMaker

import goldnn
from goldnn.nnapi import FuseCode, Model, OperandCode, OperationCode, PaddingCode
from goldnn.nnapi.signatures import SIGNATURES

FLOAT = "TENSOR_FLOAT32"
BYTE = "TENSOR_QUANT8_ASYMM"
CHANNELS = "TENSOR_QUANT8_SYMM_PER_CHANNEL"


def refused(message):
    return pytest.raises(goldnn.ModelError, match=message)


def with_operands(count):
    model = Model("net")
    for _ in range(count):
        model.add_operand(FLOAT, [2])
    return model


def test_codes_are_androids():
    assert [*map(int, OperationCode)] == list(range(106))
    assert (OperationCode.CONV_2D, OperationCode.ABS, OperationCode.IF, OperationCode.REVERSE) == (3, 38, 96, 105)
    assert (OperandCode.TENSOR_QUANT8_ASYMM, OperandCode.TENSOR_QUANT8_ASYMM_SIGNED, OperandCode.MODEL) == (5, 14, 15)
    assert (FuseCode.RELU6, PaddingCode.SAME) == (3, 1)


def test_every_operation_has_a_signature():
    assert [code.name for code in OperationCode if not SIGNATURES[code]] == []


@pytest.mark.parametrize(("tensor", "add"), [(OperandCode.TENSOR_FLOAT32, OperationCode.ADD), (3, 0), (FLOAT, "ADD")])
def test_codes_may_be_enums_numbers_or_names(tensor, add):
    model = Model()
    x = model.add_operand(tensor, [2], name="x")
    y = model.add_operand(tensor, np.array([2]), name="y")
    activation = model.add_operand("INT32")
    model.set_operand_value(activation, FuseCode.RELU)
    model.add_operation(add, [x, x, activation], np.array([y]))
    model.identify_inputs_and_outputs([x], [y])
    model.relax_computation_float32_to_float16(True)
    session = goldnn.Session(model.finish())
    assert session.trace(x=np.float32([-1, 2]))["y"].tolist() == [0, 4]
    assert session.profile.name == "nnapi"


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ((16,), "16 is no OperandCode"),
        (("TENSOR_FLOAT64",), "'TENSOR_FLOAT64' is no OperandCode"),
        (("INT32", [1]), r"scalar type INT32 cannot have the dimensions \[1\]"),
        ((FLOAT, [2**15, 2**15]), "overflows 32 bits"),
        ((FLOAT, [-1, 3]), "write 0 for a size that is unknown"),
        ((FLOAT, [1.5]), "wrong kind"),
        ((FLOAT, 3), "wrong kind"),
        ((BYTE, [1]), "needs a positive float32 scale, not 0.0"),
        ((BYTE, [1], -1.0), "positive float32 scale"),
        ((BYTE, [1], float("nan")), "positive float32 scale"),
        ((BYTE, [1], 1e-50), "positive float32 scale"),
        ((BYTE, [1], 1.0, 256), r"zero point in 0\.\.255, not 256"),
        ((BYTE, [1], 1.0, 0.5), "wrong kind"),
        (("TENSOR_QUANT8_ASYMM_SIGNED", [1], 1.0, 128), r"in -128\.\.127"),
        (("TENSOR_QUANT16_ASYMM", [1], 1.0, -1), r"in 0\.\.65535"),
        (("TENSOR_QUANT8_SYMM", [1], 1.0, 1), "zero point of 0"),
        (("TENSOR_QUANT16_SYMM", [1], 1.0, -1), "zero point of 0"),
        ((FLOAT, [1], 1.0), "takes no scale or zero point"),
        ((CHANNELS, [1], 0.0, 1), "takes no scale or zero point"),
        (("TENSOR_INT32", [1], -1.0), "neither 0 nor a positive"),
    ],
)
def test_bad_operands_are_refused_and_not_added(description, message):
    model = with_operands(1)
    with refused(f'^net, operand 1 "x": .*{message}'):
        model.add_operand(*description, name="x")
    assert model.add_operand(FLOAT) == 1


@pytest.mark.parametrize(
    ("type_", "axis", "scales", "message"),
    [
        (FLOAT, 0, [1, 1], "takes no per-channel scales"),
        (CHANNELS, 2, [1, 1], "no dimension 2"),
        (CHANNELS, -1, [1, 1, 1], "no dimension -1"),
        (CHANNELS, 1, [1, 1], "2 scales for 3 channels"),
        (CHANNELS, 0, [1, 0], "scale 0.0 of channel 1 is not positive"),
    ],
)
def test_bad_channel_scales_are_refused(type_, axis, scales, message):
    model = Model()
    with refused(f"operand 0: .*{message}"):
        model.set_operand_symm_per_channel_quant_params(model.add_operand(type_, [2, 3]), axis, scales)


def plus_constant(value):
    maker = ModelMaker()
    constant = maker.operand("TENSOR_INT32", [2, 2])
    maker.model.set_operand_value(constant.index, value)
    return maker.finish(maker.apply("ADD", maker.input("TENSOR_INT32", [1]), constant, 0))


MATRIX = np.int32([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "value", [MATRIX, MATRIX.ravel(), np.asfortranarray(MATRIX), MATRIX.tobytes(), MATRIX.data, [1, 2, 3, 4.0]]
)
def test_values_may_be_arrays_bytes_or_lists(value):
    assert goldnn.Session(plus_constant(value)).run(np.int32([10]))[0].tolist() == [[11, 12], [13, 14]]


@pytest.mark.parametrize("kind", READABLE)
def test_any_buffer_of_bytes_is_raw_memory(kind):
    model = plus_constant(READABLE[kind](struct.pack("4i", 70000, -1, 2, 3)))
    assert goldnn.Session(model).run(np.int32([0]))[0].tolist() == [[70000, -1], [2, 3]]


@pytest.mark.parametrize("kind", READABLE)
def test_scales_may_be_raw_memory(kind):
    maker = ModelMaker()
    weights = maker.constant("TENSOR_QUANT8_SYMM_PER_CHANNEL", [4, 4])
    maker.model.set_operand_symm_per_channel_quant_params(weights.index, 0, READABLE[kind](struct.pack("2f", 0.5, 3)))
    model = maker.finish(maker.apply("DEQUANTIZE", weights, out=maker.operand(FLOAT, [2])))
    assert goldnn.Session(model).run()[0].tolist() == [2, 12]


def test_a_port_does_not_take_bytes_for_wider_values():
    port = goldnn.Session(plus_constant(MATRIX)).outputs[0]
    with pytest.raises(goldnn.InputError, match="frombuffer"):
        port.dequantize(bytearray(MATRIX.tobytes()))


def test_a_value_is_copied():
    value = MATRIX.copy()
    model = plus_constant(value)
    value[:] = 0
    assert (goldnn.Session(model).run(np.int32([0]))[0] == MATRIX).all()


@pytest.mark.parametrize(
    ("description", "value", "message"),
    [
        ((FLOAT, [2]), bytes(7), "has 7 bytes, where its type and shape need 8"),
        ((FLOAT, [2]), b"", "has 0 bytes"),
        (("INT32",), bytes(8), "has 8 bytes"),
        ((FLOAT, [2]), [1, 2, 3], r"its shape is \[2\], but its value's is \[3\]"),
        ((FLOAT, [2, 3]), np.zeros((3, 2), np.float32), r"its value's is \[3, 2\]"),
        ((FLOAT, [2]), np.zeros(2), "holds float32, not float64"),
        ((FLOAT, [2]), memoryview(np.int32([1, 2])), "holds float32, not int32"),
        ((FLOAT, [2]), array.array("B", [1, 2]), "has 2 bytes"),
        ((FLOAT, [0]), [1], "needs a known shape"),
        ((FLOAT,), bytes(4), "needs a known shape"),
        ((FLOAT, [3]), [[1], [2, 3]], "rows of different lengths"),
        ((FLOAT, [1]), ["1"], "made of numbers"),
        (("FLOAT16",), 1e6, "FLOAT16 cannot hold"),
        (("INT32",), 0.5, "INT32 cannot hold 0.5"),
        (("BOOL",), 2, "BOOL cannot hold 2"),
        ((BYTE, [1], 1.0), [256], "cannot hold 256"),
        (("MODEL",), 0, "use set_operand_value_from_model"),
    ],
)
def test_bad_values_are_refused(description, value, message):
    model = Model()
    with refused(f"operand 0: .*{message}"):
        model.set_operand_value(model.add_operand(*description), value)


@pytest.mark.parametrize(
    ("operations", "inputs", "outputs", "message"),
    [
        ([], [0, 1], [2], "it has no operations"),
        ([(0, 1), (1, 2)], [0], [], "it has no outputs"),
        ([(2, 1), (1, 2)], [0], [2], r"cycle: operator \d \(NEG\) feeds operator"),
        ([(0, 1), (2, 2)], [0], [1], "cycle"),
        ([(1, 2)], [0], [2], "operand 1: it is never written"),
        ([(0, 1)], [0], [1], "operand 2: it is never written"),
        ([(0, 2), (1, 2)], [0, 1], [2], r"operand 2: it is written twice, by operator 0 \(NEG\) and operator 1"),
        ([(0, 1), (1, 2)], [0, 1], [2], "operand 1: it is an input of the model, but also is written by operator 0"),
        ([(0, 1), (1, 2)], [0, 0], [2], "operand 0: it is listed twice"),
        ([(0, 1), (1, 2)], [0], [2, 2], "operand 2: it is listed twice"),
        ([(0, 1), (1, 2)], [0], [2, 0], "operand 0: it is listed twice"),
        ([(0, 3)], [0], [2], r"operator 0 \(NEG\): there is no operand 3: the model has 3"),
        ([(0, 1)], [-1], [2], "there is no operand -1"),
    ],
)
def test_bad_wiring_is_refused(operations, inputs, outputs, message):
    model = with_operands(3)
    with refused(f"^net[,:] .*{message}"):
        for source, target in operations:
            model.add_operation("NEG", [source], [target])
        model.identify_inputs_and_outputs(inputs, outputs)
        model.finish()


@pytest.mark.parametrize(("constant", "message"), [(0, "is an input of the model, but"), (1, "value, but also is")])
def test_inputs_and_results_cannot_be_constants(constant, message):
    model = with_operands(2)
    model.set_operand_value(constant, [1, 2])
    model.add_operation("NEG", [0], [1])
    model.identify_inputs_and_outputs([0], [1])
    with refused(message):
        model.finish()


def test_per_channel_operands_need_their_scales():
    maker = ModelMaker()
    result = maker.apply("DEQUANTIZE", maker.input(CHANNELS, [2]), out=maker.operand(FLOAT))
    with refused("operand 0: it has no scales"):
        maker.finish(result)
    maker.model.set_operand_symm_per_channel_quant_params(0, 0, [0.5, 2])
    assert goldnn.Session(maker.model.finish()).run(np.int8([3, 3]))[0].tolist() == [1.5, 6]


def test_operations_may_come_in_any_order():
    model = with_operands(4)
    for name, source, target in [("NEG", 2, 3), ("SQRT", 0, 1), ("FLOOR", 1, 2)]:
        model.add_operation(name, [source], [target])
    model.identify_inputs_and_outputs([0], [3])
    assert goldnn.Session(model.finish()).run(np.float32([5, 10]))[0].tolist() == [-2, -3]


def test_only_a_finished_model_runs():
    with refused("not finished; call finish"):
        goldnn.Session(with_operands(1))


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("add_operand", [FLOAT]),
        ("set_operand_value", [0, MATRIX]),
        ("set_operand_value_from_model", [0, None]),
        ("set_operand_symm_per_channel_quant_params", [0, 0, [1]]),
        ("add_operation", ["NEG", [0], [1]]),
        ("identify_inputs_and_outputs", [[0], [1]]),
        ("relax_computation_float32_to_float16", [True]),
        ("finish", []),
    ],
)
def test_a_finished_model_cannot_change(method, arguments):
    with refused("the model is finished"):
        getattr(plus_constant(MATRIX), method)(*arguments)

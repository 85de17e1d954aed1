"""Bytes are raw memory, as in C++. `struct` says what they hold."""

import array
import ctypes
import struct

import numpy as np
import pytest
from byte_buffers import READABLE, WRITABLE, mapped
from vx_graphs import affine, new_graph, tensor

from goldnn import InputError, vx

TYPES = {
    "INT8": ("b", [-128, 1, 127]),
    "UINT8": ("B", [0, 1, 255]),
    "INT16": ("h", [-300, 1, 300]),
    "INT32": ("i", [-70000, 1, 70000]),
    "INT64": ("q", [-(2**40), 1, 2**40]),
    "FLOAT16": ("e", [-1.5, 1, 300]),
    "FLOAT32": ("f", [-1.5, 1, 70000]),
    "BOOL8": ("?", [True, False, True]),
}
TAIL = b"\xee" * 5


@pytest.mark.parametrize("kind", READABLE)
@pytest.mark.parametrize("datatype", TYPES)
def test_bytes_are_read_as_raw_memory(datatype, kind):
    code, values = TYPES[datatype]
    buffer = READABLE[kind](struct.pack(f"3{code}", *values) + TAIL)
    assert tensor(new_graph(), datatype, [3, 1], "CONSTANT", data=buffer).CopyDataFromTensor().tolist() == [values]


@pytest.mark.parametrize("kind", WRITABLE)
@pytest.mark.parametrize("datatype", TYPES)
def test_bytes_are_filled_as_raw_memory(datatype, kind):
    code, values = TYPES[datatype]
    expected = struct.pack(f"3{code}", *values) + TAIL
    buffer = WRITABLE[kind](b"\xee" * len(expected))
    assert tensor(new_graph(), datatype, [3, 1], "INPUT", data=values).CopyDataFromTensor(buffer)
    assert bytes(buffer) == expected


@pytest.mark.parametrize("kind", WRITABLE)
def test_bytes_may_be_a_tensors_own_memory(kind):
    graph = new_graph()
    source = WRITABLE[kind](bytes(8))
    target = WRITABLE[kind](bytes(8))
    x = graph.CreateIOTensor(vx.TensorSpec("FLOAT32", [2], "INPUT"), source)
    y = tensor(graph, "FLOAT32", [2], "OUTPUT")
    y.SwapHandle(target)
    graph.CreateOperation(vx.ops.Square).BindInput(x).BindOutput(y)
    struct.pack_into("2f", source, 0, 1.5, -3)
    graph.Run()
    assert struct.unpack("2f", target) == (2.25, 9)


@pytest.mark.parametrize("kind", WRITABLE)
def test_conversions_take_and_fill_raw_memory(kind):
    make = WRITABLE[kind]
    x = tensor(new_graph(), "INT16", [2], "INPUT", affine(0.5))
    stored = make(bytes(4))
    real = make(bytes(8))
    assert vx.utils.Float32ToDtype(x, make(struct.pack("2f", 200, -1.5)), stored)
    assert struct.unpack("2h", stored) == (400, -3)
    assert vx.utils.DtypeToFloat32(x, stored, real)
    assert struct.unpack("2f", real) == (200, -1.5)
    assert vx.utils.DtypeToFloat32(x, make(struct.pack("h", 400))).tolist() == 200


def test_weights_and_biases_come_from_offsets_in_one_blob():
    """As in TIM-VX's LeNet sample."""
    blob = memoryview(bytes([1, 2, 3, 4, 5, 6]) + struct.pack("2i", 1000, -1000) + TAIL)
    graph = new_graph()
    x = tensor(graph, "UINT8", [3, 1], "INPUT", affine(1), bytes([10, 20, 30]))
    weights = tensor(graph, "UINT8", [3, 2], "CONSTANT", affine(1), blob)
    bias = tensor(graph, "INT32", [2], "CONSTANT", affine(1), blob[6:])
    y = tensor(graph, "UINT8", [2, 1], "OUTPUT", affine(10, 128))
    graph.CreateOperation(vx.ops.FullyConnected, 0, 2).BindInputs([x, weights, bias]).BindOutput(y)
    graph.Run()
    assert y.CopyDataFromTensor().tolist() == [[128 + (140 + 1000) // 10, 128 + (320 - 1000) // 10]]


def test_a_copy_lets_go_of_the_buffer():
    with mapped(struct.pack("i", 70000)) as blob:
        x = tensor(new_graph(), "INT32", [1], "CONSTANT", data=blob)
    assert x.CopyDataFromTensor().tolist() == [70000]


@pytest.mark.parametrize(
    "make", [lambda v: array.array("i", v), lambda v: (ctypes.c_int32 * 2)(*v), lambda v: memoryview(np.int32(v))]
)
def test_buffers_of_the_tensors_type_hold_its_elements(make):
    x = tensor(new_graph(), "INT32", [2], "INPUT", data=make([70000, -1]))
    room = make([0, 0])
    assert x.CopyDataFromTensor(room)
    assert list(room) == [70000, -1]


@pytest.mark.parametrize(
    ("datatype", "data", "message"),
    [
        ("INT32", bytearray(6), "has 6 bytes, where 6 elements of int32 take 24"),
        ("INT32", memoryview(bytes(48))[::2], "not contiguous"),
        ("INT32", np.zeros(24, np.uint8), "must be int32, not uint8.*memoryview"),
        ("INT32", array.array("f", [0] * 6), "must be int32, not float32"),
        ("INT32", (ctypes.c_int32.__ctype_be__ * 6)(), "must be int32, not >i4"),
        ("INT32", ctypes.pointer(ctypes.c_int32()), "not a pointer"),
        ("INT32", ctypes.c_void_p(), "not a pointer"),
        ("UINT8", memoryview(np.zeros((3, 2), np.uint8)), "reversed shape"),
        ("UINT4", bytearray(6), "one uint4 each, or two"),
        ("BOOL8", bytes([0, 1, 0, 1, 0, 2]), "2 does not fit"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused(datatype, data, message):
    with pytest.raises(InputError, match=f"tensor 0: .*{message}"):
        tensor(new_graph(), datatype, [3, 2], "INPUT", data=data)

"""The ways in which Python programs hold raw memory. Each makes a buffer with the given content."""

import array
import ctypes
import mmap

import numpy as np


def mapped(content):
    memory = mmap.mmap(-1, len(content))
    memory[:] = content
    return memory


WRITABLE = {
    "bytearray": bytearray,
    "unaligned slice": lambda content: memoryview(bytearray(b"\xff" + content))[1:],
    "view of NumPy": lambda content: memoryview(np.frombuffer(content, np.uint8).copy()),
    "mmap": mapped,
    "array B": lambda content: array.array("B", content),
    "array b": lambda content: array.array("b", content),
    "ctypes char": lambda content: ctypes.create_string_buffer(content, len(content)),
    "ctypes uint8": lambda content: (ctypes.c_uint8 * len(content)).from_buffer_copy(content),
}
READABLE = {**WRITABLE, "bytes": bytes, "view of bytes": memoryview}

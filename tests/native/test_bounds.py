"""No kernel touches a byte outside its buffers: each lies against an unreadable page, at either end in turn."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from native_layers import HOST_TARGETS, KINDS, assert_equals_definition, compiled, layer

from goldnn.native.status import STATUS_BYTES
from goldnn.sizes import round_up

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def protect(array, access):
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.size), access) == 0


def fenced(array, at_end, writable):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, page + round_up(array.nbytes, page) + page), np.uint8)
    inside = memory[page:-page]
    start = inside.size - array.nbytes if at_end else 0
    copy = inside[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect(memory[:page], 0)
    protect(memory[-page:], 0)
    if not writable:
        protect(inside, mmap.PROT_READ)
    return copy


@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_stay_inside_their_buffers(kind, target):
    first = 100 * HOST_TARGETS.index(target)
    for seed in range(first, first + 4):
        graph, inputs = layer(kind, seed)
        (partition,) = compiled(graph, target).parts
        image = partition.image
        for at_end in (False, True):
            # The arena starts out as noise or as NaNs, and the units run backward, since neither may matter.
            arena = np.random.default_rng(seed).integers(255 * at_end, 256, image.arena_bytes, np.uint8)
            outputs = [fenced(np.ones(tensor.shape, tensor.dtype), at_end, True) for tensor in partition.outputs]
            buffers = [
                fenced(image.constants, at_end, False),
                fenced(arena, at_end, True),
                np.zeros(STATUS_BYTES, np.uint8),
            ]
            buffers += [*(fenced(array, at_end, False) for array in inputs), *outputs]
            slots = np.array([buffer.ctypes.data for buffer in buffers])
            for step in image.calls:
                kernel = KERNEL(partition.kernels[step.kernel].address)
                for unit in reversed(range(step.units)):
                    kernel(slots.ctypes.data, int(slots[0]) + step.offset, unit, unit + 1)
            assert_equals_definition(graph, inputs, outputs, what=f"seed {seed}")

"""Running a partition's kernels one by one from Python, on memory that lies against unreadable pages."""

import ctypes
import mmap

import numpy as np

from goldnn.native.kernels import SLOT_SHIFT
from goldnn.native.status import STATUS_BYTES
from goldnn.sizes import round_up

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


def _one_thread(partition, slots, thread):
    """Yields the position of each barrier. Units run backward, since their order may not matter."""
    steps = partition.image.calls
    position = 0
    while position < len(steps):
        step = steps[position]
        arguments = int(slots[0]) + step.offset
        units = range(*step.bounds[thread : thread + 2])
        if step.jump:
            slot, offset = divmod(ctypes.c_int64.from_address(arguments).value, 2**SLOT_SHIFT)
            if units and ctypes.c_uint8.from_address(int(slots[slot]) + offset).value:
                position += step.jump
                continue
        else:
            for unit in reversed(units):
                KERNEL(partition.kernels[step.kernel].address)(slots.ctypes.data, arguments, unit, unit + 1)
        if step.barrier:
            yield position
        position += 1


def run_fenced(partition, inputs, at_end, seed=0):
    """Each thread runs alone from one barrier to the next: the last one first, if the buffers lie `at_end`."""
    image = partition.image
    # The arena starts out as noise or as NaNs, since that may not matter.
    arena = np.random.default_rng(seed).integers(255 * at_end, 256, image.arena_bytes, np.uint8)
    status = np.zeros(STATUS_BYTES, np.uint8)
    outputs = [fenced(np.ones(tensor.shape, tensor.dtype), at_end, True) for tensor in partition.outputs]
    buffers = [fenced(image.constants, at_end, False), fenced(arena, at_end, True), status]
    buffers += [*(fenced(array, at_end, False) for array in inputs), *outputs]
    slots = np.array([buffer.ctypes.data for buffer in buffers])
    threads = [_one_thread(partition, slots, thread) for thread in range(len(image.calls[0].bounds) - 1)]
    for barriers in zip(*threads[:: -1 if at_end else 1], strict=True):
        assert len(set(barriers)) == 1
    assert not status.any()
    return outputs

"""The status record, in which a kernel reports a failed check, such as an index out of range.

Each run has one, zeroed at its start. The first kernel to fail fills it in, and no step starts after that.
"""

from enum import IntEnum

import numpy as np

from goldnn.native.ir import Function, Pointer, Value

STATUS_SLOT = 2
STATUS_BYTES = 64
"""A cache line, which all threads read and, in a run that succeeds, none writes."""


class StatusField(IntEnum):
    """The byte offsets of its 64-bit words."""

    STEP = 0
    """The address of the failed step's arguments, or 0."""
    PROBLEM = 8
    """Which of that kernel's `problems` it is."""
    NUMBERS = 16
    """From here on: the numbers that the problem's text mentions."""


def new_status(f: Function) -> Pointer:
    status = f.stack(STATUS_BYTES)
    (status + StatusField.STEP).store(f.constant(0, np.int64))
    return status


def has_failed(status: Pointer) -> Value:
    step = status.function.emit(f"load atomic i64, {status + StatusField.STEP} monotonic, align 8", np.int64)
    failed: Value = step != 0
    return failed


def report_failure(status: Pointer, step: Pointer, problem: int, numbers: tuple[Value, ...]) -> None:
    """Fill in the record, unless another thread has."""
    f = status.function
    old_and_success = f.pointer(f"cmpxchg {status + StatusField.STEP}, ptr null, {step} acq_rel acquire")
    is_first = f.emit(f"extractvalue {{ptr, i1}} {old_and_success.name}, 1", bool)
    with f.when(is_first):
        (status + StatusField.PROBLEM).store(f.constant(problem, np.int64))
        place = status + StatusField.NUMBERS
        for number in numbers:
            place.store(number.astype(np.int64))
            place += np.dtype(np.int64).itemsize


def read_status(record: bytes) -> tuple[int, int, list[int]]:
    """The step, the problem and the numbers."""
    step, problem, *numbers = np.frombuffer(record, np.int64).tolist()
    return step, problem, numbers

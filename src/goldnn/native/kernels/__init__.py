"""Kernels: the loops that machine code is made of. They know tiles, tables and vectors, and nothing of graphs.

Sizes and addresses reach a kernel as named arguments and tables, so that a model needs few distinct kernels. This one
negates a float in each unit:

    k = KernelBuilder()
    with k.loop(k.first, k.stop) as unit:
        x = (k.address("src") + 4 * unit.index).load(np.float32)
        (k.address("dst") + 4 * unit.index).store(-x)
    kernel = k.finish("negate")

A lowering then gives values for the same names: `plan.add(kernel, units, cycles, src=..., dst=...)`.
"""

from dataclasses import dataclass

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.status import STATUS_SLOT, report_failure
from goldnn.native.targets import Dot

SLOT_SHIFT = 48
"""An address argument is (slot << SLOT_SHIFT) + offset, so that a plan runs wherever its memory lies."""
OFFSET_LIMIT = 2 ** (SLOT_SHIFT - 1)
"""An offset may be negative. This is more than any distance between two of a process's arrays."""

WORD_BYTES = 8
"""Each argument, and each base pointer in the slots, is one 64-bit word."""

SYMBOL = "KERNEL"
"""Stands for the function's name in its IR, until it is compiled."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """void kernel(void **slots, int64_t *arguments, int64_t first, int64_t stop) does units first to stop - 1.

    Units are independent, so any threads may take any ranges of them. A range is never empty.
    """

    name: str
    text: str
    """Its LLVM IR."""
    arguments: tuple[str, ...]
    dot: Dot | None
    """Its multiply-add, if it spends its time on those."""
    problems: tuple[str, ...] = ()
    """What each of its checks says when it fails, with `{}` for each number."""


def resolve_address(slots: Pointer, argument: Value) -> Pointer:
    slot = (argument + OFFSET_LIMIT) >> SLOT_SHIFT
    base: Pointer = (slots + slot * WORD_BYTES).load_pointer()
    offset: Value = argument - (slot << SLOT_SHIFT)
    return base + offset


def branch_is_taken(slots: Pointer, arguments: Pointer) -> Value:
    """A branch's only argument is the address of its condition."""
    return resolve_address(slots, arguments.load(np.int64)).load(bool)


class KernelBuilder(Function):
    def __init__(self) -> None:
        super().__init__(SYMBOL, ["ptr", "ptr", "int64", "int64"])
        self._slots, self._arguments, self.first, self.stop = self.parameters
        self._names: list[str] = []
        self._problems: list[str] = []

    def number(self, name: str) -> Value:
        """Load an argument. The first mention of a name gives it its place among them."""
        if name not in self._names:
            self._names.append(name)
        argument: Pointer = self._arguments + WORD_BYTES * self._names.index(name)
        return argument.load(np.int64)

    def address(self, name: str) -> Pointer:
        return resolve_address(self._slots, self.number(name))

    def require(self, condition: Value, problem: str, *numbers: Value) -> None:
        """Unless the scalar `condition` holds, return at once and end the run with a RunError that names the node.

        `problem` has a `{}` for each of up to six integer scalars.
        """
        with self.when(~condition):
            status = (self._slots + STATUS_SLOT * WORD_BYTES).load_pointer()
            report_failure(status, self._arguments, len(self._problems), numbers)
            self.leave()
        self._problems.append(problem)

    def finish(self, name: str, dot: Dot | None = None) -> Kernel:
        return Kernel(name, self.text(), tuple(self._names), dot, tuple(self._problems))

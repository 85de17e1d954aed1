"""The loops that machine code is made of. They know tiles, tables and vectors, and nothing of graphs.

Sizes and addresses reach a kernel as arguments and tables, so that a model needs few distinct kernels.
"""

from dataclasses import dataclass

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.targets import Dot

SLOT_SHIFT = 48
"""An address argument is slot << SLOT_SHIFT | offset, so that a plan runs wherever its memory lies."""

SYMBOL = "KERNEL"


@dataclass(frozen=True, eq=False)
class Kernel:
    """void kernel(void **slots, int64_t *arguments, int64_t first, int64_t stop) does units first to stop - 1.

    Units are independent, so any threads may take any ranges of them. A range is never empty.
    """

    name: str
    text: str
    arguments: tuple[str, ...]
    dot: Dot | None
    """Its multiply-add, if it spends its time on those."""


class KernelBuilder(Function):
    def __init__(self) -> None:
        super().__init__(SYMBOL, ["ptr", "ptr", "int64", "int64"])
        self._slots, self._arguments, self.first, self.stop = self.parameters
        self._names: list[str] = []

    def number(self, name: str) -> Value:
        if name not in self._names:
            self._names.append(name)
        argument: Pointer = self._arguments + 8 * self._names.index(name)
        return argument.load(np.int64)

    def address(self, name: str) -> Pointer:
        word = self.number(name)
        base: Pointer = (self._slots + (word >> SLOT_SHIFT) * 8).load_pointer()
        offset: Value = word & (2**SLOT_SHIFT - 1)
        return base + offset

    def finish(self, name: str, dot: Dot | None = None) -> Kernel:
        return Kernel(name, self.text(), tuple(self._names), dot)

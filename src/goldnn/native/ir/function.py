"""The IR builder: a function under construction, with its instructions, control flow and memory accesses."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from goldnn.errors import Untraceable
from goldnn.native.ir.value import Value, type_name


@dataclass(frozen=True)
class Pointer:
    """An address. Offsets are in bytes, and no access assumes alignment."""

    function: "Function"
    name: str
    type = "ptr"

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: int | Value) -> "Pointer":
        if isinstance(offset, Value):
            return self.function.pointer(f"getelementptr i8, {self}, {offset.astype(np.int64)}")
        if not offset:
            return self
        return self.function.pointer(f"getelementptr i8, {self}, i64 {offset}")

    def load(self, dtype: DTypeLike, lanes: int = 0) -> Value:
        if np.dtype(dtype).kind == "b":
            return self.load(np.uint8, lanes).astype(bool)
        return self.function.emit(f"load {type_name(np.dtype(dtype), lanes)}, {self}, align 1", dtype, lanes)

    def load_pointer(self) -> "Pointer":
        return self.function.pointer(f"load ptr, {self}")

    def row(self, index: Value | int, width: int) -> list[Value]:
        """One row of an int32 table, as int64 scalars."""
        start = self + index * (4 * width)
        return [(start + 4 * column).load(np.int32).astype(np.int64) for column in range(width)]

    def store(self, value: "Value | Pointer") -> None:
        if isinstance(value, Value) and value.dtype.kind == "b":
            value = value.astype(np.uint8)
        self.function.do(f"store {value}, {self}, align 1")

    def store_as(self, value: Value, dtype: np.dtype[Any]) -> None:
        """Store a formula's result, which would overrun its buffer if it had another type than was planned for."""
        if value.dtype != dtype:
            raise Untraceable(f"its definition gives {value.dtype} where {dtype} is declared")
        self.store(value)

    def prefetch(self) -> None:
        """For reading, into the nearest cache. The address need not be valid."""
        self.function.perform("llvm.prefetch.p0", self, "i32 0", "i32 3", "i32 1")

    def unless(self, condition: Value, other: "Pointer") -> "Pointer":
        """This address, or `other` where the condition holds."""
        return self.function.pointer(f"select {condition}, {other}, {self}")


@dataclass
class Loop:
    """Inside the body, `carried` holds the previous iteration's values; assign the next ones. They outlast the loop."""

    index: Value
    carried: list[Any]


def _literal(number: Any, dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return f"0x{struct.pack('>d', number).hex()}"  # LLVM spells every float by the bits of the equal double
    return str(int(number))


def _argument_type(argument: "Value | Pointer | str") -> str:
    """An argument that is text has the form "type value"."""
    return argument.rpartition(" ")[0] if isinstance(argument, str) else argument.type


class Function:
    """It gathers lines of text. A parameter is "ptr", or the name of a NumPy type."""

    def __init__(self, name: str, parameters: Sequence[str], returns: str = "void") -> None:
        self.name = name
        self.returns = returns
        self.parameters: list[Any] = [
            Pointer(self, f"%p{n}") if kind == "ptr" else Value(self, f"%p{n}", kind, 0)
            for n, kind in enumerate(parameters)
        ]
        self.may_approximate = True
        """Whether the float32 functions that follow may differ from their definitions in the last bits."""
        self.select: Callable[[Pointer, int, Value], Value | None] = lambda *_: None
        """A target's quicker way, if it has one, to look up int32 indexes in a table of so many int32 entries."""
        self.has_ldexp = False
        """Whether the target multiplies vectors by powers of two in one instruction."""
        self.fuses = False
        """Whether the target has a fused multiply-add."""
        self.work = 0
        """The bytes of all results so far: a rough measure of the time that straight code takes."""
        self._lines = ["entry:"]
        self._block = "entry"
        self._globals: dict[str, str] = {}

    def _assign(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(instruction)

    def emit(self, instruction: str, dtype: DTypeLike, lanes: int = 0) -> Value:
        """Add an instruction whose result is a number or a vector."""
        self.work += lanes * np.dtype(dtype).itemsize
        return Value(self, self._assign(instruction), dtype, lanes)

    def pointer(self, instruction: str) -> Pointer:
        """Add an instruction whose result is an address."""
        return Pointer(self, self._assign(instruction))

    def invocation(self, callee: str | Pointer, returns: str, *arguments: Value | Pointer | str) -> str:
        """The instruction that calls a function by its address, or by its name, which is then declared."""
        if isinstance(callee, str):
            self._globals[callee] = f"declare {returns} @{callee}({', '.join(map(_argument_type, arguments))})"
            target = f"@{callee}"
        else:
            target = callee.name
        return f"call {returns} {target}({', '.join(map(str, arguments))})"

    def call(self, callee: str | Pointer, dtype: DTypeLike, lanes: int, *arguments: Value | Pointer | str) -> Value:
        return self.emit(self.invocation(callee, type_name(np.dtype(dtype), lanes), *arguments), dtype, lanes)

    def perform(self, callee: str | Pointer, *arguments: Value | Pointer | str) -> None:
        """Call a function that returns nothing."""
        self.do(self.invocation(callee, "void", *arguments))

    def stack(self, size: int | Value) -> Pointer:
        count = size if isinstance(size, Value) else f"i64 {size}"
        return self.pointer(f"alloca i8, {count}, align 64")

    def table(self, array: np.ndarray[Any, Any]) -> Pointer:
        """A read-only array that is part of the code."""
        name = f"table{len(self._globals)}"
        escaped = "\\" + array.tobytes().hex("\\")
        self._globals[name] = f'@{name} = private constant [{array.nbytes} x i8] c"{escaped}", align 64'
        return Pointer(self, f"@{name}")

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 0) -> Value:
        """One number in every lane, or a sequence with one for each."""
        array = np.asarray(number).astype(dtype)
        element = type_name(array.dtype)
        literals = [_literal(x, array.dtype) for x in array.reshape(-1).tolist()]
        if len(literals) > 1:
            elements = ", ".join(f"{element} {literal}" for literal in literals)
            return Value(self, f"<{elements}>", dtype, len(literals))
        name = f"splat ({element} {literals[0]})" if lanes else literals[0]
        return Value(self, name, dtype, lanes, array.item())

    def aligned(self, operands: Sequence[Any], dtypes: Sequence[DTypeLike]) -> list[Value]:
        """Values and numbers, converted to these types and to one width."""
        lanes = max((x.lanes for x in operands if isinstance(x, Value)), default=0)
        if any(not isinstance(x, Value | int | float) and np.size(x) != 1 for x in operands):
            raise Untraceable("an array cannot be combined with a kernel's value")
        return [
            x.astype(dtype).splat(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x, dtype in zip(operands, dtypes, strict=False)
        ]

    def label(self) -> str:
        """A new name for a block. Names are line numbers, so it takes up a line."""
        self._lines.append("")
        return f"b{len(self._lines)}"

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def mark(self, label: str) -> str:
        """Go on in a new block, which `go` can reach."""
        self.do(f"br label %{label}")
        self._enter(label)
        return label

    def go(self, label: str) -> None:
        """Jump. Whatever is added next lies in an unreachable block."""
        self.do(f"br label %{label}")
        self._enter(self.label())

    def _branch(self, condition: Value, then: str, otherwise: str) -> None:
        self.do(f"br {condition}, label %{then}, label %{otherwise}")

    def leave(self, result: object = "void") -> None:
        """Return from the function."""
        self.do(f"ret {result}")
        self._enter(self.label())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then = self.label()
        after = self.label()
        self._branch(condition, then, after)
        self._enter(then)
        yield
        self.mark(after)

    def changed_when(self, condition: Value, usual: Value, compute: Callable[[], Value]) -> Value:
        """`usual`, or else what `compute` gives, whose code runs only if the condition holds."""
        before = self._block
        with self.when(condition):
            changed = compute()
            inside = self._block
        return usual.derive(f"phi {usual.type} [{usual.name}, %{before}], [{changed.name}, %{inside}]")

    @contextmanager
    def loop(
        self, start: int | Value, stop: int | Value, step: int | Value = 1, carried: Sequence[Value | Pointer] = ()
    ) -> Iterator[Loop]:
        """Count from `start` to below `stop`. The body runs at least once."""
        first_index = start if isinstance(start, Value) else self.constant(start, np.int64)
        initial = [first_index, *carried]
        before = self._block
        head = self.label()
        after = self.label()
        self.mark(head)

        # A phi names a value from the end of the body, so its line stays unfinished until the body is there.
        first_phi_line = len(self._lines)
        phis: list[Any] = [self.pointer("") if isinstance(x, Pointer) else x.derive("") for x in initial]
        loop = Loop(phis[0], phis[1:])
        yield loop
        next_index = loop.index + step
        following = [next_index, *loop.carried]
        for line, (phi, entering, repeating) in enumerate(zip(phis, initial, following, strict=True), first_phi_line):
            self._lines[line] += f"phi {phi.type} [{entering.name}, %{before}], [{repeating.name}, %{self._block}]"
        self._branch(next_index < stop, head, after)
        self._enter(after)

    def text(self) -> str:
        ending = "ret void" if self.returns == "void" else "unreachable"
        header = f"define {self.returns} @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        # x86 would otherwise split 512-bit vectors in two.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join([*self._globals.values(), header, *self._lines, ending, "}", attributes])

"""Einstein summation, as one batched matrix product for each further operand."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.layers import product
from goldnn.onnx_format.read.operators.operands import cast_to, widened
from goldnn.onnx_format.read.table import translates

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_UNNAMED = "9876543210"
"""Labels for the axes that an ellipsis stands for. They are aligned at the end, as in broadcasting."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: str
    """One for each axis."""

    def size(self, label: str) -> int:
        return self.tensor.shape[self.labels.index(label)]

    def arranged(self, op: Operation, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        sizes = [math.prod(map(self.size, group)) for group in groups]
        return op.reshape(op.permuted(self.tensor, order), sizes)


def _spelled_out(term: str, unnamed: int) -> str:
    return term.replace("...", _UNNAMED[len(_UNNAMED) - unnamed :])


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """The terms, and the result's labels. Without an arrow, those are the ones that occur once, in order."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    is_sound = len(written) == len(operands) and all(re.fullmatch(_TERM, term) for term in (*written, right))
    require(is_sound, f"{equation!r} is no equation for {len(operands)} operands")
    unnamed = [max(x.rank - len(term.replace("...", "")), 0) for term, x in zip(written, operands, strict=True)]
    terms = [*map(_Term, operands, map(_spelled_out, written, unnamed))]
    require(all(len(term.labels) == term.tensor.rank for term in terms), f"{equation!r} does not fit its operands")
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    result = _spelled_out(right, max(unnamed))
    known = {label for term in terms for label in term.labels}
    require(len({*result}) == len(result) and known >= {*result}, f"{equation!r} repeats or makes up a label")
    return terms, result


def _on_diagonals(op: Operation, term: _Term) -> _Term:
    """Axes with the same label become one."""
    while twice := next((label for label in term.labels if term.labels.count(label) > 1), None):
        first, second = term.labels.index(twice), term.labels.rindex(twice)
        size = term.size(twice)
        require(term.tensor.shape[second] == size, f"the axes {twice} of one operand differ in size")
        others = [axis for axis in range(term.tensor.rank) if axis not in (first, second)]
        squares = op.permuted(term.tensor, [first, second, *others])
        places = Tensor.constant(np.arange(size)[:, None].repeat(2, axis=1))
        term = _Term(op.apply("gather_nd", squares, places), twice + "".join(term.labels[axis] for axis in others))
    return term


def _summed(op: Operation, term: _Term, kept: str) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    labels = "".join(label for label in term.labels if label in kept)
    return _Term(op.apply("reduce", term.tensor, int32(axes), kind="sum"), labels) if axes else term


def _without_broadcast_axes(op: Operation, term: _Term, other: _Term) -> _Term:
    """An axis of one element is the same as none, if the other operand has more."""
    spread = {label for label in other.labels if label in term.labels and term.size(label) == 1 != other.size(label)}
    kept = [label for label in term.labels if label not in spread]
    return _Term(op.reshape(term.tensor, [*map(term.size, kept)]), "".join(kept))


def _multiplied(op: Operation, a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _without_broadcast_axes(op, a, b), _without_broadcast_axes(op, b, a)
    a, b = _summed(op, a, needed + b.labels), _summed(op, b, needed + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    require(all(a.size(label) == b.size(label) for label in shared), "axes with the same label differ in size")
    batch = [label for label in shared if label in needed]
    depth = [label for label in shared if label not in needed]
    rows = [label for label in a.labels if label not in shared]
    columns = [label for label in b.labels if label not in shared]
    batches = [batch] if batch else []
    sums = product(op, a.arranged(op, *batches, rows, depth), b.arranged(op, *batches, depth, columns))
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    return _Term(op.reshape(sums, shape), "".join(batch + rows + columns))


@translates("Einsum")
def einsum(op: Operation, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _parsed(equation, [widened(op, x) if x.is_float else x for x in operands])
    total, *rest = (_on_diagonals(op, term) for term in terms)
    while rest:
        term = rest.pop(0)
        total = _multiplied(op, total, term, result + "".join(later.labels for later in rest))
    total = _summed(op, total, result)
    return cast_to(op, op.permuted(total.tensor, [*map(total.labels.index, result)]), op.out)

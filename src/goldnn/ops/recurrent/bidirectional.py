"""A bidirectional layer is two recurrent nodes, the second of which runs backward. Every front end wires them alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from goldnn.graph import Builder, Tensor


class Direction(NamedTuple):
    operands: Sequence[Tensor | None]
    """All that come between the input and the auxiliary input."""
    aux_weights: Sequence[Tensor | None]
    states: Sequence[Tensor]
    """The results that follow the sequence."""


def add_bidirectional(
    builder: Builder,
    op: str,
    x: Tensor | None,
    aux: Tensor | None,
    directions: Sequence[Direction],
    sequences: Sequence[Tensor],
    **attributes: Any,
) -> None:
    """`sequences` has a result for each direction, or one for both side by side.

    An auxiliary input without weights of its own is the backward direction's only input.
    """
    merged = len(sequences) == 1
    halves = [Tensor(sequences[0].dtype) for _ in directions] if merged else sequences
    for reverse, direction, half in zip((False, True), directions, halves, strict=True):
        if any(direction.aux_weights):
            inputs = [x, *direction.operands, aux, *direction.aux_weights]
        else:
            inputs = [aux if aux and reverse else x, *direction.operands]
        builder.node(op, inputs, [half, *direction.states], reverse=reverse, **attributes)
    if merged:
        builder.node("concat", halves, sequences, axis=-1)

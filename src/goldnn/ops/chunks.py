"""Partial unrolling of recurrent layers: a long sequence is compiled for one chunk of steps, which runs in a loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops.calling import Context
from goldnn.ops.registry import attributes_of, operator
from goldnn.ops.shapes import from_data

MAX_UNROLLED_STEPS = 128
CHUNK_STEPS = 48


@operator(from_data)
def in_chunks(
    *operands: Tensor, outs: tuple[Tensor, ...], context: Context, body: Graph, sequences: int, axis: int, reverse: bool
) -> list[Array]:
    """The body takes a chunk of each sequence, the states and the other operands. It gives a chunk and new states."""
    values = [operand.data for operand in operands]
    first_other = sequences + len(outs) - 1
    states = _converted(values[sequences:first_other], body.outputs[1:])
    others = values[first_other:]

    cuts = range(CHUNK_STEPS, values[0].shape[axis], CHUNK_STEPS)
    pieces = [np.split(sequence, cuts, axis) for sequence in values[:sequences]]
    chunks = [*zip(*pieces, strict=True)]
    direction = -1 if reverse else 1
    results = []
    for chunk in chunks[::direction]:
        result, *states = context.call(body, [*chunk, *states, *others])
        results.append(result)
    return [np.concatenate(results[::direction], axis), *_converted(states, outs[1:])]


def _converted(values: Sequence[Array], tensors: Sequence[Tensor]) -> list[Array]:
    return [value.astype(tensor.dtype) for value, tensor in zip(values, tensors, strict=True)]


@dataclass(frozen=True)
class Recurrence:
    """Which of a layer's operands are sequences, and which are the states that its later results carry on."""

    sequences: tuple[int, ...]
    states: tuple[int, ...]

    def chunked(self, node: Node) -> Node | None:
        """The layer as `in_chunks`, or None if it is short enough to unroll whole."""
        attributes = attributes_of(node)
        x = node.operands[0]
        axis = 0 if attributes["time_major"] else 1
        if x.rank != 3 or x.shape[axis] <= MAX_UNROLLED_STEPS:
            return None
        given = {at: tensor for at, tensor in enumerate(node.inputs) if tensor is not None and tensor.size}
        sequences = {at: given[at] for at in self.sequences if at in given}
        states = {
            at: given.get(at) or out.holding(np.zeros(out.shape, out.dtype))
            for at, out in zip(self.states, node.outputs[1:], strict=True)
        }
        passed = sequences | states
        passed |= {at: tensor for at, tensor in given.items() if tensor.value is None and at not in passed}
        settings = {
            "body": self._body(node, given, passed),
            "sequences": len(sequences),
            "axis": axis,
            "reverse": attributes.get("reverse", False),
        }
        return Node("in_chunks", (*passed.values(),), node.outputs, settings, node.origin, proven=True)

    def _body(self, node: Node, given: Mapping[int, Tensor], passed: Mapping[int, Tensor]) -> Graph:
        """The layer for a chunk of any length. Of its operands, by position, those `passed` become arguments."""
        arguments = {}
        for at, tensor in passed.items():
            arguments[at] = _carried(tensor) if at in self.states else tensor.shaped(None)
        count = max(len(node.inputs), self.states[-1] + 1)
        operands = tuple(arguments.get(at) or given.get(at) for at in range(count))
        states = [_carried(passed[at]) for at in self.states]
        results = (node.outputs[0].shaped(None), *states)
        layer = replace(node, inputs=operands, outputs=results, proven=False)
        return Graph([*arguments.values()], results, [layer])


def _carried(state: Tensor) -> Tensor:
    """Float16 state stays in float32 from chunk to chunk, as it does from step to step."""
    return Tensor(np.dtype(np.float32)) if state.is_float else state.blank()

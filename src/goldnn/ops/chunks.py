"""A long sequence is compiled for one short chunk, which is then called again and again."""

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
    states = slice(sequences, sequences + len(outs) - 1)
    carried = body.outputs[1:]
    values[states] = [value.astype(state.dtype) for value, state in zip(values[states], carried, strict=True)]
    cuts = range(CHUNK_STEPS, values[0].shape[axis], CHUNK_STEPS)
    direction = -1 if reverse else 1
    results = []
    for chunks in [*zip(*(np.split(whole, cuts, axis) for whole in values[:sequences]), strict=True)][::direction]:
        result, *values[states] = context.call(body, [*chunks, *values[sequences:]])
        results.append(result)
    finals = [value.astype(out.dtype) for value, out in zip(values[states], outs[1:], strict=True)]
    return [np.concatenate(results[::direction], axis), *finals]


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
        inner = {at: _carried(tensor) if at in states else tensor.shaped(None) for at, tensor in passed.items()}
        operands = tuple(map((given | inner).get, range(max(len(node.inputs), self.states[-1] + 1))))
        results = (node.outputs[0].shaped(None), *map(_carried, states.values()))
        body = Graph([*inner.values()], results, [replace(node, inputs=operands, outputs=results, proven=False)])
        settings = {
            "body": body,
            "sequences": len(sequences),
            "axis": axis,
            "reverse": attributes.get("reverse", False),
        }
        return Node("in_chunks", (*passed.values(),), node.outputs, settings, node.origin, proven=True)


def _carried(state: Tensor) -> Tensor:
    """Float16 state stays in float32 from chunk to chunk, as it does from step to step."""
    return Tensor(np.dtype(np.float32)) if state.is_float else state.blank()

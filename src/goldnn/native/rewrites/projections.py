"""Taking a dense layer on each item of a sequence out of a loop, as one matrix product for all the items.

    dense(gather(sequence, i))   ->   gather(dense(sequence), i)

That is a Keras layer's input projection. Each row is computed, and with a dynamic range quantized, on its own.
"""

from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.ops.composition import Composer
from goldnn.ops.control import carried_positions
from goldnn.passes.counting import counters, producers_in, trip_count
from goldnn.passes.matching import Declined, decline_unless, op, rewrite

MAX_PROJECTED_BYTES = 2**26
"""A larger result would cost more memory than its speed is worth."""


def _gather_and_dense(loop: Node) -> tuple[Node, Node]:
    body = loop.regions["body"]
    producers = producers_in(body)
    indexes = {body.inputs[position] for position in counters(body, loop.operands)}
    invariants = {*body.inputs} - {body.inputs[position] for position in carried_positions(body)}
    trips = trip_count(loop)
    for dense in body.nodes:
        gather = producers.get(dense.operands[0]) if dense.op == "dense" and dense.proven else None
        if not (gather and gather.op == "gather" and gather.attributes["axis"] == gather.attributes["batch_dims"] == 0):
            continue
        sequence, index = gather.operands
        _, weights, *_ = dense.operands
        (item,) = gather.outputs
        (out,) = dense.outputs
        is_walk = sequence in invariants and index in indexes and index.rank == 0 and sequence.has_type_of(item)
        has_constant_weights = all(tensor.value is not None for tensor in dense.operands[1:])
        keeps_rows = item.shape[-1:] == weights.shape[-1:] and not (dense.rule and dense.rule.simd)
        is_affordable = sequence.shape[0] <= trips and trips * out.size * out.dtype.itemsize <= MAX_PROJECTED_BYTES
        if is_walk and has_constant_weights and keeps_rows and is_affordable:
            return gather, dense
    raise Declined("no dense layer takes each item of a sequence")


def _with_argument(graph: Graph, argument: Tensor) -> Graph:
    return replace(graph, inputs=[*graph.inputs, argument])


@rewrite(op("while"))
def project_before_loop(loop: Node) -> list[Node]:
    decline_unless(not loop.attributes["is_counted"], "a recurrent layer has its projection outside already")
    gather, dense = _gather_and_dense(loop)
    body = loop.regions["body"]
    inner_sequence, index = gather.operands
    sequence = loop.operands[body.inputs.index(inner_sequence)]
    decline_unless(sequence.value is None and sequence.has_type_of(inner_sequence), "the sequence is no plain variable")
    (out,) = dense.outputs

    net = Composer()
    depth = sequence.shape[-1]
    rows = net.reshape(sequence, (sequence.size // depth, depth))
    products = net.apply("dense", rows, *dense.inputs[1:], like=out, rule=dense.rule, **dense.attributes)
    projected = net.reshape(products, (sequence.shape[0], *out.shape))

    argument = projected.shaped(projected.shape)
    lookup = replace(gather, inputs=(argument, index), outputs=(out,))
    body = replace(body, nodes=[lookup if node is dense else node for node in body.nodes]).pruned()
    regions = {"body": _with_argument(body, argument), "condition": _with_argument(loop.regions["condition"], argument)}
    inputs = (*loop.inputs, projected)
    return [*net.nodes, replace(loop, inputs=inputs, attributes={**loop.attributes, **regions}, regions=regions)]

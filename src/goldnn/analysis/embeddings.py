"""Embedding tables that a model stores as plain integers, and dequantizes only after the lookup."""

from dataclasses import replace

from goldnn.graph import Graph
from goldnn.ops.values import has_one_scale


def with_quantized_tables(graph: Graph) -> Graph:
    """The table and its rows get the quantization that the rows' one reader gives them, so that they count as real."""
    readers = graph.consumers()
    given = set(graph.results)
    nodes = {node: node for node in graph.nodes}
    for lookup in graph.nodes:
        if lookup.op != "gather" or lookup.operands[0].value is None:
            continue
        table = lookup.operands[0]
        rows = lookup.outputs[0]
        if table.is_quantized or rows in given or [node.op for node in readers.get(rows, ())] != ["identity"]:
            continue
        (reader,) = readers[rows]
        if has_one_scale(reader.outputs[0]):
            quantized = {each: replace(each, quantization=reader.outputs[0].quantization) for each in (table, rows)}
            nodes |= {node: node.rewired(quantized) for node in (lookup, reader)}
    return replace(graph, nodes=[*nodes.values()])

"""Writing branches and loops."""

from dataclasses import replace

from goldnn.graph import Builder, Graph, Node, Tensor, Unknown
from goldnn.tflite.table import Operation, writes
from goldnn.tflite.write.subgraph import Writer


@writes("deferred")
def _write_deferred(writer: Writer, node: Node) -> None:
    """An operation that its front end can translate only during a run."""
    raise Unknown


@writes("if")
def _write_if(writer: Writer, node: Node) -> None:
    then, otherwise = (writer.subgraph(node.attributes[name], node.operands[1:]) for name in ("then", "otherwise"))
    options = {"then_subgraph_index": then, "else_subgraph_index": otherwise}
    writer.operations.append(Operation("IF", node.inputs, node.outputs, options))


def _with_moved_values_copied(body: Graph) -> Graph:
    """LiteRT overwrites a value too soon if the body gives it back in another position."""
    net = Builder()
    outputs = [
        net.apply("identity", given) if given is not taken and given in body.inputs else given
        for taken, given in zip(body.inputs, body.outputs, strict=True)
    ]
    return replace(body, outputs=outputs, nodes=[*body.nodes, *net.nodes]) if net.nodes else body


@writes("while")
def _write_while(writer: Writer, node: Node) -> None:
    """TFLite's body gives back every value, and so does the loop."""
    body = node.attributes["body"]
    values = node.operands
    if unchanged := body.inputs[len(body.outputs) :]:
        body = replace(body, outputs=[*body.outputs, *unchanged])
    options = {
        "cond_subgraph_index": writer.subgraph(node.attributes["condition"], values),
        "body_subgraph_index": writer.subgraph(_with_moved_values_copied(body), values),
    }
    results = [*node.outputs, *map(Tensor.blank, values[len(node.outputs) :])]
    writer.operations.append(Operation("WHILE", values, results, options))

"""TIM-VX's `tim::transform`."""

from goldnn.vx.graph import Context, Graph
from goldnn.vx.tensor import Tensor


def LayoutInference(src_graph: Graph, ctx: Context) -> tuple[Graph, dict[Tensor, Tensor]]:
    """A copy of the graph whose operations heed their layout arguments, and each tensor's twin in it.

    Every tensor keeps its shape and layout. The native engine picks its own order for what lies between operations.
    """
    graph = ctx.CreateGraph()
    twins = {src_graph.CreateTensorPlaceHolder(): graph.CreateTensorPlaceHolder()}
    for tensor in src_graph.tensors:
        twins[tensor] = graph.CreateTensor(tensor.GetSpec(), tensor.load() if tensor.is_filled else None)
        twins[tensor].SetScalar(tensor.IsScalar())
    for operation in src_graph.OpVector():
        clone = operation.Clone(graph)
        clone.honours_layouts = True
        clone.BindInputs(twins[t] for t in operation.inputs).BindOutputs(twins[t] for t in operation.outputs)
    return graph, {tensor: twins[tensor] for tensor in src_graph.tensors}

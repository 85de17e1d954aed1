"""Short ways to build vx graphs in tests."""

import numpy as np

from goldnn import vx


def affine(scale, zero_point=0):
    return vx.Quantization(vx.QuantType.ASYMMETRIC, scale, zero_point)


def datatype_of(dtype):
    return "BOOL8" if np.dtype(dtype) == bool else np.dtype(dtype).name.upper()


def new_graph():
    return vx.Context.Create().CreateGraph()


def tensor(graph, datatype, shape, attribute, quantization=None, data=None):
    return graph.CreateTensor(vx.TensorSpec(datatype, shape, attribute, quantization), data)


def holding(graph, array, quantization=None, attribute="INPUT"):
    return tensor(graph, datatype_of(array.dtype), array.shape[::-1], attribute, quantization, array)


def run(kind, args, inputs, like, quantization=None, policy=(), infer_layouts=False, **options):
    """One operation's outputs, with the shapes and types of `like`. An input is an array or (array, quantization)."""
    graph = new_graph()
    bound = [holding(graph, *(each if isinstance(each, tuple) else [each])) for each in inputs]
    outputs = [tensor(graph, datatype_of(each.dtype), each.shape[::-1], "OUTPUT", quantization) for each in like]
    graph.CreateOperation(getattr(vx.ops, kind), *args).BindInputs(bound).BindOutputs(outputs).SetRoundingPolicy(
        *policy
    )
    if infer_layouts:
        graph, twins = vx.transform.LayoutInference(graph, vx.Context.Create())
        outputs = [twins[each] for each in outputs]
    graph.Compile(**options)
    graph.Run()
    return [each.CopyDataFromTensor() for each in outputs]

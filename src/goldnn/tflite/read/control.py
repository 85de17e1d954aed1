"""Reading branches, loops and resource variables.

A variable that a subgraph touches becomes its argument and result.
"""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Graph, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.ops import OPERATORS
from goldnn.passes import missing_operators, validate
from goldnn.reference import ReferenceProgram
from goldnn.reference.runner import Runner
from goldnn.tflite.read.subgraph import Reader
from goldnn.tflite.table import Operation, reads


@reads("VAR_HANDLE", "VarHandleOptions")
def _handle(reader: Reader, operation: Operation) -> None:
    container = operation.options["container"]
    name = operation.options["shared_name"] or "variable"
    reader.handles[operation.output] = f"{container}/{name}" if container else name


def _variable(reader: Reader, operation: Operation) -> str:
    if operation.input(0) not in reader.handles:
        raise UnsupportedError("a variable that is chosen at run time")
    return reader.handles[operation.input(0)]


@reads("READ_VARIABLE")
def _read_variable(reader: Reader, operation: Operation) -> None:
    reader.apply("identity", reader.value_of(_variable(reader, operation), operation.output), out=operation.output)


@reads("ASSIGN_VARIABLE")
def _assign_variable(reader: Reader, operation: Operation) -> None:
    value = operation.input(1)
    reader.apply("identity", value, out=reader.successor(reader.value_of(_variable(reader, operation), value)))


@reads("CALL_ONCE", "CallOnceOptions")
def _call_once(reader: Reader, operation: Operation) -> None:
    """The subgraph is run now, and what it leaves in the variables is their first value."""
    model = reader.model
    index = operation.options["init_subgraph_index"]
    if index in model.initializers:
        return
    initializer = model.reader(index)
    names = [*initializer.first]
    graph = _function(initializer, names)
    if missing := missing_operators(graph):
        raise UnsupportedError(", ".join(missing))
    require(len(graph.inputs) == len(graph.outputs) == len(names), "its subgraph has inputs or outputs")
    validate(graph)
    runner = Runner(ReferenceProgram, Profile.of(graph.profile), DEFAULT_DEADLINE_SECONDS)
    values = runner.run(graph, [model.variables[name].data for name in names])
    model.variables.update({n: model.variables[n].holding(value) for n, value in zip(names, values, strict=True)})
    model.initializers.add(index)


def _function(callee: Reader, variables: Sequence[str]) -> Graph:
    """A subgraph without its handles, which takes and gives back these variables after its own values."""
    firsts = [callee.first.get(name) or callee.model.variables[name].blank() for name in variables]
    lasts = [callee.latest.get(name, first) for name, first in zip(variables, firsts, strict=True)]
    inputs, outputs = ([t for t in side if t not in callee.handles] for side in (callee.inputs, callee.outputs))
    return callee.graph([*inputs, *firsts], [*outputs, *lasts], name=f"subgraph {callee.index}")


def _call(
    reader: Reader, operation: Operation, first: int, indexes: Sequence[int]
) -> tuple[list[Tensor], list[Tensor], list[Graph]]:
    """Operands, results and subgraphs of a call on the inputs from `first` on. The last subgraph gives the results."""
    arguments = [*map(operation.input, range(first, len(operation.inputs)))]
    handles = tuple(map(reader.handles.get, arguments))
    callees = [reader.model.reader(index, handles) for index in indexes]
    for result, given in zip(operation.outputs, callees[-1].outputs, strict=False):
        if given in callees[-1].handles:
            reader.handles[result] = callees[-1].handles[given]
    variables = [*dict.fromkeys(name for callee in callees for name in callee.first)]
    values = [reader.value_of(name, reader.model.variables[name]) for name in variables]
    operands = [tensor for tensor in arguments if tensor not in reader.handles]
    results = [tensor for tensor in operation.outputs if tensor not in reader.handles]
    graphs = [_function(callee, variables) for callee in callees]
    for graph in graphs:
        require(len(graph.inputs) == len(operands) + len(values), f"its inputs are not those of {graph.name}")
    require(len(graphs[-1].outputs) == len(results) + len(values), f"its outputs are not those of {graphs[-1].name}")
    return [*operands, *values], [*results, *map(reader.successor, values)], graphs


@reads("IF", "IfOptions")
def _if(reader: Reader, operation: Operation) -> None:
    indexes = [operation.options[f"{branch}_subgraph_index"] for branch in ("then", "else")]
    operands, results, (then, otherwise) = _call(reader, operation, 1, indexes)
    reader.node("if", [operation.input(0), *operands], results, then=then, otherwise=otherwise)


@reads("WHILE", "WhileOptions")
def _while(reader: Reader, operation: Operation) -> None:
    indexes = [operation.options[f"{part}_subgraph_index"] for part in ("cond", "body")]
    operands, results, (condition, body) = _call(reader, operation, 0, indexes)
    require(len(results) == len(operands), f"it has {len(operands)} inputs, but {len(results)} outputs")
    require(condition.outputs, "its condition has no output")
    if not set(condition.outputs[1:]) <= set(condition.inputs):
        raise UnsupportedError("a condition that changes variables")
    reader.node("while", operands, results, condition=replace(condition, outputs=condition.outputs[:1]), body=body)


@reads("STABLEHLO_COMPOSITE", "StableHLOCompositeOptions")
def _composite(reader: Reader, operation: Operation) -> None:
    """Its decomposition takes its place, under tensors of no number."""
    operands, results, (graph,) = _call(reader, operation, 0, [operation.options["decomposition_subgraph_index"]])
    reader.model.count_operators(len(graph.nodes))
    tensors = {tensor: replace(tensor, index=None) for tensor in graph.tensors}
    tensors.update(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        origin = reader.origin if node.op in OPERATORS else node.origin  # what is missing keeps its own name
        reader.add(replace(node.rewired(tensors), origin=origin))
    for inner, outer in zip(graph.outputs, results, strict=True):
        reader.apply("identity", tensors[inner], out=outer)

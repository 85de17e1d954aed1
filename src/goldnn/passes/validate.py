"""The checks that need no shapes: known operators, sound wiring, consistent tensors, and the stated limits."""

from collections import Counter

from goldnn.errors import ModelError, UnsupportedError, located, require
from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import MAX_NESTING, MAX_NODES, checked_shape
from goldnn.ops import OPERATORS
from goldnn.ops.custom import custom_name
from goldnn.ops.traits import Complex


def _undefined_nodes(graph: Graph) -> list[Node]:
    return [node for part in graph.walk() for node in part.nodes if node.op not in OPERATORS]


def missing_operators(graph: Graph) -> Counter[str]:
    """The user's names of the operators that have no definition, with how often each is used."""
    return Counter(node.origin.kind if node.origin else node.op for node in _undefined_nodes(graph))


def validate(graph: Graph) -> None:
    with located(graph.name):
        parts = list(graph.walk())
        if (count := sum(len(part.nodes) for part in parts)) > MAX_NODES:
            raise UnsupportedError(f"its {count:,} operators pass the limit of {MAX_NODES:,}")
        _check_supported(graph)
        _check_nesting(graph)
        for part in parts:
            _check_wiring(part)
            for tensor in part.tensors:
                _check_tensor(tensor)


def _check_supported(graph: Graph) -> None:
    missing = missing_operators(graph)
    if not missing:
        return
    listed = ", ".join(name if uses == 1 else f"{name} ({uses} times)" for name, uses in missing.items())
    custom = dict.fromkeys(name for node in _undefined_nodes(graph) if (name := custom_name(node.op)))
    fix = f"goldnn.register(name, definition) adds a custom operator: {', '.join(custom)}" if custom else ""
    raise UnsupportedError(f"it uses operators that are not supported: {listed}", fix)


def _check_nesting(graph: Graph) -> None:
    level = {graph}
    for _ in range(MAX_NESTING + 1):
        if not (level := {called for part in level for node in part.nodes for called in node.subgraphs}):
            return
    raise UnsupportedError(f"its subgraphs call themselves, or nest deeper than the limit of {MAX_NESTING}")


def _check_wiring(graph: Graph) -> None:
    written = set(graph.arguments)
    require(len(written) == len(graph.arguments), "a tensor is listed twice as an input")
    for node in graph.nodes:
        with located(node):
            check_node(node)
            for tensor in node.operands:
                if tensor not in written and tensor.value is None:
                    raise ModelError(f"it reads {tensor.label}, which has no value and which nothing before it writes")
            for tensor in node.outputs:
                if tensor in written or tensor.value is not None:
                    raise ModelError(f"it writes {tensor.label}, which already has a value")
                written.add(tensor)
    for tensor in graph.results:
        require(tensor in written or tensor.value is not None, f"nothing writes the output {tensor.label}")


def check_node(node: Node) -> None:
    """What its operator's definition and shape function take for granted."""
    _check_arity(node)
    _check_types(node)
    _check_complex(node)


def _check_arity(node: Node) -> None:
    op = OPERATORS[node.op]
    named = [p for p in op.operand_parameters if p.kind is not p.VAR_POSITIONAL]
    least = sum(p.default is p.empty for p in named)
    require(len(node.inputs) >= least, f"it has {len(node.inputs)} inputs, where it needs {least}")
    if len(named) == len(op.operand_parameters):
        require(len(node.inputs) <= len(named), f"it has {len(node.inputs)} inputs, where it takes {len(named)}")
    require(node.outputs, "it has no output")
    require(node.operands or op.family is None, "it has no input")
    for position, tensor in enumerate(node.inputs):
        if tensor is None and not op.is_optional(position):
            raise ModelError(f"its input {op.operand(position).name!r} cannot be omitted")
    assert node.attributes.keys() <= op.signature.parameters.keys(), f"{node.op} lacks one of {[*node.attributes]}"


def _check_types(node: Node) -> None:
    for tensor in node.operands:
        if tensor.dtype.kind not in OPERATORS[node.op].takes:
            raise UnsupportedError(f"it is not defined on {tensor.type_name}, the type of {tensor.label}")


def _check_complex(node: Node) -> None:
    are_complex = [tensor.dtype.kind == "c" for tensor in (*node.operands, *node.outputs)]
    if not any(are_complex):
        return
    op = OPERATORS[node.op]
    if op.complex_numbers is Complex.THROUGHOUT:
        require(all(are_complex), "only some of its tensors are complex")
    elif op.complex_numbers is Complex.NEVER and not op.moves:
        raise UnsupportedError("it is not defined on complex numbers")


def _check_tensor(tensor: Tensor) -> None:
    with located(tensor.label):
        checked_shape(tuple(1 if size is None else size for size in tensor.dims or ()))
        if tensor.value is not None and (tensor.value.dtype, tensor.value.shape) != (tensor.dtype, tensor.dims):
            raise ModelError(f"it is {tensor}, but holds {tensor.value.dtype} {list(tensor.value.shape)}")
        if tensor.quantization and tensor.is_quantized:
            # Converters write a scale of 0 for biases and dead channels of weights, which nothing divides by.
            divides = tensor.value is None and tensor.dtype.itemsize < 4
            tensor.quantization.check(tensor.dims, tensor.element, divides)

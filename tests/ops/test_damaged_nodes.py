"""A node with any operands and attributes runs or gives a goldnn.Error. GOLDNN_MUTATIONS sets how many are tried.

Damage to a file seldom gets past its reader. This damages the graph itself, and so reaches each operator's own checks.
"""

import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from damage import mutation_count
from nnapi_models import sample_records

import goldnn
from goldnn.cases.generator import catalogue, generate
from goldnn.graph import Graph, Node, Quantization
from goldnn.passes import bind

COUNT = mutation_count(10_000)
INTEGERS = (-(2**31), -5, -2, -1, 0, 0, 1, 2, 3, 5, 17, 2**31 - 1)
REALS = (-np.inf, -1.0, 0.0, 1e-40, 0.3, 1e30, np.inf, np.nan)
SCALES = (0.0, 1e-45, 1e-20, 0.3, 1e20, 3e38)
TYPES = (
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
)
LARGEST_OPERAND = 2**14


def edited(rng, items, choices):
    """With one item replaced, dropped or added, or with none left."""
    at = rng.randrange(len(items) + 1)
    new = rng.choice(choices)
    before = items[:at]
    after = items[at + 1 :]
    return rng.choice([(*before, new, *after), (*before, *after), (*before, new, *items[at:]), ()])


def with_other_shape(rng, tensor):
    return tensor.holding(np.resize(tensor.data, edited(rng, tensor.shape, (0, 1, 2, 3))))


def with_other_value(rng, tensor):
    data = tensor.data.copy()
    if data.size:
        data.flat[rng.randrange(data.size)] = np.array(rng.choice(REALS if tensor.is_float else INTEGERS)).astype(
            data.dtype
        )
    return tensor.holding(data)


def with_other_type(rng, tensor):
    dtype = np.dtype(rng.choice(TYPES))
    value = None if tensor.value is None else tensor.value.real.astype(dtype)
    return replace(tensor, element=dtype, value=value)


def with_other_quantization(rng, tensor):
    dims = tensor.dims or (2, 3, 2, 3)
    axis = rng.randrange(len(dims))
    per_tensor = Quantization(rng.choice(SCALES), rng.choice((0, 1)))
    choices = [None, per_tensor, Quantization(np.full(dims[axis], 0.5), rng.choice((0, 1)), axis)]
    return replace(tensor, quantization=rng.choice(choices))


def other_attribute(rng, value):
    match value:
        case bool():
            return not value
        case int():
            return rng.choice(INTEGERS)
        case float():
            return rng.choice(REALS)
        case (_, *_):
            at = rng.randrange(len(value))
            return (*value[:at], other_attribute(rng, value[at]), *value[at + 1 :])
    return value


def damage(rng, node):
    inputs = list(node.inputs)
    outputs = list(node.outputs)
    at = rng.randrange(len(inputs))
    draw = rng.random()
    if draw < 0.6 and inputs[at]:
        change = rng.choice([with_other_shape, with_other_value, with_other_type, with_other_quantization])
        inputs[at] = change(rng, inputs[at])
    elif draw < 0.68:
        change = rng.choice([with_other_type, with_other_quantization])
        seed = rng.random()
        inputs[0], outputs[0] = (t and change(random.Random(seed), t) for t in (inputs[0], outputs[0]))
    elif draw < 0.76:
        outputs[-1] = rng.choice([with_other_type, with_other_quantization])(rng, outputs[-1])
    elif draw < 0.8:
        inputs = rng.choice([inputs[:at] or inputs, [*inputs, inputs[at]], [*inputs[:at], None, *inputs[at + 1 :]]])
    elif draw < 0.82:
        outputs = rng.choice([outputs[:-1] or outputs, [*outputs, outputs[0].blank()]])
    elif names := sorted(node.attributes.keys() - {"clamp"}):  # every front end takes its clamps from a table
        name = rng.choice(names)
        node = replace(node, attributes={**node.attributes, name: other_attribute(rng, node.attributes[name])})
    return replace(node, inputs=tuple(inputs), outputs=tuple(outputs))


def holding_values(tensor):
    return tensor if tensor is None or tensor.value is not None else tensor.holding(np.ones(tensor.shape, tensor.dtype))


def standalone_nodes(graph):
    """Its small nodes, each with constant operands and results of any shape."""
    for node in bind(graph, goldnn.Profile.of("litert")).nodes:
        if node.op == "deferred":  # it stands for an NNAPI call, whose operands are checked as a whole
            continue
        if node.operands and all(t.has_shape and t.size <= LARGEST_OPERAND for t in node.operands):
            outputs = tuple(tensor.blank() for tensor in node.outputs)
            yield Node(node.op, tuple(map(holding_values, node.inputs)), outputs, node.attributes)


def by_operator(graphs):
    found = {}
    for graph in graphs:
        for node in standalone_nodes(graph):
            found.setdefault(node.op, []).append(node)
    return [found[op] for op in sorted(found)]


@cache
def sound_nodes(shared):
    generated = [generate(*pair, seed) for seed, pair in enumerate(catalogue())]
    records = [record for record in sample_records(shared) if not record.expect_failure]
    return by_operator(model.to_graph() for model in (*generated, *records))


def mutant(nodes, seed):
    rng = random.Random(seed)
    node = rng.choice(rng.choice(nodes))
    with np.errstate(all="ignore"):
        for _ in range(rng.randint(1, 2)):
            node = damage(rng, node)
    return node


def runs(node, engine):
    """The first operand arrives at run time, so that the node is proven and compiled as well as computed."""
    fed = [tensor for tensor in node.inputs[:1] if tensor]
    inputs = [tensor.shaped(tensor.dims) for tensor in fed]
    graph = Graph(inputs, node.outputs, [node.rewired(dict(zip(fed, inputs, strict=True)))])
    try:
        goldnn.Session(graph, engine=engine, threads=1, deadline=0.02).run(*(tensor.data for tensor in fed))
    except goldnn.Error:
        return False
    return True


@pytest.mark.thorough
@pytest.mark.parametrize(("engine", "count"), [("reference", COUNT), ("native", COUNT // 20)])
def test_damaged_nodes_run_or_are_refused(shared, engine, count):
    outcomes = []
    for seed in range(count):
        try:
            outcomes.append(runs(mutant(sound_nodes(shared), seed), engine))
        except Exception as error:
            error.add_note(f"mutation {seed}")
            raise
    assert 0.2 < np.mean(outcomes) < 0.8, "the mutations must try both the checks and the kernels"

"""Positions and sizes that come from data are checked, where LiteRT may read or write outside its tensors."""

import numpy as np
import pytest
from tflite_files import constant, model, operator, subgraph, tensor

import goldnn

TABLE = np.arange(6).reshape(3, 2)


def run(kind, operands, given, engine):
    """The operand that is None is the input."""
    tensors = [operand or tensor(np.shape(given), "INT32") for operand in operands]
    step = operator(kind, [*range(len(tensors))], [len(tensors)])
    content = model(subgraph([*tensors, tensor()], [operands.index(None)], [len(tensors)], step))
    return goldnn.Session(content, engine=engine).run(np.int32(given))


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1])
@pytest.mark.parametrize(
    ("kind", "operands"),
    [
        ("GATHER", [constant(TABLE), None]),
        ("GATHER_ND", [constant(TABLE), None]),
        ("EMBEDDING_LOOKUP", [None, constant(TABLE)]),
        ("SCATTER_ND", [None, constant([5]), constant([3], np.int32)]),
    ],
)
def test_index_outside_its_axis(kind, operands, index, engine):
    with pytest.raises(goldnn.RunError, match=f"{kind}.*index {index} is outside an axis of size 3"):
        run(kind, operands, [[index]], engine)


@pytest.mark.parametrize(
    ("kind", "operands", "given"),
    [
        ("TILE", [constant(TABLE), None], [2**20, 2**20]),
        ("PAD", [constant(TABLE), None], [[2**20, 0], [0, 2**20]]),
        ("FILL", [None, constant(1)], [2**20, 2**20]),
        ("BROADCAST_TO", [constant(1), None], [2**20, 2**20]),
    ],
)
def test_huge_size_is_refused_before_it_is_allocated(kind, operands, given):
    with pytest.raises(goldnn.UnsupportedError, match="passes the limit"):
        run(kind, operands, given, "reference")

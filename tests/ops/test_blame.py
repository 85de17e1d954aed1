"""A bad model gets an error that names its cause, and a bug of ours is never taken for one."""

import math
from dataclasses import replace

import numpy as np
import pytest

import goldnn
from goldnn.graph import Graph, Node, Origin, Quantization, Tensor, int32
from goldnn.native import lowering
from goldnn.ops import OPERATORS
from goldnn.specs import vectors

ENGINES = ["reference", "native"]
BUGS = [KeyError, TypeError, ValueError, IndexError, ZeroDivisionError, AttributeError]
X = np.ones((2, 3), np.float32)


def run(op, x, *constants, engine="reference", out=None, **attributes):
    fed = Tensor(x.dtype, x.shape)
    out = out or Tensor(x.dtype)
    node = Node(op, (fed, *map(Tensor.constant, constants)), (out,), attributes, Origin(7, op.upper()))
    return goldnn.Session(Graph([fed], [out], [node]), engine=engine, threads=1).run(x)[0]


def raising(kind):
    def planted(x, *_):
        raise kind("planted")

    return planted


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("part", ["definition", "shape"])
@pytest.mark.parametrize("bug", BUGS)
def test_bug_in_an_operator_surfaces(monkeypatch, engine, part, bug):
    monkeypatch.setitem(OPERATORS, "logical_not", replace(OPERATORS["logical_not"], **{part: raising(bug)}))
    with pytest.raises(bug) as caught:
        run("logical_not", X, engine=engine)
    assert not isinstance(caught.value, goldnn.Error)
    assert "operator 7" in caught.value.__notes__[0]


@pytest.mark.parametrize("bug", BUGS)
def test_bug_in_a_lowering_surfaces(monkeypatch, bug):
    monkeypatch.setitem(lowering.LOWERINGS, "softmax", raising(bug))
    with pytest.raises(bug) as caught:
        run("softmax", X, engine="native")
    assert not isinstance(caught.value, goldnn.Error)


def test_bug_in_tracing_is_no_reason_to_decline(monkeypatch):
    def on_arrays_only(x):
        return x.data.no_such_method() if not isinstance(x.data, np.ndarray) else x.data

    monkeypatch.setitem(OPERATORS, "logical_not", replace(OPERATORS["logical_not"], definition=on_arrays_only))
    with pytest.raises(AttributeError):
        run("logical_not", X, engine="native")


def test_bug_in_the_reader_of_vector_files_surfaces(monkeypatch):
    monkeypatch.setattr(vectors, "_record", raising(KeyError))
    with pytest.raises(KeyError):
        vectors.parse_line("any.jsonl", 1, b"{}")


def test_lack_of_memory_names_the_operator(monkeypatch):
    monkeypatch.setitem(OPERATORS, "neg", replace(OPERATORS["neg"], definition=raising(MemoryError)))
    with pytest.raises(goldnn.RunError, match=r"operator 7 \(NEG\): there is not enough memory"):
        run("neg", X)


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "cause"),
    [
        ("transpose", [[0, 0]], {}, "the axes [0, 0] name one axis twice"),
        ("transpose", [[0]], {}, "the permutation [0] does not fit an input of rank 2"),
        ("squeeze", [[1]], {}, "axis 1 has size 3, and so cannot be squeezed"),
        ("expand_dims", [5], {}, "the axis 5 is outside a tensor of rank 3"),
        ("broadcast_to", [[2, 4]], {}, "the input is [2, 3], which does not broadcast to [2, 4]"),
        ("concat", [X.T], {"axis": 0}, "the shapes [2, 3] and [3, 2] cannot be joined on axis 0"),
        ("strided_slice", [[0], [1], [0]], {}, "the strides [0] hold a 0"),
        ("strided_slice", [[2], [3], [1]], {"shrink_axis_mask": 1}, "the index 2 is outside an axis of size 2"),
        ("pad", [[[0, 0], [1, 1]], X], {}, "has 6 elements, where it must have one"),
        ("scatter_update", [[[0]], X], {}, "the updates is [2, 3], which does not broadcast to [1, 3]"),
        ("bitwise_xor", [X], {}, "it is not defined on float32"),
    ],
)
def test_bad_operands_are_explained(op, constants, attributes, cause):
    with pytest.raises(goldnn.Error, match="operator 7") as caught:
        run(op, X, *constants, **attributes)
    assert cause in str(caught.value)


def test_size_that_a_front_end_derives_must_fit_in_32_bits():
    with pytest.raises(goldnn.ModelError, match="5000000000 does not fit in 32 bits"):
        int32([1, 5 * 10**9])


def test_scales_must_fit_a_result_whose_shape_comes_late():
    with pytest.raises(goldnn.ModelError, match=r"2 scales along axis 1 do not fit values of shape \[2, 3\]"):
        run("convert", X, out=Tensor(np.int8, None, Quantization([1, 2], 0, 1)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("tanh", math.tanh),
        ("logistic", lambda v: (1 + math.tanh(v / 2)) / 2),
        ("softsign", lambda v: v / (1 + abs(v))),
        ("hard_swish", lambda v: v * min(max(v + 3, 0), 6) / 6),
        ("sqrt", lambda v: math.sqrt(v) if v >= 0 else math.nan),
    ],
)
def test_functions_of_plain_integers_do_not_wrap(engine, dtype, op, function):
    x = np.arange(256).astype(dtype)
    actual = run(op, x, engine=engine, out=Tensor(np.float32))
    np.testing.assert_allclose(actual, [*map(function, x.tolist())], rtol=1e-6, atol=1e-7)

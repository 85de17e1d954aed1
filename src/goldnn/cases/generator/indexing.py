"""Recipes for operators that take or give indices and shapes."""

from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, recipe
from goldnn.cases.generator.weights import DYNAMIC_RANGE, weights_for
from goldnn.graph import Shape, Tensor
from goldnn.sizes import ceil_div, round_up


def _index_type(builder: CaseBuilder) -> np.dtype[np.signedinteger]:
    return np.dtype(builder.pick("int32", "int32", "int64"))


def _small_shape(builder: CaseBuilder, least_rank: int = 0) -> Shape:
    return tuple(builder.between(1, 4) for _ in range(builder.between(least_rank, 2)))


def _coordinates(builder: CaseBuilder, shape: Shape, within: Shape) -> Array:
    return builder.rng.integers(0, within, (*shape, len(within)))


@recipe("GATHER", ANY, chainable=True)
def gather(builder: CaseBuilder, x: Tensor) -> Tensor:
    axis = builder.axis(x.rank)
    batch_dims = builder.pick(0, builder.between(0, axis % x.rank))
    indices = builder.rng.integers(0, x.shape[axis], x.shape[:batch_dims] + _small_shape(builder))
    return builder.apply(
        "gather",
        x,
        builder.input_or_constant(builder.ints(indices, _index_type(builder))),
        axis=axis,
        batch_dims=batch_dims,
    )


@recipe("GATHER_ND", ANY, chainable=True)
def gather_nd(builder: CaseBuilder, x: Tensor) -> Tensor:
    indices = _coordinates(builder, _small_shape(builder), x.shape[: builder.between(1, x.rank)])
    return builder.apply("gather_nd", x, builder.input_or_constant(builder.ints(indices, _index_type(builder))))


@recipe("SCATTER_ND", f"{EIGHT_BIT} float32 int32 int64 bool", None)
def scatter_nd(builder: CaseBuilder) -> Tensor:
    shape = builder.shape(builder.between(1, 4))
    places = _small_shape(builder, 1)
    depth = builder.between(1, len(shape))
    indices = builder.input_or_constant(builder.ints(_coordinates(builder, places, shape[:depth])))
    updates = builder.input(places + shape[depth:])
    return builder.apply("scatter_nd", indices, updates, builder.ints(shape), like=updates)


@recipe("SPARSE_TO_DENSE", f"{EIGHT_BIT} float32 int32 int64", None)
def sparse_to_dense(builder: CaseBuilder) -> Tensor:
    shape = builder.shape(builder.between(1, 4))
    indices = np.unique(_coordinates(builder, (builder.between(1, 9),), shape), axis=0)
    values = builder.input(builder.pick((), (len(indices),)))
    operands = (
        builder.input_or_constant(builder.ints(indices, _index_type(builder))),
        builder.ints(shape),
        values,
        builder.random((), like=values),
    )
    return builder.apply("sparse_to_dense", *operands, like=values)


@recipe("SEGMENT_SUM", "float32 int32")
def segment_sum(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "segment_sum",
        x,
        builder.input_or_constant(builder.ints(np.cumsum([0, *builder.rng.integers(0, 2, x.shape[0] - 1)]))),
    )


def _segments(combine: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    """An empty float segment would hold the type's limit, beside which any tolerance is too wide."""
    count = ceil_div(x.shape[0], 4)
    segments = builder.rng.permutation(x.shape[0]) % count
    if not x.is_float and builder.chance():
        segments -= 1  # the last segment is then empty, and rows with a negative number are dropped
    return builder.apply(
        "segment_reduce", x, builder.input_or_constant(builder.ints(segments)), builder.ints(count), combine=combine
    )


for _name, _combine in {"SUM": "add", "PROD": "multiply", "MAX": "maximum", "MIN": "minimum"}.items():
    recipe(f"UNSORTED_SEGMENT_{_name}", "float32 int32", span=(-9, 9))(partial(_segments, _combine))


@recipe("REVERSE_SEQUENCE", "uint8 int16 float32 int32 int64", (2, 4), chainable=True)
def reverse_sequence(builder: CaseBuilder, x: Tensor) -> Tensor:
    axis, batch_axis = builder.sample(range(x.rank), 2)
    lengths = builder.ints(
        builder.rng.integers(0, x.shape[axis], x.shape[batch_axis], endpoint=True), _index_type(builder)
    )
    return builder.apply("reverse_sequence", x, builder.input_or_constant(lengths), axis=axis, batch_axis=batch_axis)


@recipe("DYNAMIC_UPDATE_SLICE", ANY, chainable=True)
def dynamic_update_slice(builder: CaseBuilder, x: Tensor) -> Tensor:
    update = builder.input(tuple(builder.between(1, size) for size in x.shape), like=x)
    return builder.apply(
        "update_slice",
        x,
        update,
        builder.input_or_constant(builder.ints([builder.between(-1, size) for size in x.shape])),
    )


@recipe("EMBEDDING_LOOKUP", f"{ANY} {' '.join(DYNAMIC_RANGE)}", None)
def embedding_lookup(builder: CaseBuilder) -> Tensor:
    shape = builder.shape(builder.between(2, 3))
    if builder.type in ("dynamic4", "dynamic2"):  # LiteRT takes each row to begin at a byte
        shape = (*shape[:-1], round_up(shape[-1], 4))
    table = weights_for(builder, shape, 0, 1) if builder.type in DYNAMIC_RANGE else builder.random(shape)
    indices = builder.as_input(builder.ints(builder.rng.integers(0, shape[0], builder.between(1, 9))))
    return builder.apply(
        "embedding_lookup", indices, table, out=table.blank() if builder.quantized else Tensor(builder.dtype)
    )


@recipe("HASHTABLE_LOOKUP", ANY, None)
def hashtable_lookup(builder: CaseBuilder) -> list[Tensor]:
    table = builder.random(builder.shape(builder.between(1, 3)))
    keys = np.cumsum(builder.rng.integers(1, 3, table.shape[0])) - 9
    queries = builder.as_input(builder.ints(builder.rng.integers(keys[0] - 1, keys[-1] + 2, builder.between(1, 12))))
    results = [table.blank(), Tensor(np.uint8)]
    builder.node("hashtable_lookup", [queries, builder.ints(keys), table], results)
    return results


@recipe("TOPK_V2", NUMERIC)
def top_k(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    results = [x.blank(), Tensor(np.int32)]
    builder.node("top_k", [x, builder.ints(builder.between(1, x.shape[-1]))], results)
    return results


@recipe("WHERE", f"{EIGHT_BIT} float32 int32 int64 bool", span=(-2, 2))
def where(builder: CaseBuilder, x: Tensor) -> Tensor:
    builder.values[x].flat[0] = 1  # LiteRT's Python interface cannot return an empty tensor
    return builder.apply("where", x, out=Tensor(np.int64))


@recipe("UNIQUE", NUMERIC, (1, 1))
def unique(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    results = [x.blank(), Tensor(_index_type(builder))]
    builder.node("unique", [x], results)
    return results


@recipe("BUCKETIZE", "float32 int32 int64", span=(-8, 8))
def bucketize(builder: CaseBuilder, x: Tensor) -> Tensor:
    boundaries = np.sort(builder.reals((builder.between(1, 12),), -8, 8).astype(np.float32))
    return builder.apply("bucketize", x, out=Tensor(np.int32), boundaries=tuple(boundaries.tolist()))


@recipe("ONE_HOT", f"{EIGHT_BIT} float32 int32 int64 bool", None)
def one_hot(builder: CaseBuilder) -> Tensor:
    depth = builder.channels()
    on = builder.random(())
    indices = builder.as_input(
        builder.ints(builder.rng.integers(-1, depth + 1, _small_shape(builder)), _index_type(builder))
    )
    axis = builder.between(-1, indices.rank)
    return builder.apply("one_hot", indices, builder.ints(depth), on, builder.random((), like=on), like=on, axis=axis)


@recipe("SHAPE", ANY, (1, 5))
def shape_(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("shape", x, out=Tensor(_index_type(builder)))


@recipe("RANK", ANY, (0, 5))
def rank(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("rank", x, out=Tensor(np.int32))


@recipe("BROADCAST_ARGS", "int32 int64", None)
def broadcast_args(builder: CaseBuilder) -> Tensor:
    shape = builder.shape(builder.between(1, 5))
    return builder.apply(
        "broadcast_shapes",
        *(builder.as_input(builder.ints(builder.broadcastable(shape) or (1,), builder.dtype)) for _ in range(2)),
    )


@recipe("FILL", ANY, (0, 0))
def fill(builder: CaseBuilder, value: Tensor) -> Tensor:
    return builder.apply(
        "fill",
        builder.input_or_constant(builder.ints(builder.shape(builder.between(1, 4)), _index_type(builder))),
        value,
        like=value,
    )


@recipe("RANGE", "float32 int32 int64", (0, 0))
def range_(builder: CaseBuilder, start: Tensor) -> Tensor:
    delta = builder.pick(1, -1) * (builder.log_uniform(0.1, 4) if start.is_float else builder.between(1, 9))
    limit = builder.values[start] + delta * builder.rng.uniform(1, 40)
    return builder.apply(
        "range", start, *(builder.input_or_constant(builder.ints(value, builder.dtype)) for value in (limit, delta))
    )


def _plain(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(op, x)


recipe("ZEROS_LIKE", "float32 int32 int64")(partial(_plain, "zeros_like"))
recipe("MATRIX_DIAG", NUMERIC, (1, 2))(partial(_plain, "matrix_diag"))


@recipe("MATRIX_SET_DIAG", NUMERIC, (2, 4))
def matrix_set_diag(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("matrix_set_diag", x, builder.input((*x.shape[:-2], min(x.shape[-2:])), like=x))

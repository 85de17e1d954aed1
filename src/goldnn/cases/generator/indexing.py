"""Recipes for operators that take or give indices and shapes."""

from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.draft import Draft, like
from goldnn.cases.generator.layers import weights_for
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, recipe
from goldnn.graph import Shape, Tensor


def _index_type(d: Draft) -> np.dtype[np.signedinteger]:
    return np.dtype(d.pick("int32", "int32", "int64"))


def _small_shape(d: Draft, least_rank: int = 0) -> Shape:
    return tuple(d.between(1, 4) for _ in range(d.between(least_rank, 2)))


def _coordinates(d: Draft, shape: Shape, within: Shape) -> Array:
    return d.rng.integers(0, within, (*shape, len(within)))


@recipe("GATHER", ANY)
def gather(d: Draft, x: Tensor) -> Tensor:
    axis = d.axis(x.rank)
    batch_dims = d.pick(0, d.between(0, axis % x.rank))
    indices = d.rng.integers(0, x.shape[axis], x.shape[:batch_dims] + _small_shape(d))
    return d.apply("gather", x, d.either(d.ints(indices, _index_type(d))), axis=axis, batch_dims=batch_dims)


@recipe("GATHER_ND", ANY)
def gather_nd(d: Draft, x: Tensor) -> Tensor:
    indices = _coordinates(d, _small_shape(d), x.shape[: d.between(1, x.rank)])
    return d.apply("gather_nd", x, d.either(d.ints(indices, _index_type(d))))


@recipe("SCATTER_ND", f"{EIGHT_BIT} float32 int32 int64 bool", None)
def scatter_nd(d: Draft) -> Tensor:
    shape, places = d.shape(d.between(1, 4)), _small_shape(d, 1)
    depth = d.between(1, len(shape))
    indices, updates = d.either(d.ints(_coordinates(d, places, shape[:depth]))), d.input(places + shape[depth:])
    return d.apply("scatter_nd", indices, updates, d.ints(shape), out=like(updates))


@recipe("SPARSE_TO_DENSE", f"{EIGHT_BIT} float32 int32 int64", None)
def sparse_to_dense(d: Draft) -> Tensor:
    shape = d.shape(d.between(1, 4))
    indices = np.unique(_coordinates(d, (d.between(1, 9),), shape), axis=0)
    values = d.input(d.pick((), (len(indices),)))
    operands = d.either(d.ints(indices, _index_type(d))), d.ints(shape), values, d.random((), like=values)
    return d.apply("sparse_to_dense", *operands, out=like(values))


@recipe("SEGMENT_SUM", "float32 int32")
def segment_sum(d: Draft, x: Tensor) -> Tensor:
    return d.apply("segment_sum", x, d.either(d.ints(np.cumsum([0, *d.rng.integers(0, 2, x.shape[0] - 1)]))))


def _segments(combine: str, d: Draft, x: Tensor) -> Tensor:
    """An empty float segment would hold the type's limit, beside which any tolerance is too wide."""
    count = -(-x.shape[0] // 4)
    segments = d.rng.permutation(x.shape[0]) % count - (not x.is_float and d.chance())
    return d.apply("segment_reduce", x, d.either(d.ints(segments)), d.ints(count), combine=combine)


for _name, _combine in {"SUM": "add", "PROD": "multiply", "MAX": "maximum", "MIN": "minimum"}.items():
    recipe(f"UNSORTED_SEGMENT_{_name}", "float32 int32", span=(-9, 9))(partial(_segments, _combine))


@recipe("REVERSE_SEQUENCE", "uint8 int16 float32 int32 int64", (2, 4))
def reverse_sequence(d: Draft, x: Tensor) -> Tensor:
    axis, batch_axis = d.sample(range(x.rank), 2)
    lengths = d.ints(d.rng.integers(0, x.shape[axis], x.shape[batch_axis], endpoint=True), _index_type(d))
    return d.apply("reverse_sequence", x, d.either(lengths), axis=axis, batch_axis=batch_axis)


@recipe("DYNAMIC_UPDATE_SLICE", ANY)
def dynamic_update_slice(d: Draft, x: Tensor) -> Tensor:
    update = d.input(tuple(d.between(1, size) for size in x.shape), like=x)
    return d.apply("update_slice", x, update, d.either(d.ints([d.between(-1, size) for size in x.shape])))


@recipe("EMBEDDING_LOOKUP", f"{ANY} dynamic", None)
def embedding_lookup(d: Draft) -> Tensor:
    shape = d.shape(d.between(2, 3))
    table = weights_for(d, shape, 0, 1) if d.type == "dynamic" else d.random(shape)
    indices = d.fed(d.ints(d.rng.integers(0, shape[0], d.between(1, 9))))
    return d.apply("embedding_lookup", indices, table, out=like(table) if d.quantized else Tensor(d.dtype))


@recipe("HASHTABLE_LOOKUP", ANY, None)
def hashtable_lookup(d: Draft) -> list[Tensor]:
    table = d.random(d.shape(d.between(1, 3)))
    keys = np.cumsum(d.rng.integers(1, 3, table.shape[0])) - 9
    queries = d.fed(d.ints(d.rng.integers(keys[0] - 1, keys[-1] + 2, d.between(1, 12))))
    results = [like(table), Tensor(np.dtype(np.uint8))]
    d.node("hashtable_lookup", [queries, d.ints(keys), table], results)
    return results


@recipe("TOPK_V2", NUMERIC)
def top_k(d: Draft, x: Tensor) -> list[Tensor]:
    results = [like(x), Tensor(np.dtype(np.int32))]
    d.node("top_k", [x, d.ints(d.between(1, x.shape[-1]))], results)
    return results


@recipe("WHERE", f"{EIGHT_BIT} float32 int32 int64 bool", span=(-2, 2))
def where(d: Draft, x: Tensor) -> Tensor:
    d.values[x].flat[0] = 1  # LiteRT's Python interface cannot return an empty tensor
    return d.apply("where", x, out=Tensor(np.dtype(np.int64)))


@recipe("UNIQUE", NUMERIC, (1, 1))
def unique(d: Draft, x: Tensor) -> list[Tensor]:
    results = [like(x), Tensor(_index_type(d))]
    d.node("unique", [x], results)
    return results


@recipe("BUCKETIZE", "float32 int32 int64", span=(-8, 8))
def bucketize(d: Draft, x: Tensor) -> Tensor:
    boundaries = np.sort(d.reals((d.between(1, 12),), -8, 8).astype(np.float32))
    return d.apply("bucketize", x, out=Tensor(np.dtype(np.int32)), boundaries=tuple(boundaries.tolist()))


@recipe("ONE_HOT", f"{EIGHT_BIT} float32 int32 int64 bool", None)
def one_hot(d: Draft) -> Tensor:
    depth, on = d.channels(), d.random(())
    indices = d.fed(d.ints(d.rng.integers(-1, depth + 1, _small_shape(d)), _index_type(d)))
    axis = d.between(-1, indices.rank)
    return d.apply("one_hot", indices, d.ints(depth), on, d.random((), like=on), out=like(on), axis=axis)


@recipe("SHAPE", ANY, (1, 5))
def shape_(d: Draft, x: Tensor) -> Tensor:
    return d.apply("shape", x, out=Tensor(_index_type(d)))


@recipe("RANK", ANY, (0, 5))
def rank(d: Draft, x: Tensor) -> Tensor:
    return d.apply("rank", x, out=Tensor(np.dtype(np.int32)))


@recipe("BROADCAST_ARGS", "int32 int64", None)
def broadcast_args(d: Draft) -> Tensor:
    shape = d.shape(d.between(1, 5))
    return d.apply("broadcast_shapes", *(d.fed(d.ints(d.narrowed(shape) or (1,), d.dtype)) for _ in range(2)))


@recipe("FILL", ANY, (0, 0))
def fill(d: Draft, value: Tensor) -> Tensor:
    return d.apply("fill", d.either(d.ints(d.shape(d.between(1, 4)), _index_type(d))), value, out=like(value))


@recipe("RANGE", "float32 int32 int64", (0, 0))
def range_(d: Draft, start: Tensor) -> Tensor:
    delta = d.pick(1, -1) * (d.magnitude(0.1, 4) if start.is_float else d.between(1, 9))
    limit = d.values[start] + delta * d.rng.uniform(1, 40)
    return d.apply("range", start, *(d.either(d.ints(value, d.dtype)) for value in (limit, delta)))


def _plain(op: str, d: Draft, x: Tensor) -> Tensor:
    return d.apply(op, x)


recipe("ZEROS_LIKE", "float32 int32 int64")(partial(_plain, "zeros_like"))
recipe("MATRIX_DIAG", NUMERIC, (1, 2))(partial(_plain, "matrix_diag"))


@recipe("MATRIX_SET_DIAG", NUMERIC, (2, 4))
def matrix_set_diag(d: Draft, x: Tensor) -> Tensor:
    return d.apply("matrix_set_diag", x, d.input((*x.shape[:-2], min(x.shape[-2:])), like=x))

"""Recipes for operators that combine the elements along some axes."""

from functools import partial

import numpy as np

from goldnn.cases.generator.draft import Draft
from goldnn.cases.generator.elementwise import with_range
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, REAL, recipe
from goldnn.graph import Quantization, Tensor


def _axes(d: Draft, x: Tensor) -> Tensor:
    if x.rank == 4 and d.chance():
        return d.ints([1, 2])
    return d.ints([d.axis(x.rank) for _ in range(d.between(1, x.rank))])


def _accumulate(kind: str, d: Draft, x: Tensor) -> Tensor:
    rescales = d.chance(0.7) or kind == "sum"
    return (d.compute if rescales else d.apply)("reduce", x, _axes(d, x), kind=kind, keep_dims=d.chance())


def _choose(kind: str, d: Draft, x: Tensor) -> Tensor:
    return d.apply("reduce", x, _axes(d, x), kind=kind, keep_dims=d.chance())


recipe("MEAN", NUMERIC, (1, 5), links=True)(partial(_accumulate, "mean"))
recipe("SUM", NUMERIC, (1, 5), links=True)(partial(_accumulate, "sum"))
recipe("REDUCE_MAX", ANY, (1, 5), links=True)(partial(_choose, "max"))
recipe("REDUCE_MIN", ANY, (1, 5), links=True)(partial(_choose, "min"))
recipe("REDUCE_ANY", "bool", (1, 5))(partial(_choose, "any"))
recipe("REDUCE_ALL", "bool", (1, 5))(partial(_choose, "all"))


@recipe("REDUCE_PROD", "int8 int16 float32 int32 int64", None)
def reduce_prod(d: Draft) -> Tensor:
    x = d.input(tuple(d.between(1, 4) for _ in range(d.between(1, 4))), (-3, 3))
    return d.compute("reduce", x, d.ints([d.axis(x.rank)]), kind="prod", keep_dims=d.chance())


def _position(op: str, d: Draft, x: Tensor) -> Tensor:
    return d.apply(op, x, d.ints([d.axis(x.rank)]), out=Tensor(np.dtype(d.pick("int32", "int64"))))


recipe("ARG_MAX", f"{EIGHT_BIT} float32 int32 bool")(partial(_position, "arg_max"))
recipe("ARG_MIN", f"{EIGHT_BIT} float32 int32 bool")(partial(_position, "arg_min"))


@recipe("CUMSUM", "float32 int32 int64")
def cumsum(d: Draft, x: Tensor) -> Tensor:
    return d.apply("cumsum", x, d.ints(d.axis(x.rank)), exclusive=d.chance(), reverse=d.chance())


@recipe("SOFTMAX", REAL, links=True)
def softmax(d: Draft, x: Tensor) -> Tensor:
    widens = d.type == "int8" and d.kind == d.subject and d.chance(0.15)
    out = Tensor(np.dtype(np.int16), None, Quantization(2.0**-16, -(2**15))) if widens else with_range(d, 0, 1)
    return d.apply("softmax", x, out=out, beta=d.pick(1.0, 1.0, d.magnitude(0.25, 4)))


@recipe("LOG_SOFTMAX", f"{EIGHT_BIT} float32")
def log_softmax(d: Draft, x: Tensor) -> Tensor:
    out = Tensor(d.dtype, None, Quantization(1 / 16, x.limits[1]) if d.quantized else None)
    return d.apply("log_softmax", x, out=out)


@recipe("L2_NORMALIZATION", f"{EIGHT_BIT} float32")
def l2_normalization(d: Draft, x: Tensor) -> Tensor:
    return d.apply("l2_normalize", x, out=with_range(d, -1, 1))


@recipe("LOCAL_RESPONSE_NORMALIZATION", "float32", (4, 4))
def local_response_normalization(d: Draft, x: Tensor) -> Tensor:
    bias, alpha, beta = d.magnitude(0.5, 4), d.magnitude(0.01, 1), d.pick(0.5, 0.75, 1.0)
    return d.apply("local_response_normalize", x, radius=d.between(0, 5), bias=bias, alpha=alpha, beta=beta)


def _resize(method: str, d: Draft, x: Tensor) -> Tensor:
    size = [d.pick(2 * n, d.between(1, 2 * n + 3)) for n in x.shape[1:3]]
    corners, centers = d.pick((False, False), (True, False), (False, True))
    return d.apply("resize", x, d.ints(size), method=method, align_corners=corners, half_pixel_centers=centers)


recipe("RESIZE_BILINEAR", REAL, (4, 4), links=True)(partial(_resize, "bilinear"))
recipe("RESIZE_NEAREST_NEIGHBOR", f"{REAL} int32 bool", (4, 4), links=True)(partial(_resize, "nearest"))

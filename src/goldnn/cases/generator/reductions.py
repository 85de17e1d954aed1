"""Recipes for operators that combine the elements along some axes."""

from functools import partial

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.elementwise import with_range
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, REAL, recipe
from goldnn.graph import Tensor


def _axes(builder: CaseBuilder, x: Tensor) -> Tensor:
    if x.rank == 4 and builder.chance():
        return builder.ints([1, 2])
    return builder.ints([builder.axis(x.rank) for _ in range(builder.between(1, x.rank))])


def _accumulate(kind: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    rescales = builder.chance(0.7) or kind == "sum"
    apply = builder.apply_fitted if rescales else builder.apply
    return apply("reduce", x, _axes(builder, x), kind=kind, keep_dims=builder.chance())


def _choose(kind: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("reduce", x, _axes(builder, x), kind=kind, keep_dims=builder.chance())


recipe("MEAN", NUMERIC, (1, 5), chainable=True)(partial(_accumulate, "mean"))
recipe("SUM", NUMERIC, (1, 5), chainable=True)(partial(_accumulate, "sum"))
recipe("REDUCE_MAX", ANY, (1, 5), chainable=True)(partial(_choose, "max"))
recipe("REDUCE_MIN", ANY, (1, 5), chainable=True)(partial(_choose, "min"))
recipe("REDUCE_ANY", "bool", (1, 5))(partial(_choose, "any"))
recipe("REDUCE_ALL", "bool", (1, 5))(partial(_choose, "all"))


@recipe("REDUCE_PROD", "int8 int16 float32 int32 int64", None)
def reduce_prod(builder: CaseBuilder) -> Tensor:
    x = builder.input(tuple(builder.between(1, 4) for _ in range(builder.between(1, 4))), (-3, 3))
    return builder.apply_fitted(
        "reduce", x, builder.ints([builder.axis(x.rank)]), kind="prod", keep_dims=builder.chance()
    )


def _position(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        op, x, builder.ints([builder.axis(x.rank)]), out=Tensor(np.dtype(builder.pick("int32", "int64")))
    )


recipe("ARG_MAX", f"{EIGHT_BIT} float32 int32 bool")(partial(_position, "arg_max"))
recipe("ARG_MIN", f"{EIGHT_BIT} float32 int32 bool")(partial(_position, "arg_min"))


@recipe("CUMSUM", "float32 int32 int64")
def cumsum(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(
        "cumsum", x, builder.ints(builder.axis(x.rank)), exclusive=builder.chance(), reverse=builder.chance()
    )


@recipe("SOFTMAX", REAL, chainable=True)
def softmax(builder: CaseBuilder, x: Tensor) -> Tensor:
    widens = builder.type == "int8" and builder.kind == builder.subject and builder.chance(0.15)
    out = builder.tensor(2.0**-16, -(2**15), np.int16) if widens else with_range(builder, 0, 1)
    return builder.apply("softmax", x, out=out, beta=builder.pick(1.0, 1.0, builder.log_uniform(0.25, 4)))


@recipe("LOG_SOFTMAX", f"{EIGHT_BIT} float32")
def log_softmax(builder: CaseBuilder, x: Tensor) -> Tensor:
    out = builder.tensor(1 / 16, x.limits[1]) if builder.quantized else x.blank()
    return builder.apply("log_softmax", x, out=out)


@recipe("L2_NORMALIZATION", f"{EIGHT_BIT} float32")
def l2_normalization(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("l2_normalize", x, out=with_range(builder, -1, 1))


@recipe("LOCAL_RESPONSE_NORMALIZATION", "float32", (4, 4))
def local_response_normalization(builder: CaseBuilder, x: Tensor) -> Tensor:
    bias = builder.log_uniform(0.5, 4)
    alpha = builder.log_uniform(0.01, 1)
    beta = builder.pick(0.5, 0.75, 1.0)
    return builder.apply("local_response_normalize", x, radius=builder.between(0, 5), bias=bias, alpha=alpha, beta=beta)


def _resize(method: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    size = [builder.pick(2 * n, builder.between(1, 2 * n + 3)) for n in x.shape[1:3]]
    corners, centers = builder.pick((False, False), (True, False), (False, True))
    return (builder.apply_rescaling if method == "bilinear" else builder.apply)(
        "resize", x, builder.ints(size), method=method, align_corners=corners, half_pixel_centers=centers
    )


recipe("RESIZE_BILINEAR", REAL, (4, 4), chainable=True)(partial(_resize, "bilinear"))
recipe("RESIZE_NEAREST_NEIGHBOR", f"{REAL} int32 bool", (4, 4), chainable=True)(partial(_resize, "nearest"))

"""What no runtime here can check: operators that TFLite lacks, other profiles' rules, and undefined cases."""

import math

import numpy as np
import pytest

import goldnn
from goldnn.graph import Builder, Quantization, Tensor


def tensor(values, dtype=np.float32, scale=None, zero_point=0):
    return Tensor.constant(np.array(values, dtype), scale and Quantization(scale, zero_point))


def typed(dtype, scale=None, zero_point=0):
    return Tensor(dtype, None, scale and Quantization(scale, zero_point))


def run(op, x, *others, out=None, profile="litert", **attributes):
    """The first operand is an input. Both engines must agree."""
    builder, feed = Builder(), x.shaped(x.shape)
    graph = builder.graph([feed], [builder.apply(op, feed, *others, out=out, **attributes)], profile=profile)
    reference, native = (goldnn.Session(graph, engine=engine).run(x.data)[0] for engine in ("reference", "native"))
    if reference.dtype.kind in "fc":
        np.testing.assert_allclose(native, reference, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(native, reference)
    return reference


def softplus(v):
    return math.log1p(math.exp(v))


FUNCTIONS = [
    ("tan", {}, math.tan),
    ("atan", {}, math.atan),
    ("atanh", {}, lambda v: math.atanh(v) if abs(v) < 1 else math.nan),
    ("acosh", {}, lambda v: math.acosh(v) if v >= 1 else math.nan),
    ("erf", {}, math.erf),
    ("reciprocal", {}, lambda v: 1 / v),
    ("softplus", {}, softplus),
    ("mish", {}, lambda v: v * math.tanh(softplus(v))),
    ("softsign", {}, lambda v: v / (1 + abs(v))),
    ("swish", {"beta": 0.5}, lambda v: v / (1 + math.exp(-v / 2))),
    ("elu", {"alpha": 0.3}, lambda v: v if v > 0 else 0.3 * math.expm1(v)),
    ("celu", {"alpha": 2.0}, lambda v: max(0, v) + min(0, 2 * math.expm1(v / 2))),
    ("selu", {"alpha": 1.6, "gamma": 1.1}, lambda v: 1.1 * (v if v > 0 else 1.6 * math.expm1(v))),
    ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}, lambda v: max(0, min(1, 0.2 * v + 0.5))),
    ("affine", {"factor": 3.0, "offset": -1.0}, lambda v: 3 * v - 1),
]


@pytest.mark.parametrize(("op", "attributes", "function"), FUNCTIONS, ids=[row[0] for row in FUNCTIONS])
def test_real_functions(op, attributes, function):
    x = tensor([-100, -3.1, -0.7, -1e-3, 0.2, 0.9, 1.3, 5, 100])
    np.testing.assert_allclose(run(op, x, **attributes), [*map(function, x.data.tolist())], rtol=1e-5, atol=1e-7)
    x = tensor([1, 77, 126, 131, 140, 255], np.uint8, 1 / 32, 128)
    exact = np.array([function((stored - 128) / 32) for stored in x.data.tolist()])
    result = run(op, x, out=typed(np.int8, 0.11), profile="vx", **attributes)
    assert result.tolist() == np.rint(np.clip(np.nan_to_num(exact) / 0.11, -128, 127)).tolist()


def test_softmax_goes_on_where_the_reference_aborts():
    logits = np.zeros((2, 5000), np.int8)
    logits[1, 0] = 85
    result = run("softmax", tensor(logits, np.int8, 0.1), out=typed(np.int16, 2**-16, -32768)).astype(int) + 32768
    assert set(result[0]) == {round(65536 / 5000)}
    assert result[1, 0] == pytest.approx(65536 / (1 + 4999 * math.exp(-8.5)), rel=2e-3)  # summands have 19 bits


@pytest.mark.parametrize("profile", ["litert", "tflm", "xnnpack", "single-rounding"])
def test_an_accumulator_past_int32_does_not_wrap(profile):
    x, weights = tensor([[127] * 200_000], np.int8, 1), tensor([[127] * 200_000, [-127] * 200_000], np.int8, 1)
    assert run("dense", x, weights, out=typed(np.int8, 2**25), profile=profile).tolist() == [[96, -96]]
    assert run("dense", x, weights, out=typed(np.int8, 2**-20), profile=profile).tolist() == [[127, -128]]


def test_results_beyond_the_type_saturate():
    x = tensor([-128, -1, 0, 1, 127], np.int8, 1)
    assert run("exp", x).tolist() == [0, 0, 1, 3, 127]
    assert run("rsqrt", x).tolist() == [127, 127, 127, 1, 0]
    assert run("div", x, tensor([0], np.int8, 1)).tolist() == [-128, -128, 0, 127, 127]
    assert run("convert", x, out=typed(np.int8, 1e-20)).tolist() == [-128, -128, 0, 127, 127]
    assert run("convert", tensor([np.nan, np.inf, -1e30]), out=typed(np.int8, 1, 5)).tolist() == [5, 127, -128]


@pytest.mark.parametrize("scale", [0.01, 0.3, 5.0])
def test_every_quantized_quotient_is_near_the_true_one(scale):
    """That includes small dividends, on which the reference shifts by more bits than it has."""
    a, b = np.arange(-128, 128)[:, None], np.delete(np.arange(-128, 128), 128)
    result = run("div", tensor(a, np.int8, 0.1), tensor(b, np.int8, 0.1), out=typed(np.int8, scale))
    assert np.abs(result - np.clip(a / b / scale, -128, 127)).max() < 0.76  # a half, and a quarter from rounding twice


def test_integer_division():
    a, b = tensor([7, -7, 7, -7, 3], np.int32), tensor([2, 2, -2, -2, 0], np.int32)
    assert run("div", a, b).tolist() == [3, -3, -3, 3, 0]
    assert run("div", a, b, profile="nnapi").tolist() == run("floor_div", a, b).tolist() == [3, -4, -4, 3, 0]
    assert run("floor_mod", a, b).tolist() == [1, 1, -1, -1, 0]
    assert run("fmod", a, b).tolist() == [1, -1, 1, -1, 0]
    assert run("pow", tensor([3, -1, 2], np.int32), tensor([4, -3, -1], np.int32)).tolist() == [81, -1, 0]


def test_matmul_of_plain_integers_wraps():
    a, b = tensor([[2**30, 3]], np.int32), tensor([[4, 1], [5, -1]], np.int32)
    assert run("matmul", a, b).tolist() == [[15, 2**30 - 3]]


def test_cast():
    x = tensor([-1, 200, 300], np.int32)
    assert run("cast", x, out=typed(np.uint8)).tolist() == [255, 200, 44]
    assert run("cast", x, out=typed(np.uint8), profile="nnapi").tolist() == [0, 200, 255]
    assert run("cast", tensor([-1.9, 1e20, -1e20]), out=typed(np.int64)).tolist() == [-1, 2**63 - 1, -(2**63)]
    assert run("cast", tensor([0, 0.1]), out=typed(np.bool_)).tolist() == [False, True]


def test_nnapi_rules():
    x = tensor([-3, -2], np.int8, 0.5, -100)
    assert run("reduce", x, tensor([0], np.int32), kind="mean", profile="nnapi") == -2
    # 2.5 steps below a zero point of 10 is 7.5, which rounds up; rounding before adding it would give 7.
    least = run(
        "minimum", tensor([5], np.uint8, 1, 10), tensor([0], np.uint8, 1), out=typed(np.uint8, 2, 10), profile="nnapi"
    )
    assert least == 8


def test_single_rounding_rounds_once():
    """156 * 0.4 is 62.4, but two steps take it through 124.8, 125 and 62.5."""
    x, out = tensor([156], np.uint8, 0.4), typed(np.uint8, 1)
    assert [run("convert", x, out=out, profile=name) for name in ("litert", "single-rounding")] == [63, 62]


def test_reductions_at_the_edges():
    empty, axis = tensor(np.zeros((2, 0))), tensor([-1, 1], np.int32)
    results = [run("reduce", empty, axis, kind=kind).tolist() for kind in ("sum", "prod", "max")]
    assert results == [[0, 0], [1, 1], [-math.inf] * 2]
    assert run("reduce", tensor(3), tensor([], np.int32), kind="mean") == 3
    assert run("reduce", tensor([[1, 2]]), tensor([], np.int32), kind="sum").tolist() == [[1, 2]]
    many = tensor(np.full(100_000, 30_000), np.int16, 1)
    assert run("reduce", many, tensor([0], np.int32), kind="mean") == 30_000


def test_cumsum():
    x, axis = tensor([[1, 2, 3]], np.int32), tensor(-1, np.int32)
    results = [run("cumsum", x, axis, exclusive=e, reverse=r)[0].tolist() for e in (False, True) for r in (False, True)]
    assert results == [[1, 3, 6], [6, 5, 3], [0, 1, 3], [5, 3, 0]]


def test_resizing_by_area_and_by_factors():
    x = tensor(np.array([0, 3, 9]).reshape(1, 1, 3, 1))
    assert run("resize", x, tensor([1, 2], np.int32), method="area").ravel().tolist() == [1, 7]
    assert run("resize", x, tensor([1.5, 1.4]), method="nearest").ravel().tolist() == [0, 0, 3, 9]


def test_normalize():
    result = run("normalize", tensor([[1, 5], [2, 2]]), tensor([3, 6]), tensor([1]), axes=(1,), epsilon=5.0)
    np.testing.assert_allclose(result, [[-1, 5], [1, 1]])


def test_spectrum():
    x, lengths = tensor([[1, 2, 3], [0, 0, 0]]), tensor([1, 4], np.int32)
    assert run("rfft2d", x, lengths, out=typed(np.complex64)).tolist() == [[6, -2 - 2j, 2]]


@pytest.mark.parametrize(
    ("op", "others", "attributes", "cause"),
    [
        ("reduce", [tensor([4], np.int32)], {"kind": "sum"}, r"axes \[4\] do not fit"),
        ("arg_max", [tensor([0, 1], np.int32)], {}, "2 axes"),
        ("softmax", [], {"axis": 4}, "axis 4 is outside"),
        ("resize", [tensor([0, 2], np.int32)], {}, "out of range"),
        ("resize", [tensor([np.nan, 2])], {}, "out of range"),
        ("resize", [tensor([2**20, 2**20], np.int32)], {}, "passes the limit"),
        ("select_rows", [tensor([1, 2]), tensor([1, 2])], {}, "fits neither"),
    ],
)
def test_contradictions_are_named(op, others, attributes, cause):
    with pytest.raises(goldnn.Error, match=cause):
        run(op, tensor(np.ones((1, 2, 2, 1))), *others, **attributes)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("scale", [None, 1.0])
def test_floats_reach_the_whole_range_of_a_wide_integer(dtype, scale):
    values, limits = [2**31 - 128, 2**31, 2**40, 2**70, -(2**31), -(2**40)], np.iinfo(dtype)
    result = run("convert", tensor([*map(float, values), math.nan]), out=typed(dtype, scale), profile="vx")
    assert result.tolist() == [*(min(max(value, limits.min), limits.max) for value in values), 0]


def test_a_quantized_int64_is_not_cut_to_32_bits():
    assert run("convert", tensor([2**33], np.int64, 2.0**-30), out=typed(np.int8, 1.0)).tolist() == [8]

"""The built-in profiles. Each is the one that it starts from, if any, and the rules that it changes."""

from dataclasses import replace
from functools import partial

from goldnn.arithmetic.families import FAMILIES
from goldnn.arithmetic.folds import Folds
from goldnn.arithmetic.roundings import ONE_STEP, TWO_STEP
from goldnn.arithmetic.rules import Rule

_CONVOLUTIONS = ("conv", "depthwise", "transpose_conv")
_BYTES = ("int8", "uint8")
_WORDS = ("int16", "uint16")
# Where int16 layers sum in 64 bits.
_WIDE_SUMS = ("int16.bias64", "int16.no-bias")


def _each(rule: str, *keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys, Rule.named(rule))


def _keys(families: tuple[str, ...], types: tuple[str, ...]) -> list[str]:
    return [f"{family}.{element}" for family in families for element in types]


_FLOAT_ARITHMETIC = _keys(("add", "sub", "mul", "div"), ("float32",))

_LITERT = {
    **_each("two-step", *FAMILIES),
    **_each("short", *_keys(_CONVOLUTIONS, _WIDE_SUMS), "matmul.int16", "prod"),
    **_each("float64", "dense"),
    **_each("quantize-inputs", "dynamic_range"),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    **_each("two-step/shifts", "add.int16", "sub.int16"),
    **_each("raw", "neg", "floor_div", "order.int16", "select", "concat.int16", "average_pool", "resize"),
    **_each("fixed10-away", "resize.int8", "resize.int16"),
    **_each("affine", "concat"),
    **_each("float32-away", "quantize"),
    **_each("wrap", "cast"),
    **_each("float32-away/reciprocal", "logistic", "tanh", "elu", "function"),
    **_each("interpolated", "logistic.int16", "tanh.int16", "elu.int16", "function.int16", "rsqrt.int16"),
    **_each("fixed16", "hard_swish"),
    **_each("float32-truncate", "sqrt"),
    **_each("float32-away/open-window", "local_response"),
    **_each("two-step/scales32/peephole16", "lstm"),
    **_each("two-step-up", "lstm.uint8"),
    **_each("micro", "lstm.int16"),
}

_LITERT_2_3 = {
    **_each("two-step/product32", *_keys(_CONVOLUTIONS, ("uint8",)), "softmax.int16"),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    **_each("two-step/tensor-product32", "matmul"),
    **_each("short/tensor-product32", "matmul.int16"),
    **_each("two-step/scales32", "mul", "div", "relu", "relu6", "leaky_relu", "prelu", "abs", "rsqrt.int8", "svdf"),
}

_TFLITE_2_14 = {
    **_each("two-step", "transpose_conv.int16.no-bias"),
    **_each("two-step/tensor-product32", "dense"),
    **_each("short/tensor-product32", "dense.int16.bias64"),
    **_each("raw", "equality.int16"),
    **_each("two-step/scales32/negated", "leaky_relu"),
    **_each("two-step/scales32", "lstm"),
    **_each("two-step", "lstm.uint8"),
    **_each("micro", "lstm.int16"),
}

_TFLM = {
    **_each("two-step", "dense", "add", "sub", "logistic.int8", "tanh.int8", "rsqrt"),
    **_each("short", *_keys(("dense",), _WIDE_SUMS)),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    **_each("raw", "relu6"),
    **_each("two-step/tables32", "softmax"),
    **_each("micro", "lstm"),
    **_each("two-step/scales32", "svdf"),
}

# LiteRT's default on x86: XNNPACK, and LiteRT's optimized kernels for what XNNPACK declines.
_XNNPACK = {
    **_each("float32-even/scales32/even-clamp", *_keys((*_CONVOLUTIONS, "dense", "mul"), _BYTES)),
    **_each("float32-even/scales32", "matmul.int8.symmetric"),
    **_each("weighted/even-clamp", *_keys(("add", "sub"), _BYTES)),
    **_each("affine", *_keys(("mean", "sum"), _BYTES)),
    **_each("coarse/scales32", *_keys(("requantize",), _BYTES)),
    **_each("coarse/scales32/negated", *_keys(("leaky_relu",), _BYTES)),
    **_each("float32-offset-even/reciprocal", *_keys(("logistic", "tanh", "elu"), _BYTES)),
    **_each("float32-even/reciprocal", "quantize"),
    **_each("float32-away", "local_response"),
    **_each("fixed11-up", *_keys(("resize",), _BYTES)),
    **_each("float-table", *_keys(("softmax",), _BYTES)),
    **_each("two-step-up", *_keys(("conv", "transpose_conv", "dense"), ("int16",))),
    **_each("two-step-up", *_keys(("conv", "depthwise"), ("int8.weights4",))),
    **_each("two-step-up", *_keys(("requantize",), ("int8.retype", "uint8.retype"))),
    **_each("short", *_keys(("conv", "transpose_conv"), _WIDE_SUMS)),
    **_each("float64", "dense.int16.bias64"),
    **_each("two-step", *_FLOAT_ARITHMETIC),
    **_each("float32-away/scales32", "sum.int16"),
}

_SINGLE_ROUNDING = {
    **{key: replace(rule, method=ONE_STEP) if rule.method == TWO_STEP else rule for key, rule in _LITERT.items()},
    **_each("fixed10-up", "resize.int8", "resize.int16"),
    **_each("one-step/scales32", "lstm"),
    **_each("one-step", "lstm.uint8"),
}

_NNAPI = {
    **_each("two-step/product32", *_CONVOLUTIONS, "dense", "matmul", "mul"),
    **_each("dequantize-weights", "dynamic_range"),
    **_each("two-step/negated", "sub"),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    **_each("floor", "div.int32"),
    **_each("float32-away", "local_response"),
    **_each("two-step/scales32", "lstm"),
    **_each("two-step", "lstm.uint8"),
    **_each("micro", "lstm.int16"),
    **_each("float32-away", "equality", "order", "rsqrt"),
    **_each("float64-offset-away", "select"),
    **_each("saturate", "cast"),
    **_each("raw", "relu", "relu6", "mean", "resize"),
    **_each("two-step/product32/ratio32", "prelu"),
    **_each("two-step", "logistic", "tanh"),
}


def _shader(element: str, mode: str = "even", multiplier: str = "") -> str:
    """VeriSilicon's shader cores compute in float32, and see int8 as uint8."""
    return f"float32(mode={mode}, zero-point=before, excess={128 if element == 'int8' else 0}, {multiplier})/knots"


def _as_layer(engine: str, element: str, part: str, limits: str = "", *, as_dense: bool) -> list[str]:
    """A layer's kernels. If the driver may run it `as_dense`, a single pixel from an unsigned input has its own."""
    in_engine = f"{engine}/scales32/knots/{part}"
    only = f"/only({limits})" if limits else ""
    if not as_dense:
        return [in_engine + only]
    shader_part = "accumulator(bias=float32-cut)" if part == _VX_ACCUMULATOR else part
    in_floats = f"{_shader(element, multiplier='bits=16')}/scales32/{shader_part}"
    return [f"{in_engine}/only({limits}, unsigned-pixel=false)", in_floats + only]


def _vx_chip(engine: str, largest_side: int, has_depthwise: bool) -> dict[str, Rule]:
    """`engine` is the rounding of the convolution engine, to which the driver also gives some sums and pools.

    A chip that has no depthwise layers runs those, and its pools, as full convolutions.
    """
    rules: dict[str, Rule] = {}
    for element in _BYTES:
        shader = _shader(element)
        layer = partial(_as_layer, engine, element, as_dense=False)
        by_channel = partial(layer, as_dense=not has_depthwise)
        full = layer(_VX_ACCUMULATOR, as_dense=True)
        sums = [
            *layer("weights(parts=255, mode=even, layer=true)", "images=true, ratio=20, coarse-ratio=2"),
            f"{shader}/reciprocal/running-sum",
        ]
        average = "average(by=reciprocal, parts=255)"
        kernels = {
            "conv": full,
            "dense": full,
            "depthwise": by_channel(_VX_ACCUMULATOR),
            "transpose_conv": layer(_VX_ACCUMULATOR),
            "add": sums,
            "sub": sums,
            "mul": [f"{shader}/scales32"],
            "average_pool": [
                *by_channel(average, f"side={largest_side}, stride=2, unpadded=true"),
                f"{shader}/average(by=reciprocal, dequantized=true)/only(whole=true)",
                f"{shader}/average(by=reciprocal)/only(unpadded=true)",
                f"{_shader(element, 'up')}/ratio32/average(by=reciprocal)",
            ],
            "mean": [*by_channel(average, f"side={largest_side}"), f"{shader}/average"],
        }
        for family, each in kernels.items():
            rules |= _each(" else ".join(each), f"{family}.{element}")
    return rules


_VX_ACCUMULATOR = "accumulator(bits=32, overflow=wrap)"
_VX_LAYERS = (*_CONVOLUTIONS, "dense")
_VX_PER_CHANNEL = _keys(_VX_LAYERS, ("int8.per-channel",))
_VX_PER_CHANNEL_SHADER = _each(f"{_shader('int8')}/scales32/accumulator(bias=float32)", *_VX_PER_CHANNEL)

_VX_FLOAT32 = {
    **_each("float32-offset-even/scales32", *FAMILIES),
    **_each("dequantize-weights", "dynamic_range"),
    **_each("saturate", "cast"),
    **_each("float64", "softmax.float32"),
}

_VX = {
    **_each("float32-offset-even/scales32/knots", *_keys(("relu", "relu6"), _BYTES)),
    **_vx_chip("fixed(mode=even, bits=24)", largest_side=15, has_depthwise=True),
    **_each(f"fixed(mode=even, bits=24, mantissa=even)/knots/{_VX_ACCUMULATOR}", *_VX_PER_CHANNEL),
}

_VX_0X88 = {
    **_vx_chip("fixed(mode=even, bits=16, mantissa=floor)", largest_side=11, has_depthwise=False),
    **_VX_PER_CHANNEL_SHADER,
}

_WRAPPING_SUMS = "accumulator(bits=32, overflow=wrap)"


def _folding(folds: Folds, rules: dict[str, Rule]) -> dict[str, Rule]:
    return {key: replace(rule, folds=folds) for key, rule in rules.items()}


def _on_bytes(rule: str, *families: str) -> dict[str, Rule]:
    """onnxruntime's integer kernels, which take only 8 bits, and only plain groups."""
    return _folding(Folds.PLAIN, _each(rule, *_keys(families, _BYTES)))


# onnx's reference evaluator adds a convolution's zero point before it rounds, and a matrix product's after.
_ONNX = _folding(
    Folds.NEVER,
    {
        **_each("float32-even/scales32", *FAMILIES),
        **_each(f"float64(mode=even, zero-point=before)/scales32/{_WRAPPING_SUMS}", "conv", "depthwise"),
        **_each(f"float64(mode=even)/scales32/{_WRAPPING_SUMS}", "dense", "matmul"),
        **_each("float32-even/dequantizes", "mul", "mean", "requantize"),
        **_each("dequantize-weights", "dynamic_range"),
        **_each("wrap", "cast"),
    },
)

_ONNX_LAYERS = ("conv", "depthwise", "dense", "matmul")
_GLOBAL_AVERAGE = "float32-even/average(by=reciprocal, in-divisor=true)"

_ONNXRUNTIME = {
    **_each("float32-even/rational/folds-never", "logistic", "tanh"),
    **_on_bytes(f"float32-even/scales32/{_WRAPPING_SUMS}", *_ONNX_LAYERS),
    # No group of 16 bits is plain, so this only gives such layers exact sums.
    **_folding(Folds.PLAIN, {f"{layer}.{word}": _ONNX[layer] for layer in _ONNX_LAYERS for word in _WORDS}),
    **_on_bytes("affine/only(first-runs=true) else affine/swapped", "add"),
    **_on_bytes("float32-offset-even/scales32", "mul"),
    **_on_bytes("float32-even", "concat", "select", "leaky_relu"),
    **_on_bytes("float32-even/rational", "logistic"),
    **_on_bytes(_GLOBAL_AVERAGE, "mean"),
    **_on_bytes(f"{_GLOBAL_AVERAGE}/only(whole=true) else float32-offset-even/in-order", "average_pool"),
    **_on_bytes("scaled-table", "softmax"),
}

_ARM_SUM_KERNELS = (
    "fixed(mode=away)/ratio32/weights(bits=22, mode=even)/only(finest=14, coarsest=8, weight-bits=22)",
    "float32-offset-even/fused/only(first-runs=true)",
    "float32-offset-even/fused/swapped",
)

_ONNXRUNTIME_ARM = {
    **_on_bytes(" else ".join(_ARM_SUM_KERNELS), "add"),
    **_on_bytes("float32-offset-even/scales32/fused", "mul"),
}

RUNTIMES: dict[str, tuple[str | None, dict[str, Rule]]] = {
    "litert": (None, _LITERT),
    "litert-2.3": ("litert", _LITERT_2_3),
    "tflite-2.14": ("litert-2.3", _TFLITE_2_14),
    "tflm": ("litert", _TFLM),
    "xnnpack": ("litert", _XNNPACK),
    "single-rounding": ("litert", _SINGLE_ROUNDING),
    "nnapi": ("litert", _NNAPI),
    "vx-float32": (None, _VX_FLOAT32),
    "vx": ("vx-float32", _VX),
    "vx-0x9f": ("vx", _VX_PER_CHANNEL_SHADER),
    "vx-0x88": ("vx", _VX_0X88),
    "onnx": (None, _ONNX),
    "onnxruntime": ("onnx", _ONNXRUNTIME),
    "onnxruntime-arm": ("onnxruntime", _ONNXRUNTIME_ARM),
}

"""The built-in profiles. Each is the one that it starts from, if any, and the rules that it changes."""

from goldnn.arithmetic.families import FAMILIES

_CONVOLUTIONS = ("conv", "depthwise", "transpose_conv")
_BYTES = ("int8", "uint8")
# Where int16 layers sum in 64 bits.
_WIDE_SUMS = ("int16.bias64", "int16.no-bias")


def _each(rule: str, *keys: str) -> dict[str, str]:
    return dict.fromkeys(keys, rule)


def _keys(families: tuple[str, ...], types: tuple[str, ...]) -> list[str]:
    return [f"{family}.{element}" for family in families for element in types]


_FLOAT_ARITHMETIC = _keys(("add", "sub", "mul", "div"), ("float32",))

_LITERT = {
    **_each("two-step", *FAMILIES),
    **_each("short", *_keys(_CONVOLUTIONS, _WIDE_SUMS), "matmul.int16", "prod"),
    "dense": "float64",
    "dynamic_range": "quantize-inputs",
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    **_each("two-step/shifts", "add.int16", "sub.int16"),
    **_each("raw", "neg", "floor_div", "order.int16", "select", "concat.int16", "average_pool", "resize"),
    **_each("fixed10-away", "resize.int8", "resize.int16"),
    "concat": "affine",
    "quantize": "float32-away",
    "cast": "wrap",
    **_each("float32-away/reciprocal", "logistic", "tanh", "elu", "function"),
    **_each("interpolated", "logistic.int16", "tanh.int16", "elu.int16", "function.int16", "rsqrt.int16"),
    "hard_swish": "fixed16",
    "sqrt": "float32-truncate",
    "local_response": "float32-away/open-window",
    "lstm": "two-step/scales32/peephole16",
    "lstm.uint8": "two-step-up",
    "lstm.int16": "micro",
}

_LITERT_2_3 = {
    **_each("two-step/product32", *_keys(_CONVOLUTIONS, ("uint8",)), "softmax.int16"),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    "matmul": "two-step/tensor-product32",
    "matmul.int16": "short/tensor-product32",
    **_each("two-step/scales32", "mul", "div", "relu", "relu6", "leaky_relu", "prelu", "abs", "rsqrt.int8", "svdf"),
}

_TFLITE_2_14 = {
    "transpose_conv.int16.no-bias": "two-step",
    "dense": "two-step/tensor-product32",
    "dense.int16.bias64": "short/tensor-product32",
    "equality.int16": "raw",
    "leaky_relu": "two-step/scales32/negated",
    "lstm": "two-step/scales32",
    "lstm.uint8": "two-step",
    "lstm.int16": "micro",
}

_TFLM = {
    **_each("two-step", "dense", "add", "sub", "logistic.int8", "tanh.int8", "rsqrt"),
    **_each("short", *_keys(("dense",), _WIDE_SUMS)),
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    "relu6": "raw",
    "softmax": "two-step/tables32",
    "lstm": "micro",
    "svdf": "two-step/scales32",
}

# LiteRT's default on x86: XNNPACK, and LiteRT's optimized kernels for what XNNPACK declines.
_XNNPACK = {
    **_each("float32-even/scales32/even-clamp", *_keys((*_CONVOLUTIONS, "dense", "mul"), _BYTES)),
    "matmul.int8.symmetric": "float32-even/scales32",
    **_each("weighted/even-clamp", *_keys(("add", "sub"), _BYTES)),
    **_each("affine", *_keys(("mean", "sum"), _BYTES)),
    **_each("coarse/scales32", *_keys(("requantize",), _BYTES)),
    **_each("coarse/scales32/negated", *_keys(("leaky_relu",), _BYTES)),
    **_each("float32-offset-even/reciprocal", *_keys(("logistic", "tanh", "elu"), _BYTES)),
    "quantize": "float32-even/reciprocal",
    "local_response": "float32-away",
    **_each("fixed11-up", *_keys(("resize",), _BYTES)),
    **_each("float-table", *_keys(("softmax",), _BYTES)),
    **_each("two-step-up", *_keys(("conv", "transpose_conv", "dense"), ("int16",))),
    **_each("two-step-up", *_keys(("conv", "depthwise"), ("int8.weights4",))),
    **_each("two-step-up", *_keys(("requantize",), ("int8.retype", "uint8.retype"))),
    **_each("short", *_keys(("conv", "transpose_conv"), _WIDE_SUMS)),
    "dense.int16.bias64": "float64",
    **_each("two-step", *_FLOAT_ARITHMETIC),
    "sum.int16": "float32-away/scales32",
}

_SINGLE_ROUNDING = {
    **{key: rule.replace("two-step", "one-step") for key, rule in _LITERT.items()},
    **_each("fixed10-up", "resize.int8", "resize.int16"),
    "lstm": "one-step/scales32",
    "lstm.uint8": "one-step",
}

_NNAPI = {
    **_each("two-step/product32", *_CONVOLUTIONS, "dense", "matmul", "mul"),
    "dynamic_range": "dequantize-weights",
    "sub": "two-step/negated",
    **_each("two-step/finite", *_FLOAT_ARITHMETIC),
    "div.int32": "floor",
    "local_response": "float32-away",
    "lstm": "two-step/scales32",
    "lstm.uint8": "two-step",
    "lstm.int16": "micro",
    **_each("float32-away", "equality", "order", "rsqrt"),
    "select": "float64-offset-away",
    "cast": "saturate",
    **_each("raw", "relu", "relu6", "mean", "resize"),
    "prelu": "two-step/product32/ratio32",
    **_each("two-step", "logistic", "tanh"),
}

_VX = {
    **_each("float32-offset-even/scales32", *FAMILIES),
    "dynamic_range": "dequantize-weights",
    "cast": "saturate",
    "softmax.float32": "float64",
}

RUNTIMES: dict[str, tuple[str | None, dict[str, str]]] = {
    "litert": (None, _LITERT),
    "litert-2.3": ("litert", _LITERT_2_3),
    "tflite-2.14": ("litert-2.3", _TFLITE_2_14),
    "tflm": ("litert", _TFLM),
    "xnnpack": ("litert", _XNNPACK),
    "single-rounding": ("litert", _SINGLE_ROUNDING),
    "nnapi": ("litert", _NNAPI),
    "vx": (None, _VX),
}

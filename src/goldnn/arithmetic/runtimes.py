"""The built-in profiles. Each is the one that it starts from, if any, and the rules that it changes."""

from goldnn.arithmetic.families import FAMILIES

_CONVOLUTIONS = ("conv", "depthwise", "transpose_conv")


def _each(rule: str, *keys: str) -> dict[str, str]:
    return dict.fromkeys(keys, rule)


_LITERT = {
    **_each("two-step", *FAMILIES),
    **_each("short", *(f"{family}.int16.bias64" for family in _CONVOLUTIONS), "matmul.int16", "prod"),
    "dense": "float64",
    "dynamic_range": "quantize-inputs",
    **_each("raw", "select", "concat.int16", "average_pool", "resize"),
    "concat": "affine",
    "quantize": "float32-away",
    "cast": "wrap",
    **_each("float32-away/reciprocal", "logistic", "tanh", "function"),
    **_each("interpolated", "logistic.int16", "tanh.int16", "function.int16", "rsqrt.int16"),
    "hard_swish": "fixed16",
    "sqrt": "float32-truncate",
    **_each("fixed10-away", "resize.int8", "resize.int16"),
    **_each("two-step/scales32", "lstm", "svdf"),
    "lstm.int16": "micro",
}

_LITERT_2_3 = {
    **_each("two-step/product32", *(f"{family}.uint8" for family in _CONVOLUTIONS)),
    **_each("two-step/scales32", "mul", "relu", "leaky_relu", "prelu", "div", "abs"),
}

_TFLITE_2_14 = {
    "dense": "two-step/product32",
    "dense.int16.bias64": "short/product32",
}

_TFLM = {
    "dense": "two-step",
    "dense.int16.bias64": "short",
    "lstm": "micro",
}

_XNNPACK = {
    **_each("weighted", "add.int8", "add.uint8", "sub.int8", "sub.uint8"),
}

_SINGLE_ROUNDING = {
    **{key: rule.replace("two-step", "one-step").replace("10-away", "10-up") for key, rule in _LITERT.items()},
}

_NNAPI = {
    **_each("two-step/product32", *_CONVOLUTIONS, "dense", "matmul", "mul"),
    "dynamic_range": "dequantize-weights",
    "sub": "two-step/negated",
    "div.int32": "floor",
    **_each("float32-away", "compare", "rsqrt"),
    "select": "float64-offset-away",
    "cast": "saturate",
    **_each("raw", "relu", "mean", "resize"),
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

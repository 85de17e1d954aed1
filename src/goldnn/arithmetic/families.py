"""The operator families that a profile speaks of, and the formulas that each one's definitions know."""

from goldnn.arithmetic.rules import FLOAT_ROUNDINGS, ROUNDINGS

# Under a fixed-point rounding, a family follows its integer formula. Under a float rounding, it dequantizes,
# computes and quantizes, unless it has a whole sum or product to rescale.
FAMILIES: dict[str, tuple[str, ...]] = {
    "conv": (*ROUNDINGS,),
    "depthwise": (*ROUNDINGS,),
    "transpose_conv": (*ROUNDINGS,),
    "dense": (*ROUNDINGS,),
    "matmul": (*ROUNDINGS,),
    "dynamic_range": ("quantize-inputs", "dequantize-weights"),
    "add": (*ROUNDINGS, "weighted"),
    "sub": (*ROUNDINGS, "weighted"),
    "mul": (*ROUNDINGS,),
    "div": (*ROUNDINGS, "floor"),
    "squared_difference": (*ROUNDINGS,),
    "floor_div": (*FLOAT_ROUNDINGS, "raw"),
    "equality": (*ROUNDINGS, "raw"),
    "order": (*ROUNDINGS, "raw"),
    "select": (*FLOAT_ROUNDINGS, "raw"),
    "concat": (*FLOAT_ROUNDINGS, "raw", "affine"),
    "quantize": (*FLOAT_ROUNDINGS,),
    "requantize": (*ROUNDINGS, "coarse"),
    "cast": ("wrap", "saturate"),
    "relu": (*ROUNDINGS, "raw"),
    "relu6": (*ROUNDINGS, "raw"),
    "leaky_relu": (*ROUNDINGS, "coarse"),
    "prelu": (*ROUNDINGS,),
    "logistic": (*ROUNDINGS, "interpolated"),
    "tanh": (*ROUNDINGS, "interpolated"),
    "hard_swish": (*FLOAT_ROUNDINGS, "fixed16"),
    "elu": (*FLOAT_ROUNDINGS, "interpolated"),
    "neg": (*FLOAT_ROUNDINGS, "raw"),
    "abs": (*ROUNDINGS,),
    "sqrt": (*FLOAT_ROUNDINGS, "interpolated"),
    "rsqrt": (*ROUNDINGS, "interpolated"),
    "function": (*FLOAT_ROUNDINGS, "interpolated"),
    "softmax": (*ROUNDINGS, "float-table"),
    "log_softmax": (*ROUNDINGS,),
    "l2_normalize": (*ROUNDINGS,),
    "local_response": (*FLOAT_ROUNDINGS,),
    "average_pool": (*FLOAT_ROUNDINGS, "raw"),
    "mean": (*ROUNDINGS, "raw", "affine"),
    "sum": (*ROUNDINGS, "affine"),
    "prod": (*ROUNDINGS,),
    "resize": (*FLOAT_ROUNDINGS, "raw", "fixed10-away", "fixed10-up", "fixed11-up"),
    "lstm": (*ROUNDINGS, "micro"),
    "svdf": (*ROUNDINGS,),
}

ELEMENT_TYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)),
    *("float16", "float32", "float64", "bool"),
)
VARIANTS = ("bias64", "no-bias", "weights4", "retype", "symmetric", "per-channel")

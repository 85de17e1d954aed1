"""The keys that are probed, with the subject that knows how to probe each."""

from goldnn.diagnose.probing.subjects.averages import Averaging
from goldnn.diagnose.probing.subjects.functions import Function
from goldnn.diagnose.probing.subjects.layers import Layer, NarrowWeights
from goldnn.diagnose.probing.subjects.rescaling import Product, Requantization
from goldnn.diagnose.probing.subjects.subject import Subject
from goldnn.diagnose.probing.subjects.sums import Sum

_LAYERS = ("conv", "depthwise", "dense")
_FUNCTIONS = ("softmax", "logistic", "tanh", "relu", "leaky_relu", "hard_swish", "quantize", "resize")


def _common(type_: str) -> dict[str, type[Subject]]:
    return {
        **{f"{family}.{type_}": Layer for family in _LAYERS},
        **{f"{family}.{type_}.per-channel": Layer for family in _LAYERS if type_ == "int8"},
        f"add.{type_}": Sum,
        f"average_pool.{type_}": Averaging,
    }


def _rarer(type_: str) -> dict[str, type[Subject]]:
    return {
        f"sub.{type_}": Sum,
        f"mul.{type_}": Product,
        f"mean.{type_}": Averaging,
        f"requantize.{type_}": Requantization,
        f"requantize.{type_}.retype": Requantization,
        f"transpose_conv.{type_}" + ".per-channel" * (type_ == "int8"): Layer,
        **{f"{family}.{type_}": Function for family in _FUNCTIONS},
    }


_SIGNED_ONLY: dict[str, type[Subject]] = {
    "transpose_conv.int8": Layer,
    "matmul.int8": Layer,
    "matmul.int8.symmetric": Layer,
    **{f"{family}.int8.weights4": NarrowWeights for family in _LAYERS},
}

GROUPS = (_common("int8"), _common("uint8"), _rarer("int8") | _SIGNED_ONLY, _rarer("uint8"))
"""A device that takes one key of a group is likely to take them all."""
SUBJECTS = {key: kind for group in GROUPS for key, kind in group.items()}

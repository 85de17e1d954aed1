"""manifest.json: where each array is, and how the arrays give the output."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from goldnn.arithmetic.modes import Mode
from goldnn.diagnose.vectors.layer import Layer

VERSION = 1

_MODES = "; ".join(f"{mode.name.lower()}: {mode.value}" for mode in Mode)
NOTATION = {
    "formula": "Arithmetic is exact: nothing overflows, / keeps the fraction, // floors, and ^ is a power.",
    "arrays": "The last axis varies fastest. An array with fewer axes, or with one of size 1, is repeated along them.",
    "shift": (
        "A signed exponent, as in TFLite: a whole multiplier of B bits stands for multiplier * 2^(shift - B), "
        "so the product is shifted right by B - shift in all. The formula has B."
    ),
    "round(x, mode)": f"x as a whole number; the nearest, where the mode speaks of ties. {_MODES}.",
    "saturate(x, bits)": "x clamped to the range of a signed integer of this width.",
    "wrap(x, bits)": "The low bits of x, as a signed integer of this width.",
    "mod(x, n)": "The remainder in 0..n-1.",
    "float32(x), float64(x)": "The nearest IEEE 754 number, ties to even.",
    "cut_to_float32(x)": "The whole number x with only its 24 leading bits kept, so toward zero.",
    "registered(x, multiplier, zero_point)": "What the rule's registered function gives, with the zero point added.",
}

_INLINE_DEPTH = 4
"""An array's entry is nested this deep, and takes one line."""

Locator = Callable[[Layer, str], Mapping[str, str]]
"""Says where a layer's array of some name is."""


def manifest(layers: Sequence[Layer], arithmetic: str, format: str, encoding: str, locate: Locator) -> bytes:
    document = {
        "version": VERSION,
        "format": format,
        "encoding": encoding,
        "arithmetic": arithmetic,
        "notation": NOTATION,
        "layers": [_layer_entry(layer, locate) for layer in layers],
    }
    return f"{_indented(document)}\n".encode()


def _layer_entry(layer: Layer, locate: Locator) -> dict[str, Any]:
    arrays = {
        name: {
            **locate(layer, name),
            "shape": vector.values.shape,
            "axes": vector.axes,
            "bits": vector.bits,
            "signed": vector.signed,
            "float": vector.is_float,
            "tensor": vector.tensor,
        }
        for name, vector in layer.arrays.items()
    }
    return {
        "name": layer.name,
        "operator": {"index": layer.operator.index, "kind": layer.operator.kind, "name": layer.operator.name},
        "computes": layer.computes,
        "geometry": layer.geometry,
        "rule": layer.rule and str(layer.rule),
        "rule_in_words": layer.rule and layer.rule.in_words(),
        "formula": list(layer.formula),
        "arrays": arrays,
    }


def _indented(value: Any, depth: int = 0) -> str:
    if depth == _INLINE_DEPTH or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    margin = "\n" + "  " * depth
    if isinstance(value, list):
        return "[" + ",".join(f"{margin}  {_indented(item, depth + 1)}" for item in value) + margin + "]"
    members = (f"{margin}  {json.dumps(key)}: {_indented(item, depth + 1)}" for key, item in value.items())
    return "{" + ",".join(members) + margin + "}"

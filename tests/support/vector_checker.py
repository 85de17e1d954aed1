"""A verifier that has only the files of `goldnn cut --format hex`. It uses nothing of goldnn's.

It sums by the manifest's geometry, and evaluates its formulas as they are written, in integers and fractions.
"""

import itertools
import json
import math
import re
import struct
from fractions import Fraction

import numpy as np  # only to index and broadcast arrays of Python's numbers

_FLOAT_CODES = {16: ">e", 32: ">f", 64: ">d"}
HALF = Fraction(1, 2)
MODES = {
    "up": lambda x: math.floor(x + HALF),
    "down": lambda x: math.ceil(x - HALF),
    "away": lambda x: math.floor(x + HALF) if x >= 0 else math.ceil(x - HALF),
    "toward_zero": lambda x: math.ceil(x - HALF) if x >= 0 else math.floor(x + HALF),
    "even": round,
    "floor": math.floor,
    "ceiling": math.ceil,
    "truncate": math.trunc,
}


def nearest_float(x, digits):
    if x == 0:
        return Fraction(0)
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    exponent += abs(x) >= Fraction(2) ** exponent
    unit = Fraction(2) ** (exponent - digits)
    return round(x / unit) * unit


def cut_to_bits(whole, bits):
    unit = 2 ** max(abs(whole).bit_length() - bits, 0)
    return int(Fraction(whole, unit)) * unit


FUNCTIONS = {
    **MODES,
    "round": lambda x, mode: Fraction(mode(x)),
    "saturate": lambda x, bits: Fraction(min(max(x, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1)),
    "wrap": lambda x, bits: (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1),
    "mod": lambda x, n: x % n,
    "float32": lambda x: nearest_float(x, 24),
    "cut_to_float32": lambda x: Fraction(cut_to_bits(int(x), 24)),
    "float64": lambda x: nearest_float(x, 53),
}


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def read_words(folder, entry):
    lines = (folder / entry["file"]).read_text().splitlines()
    assert all(re.fullmatch(f"[0-9a-f]{{{math.ceil(entry['bits'] / 4)}}}", line) for line in lines)
    assert len(lines) == math.prod(entry["shape"]) and len(entry["axes"]) == len(entry["shape"])
    words = [int(line, 16) for line in lines]
    assert max(words, default=0) < 2 ** entry["bits"]
    return words


def read_hex(folder, entry):
    bits = entry["bits"]
    values = read_words(folder, entry)
    if entry["float"]:
        values = [struct.unpack(_FLOAT_CODES[bits], word.to_bytes(bits // 8))[0] for word in values]
    elif entry["signed"]:
        values = [word - (word >> bits - 1 << bits) for word in values]
    return np.array(values, object).reshape(entry["shape"])


def _taps(geometry, position, size, transposed=False):
    """Each tap, with the input's cell that it reads, or None for one outside."""
    for tap in itertools.product(*map(range, geometry["kernel"])):
        axes = zip(position, tap, geometry["stride"], geometry["dilation"], geometry["padding_before"], strict=True)
        cell = [Fraction(p + pad - k, s) if transposed else p * s + k * d - pad for p, k, s, d, pad in axes]
        is_inside = all(q == int(q) and 0 <= q < n for q, n in zip(cell, size, strict=True))
        yield tap, tuple(map(int, cell)) if is_inside else None


def _convolution_sum(kind, geometry, x, weights, outputs, at):
    n, *position, o = at
    total = 0
    for tap, cell in _taps(geometry, position, x.shape[1:-1], kind == "transpose_conv"):
        if cell and kind == "depthwise_conv":
            total += x[n, *cell, o // geometry["depth_multiplier"]] * weights[0, *tap, o]
        elif cell:
            each = x.shape[-1] // geometry["groups"]
            first = o // (outputs // geometry["groups"]) * each
            total += sum(x[n, *cell, first + i] * weights[o, *tap, i] for i in range(each))
    return total


def _pooled(kind, geometry, arrays, at, in_floats):
    n, *position, c = at
    x = arrays["input"]
    cells = [cell for _, cell in _taps(geometry, position, x.shape[1:-1])]
    inside = [x[n, *cell, c] for cell in cells if cell]
    if kind == "max_pool":
        return max(inside)
    assert arrays["count"][*position, 0] == len(cells if geometry["count_padding"] else inside)
    if in_floats:
        total = 0
        for value in inside:
            real = nearest_float(
                (value - arrays["input_zero_point"].item()) * Fraction(arrays["input_scale"].item()), 24
            )
            total = nearest_float(total + real, 24)
        return total
    return sum(inside) + geometry["count_padding"] * cells.count(None) * arrays["input_zero_point"].item()


def _gathered(layer, arrays):
    """What the formula's first line says in words."""
    kind = layer["computes"]
    geometry = layer["geometry"]
    shape = arrays["output"].shape
    if kind == "reduce":
        return arrays["input"].sum(tuple(geometry["axes"]), keepdims=True)
    if kind.endswith("pool"):
        in_floats = "added in float32" in layer["formula"][0]
        return [_pooled(kind, geometry, arrays, at, in_floats) for at in np.ndindex(shape)]
    x = arrays["input"] - arrays["input_zero_point"]
    channel = [-1 if axis in ("channel", "output_channel") else 1 for axis in layer["arrays"]["weights"]["axes"]]
    weights = arrays["weights"] - arrays["weights_zero_point"].reshape(channel)
    if kind == "dense":
        return x.reshape(-1, geometry["depth"]) @ weights.T
    if kind == "matmul":
        return (x.mT if geometry["transpose_input"] else x) @ (weights.mT if geometry["transpose_weights"] else weights)
    return [_convolution_sum(kind, geometry, x, weights, shape[-1], at) for at in np.ndindex(shape)]


def _evaluate(expression, known, registered):
    code = compile(expression.replace("^", "**"), "formula", "eval")
    names = [name for name in code.co_names if name in known and name != "table"]
    scope = {**FUNCTIONS, "registered": registered, "table": dict(enumerate(known.get("table", ())))}

    def one(*values):
        return eval(code, scope, dict(zip(names, map(Fraction, values), strict=True)))

    return np.asarray(np.frompyfunc(one, len(names), 1)(*(known[name] for name in names)), object)


def check_layer(folder, layer, registered=None):
    """Assert that each written step follows from those before it, and give the layer's arrays."""
    written = {name: read_hex(folder, entry) for name, entry in layer["arrays"].items()}
    known = dict(written)
    for line in layer["formula"]:
        name, expression = line.split(" = ", 1)
        if name.endswith("]"):
            known[name.split("[")[0]] = np.array(_gathered(layer, written), object).reshape(written["output"].shape)
            continue
        known[name] = _evaluate(expression, known, registered)
        if name in written:
            assert known[name].tolist() == written[name].tolist(), (layer["rule"], line)
    assert not layer["formula"] or layer["formula"][-1].startswith("output = ")
    if "table" in written:
        least = -128 if layer["arrays"]["input"]["signed"] else 0
        assert [written["table"][x - least] for x in written["input"].flat] == list(written["output"].flat)
    return written

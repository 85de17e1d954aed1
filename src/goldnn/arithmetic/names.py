"""The names of rules, which are a stored format. No other module looks at how they are spelled.

A name is a method followed by any modifiers: `two-step/product32`. Some of these words take parameters:
`fixed(bits=16, mode=even)/accumulator(bits=24)`. What follows `else` is the rule's fallback.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from goldnn.arithmetic import parameters
from goldnn.arithmetic.accumulator import Accumulator
from goldnn.arithmetic.averages import Average
from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.folds import Folds
from goldnn.arithmetic.formulas import FixedPointBlend, Formula
from goldnn.arithmetic.knots import Knots
from goldnn.arithmetic.limits import Limits
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import (
    DOUBLE,
    NEAREST,
    ONE_STEP,
    SHORT,
    TWO_STEP,
    TWO_STEP_UP,
    Coarse,
    FixedPoint,
    FloatingPoint,
    Offset,
    Registered,
    Rounding,
)
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.simd import Simd
from goldnn.arithmetic.weights import Weights
from goldnn.errors import InputError, located

Method: TypeAlias = Rounding | Formula | FixedPointBlend

METHODS: dict[str, Method] = {
    "two-step": TWO_STEP,
    "two-step-up": TWO_STEP_UP,
    "one-step": ONE_STEP,
    "short": SHORT,
    "float64": DOUBLE,
    "float64-offset-away": FloatingPoint(np.float64, Mode.AWAY, Offset.BEFORE),
    "float32-away": NEAREST,
    "float32-even": FloatingPoint(np.float32, Mode.EVEN),
    "float32-truncate": FloatingPoint(np.float32, Mode.TRUNCATE),
    "float32-offset-even": FloatingPoint(np.float32, Mode.EVEN, Offset.BEFORE),
    "float32-offset-away": FloatingPoint(np.float32, Mode.AWAY, Offset.BEFORE),
    "float32-offset-truncate": FloatingPoint(np.float32, Mode.TRUNCATE, Offset.BEFORE),
    "coarse": Coarse(fraction_bits=8),
    "raw": Formula.RAW,
    "affine": Formula.AFFINE,
    "interpolated": Formula.INTERPOLATED,
    "floor": Formula.FLOOR_DIVISION,
    "wrap": Formula.WRAPPING_CAST,
    "saturate": Formula.SATURATING_CAST,
    "fixed16": Formula.HARD_SWISH_16,
    "float-table": Formula.FLOAT_TABLE,
    "scaled-table": Formula.SCALED_TABLE,
    "micro": Formula.MICRO_LSTM,
    "quantize-inputs": Formula.QUANTIZE_INPUTS,
    "dequantize-weights": Formula.DEQUANTIZE_WEIGHTS,
    "fixed10-away": FixedPointBlend(10, Mode.AWAY),
    "fixed10-up": FixedPointBlend(10, Mode.UP),
    "fixed11-up": FixedPointBlend(11, Mode.UP),
}

REGISTERED: dict[str, Registered] = {}
_ENTRY_POINTS = "goldnn.roundings"

_WITH_PARAMETERS: dict[str, tuple[type[Rounding], dict[str, Any]]] = {
    "fixed": (FixedPoint, {}),
    "float32": (FloatingPoint, {"precision": np.float32}),
    "float64": (FloatingPoint, {"precision": np.float64}),
}
"""The class of each, and the fields that the word itself sets."""

ABBREVIATIONS = {"weighted": "one-step/ratio32/weights(bits=21, mode=even)"}

PARTS: dict[str, type] = {
    "accumulator": Accumulator,
    "weights": Weights,
    "average": Average,
    "simd": Simd,
    "splat": Simd,
    "knots": Knots,
    "only": Limits,
}
"""The modifiers that take parameters. Each is the field of `Rule` with its name."""

_SCALE_PRECISIONS = {
    "product32": ScalePrecision.PRODUCT,
    "tensor-product32": ScalePrecision.PER_TENSOR_PRODUCT,
    "scales32": ScalePrecision.ALL,
    "ratio32": ScalePrecision.RATIO,
}
_FOLDS = {"folds-plain": Folds.PLAIN, "folds-never": Folds.NEVER}
_SWITCHES = {
    "reciprocal": "by_reciprocal",
    "negated": "negates_first",
    "shifts": "aligns_by_shifts",
    "tables32": "float32_tables",
    "even-clamp": "even_clamp",
    "peephole16": "vector_peepholes",
    "open-window": "open_window",
    "finite": "finite",
    "wrap": "wraps",
    "reference-groups": "reference_groups",
    "global-pool": "global_pool",
    "joint-weights": "joint_weights",
    "running-sum": "running_sum",
    "dequantizes": "dequantizes",
    "fused": "fused",
    "swapped": "swapped",
    "in-order": "in_order",
    "rational": "rational",
}
"""The field of `Rule` that each modifier turns on."""

MODIFIERS = (*_SCALE_PRECISIONS, *_FOLDS, *_SWITCHES, *PARTS)

_FIRST_FORMAT_WORDS = """
affine coarse dequantize-weights even-clamp finite fixed10-away fixed10-up fixed11-up fixed16 float-table
float32-away float32-even float32-offset-away float32-offset-even float32-offset-truncate float32-truncate float64
float64-offset-away floor interpolated micro negated one-step open-window peephole16 product32 quantize-inputs
ratio32 raw reciprocal saturate scales32 shifts short tables32 tensor-product32 two-step two-step-up weighted wrap
"""

_CALL = re.compile(r"([\w-]+)\s*\((.*)\)", re.DOTALL)
_ELSE = re.compile(r"\selse\s")
_MAX_FALLBACKS = 8
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)


class UnknownMethod(InputError):
    def __init__(self, word: object, fix: str = "") -> None:
        super().__init__(f"there is no rule {word!r}", fix)
        self.word = word


def register_rounding(name: str, function: Callable[..., Array]) -> None:
    """Let profiles name a rounding that no parameters describe.

    `function(x, multiplier)` takes int64 accumulators and float64 multipliers that broadcast against them, and gives
    the rounded products. The zero point is added to those, unless it has a parameter `zero_point` and adds it itself.
    """
    if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name)):
        raise InputError(f"a rounding cannot be named {name!r}", fix="use a letter, then letters, digits and - _ .")
    if name in METHODS or name in _WITH_PARAMETERS or name in ABBREVIATIONS:
        raise InputError(f"{name!r} is the name of a built-in rule", fix="choose another")
    if not callable(function):
        raise InputError(f"the rounding {name!r} is a {type(function).__name__}, not a function")
    rounding = Registered(name, function)
    rounding.try_out()
    REGISTERED[name] = rounding


def _registered(name: str) -> Registered:
    """One that this process has registered, or that an installed package offers."""
    if name not in REGISTERED:
        from importlib.metadata import entry_points  # slow to import

        for offered in entry_points(group=_ENTRY_POINTS, name=name):
            register_rounding(name, offered.load())
    if name not in REGISTERED:
        raise UnknownMethod(name)
    return REGISTERED[name]


def all_registered() -> dict[str, Registered]:
    """Those of this process, and all that installed packages offer."""
    from importlib.metadata import entry_points  # slow to import

    return {name: _registered(name) for name in (*REGISTERED, *sorted(entry_points(group=_ENTRY_POINTS).names))}


def _word_and_parameters(text: str) -> tuple[str, str]:
    call = _CALL.fullmatch(text)
    return (call[1], call[2]) if call else (text, "")


def _method(text: str) -> Method:
    if text in METHODS:
        return METHODS[text]
    word, settings = _word_and_parameters(text)
    if word not in _WITH_PARAMETERS:
        return _registered(text)
    kind, preset = _WITH_PARAMETERS[word]
    with located(text):
        return kind(**preset, **parameters.parse(settings, kind))


def parse(name: object) -> dict[str, Any]:
    """The fields of the `Rule` with this name. Its fallback is left as a name."""
    if not isinstance(name, str):
        raise UnknownMethod(name)
    name, *fallbacks = _ELSE.split(name)
    if len(fallbacks) > _MAX_FALLBACKS:
        raise InputError(f"the rule {name!r} has {len(fallbacks)} fallbacks", fix=f"give at most {_MAX_FALLBACKS}")
    first, *modifiers = map(str.strip, name.split("/"))
    method, *implied = ABBREVIATIONS.get(first, first).split("/")
    fields: dict[str, Any] = {"scales": ScalePrecision.DOUBLE}
    for modifier in (*implied, *modifiers):
        word, settings = _word_and_parameters(modifier)
        if word in PARTS:
            if word in fields:
                raise InputError(f"the rule {name!r} has {word} twice")
            with located(modifier):
                fields[word] = PARTS[word](**parameters.parse(settings, PARTS[word]))
        elif modifier in _SCALE_PRECISIONS:
            fields["scales"] |= _SCALE_PRECISIONS[modifier]
        elif modifier in _FOLDS:
            if fields.setdefault("folds", _FOLDS[modifier]) is not _FOLDS[modifier]:
                raise InputError(f"the rule {name!r} has both {' and '.join(_FOLDS)}")
        elif modifier in _SWITCHES:
            fields[_SWITCHES[modifier]] = True
        else:
            fix = f"use {', '.join(MODIFIERS)}"
            raise InputError(f"the rule {name!r} has the unknown modifier {modifier!r}", fix)
    if "only" in fields and not fallbacks:
        raise InputError(f"the rule {name!r} has limits, but no rule for what is outside them", fix="add else RULE")
    if "only" not in fields and len(fallbacks) > 1:
        raise InputError(f"the rule {name!r} has {len(fallbacks)} fallbacks", fix="give it only(...), or at most one")
    return {"method": _method(method), "fallback": " else ".join(fallbacks) or None, **fields}


def _with_parameters(word: str, part: object) -> str:
    settings = parameters.spell(part)
    return f"{word}({settings})" if settings else word


def method_name(method: Method) -> str:
    if isinstance(method, Registered):
        return method.name
    for name, known in METHODS.items():
        if known == method:
            return name
    for word, (kind, preset) in _WITH_PARAMETERS.items():
        if type(method) is kind and preset.items() <= vars(method).items():
            return _with_parameters(word, method)
    raise InputError(f"the method {method!r} has no name")


def spell(fields: Mapping[str, Any]) -> str:
    """The name of the `Rule` with these fields."""
    if fields["fallback"]:
        return f"{spell({**fields, 'fallback': None})} else {fields['fallback']}"
    method = method_name(fields["method"])
    modifiers = [modifier for modifier, step in _SCALE_PRECISIONS.items() if step in fields["scales"]]
    modifiers += [modifier for modifier, folds in _FOLDS.items() if folds is fields["folds"]]
    modifiers += [modifier for modifier, field in _SWITCHES.items() if fields[field]]
    modifiers += [_with_parameters(word, fields[word]) for word in PARTS if fields[word] not in (None, Accumulator())]
    for abbreviation, meaning in ABBREVIATIONS.items():
        own_method, *own_modifiers = meaning.split("/")
        if own_method == method and set(own_modifiers) <= set(modifiers):
            return "/".join([abbreviation, *sorted(set(modifiers) - set(own_modifiers), key=_place)])
    return "/".join([method, *sorted(modifiers, key=_place)])


def _place(modifier: str) -> tuple[bool, str]:
    """The limits come last, next to their `else`."""
    return _word_and_parameters(modifier)[0] == "only", modifier


def fits_first_format(name: str) -> bool:
    """Whether format 1 of profile files has this name."""
    return {*name.split("/")} <= {*_FIRST_FORMAT_WORDS.split()}

"""The rules of an NPU whose driver runs some sums and pools as layers, and leaves the others to float32 shaders."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.arithmetic.accumulator import Accumulator, Bias
from goldnn.arithmetic.averages import Average, By
from goldnn.arithmetic.knots import Knots
from goldnn.arithmetic.limits import Limits
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint, Offset
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.weights import Weights

UNSIGNED_EXCESS = 128
RATIO_LIMITS = (8, 10, 16, 20, 32, 64, 128)
COARSE_RATIO = 2
SIDE_LIMITS = (7, 11, 15)
_STRIDE_LIMITS = (1, 2)
_LAYER_PARTS = (255, 127)
"""Weights of 8 bits, with a zero point or without."""
_FLOAT32_BITS = 24
_NARROWEST = 8
_PIXEL_BITS = 16
_SHADER_MODES = (Mode.EVEN, Mode.UP)

KNOTS = (Knots(), Knots(always=True))
LAYER_WEIGHTS = [Weights(parts=parts, mode=Mode.EVEN, layer=True) for parts in _LAYER_PARTS]
LAYER_AVERAGES = [Average(By.RECIPROCAL, parts=parts) for parts in _LAYER_PARTS]


def shader_roundings(excess: int) -> list[FloatingPoint]:
    return [FloatingPoint(np.float32, mode, Offset.BEFORE, excess) for mode in _SHADER_MODES]


def with_layer_multipliers(rule: Rule, mode: Mode) -> Iterator[Rule]:
    """The driver forms a multiplier in float32, and the engine holds all of its bits or fewer."""
    narrowed = product(range(_FLOAT32_BITS - 1, _NARROWEST - 1, -1), (Mode.FLOOR, Mode.AWAY))
    for bits, mantissa in [(_FLOAT32_BITS, Mode.AWAY), *narrowed]:
        yield replace(rule, method=FixedPoint(mode, bits=bits, mantissa=mantissa), scales=ScalePrecision.ALL)


def with_pixel_kernel(rule: Rule, excess: int) -> Iterator[Rule]:
    """As it is, and with a single pixel from an unsigned input left to a shader whose multiplier is narrow."""
    yield rule
    shader = FloatingPoint(np.float32, Mode.EVEN, Offset.BEFORE, excess, _PIXEL_BITS)
    limits = replace(rule.only or Limits(), unsigned_pixel=False)
    accumulator = rule.accumulator if rule.average else Accumulator(bias=Bias.FLOAT32_CUT)
    yield replace(rule, only=limits, fallback=replace(rule, method=shader, accumulator=accumulator))


def running_sums() -> Iterator[Rule]:
    for excess, by_reciprocal in product((0, UNSIGNED_EXCESS), (True, False)):
        for rounding in shader_roundings(excess):
            yield Rule(rounding, running_sum=True, by_reciprocal=by_reciprocal)


def with_sum_limits(rule: Rule) -> Iterator[Rule]:
    """A sum that is run as a layer: always, or else only within each set of limits."""
    yield rule
    for images, ratio, coarse_ratio in product((False, True), (None, *RATIO_LIMITS), (None, COARSE_RATIO)):
        if (limits := Limits(images, ratio, coarse_ratio)) != Limits():
            yield from (replace(rule, only=limits, fallback=shader) for shader in running_sums())


def layer_averages(family: str, excess: int) -> Iterator[Rule]:
    """For each multiplier and each set of limits."""
    even, upward = shader_roundings(excess)
    if family == "mean":
        shaders = Rule(even, average=Average())
        limits = [Limits(side=side) for side in SIDE_LIMITS]
    else:
        padded = Rule(upward, scales=ScalePrecision.RATIO, average=Average(By.RECIPROCAL))
        unpadded = Rule(even, average=Average(By.RECIPROCAL), only=Limits(unpadded=True), fallback=padded)
        whole = Average(By.RECIPROCAL, dequantized=True)
        shaders = Rule(even, average=whole, only=Limits(whole=True), fallback=unpadded)
        sizes = product(SIDE_LIMITS, _STRIDE_LIMITS)
        limits = [Limits(side=side, stride=stride, unpadded=True) for side, stride in sizes]
    for only in limits:
        layer = Rule(even, average=LAYER_AVERAGES[0], only=only, fallback=shaders)
        for rule in with_layer_multipliers(layer, Mode.EVEN):
            yield from with_pixel_kernel(rule, excess)

"""A mock device's operators. The steps are methods, so that an odd device can replace just one."""

from dataclasses import replace
from fractions import Fraction

import mock_functions
import numpy as np
from ai_edge_litert.schema_py_generated import Padding
from mock_graphs import ACTIVATIONS
from mock_numbers import multiply, narrow, ratio, round_once, scale, split, weight, whole

RANGES = {"int8": (-128, 127), "uint8": (0, 255)}
ACTIVATION_BOUNDS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def activation_of(options):
    return ACTIVATIONS[getattr(options, "fusedActivationFunction", 0)]


def windows(x, size, options, fill=0):
    """For each tap of a kernel, in rows, what it sees of x at every output position."""
    strides = options.strideH, options.strideW
    dilations = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    lacks, taps = [], []
    for length, count, stride, dilation in zip(x.shape[1:3], size, strides, dilations, strict=True):
        reach = (count - 1) * dilation + 1
        last = (length - 1 if options.padding == Padding.SAME else length - reach) // stride * stride
        lacks.append(max(last + reach - length, 0))
        taps.append([slice(start, start + last + 1, stride) for start in range(0, reach, dilation)])
    if any(lacks):
        x = np.pad(x, [(0, 0), *((lack // 2, lack - lack // 2) for lack in lacks), (0, 0)], constant_values=fill)
    return [x[:, rows, columns] for rows in taps[0] for columns in taps[1]]


class Kernel:
    """One operator of a model. Each kind is the method of that name, which gives the result before its clamp."""

    def __init__(self, operator, tensors, rule, table):
        self.operator = operator
        self.options = operator.options
        self.inputs = [tensors[index] for index in operator.inputs]
        self.output = tensors[operator.output]
        self.rule = rule
        self.table = table

    def __call__(self, *arrays):
        return np.asarray(np.clip(self.unclamped(*arrays), *self.bounds())).astype(self.output.dtype)

    def unclamped(self, *arrays):
        result = getattr(self, self.operator.kind.lower())(*(array.astype(np.int64) for array in arrays))
        return np.reshape(result, self.output.shape)

    def bounds(self):
        lowest, highest = RANGES[self.output.dtype]
        low, high = ACTIVATION_BOUNDS[activation_of(self.options)]
        if low is not None:
            lowest = max(lowest, self.stored(low))
        if high is not None:
            highest = min(highest, self.stored(high))
        return lowest, highest

    def stored(self, real):
        return self.output.zero + int(whole(np.float32(real) / np.float32(self.output.scale), "away"))

    def conv_2d(self, x, weights, bias=0):
        patches = np.concatenate(self.taps(x, weights, np.float64), axis=-1)
        rows = self.centred_weights(weights.reshape(len(weights), -1).T)
        return self.finish(self.dot(patches.reshape(-1, len(rows)), rows), bias)

    def depthwise_conv_2d(self, x, weights, bias=0):
        channels = weights.shape[-1]
        taps = self.taps(np.repeat(x, channels // x.shape[-1], axis=-1), weights, np.int32)
        rows = self.centred_weights(weights.reshape(-1, channels)).astype(np.int32)
        sums = np.zeros(taps[0].shape, np.int64)
        for tap, row in zip(taps, rows, strict=True):
            sums += tap * row
        return self.finish(sums, bias)

    def fully_connected(self, x, weights, bias=0):
        rows = self.centred_weights(weights.T)
        return self.finish(self.dot(x.reshape(-1, len(rows)) - self.inputs[0].zero, rows), bias)

    def taps(self, x, weights, dtype):
        return windows((x - self.inputs[0].zero).astype(dtype), weights.shape[1:3], self.options, self.padding())

    def padding(self):
        """What a layer sees past the edge, less the zero point."""
        return 0

    def centred_weights(self, rows):
        return rows - self.inputs[1].zeros

    def dot(self, patches, rows):
        """Doubles hold these sums exactly, since they stay far below 2^53."""
        return (np.asarray(patches, np.float64) @ rows.astype(np.float64)).astype(np.int64)

    def finish(self, sums, bias):
        real = self.product_ratio()
        if self.rule.bias_after:
            return self.rescale(narrow(sums, self.rule), real) + scale(np.atleast_1d(bias), real, self.rule)
        return self.rescale(narrow(sums + bias, self.rule), real)

    def product_ratio(self):
        return ratio(self.rule, self.inputs[0].scale, self.inputs[1].scales, self.output.scale)

    def rescale(self, values, real):
        return scale(values, real, self.rule, self.output.zero)

    def centred(self, *arrays):
        return [np.atleast_1d(array) - tensor.zero for array, tensor in zip(arrays, self.inputs, strict=False)]

    def mul(self, a, b):
        a, b = self.centred(a, b)
        return self.rescale(a * b, self.product_ratio())

    def quantize(self, x):
        return self.rescale(*self.centred(x), self.inputs[0].scale / self.output.scale)

    def add(self, a, b):
        return self.combine(*self.centred(a, b), 1)

    def sub(self, a, b):
        return self.combine(*self.centred(a, b), -1)

    def combine(self, a, b, sign):
        rule = self.rule
        scales = np.array([tensor.scale for tensor in self.inputs])
        larger = scales.max()
        if rule.add == "fraction":
            unit = 1 << rule.add_size
            first, second = weight(scales / self.output.scale * unit, rule.add_cut)
            return round_once(first * a + sign * second * b, unit, rule, self.output.zero)
        if rule.add == "parts":
            first, second = weight(scales / larger * rule.add_size, rule.add_cut)
            return self.rescale(first * a + sign * second * b, larger / (rule.add_size * self.output.scale))
        a = scale(a << rule.add_size, scales[0] / (2 * larger), rule)
        b = scale(b << rule.add_size, scales[1] / (2 * larger), rule)
        return self.rescale(a + sign * b, 2 * larger / (2**rule.add_size * self.output.scale))

    def average_pool_2d(self, x):
        """As in LiteRT, a pool keeps its input's scale and zero point."""
        size = self.options.filterHeight, self.options.filterWidth
        zero = self.inputs[0].zero
        # Adding the zero point first is, for a pool, never taking it off.
        offset = zero if self.rule.zero_point == "after" else 0
        sums = sum(windows(x - offset, size, self.options))
        counts = np.broadcast_to(self.cells(x, size), sums.shape)
        for count in np.unique(counts).tolist():
            sums[counts == count] = self.average(sums[counts == count], count, Fraction(1), offset)
        return sums

    def cells(self, x, size):
        return sum(windows(np.ones_like(x[:1, :, :, :1]), size, self.options))

    def mean(self, x, axes):
        sums = (x - self.inputs[0].zero).sum(tuple({axis % x.ndim for axis in axes.ravel().tolist()})).reshape(-1)
        gain = Fraction(self.inputs[0].scale) / Fraction(self.output.scale)
        if self.rule.average == "scale_then_divide":
            sums, gain = scale(sums, float(gain), self.rule), Fraction(1)
        return self.average(sums, x.size // sums.size, gain, self.output.zero)

    def average(self, sums, count, gain, zero):
        """sums·gain/count + zero."""
        rule = self.rule
        factor = gain / count
        if rule.average == "mantissa":
            reciprocal = replace(rule, multiplier="fixed", bits=rule.average_bits, cut=rule.average_cut)
            return scale(sums, float(factor), reciprocal, zero)
        if rule.average == "fraction":
            unit = 1 << rule.average_bits
            return round_once(
                sums.astype(object) * int(weight(float(factor * unit), rule.average_cut)), unit, rule, zero
            )
        if rule.average == "folded":
            mantissa, shift = split(np.array([float(gain)]), rule)
            extra = count.bit_length() - 1
            return multiply(sums, (mantissa << extra) // count, shift + extra, rule, zero)
        return round_once(sums.astype(object) * factor.numerator, factor.denominator, rule, zero)

    def logistic(self, x):
        return self.squash(mock_functions.logistic, x)

    def tanh(self, x):
        return self.squash(mock_functions.tanh, x)

    def squash(self, function, x):
        scales = self.inputs[0].scale, self.output.scale
        return mock_functions.squash(function, self.table, *self.centred(x), *scales) + self.output.zero

    def softmax(self, x):
        return mock_functions.softmax(x, self.options.beta * self.inputs[0].scale) + RANGES[self.output.dtype][0]

    def reshape(self, x, shape=None):
        return x

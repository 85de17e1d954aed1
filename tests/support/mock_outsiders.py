"""Kernels that no rule describes, each one step away from a kernel that a rule does describe."""

from dataclasses import replace

import numpy as np
from mock_kernels import Kernel
from mock_numbers import narrow, scale, whole

LANES = 16


class TiesToOdd(Kernel):
    def rescale(self, values, real):
        return scale(values, real, replace(self.rule, rounding="odd"), self.output.zero)


class SixBitMantissa(Kernel):
    def rescale(self, values, real):
        return scale(values, real, replace(self.rule, bits=6), self.output.zero)


class Dithered(Kernel):
    """The threshold moves by up to 1/16, with the element's position."""

    def rescale(self, values, real):
        dither = (np.arange(values.size).reshape(values.shape) * 5 % 9 - 4) / 64
        return whole(values * real + dither, self.rule.rounding) + self.output.zero


class SaturatesEachTap(Kernel):
    def dot(self, patches, rows):
        sums = 0
        for column, row in zip(patches.astype(np.int64).T, rows, strict=True):
            sums = narrow(sums + np.outer(column, row), self.rule)
        return sums


class RoundsPartialSums(Kernel):
    """Each run of 16 products is scaled alone. The bias goes with the first."""

    def dot(self, patches, rows):
        runs = [slice(start, start + LANES) for start in range(0, len(rows), LANES)]
        return [Kernel.dot(self, patches[:, run], rows[run]) for run in runs]

    def finish(self, sums, bias):
        first, *others = sums
        return super().finish(first, bias) + sum(scale(part, self.product_ratio(), self.rule) for part in others)


class WeightsLoseLastBit(Kernel):
    def centred_weights(self, rows):
        return super().centred_weights(rows & ~1)


class LastLaneFloors(Kernel):
    def rescale(self, values, real):
        floored = scale(values, real, replace(self.rule, rounding="floor"), self.output.zero)
        return np.where(np.arange(values.shape[-1]) % LANES == LANES - 1, floored, super().rescale(values, real))


class WideKernelsRoundTwice(Kernel):
    def rescale(self, values, real):
        is_pointwise = self.inputs[1].shape[1:3] == (1, 1)
        rule = self.rule if is_pointwise else replace(self.rule, first_rounding="up")
        return scale(values, real, rule, self.output.zero)


class PadsWithStoredZero(Kernel):
    def padding(self):
        return -self.inputs[0].zero


class RoundsEachOperand(Kernel):
    def combine(self, a, b, sign):
        first, second = (tensor.scale / self.output.scale for tensor in self.inputs)
        return self.rescale(a, first) + sign * scale(b, second, self.rule)


class CountsPadding(Kernel):
    def cells(self, x, size):
        return size[0] * size[1]


class ProductLosesLowBits(Kernel):
    def rescale(self, values, real):
        return super().rescale(values & ~3, real)

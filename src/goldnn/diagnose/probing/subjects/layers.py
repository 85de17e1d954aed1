"""Probing the operators that sum products: their rescaling, their accumulator and their bias."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Rule
from goldnn.arithmetic.families import FAMILIES
from goldnn.arithmetic.roundings import TWO_STEP_UP
from goldnn.diagnose.probing.questions import Question, holding_steps, middle, quantized
from goldnn.diagnose.probing.subjects.rescaling import COLUMNS, Design, Rescaling, as_image
from goldnn.diagnose.probing.subjects.subject import LONGEST_TAIL, Stage, Subject
from goldnn.diagnose.rules import npu_kernels, variants
from goldnn.graph import Quantization, Tensor
from goldnn.graph.element import INT4
from goldnn.ops import channel_axis
from goldnn.ops.values import NO_CLAMP, RELU6, Clamp, centered

_OPERATORS = {"depthwise": "depthwise_conv"}
_WEIGHT_LIMIT = 127
_PRODUCT_BITS = 15
_BIAS_BITS = 32
_LARGEST_BIAS = 2**31 - 2**17
_DEEPEST = 2048
_LARGEST_WINDOW = 7
_WIDE_COLUMNS = 8
_LONG_BIAS_SHIFT = 20
"""A bias of some 64 steps then has 27 bits."""
_LONG_BIAS_SWEEP = np.arange(-24, 24)
_PIXEL_QUESTIONS = 3
_PIXEL_DEPTH = 4
"""A driver may take a layer with one weight a channel for some other operator."""
_PIXEL_EXPONENT = -14
"""Under such a multiplier, sums lie closer together than its 16th bit moves them."""
_GROUPS = 3
"""It divides `LONGEST_TAIL`."""
_TIED_SPREAD = 60
"""Of the sums in a layer that is made for ties."""


class WeightedOperator(Subject):
    """Makes layers of the subject's family, with one scale for the weights or one for each channel."""

    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        super().__init__(key, seed, as_groups)
        self.op = _OPERATORS.get(self.family, self.family)
        self.is_per_channel = key.endswith(".per-channel")
        self.has_narrow_weights = key.endswith(".weights4")
        self.has_bias = self.family != "matmul"
        # Any zero point but the middle makes a matrix product's key `matmul.int8`, and -1 leaves room for every tap.
        self.weights_zero_point = -1 if key == "matmul.int8" else middle(self.dtype)
        self._has_asked_of_groups = False

    def layer(
        self, x: Tensor, taps: Array, scales: Array, bias: Array | None, out: Tensor, **attributes: Any
    ) -> Question:
        """`taps` are the weights less their zero point, with the output channels first."""
        channels = len(taps)
        axis = {"depthwise": 3, "matmul": 1}.get(self.family, 0)
        if self.family == "depthwise":
            taps = np.moveaxis(taps, 0, -1).reshape(1, *taps.shape[1:3], channels)
        elif self.family == "matmul":
            taps = taps.T
        zero_point = attributes.pop("weights_zero_point", self.weights_zero_point)
        quantization = Quantization(scales, zero_point, axis if scales.size > 1 else None)
        weights = Tensor.constant((taps + zero_point).astype(self.dtype), quantization)
        if self.has_narrow_weights:
            weights.element = INT4
        if not self.has_bias:
            return Question.of(self.op, [x, weights], out)
        units = Quantization(x.scale * weights.channel_scales.astype(np.float64), 0, 0)
        offsets = np.zeros(channels, np.int32) if bias is None else bias.astype(np.int32)
        return Question.of(self.op, [x, weights, Tensor.constant(offsets, units)], out, **attributes)

    def plain(self) -> Question:
        return self._random(8, 8, 1, NO_CLAMP)

    def typical(self) -> Question:
        inputs = self.pick(self.between(1, 12), self.between(8, 70), 8 * self.between(1, 20))
        outputs = self.channels(least=2)
        return self._random(inputs, outputs, self.pick(1, 3, 3, 5), self.activation())

    def with_ties(self, question: Question) -> Question:
        """Ties are common only among small sums, which a large multiplier brings to the size of a result."""
        x, weights, *_ = question.node.operands
        axis = channel_axis(question.node)
        taps = np.sign(centered(weights))
        depth = taps.size // taps.shape[axis]
        reach = _TIED_SPREAD / math.sqrt(depth)
        small = quantized(self.dtype, 2.0**-3, self.between(-100, 100))
        x = holding_steps(small, np.rint(self.rng.uniform(-1, 1, x.shape) * 1.5 * reach))
        assert weights.quantization is not None
        fractions = self.rng.choice([2, 3, 4, 4], weights.quantization.scales.shape) / 16
        weights = replace(weights, quantization=weights.quantization.with_scales(fractions / 8))
        operands = [x, weights.holding((weights.data - centered(weights) + taps).astype(self.dtype))]
        if self.has_bias:
            units = Quantization(x.scale * weights.channel_scales.astype(np.float64), 0, 0)
            offsets = self.rng.integers(-_TIED_SPREAD, _TIED_SPREAD, taps.shape[axis], np.int32)
            operands.append(Tensor.constant(offsets, units))
        out = quantized(self.dtype, 2.0**-6, self.between(-40, 40))
        return Question.of(self.op, operands, out, **question.node.attributes)

    def known_rules(self, peers: Iterable[Rule]) -> Iterator[Rule]:
        delegate = PROFILES["xnnpack"].rule("conv.int8")
        kernels = [each for rule in variants.of_cpu_kernels() for each in self._with_either_groups(rule)]
        for rule in dict.fromkeys([*super().known_rules(peers), *kernels]):
            yield from self._with_either_groups(rule)
            # Runtimes of ONNX take no input of 4 bits, which a question on what a delegate declines would have.
            can_feed_weights = not (self.as_groups and self.has_narrow_weights)
            if self.has_bias and can_feed_weights and replace(rule, accumulator=delegate.accumulator) == delegate:
                yield from (replace(rule, fallback=kernel) for kernel in kernels)

    def _with_either_groups(self, rule: Rule) -> list[Rule]:
        is_ruy = self.family == "conv" and rule.method == TWO_STEP_UP
        return [rule, replace(rule, reference_groups=True)] if is_ruy else [rule]

    def telling(self, candidates: Sequence[Rule]) -> Question:
        """Many devices refuse groups, or weights that arrive at run time.

        So only one that rounds like a CPU runtime is asked about those, and about groups just once.
        """
        for_declined = {None if rule.only else rule.fallback for rule in candidates}
        is_delegate = any(for_declined)
        if not self._has_asked_of_groups and any((rule.fallback or rule).reference_groups for rule in candidates):
            self._has_asked_of_groups = True
            tied = self._tied_tail()
            x, *constants = tied.node.operands
            x = x.holding(np.concatenate([x.data] * _GROUPS, axis=-1))
            return Question.of(self.op, [x, *constants], tied.out, 1 + is_delegate, **tied.node.attributes)
        if len(for_declined) > 1:
            return Question(self._tied_tail().node, fed=2)
        return super().telling(candidates)

    def _tied_tail(self) -> Question:
        return self.with_ties(self._random(8, LONGEST_TAIL, 1, NO_CLAMP))

    def with_relu6(self, out: Tensor) -> Question:
        return self._random(8, 8, 1, RELU6, out)

    def _random(self, inputs: int, outputs: int, side: int, clamp: Clamp, out: Tensor | None = None) -> Question:
        attributes: dict[str, Any] = {"clamp": clamp} if self.has_bias else {}
        if self.family in ("dense", "matmul"):
            x = self.random((self.pick(1, self.between(2, 24)), inputs * side))
            shape: tuple[int, ...] = (outputs, inputs * side)
        else:
            side = max(side, 3) if self.family == "depthwise" else side
            is_depthwise = self.family == "depthwise"
            x = self.random(
                (1, side + self.between(0, 4), side + self.between(0, 4), outputs if is_depthwise else inputs)
            )
            shape = (outputs, side, side, 1 if is_depthwise else inputs)
            attributes |= {"padding": self.pick("same", "valid"), "stride": self.pick(1, 1, min(side, 2))}

        limit = INT4.limits[1] if self.has_narrow_weights else _WEIGHT_LIMIT
        taps = self.rng.integers(-limit, limit, shape, endpoint=True)
        if self.dtype == np.uint8:
            shift = self.between(-20, 20)
            attributes["weights_zero_point"] = middle(self.dtype) + shift
            taps -= shift
        has_several = self.is_per_channel or (self.has_narrow_weights and self.rng.random() < 0.5)
        scales = np.array([self.scale(0.004, 0.012) for _ in range(outputs if has_several else 1)])
        # Inputs of about 100 steps from their zero point meet weights of about half their limit.
        spread = 100 * limit / 2 * math.sqrt(math.prod(shape[1:]))
        bias = self.rng.normal(0, spread / 2, outputs).round()
        if out is None:
            out = self.fitted(np.array(spread * x.scale * scales.mean()))
        else:
            scales *= 50 * out.scale / (spread * x.scale * scales.mean())
        return self.layer(x, taps, scales, bias, out, **attributes)


class NarrowWeights(WeightedOperator):
    """Layers with 4-bit weights cannot make every sum, so they choose among the rules that are known by then."""


class Layer(WeightedOperator, Rescaling):
    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        super().__init__(key, seed, as_groups)
        self.multiplier_count = COLUMNS if self.is_per_channel else 1
        self.deepest = _LARGEST_WINDOW**2 if self.family == "depthwise" else _DEEPEST

    def first_stages(self) -> list[Stage]:
        exact = self.exact_questions()
        if not self.has_bias:
            return [Stage(exact, lambda rule: [rule]), self._width_stage()]
        return [Stage(exact, variants.with_either_bias), self._width_stage()]

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        stages = super().second_stages(candidates)
        if self.has_bias:
            stages.append(self.clamp_stage(self.with_relu6, self.ramp))
        if "only" in FAMILIES[self.family].options:
            pixels = [self._unsigned_pixel() for _ in range(_PIXEL_QUESTIONS)]
            vary = partial(npu_kernels.with_pixel_kernel, excess=self.excess)
            stages.append(Stage(pixels, vary, is_optional=True, is_conclusive=True))
        return stages

    def _unsigned_pixel(self) -> Question:
        """Each channel's sum is beside a tie."""
        scales = np.ldexp(self.rng.uniform(0.5, 1, self.multiplier_count), _PIXEL_EXPONENT).astype(np.float32)
        ties = self.rng.integers(30, 80, COLUMNS) * self.rng.choice([-1, 1], COLUMNS) + 0.5
        bias = np.rint(ties / scales) + self.rng.integers(-3, 1, COLUMNS, endpoint=True)
        x = quantized(self.dtype, 2.0**-5, -128)
        out = quantized(self.dtype, 2.0**-5, self.between(-40, 40))
        row = np.eye(1, _PIXEL_DEPTH, dtype=int)
        return self._matrix_product(x, row, row.repeat(COLUMNS, axis=0), scales, bias, out)

    def realized(self, design: Design) -> Question:
        """A sum is 127 * w0 + w1, to which a third weight of 1 adds the sweep."""
        coarse = np.rint(design.sums / _WEIGHT_LIMIT).astype(np.int64)
        taps = np.stack([coarse, design.sums - _WEIGHT_LIMIT * coarse, np.ones_like(coarse)], axis=1)
        rows = np.stack(np.broadcast_arrays(_WEIGHT_LIMIT, 1, design.sweep), axis=1)
        x = quantized(self.dtype, design.input_scale)
        out = quantized(self.dtype, design.output_scale, design.zero_point)
        return self._matrix_product(x, rows, taps, design.weight_scales, design.bias, out)

    def _matrix_product(
        self, x: Tensor, rows: Array, taps: Array, scales: Array, bias: Array | None, out: Tensor
    ) -> Question:
        """A layer whose sums include rows @ taps.T."""
        if self.family in ("dense", "matmul"):
            return self.layer(holding_steps(x, rows), taps, scales, bias, out)
        if self.family != "depthwise":
            return self.layer(holding_steps(x, as_image(rows)), taps[:, None, None, :], scales, bias, out)
        # Each row becomes a square patch, the same in every channel, and the patches are stacked.
        side = next(side for side in range(3, _LARGEST_WINDOW + 1, 2) if side * side >= taps.shape[1])
        rows, taps = (np.pad(each, [(0, 0), (0, side * side - each.shape[1])]) for each in (rows, taps))
        image = rows.reshape(1, -1, side, 1).repeat(len(taps), axis=3)
        return self.layer(holding_steps(x, image), taps.reshape(-1, side, side, 1), scales, bias, out)

    def _width_stage(self) -> Stage:
        """Sums of every size, by many products and by a bias. The multipliers are exact."""
        by_products = range(_PRODUCT_BITS + 1, _PRODUCT_BITS + self.deepest.bit_length() + 1)
        questions = [self._large_sums(bits, by_bias=False) for bits in by_products]
        widest = by_products[-1]
        if self.has_bias:
            questions += [self._large_sums(bits, by_bias=True) for bits in range(_PRODUCT_BITS + 2, _BIAS_BITS, 2)]
            questions += [self._past_32_bits(), self._long_bias()]
            widest = _BIAS_BITS
        vary = partial(variants.with_accumulators, widest=widest)
        return Stage(questions[::-1], vary, is_optional=True, is_conclusive=True)

    def _large_sums(self, bits: int, by_bias: bool) -> Question:
        depth = 2 if by_bias else min(2 ** (bits - _PRODUCT_BITS), self.deepest)
        # Each channel's weights change sign at some point. A device that saturates on the way shows up there.
        turns = np.r_[0, depth, self.rng.integers(0, depth, _WIDE_COLUMNS - 2, endpoint=True)]
        taps = np.where(np.arange(depth) < turns[:, None], _WEIGHT_LIMIT, -_WEIGHT_LIMIT)
        if by_bias:
            sizes = np.minimum(np.exp2(bits - self.rng.uniform(0, 2, _WIDE_COLUMNS)), _LARGEST_BIAS)
            bias = sizes * np.resize([-1, 1], _WIDE_COLUMNS)
        else:
            bias = self.rng.uniform(-1, 1, _WIDE_COLUMNS) * 2.0 ** (_PRODUCT_BITS - 1)
        return self._at_size(bits, taps, bias)

    def _past_32_bits(self) -> Question:
        signs = np.resize([-1, 1], _WIDE_COLUMNS)
        taps = np.full(min(self.deepest, 256), _WEIGHT_LIMIT) * signs[:, None]
        return self._at_size(_BIAS_BITS - 1, taps, _LARGEST_BIAS * signs)

    def _long_bias(self) -> Question:
        """Each is a little beside a tie, and in float32 would be on it."""
        ties = (2 * self.rng.integers(64, 85, COLUMNS) + 1) << (_LONG_BIAS_SHIFT - 1)
        bias = ties + self.rng.choice([-3, -2, 2, 3], COLUMNS)
        scales = np.full(self.multiplier_count, 2.0**-_LONG_BIAS_SHIFT)
        return self.realized(Design(2.0**-5, scales, 2.0**-5, self.between(-40, 0), 0 * bias, _LONG_BIAS_SWEEP, bias))

    def _at_size(self, bits: int, taps: Array, bias: Array) -> Question:
        """A sum of 2^bits becomes 96 steps."""
        rows = np.array([255, 190, self.between(20, 180)])[:, None].repeat(taps.shape[1], axis=1)
        scales = np.full(_WIDE_COLUMNS if self.is_per_channel else 1, 0.75 * 2.0**-8)
        x = quantized(self.dtype, 2.0**-8, -128)
        out = quantized(self.dtype, 2.0 ** (bits - 23), self.between(-20, 20))
        return self._matrix_product(x, rows, taps, scales, bias, out)

"""Faults that are planted inside one operator of a mock device, each with the symptom that a right report names."""

import math
import random
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ai_edge_litert.schema_py_generated import Padding
from mock_kernels import RANGES, Kernel
from mock_numbers import scale
from mock_specs import LAYERS

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
SCALING = (*LAYERS, "ADD", "MEAN")
ARITHMETIC = (*SCALING, "AVERAGE_POOL_2D")
COMPUTING = (*ARITHMETIC, "SOFTMAX")
FUSED = "CONV_2D+ADD"

ROWS, COLUMNS = 1, 2
SIGN_BIT = 7
ATTEMPTS = 60  # to draw a fault that changes a value


class Unrounded(Kernel):
    def __init__(self, layer):
        vars(self).update(vars(layer))

    def finish(self, sums, bias):
        return (sums + bias) * self.inputs[0].scale * self.inputs[1].scales / self.output.scale + self.output.zero


class Fused(Kernel):
    """A convolution, and the add and activation after it, rounded once. The inner clamp is the model's, and stays."""

    def __init__(self, layer, add):
        vars(self).update(vars(add))
        self.layer = Unrounded(layer)
        side = 1 - add.operator.inputs.index(layer.operator.output)
        self.other = add.inputs[side]
        self.operator = add.operator._replace(kind=FUSED, inputs=[add.operator.inputs[side], *layer.operator.inputs])

    def unclamped(self, other, *operands, gain=1):
        inner = np.clip(self.layer.unclamped(*operands), *self.layer.bounds())
        real = (inner - self.layer.output.zero) * self.layer.output.scale
        real = real + (other.astype(np.int64) - self.other.zero) * self.other.scale
        return scale(real, gain / self.output.scale, replace(self.rule, multiplier="double"), self.output.zero)


def fusions(graph):
    """For each add that alone reads a convolution's result, the last such convolution. Both are operators' indices."""
    pairs = {}
    for index, layer in enumerate(graph.operators):
        readers = [at for at, operator in enumerate(graph.operators) if layer.output in operator.inputs]
        is_inner = len(readers) == 1 and layer.output not in graph.outputs
        if layer.kind == "CONV_2D" and is_inner and graph.operators[readers[0]].kind == "ADD":
            pairs[readers[0]] = index
    return pairs


def kernels_of(device, graph, fuses=False):
    """By the index of the operator whose result each gives."""
    kernels = dict(enumerate(device.kernels(graph)))
    if fuses:
        for add, layer in fusions(graph).items():
            kernels[add] = Fused(kernels.pop(layer), kernels[add])
    return kernels


def evaluate(kernels, values):
    """`values`, which are tensors by index, and the results of these kernels."""
    values = dict(values)
    for kernel in kernels:
        values[kernel.operator.output] = kernel(*(values[index] for index in kernel.operator.inputs))
    return values


def signed(draws, amount):
    return draws.choice((-1, 1)) * amount


def small_offset(draws):
    return signed(draws, draws.choice((1, draws.randint(2, 20))))


def is_image(kernel, side=2):
    return len(kernel.output.shape) == 4 and min(kernel.output.shape[ROWS : COLUMNS + 1]) >= side


def has_window(kernel):
    return math.prod(kernel.inputs[1].shape[ROWS : COLUMNS + 1]) > 1


def noise(seed, like):
    return np.random.default_rng(seed).integers(0, 256, like.shape, np.uint8).view(like.dtype)


class Fault(Kernel):
    """A sound kernel, but for one step. The parameters that `draw` gives become its attributes."""

    symptom = None
    operators = LAYERS

    def __init__(self, sound, **parameters):
        vars(self).update(vars(sound), **parameters)
        self.sound = sound
        self.parameters = parameters

    def __repr__(self):
        shown = [f"{name}={value}" for name, value in self.parameters.items() if not isinstance(value, np.ndarray)]
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def applies(cls, kernel):
        return kernel.operator.kind in cls.operators and cls.suits(kernel)

    @staticmethod
    def suits(kernel):
        return True

    @staticmethod
    def draw(draws, kernel, earlier):
        """`earlier` holds the results of the operators before this one, by tensor index. None means draw again."""
        return {}

    def bounds(self):
        return self.sound.bounds()


class Offset(Fault):
    """Some results are off by `offset`, before the clamp or after it."""

    operators = ARITHMETIC
    after_clamp = False

    def place(self):
        return ...

    def unclamped(self, *arrays):
        result = self.sound(*arrays).astype(np.int64) if self.after_clamp else self.sound.unclamped(*arrays)
        result[self.place()] += self.offset
        return result

    def bounds(self):
        return RANGES[self.output.dtype] if self.after_clamp else super().bounds()


class OutputZeroPoint(Offset):
    symptom = "zero point"
    operators = COMPUTING

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"offset": signed(draws, draws.randint(2, 20)), "after_clamp": draws.random() < 0.5}


class OutputZeroPointBy1(OutputZeroPoint):
    @staticmethod
    def draw(draws, kernel, earlier):
        return {"offset": signed(draws, 1), "after_clamp": draws.random() < 0.5}


class InputZeroPoint(Fault):
    symptom = "zero point"
    operators = SCALING
    operand = 0

    def __init__(self, sound, **parameters):
        super().__init__(sound, **parameters)
        tensor = sound.inputs[self.operand]
        self.inputs = list(sound.inputs)
        self.inputs[self.operand] = tensor._replace(zeros=tensor.zeros + self.offset)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"offset": small_offset(draws)}


class WeightZeroPoint(InputZeroPoint):
    operators = LAYERS
    operand = 1


class ChannelBy1(Offset):
    symptom = "channel"

    @staticmethod
    def draw(draws, kernel, earlier):
        channel = draws.randrange(kernel.output.shape[-1])
        return {"channel": channel, "offset": signed(draws, 1), "after_clamp": draws.random() < 0.5}

    def place(self):
        return np.s_[..., self.channel]


class RowBy1(Offset):
    symptom = "row"
    suits = staticmethod(is_image)

    @staticmethod
    def draw(draws, kernel, earlier):
        row = draws.randrange(kernel.output.shape[ROWS])
        return {"row": row, "offset": signed(draws, 1), "after_clamp": draws.random() < 0.5}

    def place(self):
        return np.s_[:, self.row]


class AccumulatorWraps(Fault):
    symptom = "accumulator"
    wraps = True

    def __init__(self, sound, **parameters):
        super().__init__(sound, **parameters)
        self.rule = replace(sound.rule, accumulator=self.width, wraps=self.wraps)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"width": draws.choice((16, draws.randint(12, 24)))}


class AccumulatorSaturates(AccumulatorWraps):
    wraps = False


class PaddingFault(Fault):
    symptom = "padding"
    operators = CONVOLUTIONS

    @staticmethod
    def suits(kernel):
        return kernel.options.padding == Padding.SAME and has_window(kernel)


class PaddingSide(PaddingFault):
    """Where the padding is odd, the greater part comes first, as it does in a mirror."""

    def taps(self, x, weights, dtype):
        mirrored = super().taps(np.flip(x, (ROWS, COLUMNS)), weights, dtype)
        return [np.flip(tap, (ROWS, COLUMNS)) for tap in reversed(mirrored)]


class PaddingValue(PaddingFault):
    @staticmethod
    def draw(draws, kernel, earlier):
        return {"fill": draws.choice((0, 0, draws.randint(*RANGES[kernel.inputs[0].dtype])))}

    def padding(self):
        return self.fill - self.inputs[0].zero


class FlippedKernel(Fault):
    symptom = "flipped kernel"
    operators = CONVOLUTIONS
    suits = staticmethod(has_window)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"axes": draws.choices(((ROWS, COLUMNS), (ROWS,), (COLUMNS,)), (4, 1, 1))[0]}

    def unclamped(self, x, weights, *bias):
        return super().unclamped(x, np.flip(weights, self.axes), *bias)


class OtherMultiplier(Fault):
    """Each channel has the multiplier of the first, or that of a neighbour."""

    symptom = "multiplier"

    @staticmethod
    def suits(kernel):
        return kernel.inputs[1].scales.size > 1

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"source": draws.choice(("first", "previous", "next"))}

    def product_ratio(self):
        real = super().product_ratio()
        if self.source == "first":
            return np.full_like(real, real[0])
        return np.roll(real, 1 if self.source == "previous" else -1)


class WrongScale(Fault):
    symptom = "scale"
    operators = SCALING

    def __init__(self, sound, **parameters):
        super().__init__(sound, **parameters)
        self.output = sound.output._replace(scales=sound.output.scales / self.gain)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"gain": round(1 + signed(draws, draws.uniform(0.01, 0.1)), 4)}


class DroppedBias(Fault):
    symptom = "bias"

    def finish(self, sums, bias):
        return super().finish(sums, np.zeros_like(bias))


class MissingClamp(Fault):
    """The activation is left out. If the result also `wraps`, so is the clamp to its type."""

    symptom = "clamp"
    operators = (*LAYERS, "ADD")

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"wraps": draws.random() < 0.5}

    def bounds(self):
        widest = np.iinfo(np.int64)
        return (widest.min, widest.max) if self.wraps else RANGES[self.output.dtype]


class Corruption(Fault):
    """The result is right, and is spoilt on its way to memory."""

    operators = COMPUTING

    def __call__(self, *arrays):
        return np.ascontiguousarray(self.spoil(self.sound(*arrays))).reshape(self.output.shape)


class StuckBit(Corruption):
    symptom = "bit"

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"bit": draws.choice((0, draws.randint(1, SIGN_BIT))), "level": draws.randint(0, 1)}

    def spoil(self, result):
        mask = np.uint8(1 << self.bit)
        stored = result.view(np.uint8)
        return (stored | mask if self.level else stored & ~mask).view(result.dtype)


class InvertedBit(Corruption):
    symptom = "bit"

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"bit": draws.choice((0, draws.randrange(1, SIGN_BIT)))}

    def spoil(self, result):
        return (result.view(np.uint8) ^ np.uint8(1 << self.bit)).view(result.dtype)


class OtherSign(InvertedBit):
    symptom = "128 off"

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"bit": SIGN_BIT}


class BadRegion(Corruption):
    """Part of the result is all `fill`, or else noise."""

    operators = ARITHMETIC

    @classmethod
    def draw(cls, draws, kernel, earlier):
        content = draws.choice(({"fill": 0}, {"fill": kernel.output.zero}, {"fill": None, "seed": draws.randrange(99)}))
        return cls.draw_region(draws, kernel.output.shape) | content

    def spoil(self, result):
        region = result[self.place()]
        region[...] = noise(self.seed, region) if self.fill is None else self.fill
        return result


class WrongChannel(BadRegion):
    symptom = "channel"

    @staticmethod
    def draw_region(draws, shape):
        return {"channel": draws.randrange(shape[-1])}

    def place(self):
        return np.s_[..., self.channel]


class LastChannels(BadRegion):
    symptom = "channel"

    @staticmethod
    def suits(kernel):
        return kernel.output.shape[-1] >= 8

    @staticmethod
    def draw_region(draws, shape):
        return {"count": draws.randint(2, min(7, shape[-1] // 2))}

    def place(self):
        return np.s_[..., -self.count :]


class BadTile(BadRegion):
    symptom = "tile"

    @staticmethod
    def suits(kernel):
        return is_image(kernel, side=4)

    @staticmethod
    def draw_region(draws, shape):
        height, width = shape[ROWS], shape[COLUMNS]
        side = draws.choice([side for side in (2, 4, 8, 16) if 2 * side <= min(height, width)])
        top, left = (side * draws.randrange(length // side) for length in (height, width))
        return {"top": top, "left": left, "side": side}

    def place(self):
        return np.s_[:, self.top : self.top + self.side, self.left : self.left + self.side]


class ShiftedOutput(Corruption):
    """By a row or a column. What leaves one edge enters at the other if it `wraps`, or else the zero point does."""

    symptom = "shift"

    @staticmethod
    def suits(kernel):
        return is_image(kernel, side=3)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"axis": draws.choice((ROWS, COLUMNS)), "by": signed(draws, 1), "wraps": draws.random() < 0.5}

    def spoil(self, result):
        result = np.roll(result, self.by, self.axis)
        if not self.wraps:
            np.moveaxis(result, self.axis, 0)[0 if self.by > 0 else -1] = self.output.zero
        return result


class AxisOrder(Corruption):
    symptom = "layout"
    suits = staticmethod(is_image)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"axes": draws.choice(((0, 3, 1, 2), (0, 2, 1, 3)))}

    def spoil(self, result):
        return result.transpose(self.axes)


class ChannelOrder(Corruption):
    """The channels of each `group` are reversed, as the bytes of a word of the other endianness are."""

    symptom = "layout"

    @staticmethod
    def draw(draws, kernel, earlier):
        channels = kernel.output.shape[-1]
        return {"group": draws.choice([group for group in (2, 4, channels) if channels % group == 0])}

    def spoil(self, result):
        return result.reshape(-1, self.group)[:, ::-1]


class ConstantResult(Corruption):
    symptom = "constant"

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"fill": draws.choice((0, kernel.output.zero, draws.randint(*RANGES[kernel.output.dtype])))}

    def spoil(self, result):
        return np.full_like(result, self.fill)


class NeverRan(Fault):
    """The operator works in place, so its first operand is left."""

    symptom = "other tensor"
    operators = COMPUTING

    @staticmethod
    def suits(kernel):
        return kernel.inputs[0].shape == kernel.output.shape

    def __call__(self, x, *others):
        return x.view(self.output.dtype)


class StaleBuffer(Corruption):
    symptom = "other tensor"

    @staticmethod
    def draw(draws, kernel, earlier):
        size = math.prod(kernel.output.shape)
        fitting = [index for index, value in earlier.items() if value.size == size]
        if not fitting:
            return None
        tensor = draws.choice(fitting)
        return {"tensor": tensor, "content": earlier[tensor]}

    def spoil(self, result):
        return self.content.view(result.dtype)


class FusedSteps(Offset):
    symptom = "zero point"
    operators = (FUSED,)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"offset": signed(draws, 3)}


class FusedScale(Fault):
    symptom = "scale"
    operators = (FUSED,)

    @staticmethod
    def draw(draws, kernel, earlier):
        return {"gain": 1 + signed(draws, 0.05)}

    def unclamped(self, *arrays):
        return self.sound.unclamped(*arrays, gain=self.gain)


FAULTS = {
    "output-zero-point": OutputZeroPoint,
    "output-zero-point-by-1": OutputZeroPointBy1,
    "input-zero-point": InputZeroPoint,
    "weight-zero-point": WeightZeroPoint,
    "stuck-bit": StuckBit,
    "inverted-bit": InvertedBit,
    "channel-by-1": ChannelBy1,
    "wrong-channel": WrongChannel,
    "last-channels": LastChannels,
    "row-by-1": RowBy1,
    "accumulator-wraps": AccumulatorWraps,
    "accumulator-saturates": AccumulatorSaturates,
    "padding-side": PaddingSide,
    "padding-value": PaddingValue,
    "flipped-kernel": FlippedKernel,
    "shifted-output": ShiftedOutput,
    "other-multiplier": OtherMultiplier,
    "bad-tile": BadTile,
    "wrong-scale": WrongScale,
    "dropped-bias": DroppedBias,
    "missing-clamp": MissingClamp,
    "other-sign": OtherSign,
    "axis-order": AxisOrder,
    "channel-order": ChannelOrder,
    "constant-result": ConstantResult,
    "never-ran": NeverRan,
    "stale-buffer": StaleBuffer,
    "fused-3-steps": FusedSteps,
    "fused-scale": FusedScale,
}


class Planted(NamedTuple):
    operator: int
    fault: Fault
    changed: int  # how many of that operator's results
    values: dict  # every tensor of the faulty run, by index


def plant(fault_class, kernels, values, seed):
    """The sound run `values` of `kernels`, with a seeded fault in one of them. None if no draw changes a value."""
    draws = random.Random(seed)
    places = [index for index, kernel in kernels.items() if fault_class.applies(kernel)]
    for _ in range(ATTEMPTS if places else 0):
        index = draws.choice(places)
        sound = kernels[index]
        earlier = {k.operator.output: values[k.operator.output] for at, k in kernels.items() if at < index}
        parameters = fault_class.draw(draws, sound, earlier)
        if parameters is None:
            continue
        fault = fault_class(sound, **parameters)
        faulty = evaluate([fault], values)
        if changed := np.count_nonzero(faulty[sound.operator.output] != values[sound.operator.output]):
            later = [kernel for at, kernel in kernels.items() if at > index]
            return Planted(index, fault, changed, evaluate(later, faulty))
    return None

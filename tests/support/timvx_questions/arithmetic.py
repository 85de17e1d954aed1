"""Small operators that show each finding about the chips' arithmetic. A question has several, side by side."""

import numpy as np
from timvx_answers import Question

from goldnn.graph import Builder, Quantization, Tensor
from goldnn.graph.tensor import int32
from goldnn.ops.values import RELU1, RELU6

CHIPS = ("C5", "9F", "B9", "88")
BYTES = (np.int8, np.uint8)


def middle(dtype):
    return 128 if dtype == np.uint8 else 0


def typed(dtype, scale, zero_point):
    """The zero point counts from the middle of the type."""
    return Tensor(dtype, None, Quantization(scale, zero_point + middle(dtype)))


class Sheet:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.builder = Builder()
        self.inputs = {}
        self.outputs = []

    def fed(self, like, values):
        """`values` count from the middle of the type."""
        port = like.shaped(values.shape)
        self.inputs[port] = (values + middle(like.dtype)).astype(like.dtype)
        return port

    def random(self, like, shape):
        return self.fed(like, self.rng.integers(-128, 128, shape))

    def ask(self, op, *operands, out, **attributes):
        self.outputs.append(self.builder.apply(op, *operands, out=out, **attributes))

    def question(self, name, chips=CHIPS):
        model = self.builder.graph([*self.inputs], self.outputs)
        return Question.of_model(name, model, [*self.inputs.values()], chips)

    def layer(self, op, x, out, scales, bias, *shape, side=1, **attributes):
        """Each channel's sum is its bias plus a value of `x`."""
        channels = len(bias)
        taps = np.zeros((channels, side, side, x.shape[-1]), int)
        taps[:, side // 2, side // 2, 0] = 1
        taps = {"dense": taps[:, 0, 0], "depthwise_conv": taps[..., :1].transpose(3, 1, 2, 0)}.get(op, taps)
        axis = None if scales.size == 1 else 3 * (op == "depthwise_conv")
        weights = Tensor.constant((taps + middle(x.dtype)).astype(x.dtype), Quantization(scales, middle(x.dtype), axis))
        units = Quantization(x.scale * scales.astype(np.float64), 0, None if axis is None else 0)
        self.ask(op, x, weights, Tensor.constant(bias.astype(np.int32), units), *shape, out=out, **attributes)


def layers():
    """Sums of 28 bits pass a boundary, so that a multiplier's last bit shows. Under a multiplier of 1/2, ties do."""
    sheet = Sheet()
    channels = 16
    for op in ("conv", "depthwise_conv", "dense"):
        for dtype, count in ((np.uint8, 1), (np.int8, 1), (np.int8, channels)):
            sweep = np.arange(-64, 64, 4)[:, None].repeat(channels, axis=1)
            sweep = sweep if op == "dense" else sweep.reshape(1, 8, 4, channels)
            x = sheet.fed(typed(dtype, sheet.rng.uniform(0.02, 0.09), 0), sweep)
            out = typed(dtype, sheet.rng.uniform(0.02, 0.09), 5)
            scales = (sheet.rng.uniform(0.5, 1, count) * 2.0**-21 * out.scale / x.scale).astype(np.float32)
            ties = sheet.rng.integers(64, 120, channels) * sheet.rng.choice([-1, 1], channels) + 0.5
            sheet.layer(op, x, out, scales, np.rint(ties * out.scale / x.scale / scales.astype(np.float64)))
            if op == "conv":
                halves = np.full(count, 0.5, np.float32)
                sheet.layer(op, x, typed(dtype, x.scale, 5), halves, np.arange(channels))
    return sheet.question("layers")


def _near_ties(sheet, op, x, count, exponent, *shape, excess=0.75, **attributes):
    """Each bias is near a tie: under the multiplier, or under its two neighbours of 16 bits.

    The multiplier lies `excess` last places above an even one of those.
    """
    channels = 48
    out = typed(x.dtype, x.scale, 5)
    mantissas = 2 * sheet.rng.integers(2**14, 2**15 - 1, count) + excess
    unit = 2.0 ** -(16 + exponent)
    aims = (mantissas + sheet.rng.choice([-(excess % 1), 0, -excess % 1], channels)) * unit
    ties = sheet.rng.integers(30, 120, channels) * sheet.rng.choice([-1, 1], channels) + 0.5
    bias = np.rint(ties / aims) + sheet.rng.integers(-2, 3, channels)
    sheet.layer(op, x, out, (mantissas * unit).astype(np.float32), bias, *shape, **attributes)


def single():
    """Layers and pools that give one pixel from an unsigned input, and some that just fail to."""
    sheet = Sheet()

    def faint(dtype, shape, zero_point=-128):
        return sheet.fed(typed(dtype, 2.0**-4, zero_point), np.full(shape, zero_point + 1))

    for dtype in BYTES:
        for exponent in (10, 20):
            _near_ties(sheet, "dense", faint(dtype, (1, 4)), 1, exponent)
        for op in ("conv", "depthwise_conv"):
            _near_ties(sheet, op, faint(dtype, (1, 3, 3, 48)), 1, 15, side=3)
    for excess in (0.25, 0.5, 1.5):
        _near_ties(sheet, "dense", faint(np.uint8, (1, 4)), 1, 15, excess=excess)
    _near_ties(sheet, "dense", faint(np.int8, (1, 4)), 48, 15)
    _near_ties(sheet, "dense", faint(np.uint8, (1, 4), -127), 1, 15)
    _near_ties(sheet, "dense", faint(np.uint8, (2, 4)), 1, 15)
    for batch, attributes in ((1, {}), (2, {}), (1, {"stride": 2}), (1, {"side": 3, "padding": "same"})):
        _near_ties(sheet, "conv", faint(np.uint8, (batch, 1, 1, 4)), 1, 15, **attributes)
    for dtype in BYTES:
        for window, stride in (((6, 5), 1), ((4, 5), 1), ((8, 8), 1), ((6, 5), 2)):
            x = sheet.fed(typed(dtype, 0.0458, -128), _tied_steps(sheet, window))
            sheet.ask("average_pool", x, out=x.blank(), size=window, stride=stride)
        x = sheet.builder.apply("max_pool", x, size=1, stride=1)
        sheet.ask("reduce", x, int32([1, 2]), out=x.blank(), kind="mean", keep_dims=True)
    return sheet.question("single")


def transposed():
    sheet = Sheet()
    for dtype, count in ((np.uint8, 1), (np.int8, 1), (np.int8, 48)):
        x = sheet.fed(typed(dtype, 0.05, 7), np.arange(-56, 72, 16).reshape(1, 2, 4, 1).repeat(2, axis=3))
        _near_ties(sheet, "transpose_conv", x, count, 15, int32([1, 4, 8, 48]), side=3, stride=2, padding="same")
    return sheet.question("transposed")


def sums():
    sheet = Sheet()
    image = (1, 8, 8, 8)

    def ask(op, dtype, scales, shape=image, other=None):
        a, b, out = (typed(dtype, scale, int(sheet.rng.integers(-60, 60))) for scale in scales)
        sheet.ask(op, sheet.random(a, shape), sheet.random(b, other or shape), out=out)

    for op in ("add", "sub"):
        # As layers: unequal zero points, then weights that are ties, then the edges of what is taken.
        for scales in [
            (0.211, 0.187, 0.252),
            (0.1, 0.09, 0.1),
            (0.05, 0.1, 0.2),
            (1 / 32, 20 / 32, 0.7),
            (1, 0.3, 1.2),
        ]:
            ask(op, np.int8, scales)
        # On a shader.
        for scales in [(1 / 32, 20.001 / 32, 0.7), (2.4, 4.8, 5.8), (1.01, 0.3, 1.2)]:
            ask(op, np.int8, scales)
        for scales in [(0.03, 0.07, 0.06), (0.09, 0.05, 0.1), (0.07, 0.03, 0.02)]:
            ask(op, np.uint8, scales, (1, 16, 16, 8))
            ask(op, np.int8, scales, (64, 32))
        ask(op, np.int8, (0.1, 0.13, 0.2), other=(1, 1, 1, 8))
    a = sheet.random(typed(np.int8, 0.1, 3), image)
    constant = typed(np.int8, 0.13, -5).holding(sheet.rng.integers(-128, 128, image).astype(np.int8))
    sheet.ask("add", a, constant, out=typed(np.int8, 0.2, 1))
    return sheet.question("sums")


def _tied_steps(sheet, window):
    count = window[0] * window[1]
    sums = (2 * sheet.rng.integers(-120, 120, 48) + 1) * count // 2
    return ((sums + np.arange(count)[:, None]) // count).reshape(1, *window, -1)


def pools():
    """Every window's sum is a tie, unless it has padding."""
    sheet = Sheet()

    def tied(dtype, window, repeats=1):
        steps = _tied_steps(sheet, window)
        like = typed(dtype, sheet.rng.uniform(0.01, 0.1), int(sheet.rng.integers(-100, 100)))
        return sheet.fed(like, np.tile(steps, (1, repeats, 1, 1)))

    for dtype in BYTES:
        as_layers = [((2, 2), 2, 2), ((4, 4), 2, 1), ((2, 3), 1, 1), ((2, 11), 1, 1), ((2, 12), 1, 1), ((2, 15), 1, 1)]
        on_shaders = [((2, 16), 1, 1), ((8, 8), 8, 1), ((6, 6), 6, 1), ((10, 3), 3, 1), ((10, 3), (10, 3), 2)]
        for window, stride, repeats in as_layers + on_shaders:
            x = tied(dtype, window, repeats)
            sheet.ask("average_pool", x, out=x.blank(), size=window, stride=stride)
        x = sheet.random(typed(dtype, 0.05, 7), (1, 4, 4, 16))
        sheet.ask("average_pool", x, out=x.blank(), size=(3, 3), stride=1, padding="same")
        # After a layer, as in a model, `LayoutInference` has put a mean's axes innermost.
        x = tied(dtype, (6, 6))
        sheet.layer("depthwise_conv", x, x.blank(), np.ones(1, np.float32), np.zeros(x.shape[-1]))
        x = sheet.outputs.pop()
        sheet.ask("reduce", x, int32([1, 2]), out=x.blank(), kind="mean", keep_dims=True)
    return sheet.question("pools")


def _ramp(sheet, like):
    return sheet.fed(like, np.arange(-128, 128).reshape(1, 16, 16, 1).repeat(2, axis=3))


def clamps():
    """Every value, under bounds at the type's end, just inside it and well inside it."""
    sheet = Sheet()
    cases = [(RELU6, 255.01, -128), (RELU6, 254.97, -128), (RELU6, 254.9, -128), (RELU6, 161.7, -108), (RELU1, 77.3, 3)]
    for dtype in BYTES:
        for clamp, steps, zero_point in cases:
            x = _ramp(sheet, typed(dtype, clamp[1] / steps, zero_point))
            sheet.layer("conv", x, x.blank(), np.ones(1, np.float32), np.zeros(2), clamp=clamp)
    return sheet.question("clamps")


def kept():
    """A ReLU6 that spans its type: on an input, before an output, before a transpose, and before a last max pool."""
    sheet = Sheet()

    def rectified(after_layer=True):
        x = _ramp(sheet, typed(np.uint8, 6 / 255, -128))
        if after_layer:
            sheet.layer("conv", x, x.blank(), np.ones(1, np.float32), np.zeros(2))
            x = sheet.outputs.pop()
        return sheet.builder.apply("clamp", x, like=x, clamp=RELU6)

    sheet.outputs.append(rectified(after_layer=False))
    sheet.outputs.append(rectified())
    x = rectified()
    sheet.ask("transpose", x, int32([0, 2, 1, 3]), out=x.blank())
    x = rectified()
    sheet.ask("max_pool", x, out=x.blank(), size=2, stride=2)
    return sheet.question("kept", ("C5", "88"))


def overflow():
    """Both weights of this difference are rounded up, so that together they pass 255."""
    sheet = Sheet()
    a, b = (sheet.random(typed(np.int8, scale, 0), (1, 4, 4, 8)) for scale in (7 / 256, 23 / 256))
    sheet.ask("sub", a, b, out=typed(np.int8, 0.12, 0))
    return sheet.question("overflow", ("C5",))


def questions():
    return [layers(), single(), transposed(), sums(), pools(), clamps(), kept(), overflow()]

"""Seeded graphs for the native kernels, wider and larger than the generator's, and ways to run them on any target."""

import numpy as np

from goldnn import Profile, Session
from goldnn.graph import Builder, Graph, Quantization, Tensor
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.targets import TARGETS, runs_here
from goldnn.ops.values import NO_CLAMP, RELU, RELU6
from goldnn.passes import bind, specialize

HOST_TARGETS = [target for target in TARGETS.values() if runs_here(target)]


class Layers:
    """Each method adds one layer on a new input. Values favour the ends of their types."""

    def __init__(self, seed, dtype=None):
        self.rng, self.builder, self.feeds, self.outputs = np.random.default_rng(seed), Builder(), {}, []
        self.dtype = np.dtype(dtype or ["int8", "uint8", "int8", "int16", "float32"][seed % 5])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, high, low=1):
        return int(self.rng.integers(low, high + 1))

    def values(self, shape, dtype):
        if dtype.kind == "f":
            return self.rng.standard_normal(shape, np.float32)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        margin = self.pick(0, 0, high - low)
        return np.clip(self.rng.integers(low - margin, high + margin + 1, shape), low, high).astype(dtype)

    def tensor(self, scale, shape=None):
        if self.dtype.kind == "f":
            return Tensor(self.dtype, shape)
        low, high = Tensor(self.dtype).limits
        zero_point = 0 if self.dtype == np.int16 else self.pick(low, high, self.size(high, low), self.size(high, low))
        return Tensor(self.dtype, shape, Quantization(scale / (256 if self.dtype == np.int16 else 1), zero_point))

    def scale(self):
        return self.pick(2.0 ** self.size(-3, -6), self.rng.uniform(0.01, 0.1), self.rng.uniform(0.01, 0.1))

    def input(self, *shape):
        x = self.tensor(self.scale(), shape)
        self.feeds[x] = self.values(shape, self.dtype)
        return x

    def image(self, channels=None, low=1):
        return self.input(self.pick(1, 1, 2), self.size(19, low), self.size(19, low), channels or self.size(70))

    def apply(self, op, *operands, **attributes):
        self.outputs.append(self.builder.apply(op, *operands, **attributes))
        return self.outputs[-1]

    def weighted(self, op, x, shape, axis, depth, *more, **attributes):
        """Multipliers fit the sums, except in a few channels where they are above 1 or near 0."""
        channels, out = shape[axis], self.tensor(self.scale())
        if self.dtype.kind == "f":
            weights = Tensor.constant(self.values(shape, self.dtype) / float(depth) ** 0.5)
            bias = Tensor.constant(self.values(channels, self.dtype))
        else:
            fitting = out.scale / x.scale / (100 * depth**0.5)
            if self.dtype == np.uint8:
                quantization = Quantization(
                    fitting * self.pick(1, 1, 1, 3000, 1e-7), self.pick(0, 255, 128, self.size(255))
                )
            else:
                odd = self.rng.choice(
                    [1, 2000, 1e-4, 1e-9], channels, p=self.pick([1, 0, 0, 0], [0.85, 0.05, 0.05, 0.05])
                )
                quantization = Quantization(fitting * odd * self.rng.uniform(0.5, 2, channels), 0, axis)
            stored = self.values(shape, np.dtype("uint8" if self.dtype == np.uint8 else "int8"))
            weights = Tensor.constant(stored // (8 if self.dtype == np.int16 else 1), quantization)
            offsets = self.rng.integers(-9000, 9000, channels).astype("int64" if self.dtype == np.int16 else "int32")
            bias = Tensor.constant(offsets, Quantization(x.scale * quantization.scales, 0, 0))
        clamp = self.pick(NO_CLAMP, RELU, RELU6)
        return self.apply(op, x, weights, self.pick(bias, bias, None), *more, out=out, clamp=clamp, **attributes)

    def window(self):
        padding = self.pick("same", "same", ((self.size(3, 0), self.size(9, 7)), (self.size(9, 7), self.size(3, 0))))
        dilation = self.pick(1, 1, 2, (self.size(2), self.size(3))) if padding == "same" else 1
        kernel = self.pick((1, 1), (3, 3), (3, 3), (5, 5), (self.size(4), self.size(7)))
        return kernel, {
            "stride": self.pick(1, 1, 2, (self.size(3), self.size(3))),
            "dilation": dilation,
            "padding": padding,
        }

    def conv(self, x=None, outputs=None):
        groups = 1 if x else self.pick(1, 1, 1, 2, 5)
        x, (kernel, window) = x or self.image(groups * self.size(40 // groups)), self.window()
        each = x.dims[-1] // groups
        shape = (outputs or groups * self.size(100 // groups), *kernel, each)
        return self.weighted("conv", x, shape, 0, np.prod(shape[1:]), **window)

    def depthwise_conv(self, x=None):
        multiplier = 1 if x else self.pick(1, 1, 1, 1, 3)
        x, (kernel, window) = x or self.image(), self.window()
        return self.weighted("depthwise_conv", x, (1, *kernel, x.dims[-1] * multiplier), 3, np.prod(kernel), **window)

    def wide_conv(self):
        """3x3 layers large enough for Winograd's transforms, and for a second kernel at the ends of rows."""
        x = self.input(self.pick(1, 2), self.size(35, 10), self.size(35, 10), self.size(70, 16))
        shape = (self.size(70, 16), 3, 3, x.dims[-1])
        return self.weighted("conv", x, shape, 0, 9 * x.dims[-1], padding=self.pick("same", "valid"))

    def narrow_layers(self):
        """So few channels that two pixels share a vector."""
        x = self.input(1, self.size(9), self.size(40, 8), self.size(8))
        self.depthwise_conv(x)
        self.conv(x, self.size(8))

    def transpose_conv(self):
        x, kernel = self.image(self.size(20)), (self.size(5), self.size(5))
        shape, stride = (self.size(40), *kernel, x.dims[-1]), (self.size(3), self.size(3))
        return self.weighted(
            "transpose_conv", x, shape, 0, x.dims[-1], stride=stride, padding=self.pick("same", "valid")
        )

    def dense(self):
        x = self.input(self.pick(1, 1, self.size(130)), self.size(150))
        return self.weighted("dense", x, (self.size(300), x.dims[-1]), 0, x.dims[-1])

    def matmul(self):
        (rows, depth, columns), flips = (
            (self.size(40) for _ in range(3)),
            (self.pick(True, False), self.pick(True, False)),
        )
        if self.dtype == np.int16:
            depth = 1  # full-range products leave no room for more in 32 bits
        a = self.input(*self.pick((), (2, 1)), *((depth, rows) if flips[0] else (rows, depth)))
        b = self.input(*self.pick((), (3,)), *((columns, depth) if flips[1] else (depth, columns)))
        out = self.tensor(a.scale * b.scale * 100 * depth**0.5 * (2**16 if self.dtype == np.int16 else 1))
        return self.apply("matmul", a, b, out=out, transpose_a=flips[0], transpose_b=flips[1])

    def binary(self, a=None):
        a = a or self.image()
        b = self.input(*self.pick(a.dims, a.dims, a.dims[-1:], (*a.dims[:-1], 1), (1,)))
        if self.pick(True, False):
            b = b.holding(self.feeds.pop(b))
        op = self.pick("add", "add", "sub", "mul", "mul")
        return self.apply(op, a, b, out=self.tensor(2 * self.scale()), clamp=self.pick(NO_CLAMP, RELU))

    def unary(self, x=None):
        op = self.pick("logistic", "tanh", "hard_swish", "clamp", "convert")
        return self.apply(op, x or self.image(), out=self.tensor(self.scale()))

    def quantize(self):
        x = Tensor(np.dtype(np.float32), (self.size(200),))
        out = self.tensor(self.scale())
        ties = (self.rng.integers(-300, 300, x.dims) + self.pick(0.5, 0.49999997)) * out.scale
        self.feeds[x] = ties.astype(np.float32)
        return self.apply("convert", x, out=out)

    def pool(self, x=None):
        op, size = self.pick("max_pool", "average_pool"), (self.size(4), self.size(4))
        return self.apply(
            op, x or self.image(), size=size, stride=self.size(3), padding="same", clamp=self.pick(NO_CLAMP, RELU)
        )

    def reduce(self):
        x, axes = self.image(low=2), Tensor.constant(np.array(self.pick([1, 2], [1], [2], [3], [2, 3]), np.int32))
        kind = self.pick("mean", "mean", "sum", "max", "min")
        out = self.tensor(self.scale()) if kind in ("mean", "sum") else None
        return self.apply("reduce", x, axes, out=out, kind=kind, keep_dims=self.pick(True, False))

    def arg_max(self):
        axis, out = Tensor.constant(np.int32(self.size(3))), Tensor(np.dtype(self.pick("int32", "int64")))
        return self.apply(self.pick("arg_max", "arg_min"), self.image(self.size(70, 2), low=2), axis, out=out)

    def softmax(self):
        x = self.input(*self.pick((self.size(3), self.size(40)), (2, self.size(1100)), (self.size(70), self.size(40))))
        quantization = {"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}.get(self.dtype.name)
        return self.apply(
            "softmax",
            x,
            axis=self.pick(-1, -1, 0),
            out=Tensor(self.dtype, None, quantization and Quantization(*quantization)),
        )

    def resize(self):
        size = Tensor.constant(np.array([self.size(40), self.size(40)], np.int32))
        mode = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        resized = self.apply("resize", self.image(), size, method=self.pick("bilinear", "bilinear", "nearest"), **mode)
        if self.dtype.itemsize == 1 and self.pick(True, False):
            self.outputs.pop()
            self.apply("arg_max", resized, Tensor.constant(np.int32(3)), out=Tensor(np.dtype(np.int64)))

    def transpose(self):
        x = self.input(self.size(3), self.size(50), self.size(50))
        return self.apply("transpose", x, Tensor.constant(self.rng.permutation(3)))

    def maze(self):
        """Moves, relabelings and joins of few sizes, so that tensors often share memory or lie inside each other."""
        sizes = (1, 4, 8, 12, 16, 32)
        known = [self.input(*self.pick((1, 1, 1), (1, 2, 2), (1, 1, 9), (2, 3, 4), (1, 4, 4)), self.pick(*sizes))]
        while len(known) < 9:
            x, axis = self.pick(known[-1], self.pick(*known)), self.pick(3, 3, 2, 1, 0)
            if x.size > 3000 or x.dims[-1] > 100:
                x = known[0]
            alike = [t for t in known if np.array_equal(np.delete(t.dims, axis), np.delete(x.dims, axis))]
            starts = [self.pick(0, 0, self.size(n - 1, 0)) for n in x.dims]
            match self.size(6):
                case 1 | 2:
                    y = self.weighted("conv", x, (self.pick(*sizes), 1, 1, x.dims[-1]), 0, x.dims[-1])
                    y.quantization = x.quantization
                case 3 | 4:
                    y = self.apply("concat", *[x, self.pick(*alike), self.pick(*alike)][self.size(1, 0) :], axis=axis)
                case 5:
                    y = self.apply("slice", x, *map(Tensor.constant, (starts, np.subtract(x.dims, starts))))
                case _:
                    y = self.moved(x)
            y.dims = specialized(self.graph([y])).outputs[0].shape
            known.append(y)
        self.outputs[:-1] = [tensor for tensor in self.outputs[:-1] if self.pick(True, False, False, False)]

    def network(self):
        """Layers in a row, so that they meet each other's layouts. Some results are kept, and the others may fuse."""
        x, start = self.image(self.pick(3, 8, 16, 24), low=6), len(self.outputs)
        for _ in range(5):
            x = self.pick(
                self.pointwise, self.pointwise, self.depthwise_conv, self.binary, self.unary, self.pool, self.moved
            )(x)
            x.dims = specialized(self.graph([x])).outputs[0].shape
        self.outputs[start:-1] = [tensor for tensor in self.outputs[start:-1] if self.pick(True, False, False)]

    def blocks(self):
        """Residual blocks large enough, and even enough, for threads to keep to their own rows."""
        x, start = (
            self.input(self.pick(1, 2), self.pick(12, 14, 21), self.pick(8, 14, 16, 19), self.pick(8, 16, 24)),
            len(self.outputs),
        )
        for _ in range(3):
            channels, wide = x.dims[-1], self.pick(x.dims[-1], 48)
            y = self.weighted(
                "conv", x, (wide, *self.pick((1, 1), (1, 1), (3, 3)), channels), 0, channels, padding="same"
            )
            if self.pick(True, False):
                y = self.weighted("depthwise_conv", y, (1, 3, 3, wide), 3, 9, padding="same")
            else:
                y = self.weighted("conv", y, (wide, 3, self.pick(1, 3), wide), 0, 9 * wide, padding="same")
            y = self.apply("add", self.weighted("conv", y, (channels, 1, 1, wide), 0, wide), x)
            y.dims, x = x.dims, y
        del self.outputs[start:-1]

    def pointwise(self, x):
        return self.conv(x, self.pick(8, 16, 32, self.size(50)))

    def moved(self, x):
        match self.size(4):
            case 1:
                return self.apply("concat", x, self.builder.apply("clamp", x), axis=self.pick(3, 3, 1))
            case 2:
                return self.apply(
                    "pad", x, Tensor.constant(self.rng.integers(0, 3, (4, 2)) * [[0], [1], [1], [self.size(1, 0)]])
                )
            case 3:
                return self.apply("transpose", x, Tensor.constant(np.array(self.pick([0, 2, 1, 3], [0, 3, 1, 2]))))
        return self.apply("reshape", x, Tensor.constant(np.array([x.dims[0], x.dims[2], x.dims[1], -1])))

    def graph(self, outputs=None):
        return self.builder.graph(self.feeds, outputs or self.outputs)


KINDS = [
    *("conv", "wide_conv", "depthwise_conv", "narrow_layers", "transpose_conv", "dense", "matmul", "binary", "unary"),
    *("quantize", "pool", "reduce", "arg_max", "softmax", "resize", "transpose", "maze", "blocks", "network"),
]


def layer(kind, seed, dtype=None):
    """A graph and its inputs."""
    layers = Layers(seed, dtype)
    getattr(layers, kind)()
    return layers.graph(), list(layers.feeds.values())


def side_by_side(examples):
    graphs, inputs = zip(*examples, strict=True)
    fields = ([item for graph in graphs for item in getattr(graph, name)] for name in ("inputs", "outputs", "nodes"))
    return Graph(*fields), [array for arrays in inputs for array in arrays]


def specialized(graph, arithmetic="litert"):
    return specialize(bind(graph, Profile.of(arithmetic)), [tensor.shape for tensor in graph.inputs])


def compiled(graph, target, arithmetic="litert", threads=1):
    ready = specialized(graph, arithmetic)
    return NativeProgram(ready, partition(rewrite(ready), target, threads))


def assert_equals_definition(graph, inputs, outputs, arithmetic="litert", what=""):
    expected = Session(graph, engine="reference", arithmetic=arithmetic).run(*inputs)
    for actual, wanted in zip(outputs, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                actual, wanted, 0, 1e-5 * max(np.abs(wanted).max(), 1), err_msg=what, strict=True
            )
        else:
            np.testing.assert_array_equal(actual, wanted, f"{what}\n{graph}", strict=True)

"""Seeded graphs for the native kernels, wider and larger than the generator's, and ways to run them on any target."""

import numpy as np

from goldnn import Profile, Session
from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.elementwise import with_range
from goldnn.cases.generator.weights import float_bias, integer_bias, integer_weights, rescaled, weights_for
from goldnn.graph import INT2, INT4, UINT4, ElementType, Graph, Quantization, Tensor
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.targets import TARGETS, runs_here
from goldnn.passes import bind, specialize

HOST_TARGETS = [target for target in TARGETS.values() if runs_here(target)]

_TYPES_BY_SEED = ["int8", "uint8", "int8", "int16", "float32"]
# With 16-bit inputs, larger weights could overflow 32-bit sums, and the native engine would decline the layer.
_WEIGHT_LIMITS = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-16, 15)}


class Layers:
    """Adds layers of chosen shapes to a case builder, which makes their tensors. Every result is an output.

    Each of the methods that `KINDS` lists adds its layers on a new input.
    """

    def __init__(self, seed, dtype=None):
        self.builder = CaseBuilder(dtype or _TYPES_BY_SEED[seed % len(_TYPES_BY_SEED)], seed)
        self.dtype = self.builder.dtype
        self.rng = self.builder.rng
        self.pick = self.builder.pick
        self.outputs = []

    @property
    def feeds(self):
        return {x: self.builder.values[x] for x in self.builder.inputs}

    def size(self, high, low=1):
        return self.builder.between(low, high)

    def values(self, shape, dtype):
        return self.builder.random(shape, like=Tensor(dtype)).data

    def scale(self):
        return self.builder.scale(self.builder.log_uniform(0.01, 0.125))

    def tensor(self, scale):
        """`scale` is that of a byte. A 16-bit tensor covers the same range in finer steps."""
        return self.builder.tensor(scale / 256 if self.dtype == np.int16 else scale)

    def operand(self, *shape):
        return self.builder.random(shape, like=self.tensor(self.scale()))

    def input(self, *shape):
        return self.builder.as_input(self.operand(*shape))

    def image(self, channels=None, low=1):
        return self.input(self.pick(1, 1, 2), self.size(19, low), self.size(19, low), channels or self.size(70))

    def apply(self, op, *operands, **attributes):
        self.outputs.append(self.builder.apply(op, *operands, **attributes))
        return self.outputs[-1]

    def weighted(self, op, x, shape, axis, depth, *more, **attributes):
        """A layer whose multipliers suit sums of `depth` products, and whose output channels lie along `axis`."""
        builder = self.builder
        out = self.tensor(self.scale())
        if x.is_float:
            weights = weights_for(builder, shape, axis, depth)
            bias = float_bias(builder, shape[axis])
        else:
            reach = out.scale / x.scale / depth**0.5
            weights = integer_weights(builder, shape, axis, reach, limits=_WEIGHT_LIMITS[builder.type])
            weights = rescaled(weights, self._outliers(weights.channel_scales.size))
            offsets = builder.integers((shape[axis],), -9000, 9000)
            bias = integer_bias(x, weights, offsets.astype(np.int64 if self.dtype == np.int16 else np.int32))
        bias = self.pick(bias, bias, None)
        return self.apply(op, x, weights, bias, *more, out=out, clamp=builder.activation(), **attributes)

    def _outliers(self, count):
        """Factors that put a few multipliers above 1 or near 0."""
        if count == 1:
            return self.pick(1, 1, 1, 3000, 1e-7)
        share = self.pick(0, 0.05)
        return self.rng.choice([1, 2000, 1e-4, 1e-9], count, p=[1 - 3 * share, share, share, share])

    def window(self, x):
        """A kernel and its attributes. A third have lopsided padding, wider than the kernel, which TFLite lacks."""
        kernel = self.builder.pair(1, 3, 3, 5, 7)
        dilation = self.builder.pair(1, 1, 1, 2, 3)
        window = self.builder.window(x.shape, kernel, dilation)
        if self.builder.chance(1 / 3):
            padding = (self.size(3, 0), self.size(9, 7)), (self.size(9, 7), self.size(3, 0))
            return kernel, window | {"padding": padding}
        return kernel, window | {"dilation": dilation}

    def conv(self, x=None, outputs=None):
        groups = 1 if x else self.pick(1, 1, 1, 2, 5)
        x = x or self.image(groups * self.size(40 // groups))
        kernel, window = self.window(x)
        each = x.dims[-1] // groups
        shape = (outputs or groups * self.size(100 // groups), *kernel, each)
        return self.weighted("conv", x, shape, 0, np.prod(shape[1:]), **window)

    def depthwise_conv(self, x=None):
        multiplier = 1 if x else self.pick(1, 1, 1, 1, 3)
        x = x or self.image()
        kernel, window = self.window(x)
        return self.weighted("depthwise_conv", x, (1, *kernel, x.dims[-1] * multiplier), 3, np.prod(kernel), **window)

    def dynamic_conv(self):
        """Float images, each with a range of its own, meet int8 weights. The padding is that range's zero point."""
        shape = (self.pick(1, 1, 2), self.size(12), self.size(12), self.pick(16, 64, self.size(40)))
        x = self.builder.as_input(Tensor.constant(self.rng.normal(0.5, 1, shape).astype(np.float32)))
        kernel, window = self.window(x)
        weights = self.builder.integers((self.size(40, 2), *kernel, shape[-1]), -127, 127).astype(np.int8)
        scales = Quantization(self.rng.uniform(1e-4, 1e-3, len(weights)), 0, 0)
        return self.apply("conv", x, Tensor.constant(weights, scales), **window)

    def wide_conv(self):
        """3x3 layers large enough for Winograd's transforms, and for a second kernel at the ends of rows."""
        x = self.input(self.pick(1, 2), self.size(35, 10), self.size(35, 10), self.size(70, 16))
        shape = (self.size(70, 16), 3, 3, x.dims[-1])
        return self.weighted("conv", x, shape, 0, 9 * x.dims[-1], padding=self.pick("same", "valid"))

    def small_conv(self):
        """3x3 layers with the channels for Winograd's transforms, but too few pixels."""
        x = self.input(1, self.size(6, 4), self.size(6, 4), self.size(40, 16))
        return self.weighted("conv", x, (self.size(40, 16), 3, 3, x.dims[-1]), 0, 9 * x.dims[-1], padding="same")

    def narrow_layers(self):
        """So few channels that two pixels share a vector."""
        x = self.input(1, self.size(9), self.size(40, 8), self.size(8))
        self.depthwise_conv(x)
        self.conv(x, self.size(8))

    def transpose_conv(self):
        x = self.image(self.size(20))
        kernel = (self.size(5), self.size(5))
        shape = (self.size(40), *kernel, x.dims[-1])
        stride = (self.size(3), self.size(3))
        return self.weighted(
            "transpose_conv", x, shape, 0, x.dims[-1], stride=stride, padding=self.pick("same", "valid")
        )

    def dense(self):
        x = self.input(self.pick(1, 1, self.size(130)), self.size(150))
        return self.weighted("dense", x, (self.size(300), x.dims[-1]), 0, x.dims[-1])

    def packed_weights(self):
        """A layer and a look-up with weights of 2 or 4 bits. With floats, they are often in blocks."""
        is_float = self.dtype.kind == "f"
        if is_float or self.builder.chance():
            x = self.input(self.pick(1, self.size(30)), self.size(150))
            for _ in range(1 + is_float):  # the second meets the first's layout
                weights = self.narrow((self.size(200, 3), x.dims[-1]), in_blocks=is_float and self.builder.chance(0.7))
                bias = float_bias(self.builder, weights.dims[0]) if is_float and self.builder.chance() else None
                x = self.apply("dense", x, weights, bias, asymmetric_inputs=self.builder.chance())
        else:
            x = self.image(self.size(12))
            self.apply("conv", x, self.narrow((self.size(70), self.size(3), 2, x.dims[-1])), padding="same")
        shape = (self.size(20, 3), *self.pick((), (), (3,)), self.pick(64, 4 * self.size(30), self.size(70)))
        table = self.narrow(shape, in_blocks=self.builder.chance())
        rows = self.indexes((self.size(20),), shape[0])
        self.apply("embedding_lookup", rows, table, out=Tensor(np.float32))
        if not table.has_blocks:
            self.apply("gather", table, rows, out=Tensor(table.element))

    def narrow(self, shape, in_blocks=False):
        """Blocks may be of bytes too, be ragged, span rows, and have zero points and scales of any precision."""
        element = self.pick(INT2, INT4, INT4, UINT4, *map(ElementType.of, ["int8", "uint8"] * in_blocks))
        block = {0: 1}
        if in_blocks:
            block = {0: self.pick(1, 1, 2), len(shape) - 1: self.pick(32, 32, 16, self.size(50))}
        counts = [-(-shape[axis] // size) for axis, size in block.items()]
        scales = np.exp(self.rng.normal(0, 2 if in_blocks else 0.3, counts)) / 2**element.bits / shape[-1] ** 0.5
        middle = (sum(element.limits) + 1) // 2
        zero = self.pick(middle, middle, self.builder.integers(counts, *element.limits))
        quantization = Quantization.blockwise(scales.astype(self.pick("f2", "f2", "f4")), zero, block)
        values = self.builder.integers(shape, *element.limits).astype(element.dtype)
        return Tensor(element, shape, quantization, value=values)

    def matmul(self):
        rows, depth, columns = (self.size(40) for _ in range(3))
        transpose_a = self.builder.chance()
        transpose_b = self.builder.chance()
        a = self.input(*self.pick((), (2, 1)), *((depth, rows) if transpose_a else (rows, depth)))
        b = self.input(*self.pick((), (3,)), *((columns, depth) if transpose_b else (depth, columns)))
        out = self.tensor(a.scale * b.scale * 100 * depth**0.5 * (2**16 if self.dtype == np.int16 else 1))
        return self.apply("matmul", a, b, out=out, transpose_a=transpose_a, transpose_b=transpose_b)

    def binary(self, a=None):
        a = a or self.image()
        shape = self.pick(a.dims, a.dims, a.dims[-1:], (*a.dims[:-1], 1), (1,))
        b = self.builder.input_or_constant(self.operand(*shape))
        op = self.pick("add", "add", "sub", "mul", "mul")
        return self.apply(op, a, b, out=self.tensor(2 * self.scale()), clamp=self.builder.activation())

    def unary(self, x=None):
        op = self.pick("logistic", "tanh", "hard_swish", "clamp", "convert")
        return self.apply(op, x or self.image(), out=self.tensor(self.scale()))

    def quantize(self):
        out = self.tensor(self.scale())
        ties = (self.rng.integers(-300, 300, self.size(200)) + self.pick(0.5, 0.49999997)) * out.scale
        return self.apply("convert", self.builder.as_input(Tensor.constant(ties.astype(np.float32))), out=out)

    def pool(self, x=None):
        op = self.pick("max_pool", "average_pool")
        size = (self.size(4), self.size(4))
        return self.apply(
            op, x or self.image(), size=size, stride=self.size(3), padding="same", clamp=self.builder.activation()
        )

    def reduce(self):
        x = self.image(low=2)
        axes = self.builder.ints(self.pick([1, 2], [1], [2], [3], [2, 3]))
        kind = self.pick("mean", "mean", "sum", "max", "min")
        out = self.tensor(self.scale()) if kind in ("mean", "sum") else None
        return self.apply("reduce", x, axes, out=out, kind=kind, keep_dims=self.builder.chance())

    def expanded(self):
        """An operator that rewrites turn into several steps."""
        self.pick(self.scattered_reduce, self.group_norm, self.normalization, self.function, self.dynamic_conv)()

    def scattered_reduce(self):
        """Any set of axes, of which some may have one element."""
        x = self.input(*(self.pick(1, 2, 3, self.size(9), self.size(20)) for _ in range(self.size(5, 2))))
        axes = self.builder.ints([axis for axis in range(x.rank) if self.builder.chance()])
        kind = self.pick("mean", "mean", "sum", "max", "min")
        out = self.tensor(self.scale()) if kind in ("mean", "sum") else None
        return self.apply("reduce", x, axes, out=out, kind=kind, keep_dims=self.builder.chance())

    def group_norm(self):
        """The steps that converters write for it, between two reshapes."""
        groups = (self.size(5, 2), self.size(9, 2))
        x = self.conv(self.image(8, low=3), groups[0] * groups[1])
        split = self.builder.apply("reshape", x, self.builder.ints([*x.dims[:-1], *groups]))
        axes = self.builder.ints(self.pick([1, 2, 4], [1, 2, 4], [0, 1, 3], [4]))
        mean = self.builder.apply("reduce", split, axes, kind="mean", keep_dims=True)
        centered = self.builder.apply("sub", split, mean, out=self.tensor(self.scale()))
        gain = self.builder.input_or_constant(self.operand(*self.pick(groups, groups[1:], split.dims)))
        scaled = self.builder.apply("mul", centered, gain, out=self.tensor(self.scale()))
        return self.unary(self.builder.apply("reshape", scaled, self.builder.ints(x.dims)))

    def normalization(self):
        x = self.image(low=2)
        axis = self.pick(-1, -1, 1)
        match self.size(4):
            case 1:
                self.apply("l2_normalize", x, axis=axis, out=with_range(self.builder, -1, 1))
            case 2:
                out = self.builder.tensor(1 / 16, x.limits[1]) if x.dtype.itemsize == 1 else self.tensor(0.2)
                self.apply("log_softmax", x, axis=axis, beta=self.pick(1.0, 0.7, -1.0), out=out)
            case 3:
                terms = {"radius": self.size(6, 0), "bias": 1.5, "alpha": 0.2, "beta": 0.75}
                self.apply("local_response_normalize", x, axis=axis, **terms)
            case _:
                gamma = self.builder.input_or_constant(self.operand(x.dims[-1]))
                beta = self.pick(None, self.operand(x.dims[-1]))
                self.apply("normalize", x, gamma, beta, axes=self.pick((3,), (1, 2), (1, 3)), epsilon=1e-3)

    def row_group(self):
        """Float rows, plain or in blocks, go through reductions and formulas that read earlier values of any extent."""
        add = self.builder.apply
        length = self.pick(16, 48, self.size(150, 8))
        shape = (self.pick(1, 2), self.pick(1, 8, length, self.size(40)), length)

        def real(*dims):
            return Tensor.constant(self.rng.normal(size=dims).astype(np.float32))

        def rows():
            if self.builder.chance():
                return self.builder.as_input(real(*shape))
            return add("dense", self.builder.as_input(real(*shape[:2], 3)), real(length, 3), keep_dims=True)

        whole = [rows()]
        by_row = [self.builder.as_input(real(*shape[:2], 1))]
        for _ in range(self.size(9, 2)):
            x = self.pick(whole[-1], *whole)
            kind = self.pick("mean", "min", "max")
            by_row.append(add("reduce", x, self.builder.ints([-1]), kind=kind, keep_dims=True))
            if self.builder.chance(0.3):
                by_row.append(add("add", by_row[-1], self.pick(*by_row)))
            outside = self.pick(rows, lambda: self.builder.input_or_constant(real(self.pick(1, length))))
            x = add(self.pick("add", "sub", "mul"), x, self.pick(by_row[-1], by_row[-1], *by_row, *whole, outside()))
            whole.append(add(self.pick("tanh", "softmax", "logistic"), x))
        self.outputs += dict.fromkeys([whole[-1], self.pick(*whole[1:]), self.pick(*by_row[1:])])

    def function(self):
        """Real functions, large enough at times for a table of 16 bits, with a choice among their results."""
        x = self.image()
        y = self.builder.apply(self.pick("elu", "softplus", "mish", "sin", "gelu", "erf"), x)
        is_greater = self.builder.apply("greater", x, y, like=Tensor(bool))
        return self.apply("select_rows", is_greater, x, y, like=x)

    def arg_max(self):
        axis = self.builder.ints(self.size(3))
        out = Tensor(np.dtype(self.pick("int32", "int64")))
        return self.apply(self.pick("arg_max", "arg_min"), self.image(self.size(70, 2), low=2), axis, out=out)

    def softmax(self):
        x = self.input(*self.pick((self.size(3), self.size(40)), (2, self.size(1100)), (self.size(70), self.size(40))))
        return self.apply("softmax", x, axis=self.pick(-1, -1, 0), out=with_range(self.builder, 0, 1))

    def resize(self):
        size = self.builder.ints([self.size(40), self.size(40)])
        mode = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        x = self.image(self.pick(None, self.size(4)))
        resized = self.apply("resize", x, size, method=self.pick("bilinear", "bilinear", "nearest"), **mode)
        if self.dtype.itemsize == 1 and self.builder.chance():
            self.outputs.pop()
            self.apply("arg_max", resized, self.builder.ints(3), out=Tensor(np.dtype(np.int64)))

    def transpose(self):
        x = self.input(self.size(3), self.size(50), self.size(50))
        return self.apply("transpose", x, Tensor.constant(self.rng.permutation(3)))

    def in_any_layout(self):
        """An image that lies as the caller has it, in blocks of channels, or channels first."""
        x = self.image(self.size(20), low=2)
        match self.size(3):
            case 1:
                x = self.weighted("conv", x, (self.size(50, 2), 1, 1, x.dims[-1]), 0, x.dims[-1])
                self.outputs.pop()
            case 2:
                x = self.builder.apply("transpose", x, self.builder.ints([0, 2, 3, 1]))
        return x

    def moves(self):
        """A chain of operators that only move elements, which may become one copy."""
        x = self.in_any_layout()
        ints = self.builder.ints
        for _ in range(3):
            dims = np.array(x.dims)
            move = self.size(7)
            if move == 1:
                groups = self.pick(*(n for n in range(1, 9) if dims[-1] % n == 0))
                x = self.builder.apply("channel_shuffle", x, groups=groups)
            elif move == 2:
                pads = self.rng.integers(0, np.minimum(dims, 3), (2, 4)).T
                x = self.builder.apply("pad", x, ints(pads), mode=self.pick("constant", "reflect", "symmetric", "edge"))
            elif move == 3:
                steps = self.rng.choice([1, 1, -1, 2, -3], 4)
                x = self.builder.apply("strided_slice", x, ints(dims // 3), ints(dims), ints(steps), end_mask=15)
            elif move == 4:
                x = self.builder.apply("transpose", x, ints(self.rng.permutation(4)))
            elif move == 5:
                x = self.builder.apply("reshape", x, ints(self.rng.permutation(dims)))
            elif move == 6:
                x = self.builder.apply("tile", x, ints(self.rng.permutation([1, 1, 1, 2])))
            else:
                x = self.builder.apply("dilate", x, ints(self.rng.permutation([1, 1, 1, 2])), self.input())
        self.outputs.append(x)

    def indexes(self, shape, limits):
        dtype = self.pick(np.int32, np.int32, np.int64, np.int16)
        return self.builder.as_input(Tensor.constant(self.rng.integers(0, limits, shape).astype(dtype)))

    def gathers(self):
        x = self.in_any_layout()
        axis = self.size(3, 0)
        shared = self.size(axis, 0) * self.builder.chance()
        listed = self.pick((), (self.size(20),), (2, 3))
        self.apply("gather", x, self.indexes(x.dims[:shared] + listed, x.dims[axis]), axis=axis, batch_dims=shared)
        self.apply("gather_nd", x, self.indexes((*listed, axis + 1), x.dims[: axis + 1]))
        self.apply("gather_elements", x, self.indexes([self.size(n) for n in x.dims], x.dims[axis]), axis=axis)
        batch_axis = (axis + self.size(3)) % 4
        lengths = self.indexes(x.dims[batch_axis], x.dims[axis] + 1)
        self.apply("reverse_sequence", x, lengths, axis=axis, batch_axis=batch_axis)

    def look_up(self):
        shape = (self.size(40), self.size(150))
        rows = self.indexes((self.size(70),), shape[0])
        table = self.operand(*shape)
        self.apply("embedding_lookup", rows, table, out=table.blank())
        axis = self.pick(0, 0, 1, None)
        scales = self.rng.uniform(0.5, 2, 1 if axis is None else shape[axis])
        quantization = Quantization(scales, self.rng.integers(-9, 9, scales.size), axis)
        table = Tensor.constant(self.rng.integers(-128, 128, shape, np.int8), quantization)
        self.apply("embedding_lookup", rows, table, out=Tensor(np.float32))

    def updates(self):
        """Slices written one after another, into tensors that may or may not be read again."""
        known = [self.in_any_layout()]
        for _ in range(3):
            x = self.pick(known[-1], self.pick(*known))
            update = self.builder.random(tuple(self.pick(n, self.size(n)) for n in x.dims), like=x)
            update = self.pick(update, update, update, known[0])
            starts = self.builder.as_input(self.builder.ints(self.rng.integers(-2, np.add(x.dims, 2))))
            update = update if update in known else self.builder.as_input(update)
            known.append(self.builder.apply("update_slice", x, update, starts))
            if self.builder.chance(1 / 3):
                self.apply("transpose", self.pick(*known))
        self.apply("clamp", known[-1])

    def top_k(self):
        x = self.pick(self.in_any_layout, lambda: self.input(self.size(5), self.size(3000)))()
        axis = self.pick(-1, -1, self.size(x.rank - 1, 0))
        count = self.builder.ints(self.pick(1, self.size(min(x.dims[axis], 9)), self.size(x.dims[axis])))
        if x.is_float and x not in self.builder.inputs:  # sums differ between engines, and so would near ties
            x = self.input(*x.dims)
        results = [x.blank(), Tensor(self.pick(np.int32, np.int64))]
        self.builder.node("top_k", [x, count], results, axis=axis, last_first=self.builder.chance())
        self.outputs += results

    def maze(self):
        """Moves, relabelings and joins of few sizes, so that tensors often share memory or lie inside each other."""
        sizes = (1, 4, 8, 12, 16, 32)
        known = [self.input(*self.pick((1, 1, 1), (1, 2, 2), (1, 1, 9), (2, 3, 4), (1, 4, 4)), self.pick(*sizes))]
        while len(known) < 9:
            x = self.pick(known[-1], self.pick(*known))
            axis = self.pick(3, 3, 2, 1, 0)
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
            known.append(y)
        self.outputs[:-1] = [tensor for tensor in self.outputs[:-1] if self.builder.chance(1 / 4)]

    def network(self):
        """Layers in a row, so that they meet each other's layouts. Some results are kept, and the others may fuse."""
        x = self.image(self.pick(3, 8, 16, 24), low=6)
        start = len(self.outputs)
        layers = (self.pointwise, self.pointwise, self.depthwise_conv, self.binary, self.unary, self.pool, self.moved)
        for _ in range(5):
            add_layer = self.pick(*layers)
            x = add_layer(x)
        self.outputs[start:-1] = [tensor for tensor in self.outputs[start:-1] if self.builder.chance(1 / 3)]

    def blocks(self):
        """Residual blocks large enough, and even enough, for threads to keep to their own rows."""
        x = self.input(self.pick(1, 2), self.pick(12, 14, 21), self.pick(8, 14, 16, 19), self.pick(8, 16, 24))
        start = len(self.outputs)
        for _ in range(3):
            channels = x.dims[-1]
            wide = self.pick(x.dims[-1], 48)
            y = self.weighted(
                "conv", x, (wide, *self.pick((1, 1), (1, 1), (3, 3)), channels), 0, channels, padding="same"
            )
            if self.builder.chance():
                y = self.weighted("depthwise_conv", y, (1, 3, 3, wide), 3, 9, padding="same")
            else:
                y = self.weighted("conv", y, (wide, 3, self.pick(1, 3), wide), 0, 9 * wide, padding="same")
            x = self.apply("add", self.weighted("conv", y, (channels, 1, 1, wide), 0, wide), x)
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
        return self.builder.graph(self.builder.inputs, outputs or self.outputs)


KINDS = [
    *("conv", "wide_conv", "depthwise_conv", "narrow_layers", "transpose_conv", "dense", "matmul", "binary", "unary"),
    *("quantize", "pool", "reduce", "arg_max", "softmax", "resize", "transpose", "maze", "blocks", "network"),
    *("small_conv", "expanded", "packed_weights"),
    *("moves", "gathers", "look_up", "updates", "top_k", "row_group"),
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

"""One small graph for each kind of lowering, on an image of any size. As a script, it prints what compiling costs."""

import sys
import time
import tracemalloc

import numpy as np
from native_layers import specialized

from goldnn.graph import Builder, Quantization, Tensor, int32
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.targets import host_target

CHANNELS = 24
STEP = Quantization(0.1)


class Net(Builder):
    """`x` is an int8 image in blocks of channels, as a layer leaves it."""

    def __init__(self, side):
        super().__init__()
        self.side = side
        self.inputs = []
        self.x = self.conv(self.input(1, side, side, CHANNELS), 1)

    def input(self, *shape, dtype=np.int8):
        self.inputs.append(Tensor(dtype, shape, STEP if dtype == np.int8 else None))
        return self.inputs[-1]

    def weights(self, *shape):
        return Tensor.constant(np.ones(shape, np.int8), Quantization(0.01))

    def conv(self, x, size, op="conv", **attributes):
        outputs = 1 if op == "depthwise_conv" else CHANNELS
        return self.apply(op, x, self.weights(outputs, size, size, CHANNELS), padding="same", **attributes)

    def on_x(self, op, *operands, **attributes):
        operands = [each if isinstance(each, Tensor) else int32(each) for each in operands]
        return self.apply(op, self.x, *operands, **attributes)

    def indexes(self, *shape):
        return self.input(*shape, dtype=np.int32)


GRAPHS = {
    "pointwise": lambda net: net.x,
    "conv": lambda net: net.conv(net.conv(net.x, 3, stride=2), 5),
    "winograd": lambda net: net.apply(
        "conv", net.input(1, net.side, net.side, 16, dtype=np.float32), Tensor.constant(np.ones((16, 3, 3, 16), "f4"))
    ),
    "depthwise": lambda net: net.conv(net.x, 3, "depthwise_conv"),
    "transpose_conv": lambda net: net.conv(net.on_x("slice", [0] * 4, [1, net.side // 2, -1, -1]), 2, "transpose_conv"),
    "matmul": lambda net: net.on_x("matmul", net.x, transpose_a=True),
    "broadcast": lambda net: net.apply("mul", net.on_x("add", net.input(net.side, 1, 1)), net.input(CHANNELS)),
    "pool": lambda net: net.on_x("max_pool", size=(3, 3), stride=1, padding="same"),
    "reduce": lambda net: net.on_x("reduce", [0], kind="max"),
    "reduce_rows": lambda net: net.on_x("reduce", [1, 3], kind="mean"),
    "arg_max": lambda net: net.on_x("arg_max", 3, out=Tensor(np.int32)),
    "softmax": lambda net: net.on_x("softmax", axis=1, out=Tensor(np.int8, None, Quantization(2**-8, -128))),
    "bilinear": lambda net: net.on_x("resize", [net.side + 1, net.side - 3]),
    "nearest": lambda net: net.on_x("resize", [net.side + 1, net.side - 3], method="nearest"),
    "shuffle": lambda net: net.conv(net.on_x("channel_shuffle", groups=3), 1),
    "transpose": lambda net: net.on_x("transpose", [3, 2, 0, 1]),
    "reshape": lambda net: net.apply("transpose", net.apply("reshape", net.on_x("transpose"), int32([-1, 20]))),
    "concat": lambda net: net.on_x("concat", net.input(1, net.side, net.side, 3), axis=3),
    "pad": lambda net: net.on_x("pad", [[0, 0], [1, 2], [3, 4], [1, 1]], mode="reflect"),
    "slice": lambda net: net.on_x("strided_slice", [0, 1, 5, 3], [0] * 4, [1, 2, -1, 1], end_mask=15),
    "space_to_batch": lambda net: net.on_x("space_to_batch", [2, 2], [[1, 1], [0, 2]]),
    "depth_to_space": lambda net: net.on_x("depth_to_space", block=2),
    "tile": lambda net: net.apply("tile", net.input(1, 1, 3), int32([net.side, net.side, 8])),
    "gather": lambda net: net.on_x("gather", net.indexes(net.side), axis=2),
    "gather_nd": lambda net: net.on_x("gather_nd", net.indexes(net.side, net.side, 3)),
    "reverse_sequence": lambda net: net.on_x("reverse_sequence", net.indexes(net.side), axis=2, batch_axis=1),
    "update_slice": lambda net: net.on_x("update_slice", net.input(1, 2, net.side, 5), net.indexes(4)),
    "top_k": lambda net: net.apply_many("top_k", net.x, int32(3), like=[net.x, Tensor(np.int32)])[0],
}


def cost_of_compiling(kind, side, threads=2, traces_memory=True):
    """Seconds and peak bytes, from the graph to the plan of its steps."""
    net = Net(side)
    result = GRAPHS[kind](net)
    graph = net.graph(net.inputs, [result])
    if traces_memory:
        tracemalloc.start()
    start = time.process_time()
    try:
        partitioning = partition(rewrite(specialized(graph)), host_target(), threads)
        assert not partitioning.declined, partitioning.declined
        return time.process_time() - start, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    sides = (70, 220, 2200)
    print(f"{'elements':18}", *(f"{CHANNELS * side**2:>20,}" for side in sides))
    for kind in sys.argv[1:] or GRAPHS:
        peaks = [cost_of_compiling(kind, side)[1] for side in sides]
        times = [cost_of_compiling(kind, side, traces_memory=False)[0] for side in sides]
        print(f"{kind:18}", *(f"{t * 1e3:7.0f} ms {peak / 1e6:6.1f} MB" for t, peak in zip(times, peaks, strict=True)))

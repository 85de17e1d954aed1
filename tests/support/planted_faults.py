"""A device with faults of known kinds, and the ways in which devices dump their tensors."""

import re
from dataclasses import dataclass

import numpy as np

import goldnn
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.user_operators import user_operators
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU
from goldnn.tflite import to_bytes


def _clipped(values, like):
    return np.clip(np.rint(values), np.iinfo(like.dtype).min, np.iinfo(like.dtype).max).astype(like.dtype)


def _bad_channel(x, tensor):
    y = x.copy()
    channel = int(x.reshape(-1, x.shape[-1]).astype(float).std(axis=0).argmax())
    y[..., channel] ^= 0x35
    return y


def _bad_border(x, tensor):
    y = _clipped(x.astype(int) + np.where(x > x.mean(), -25, 25), x)
    y[:, 1:-1, 1:-1] = x[:, 1:-1, 1:-1]
    return y


FAULTS = {
    "constant": lambda x, tensor: np.full_like(x, 5),
    "saturated": lambda x, tensor: np.full_like(x, tensor.limits[1]),
    "layout": lambda x, tensor: x.transpose(0, 3, 1, 2).reshape(x.shape),
    "128 off": lambda x, tensor: (x.view(np.uint8) ^ 0x80).view(x.dtype),
    "zero point": lambda x, tensor: _clipped(x.astype(int) + 7, x),
    "scale": lambda x, tensor: _clipped((x.astype(int) - tensor.zero_point) * 0.7 + tensor.zero_point, x),
    "channel": _bad_channel,
    "border": _bad_border,
}


def can_have(kind, array):
    return kind not in ("layout", "border") or (array.ndim == 4 and min(array.shape[1:]) > 2)


def device_tensors(graph, inputs, fault=None, at=None, arithmetic="xnnpack"):
    """Every operator's results by tensor, from a device that rounds by `arithmetic` and spoils operator `at`."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    shown = {}
    for step in user_operators(graph):
        values |= run_nodes(step.nodes, values, goldnn.Profile.of(arithmetic))
        for tensor in step.outputs:
            if step.origin.index == at:
                values[tensor] = FAULTS[fault](values[tensor], tensor)
            shown[tensor] = values[tensor]
    return shown


def by_index(shown, only=None):
    """As dumps for `diff`. `only` holds the positions of the operators to dump."""
    return {tensor.index: array for n, (tensor, array) in enumerate(shown.items()) if only is None or n in only}


@dataclass(frozen=True)
class Format:
    suffix: str
    names: str
    nchw: bool = False
    real: bool = False

    def __str__(self):
        return "-".join([self.suffix, self.names, *["nchw"] * self.nchw, *["real"] * self.real])

    def stem(self, tensor, array, position, token):
        return {
            "index": str(tensor.index),
            "tensor": f"tensor_{tensor.index:03}",
            "operator": f"layer{position}_out",
            "name": tensor.name if self.suffix == "npz" else re.sub(r"\W", "_", tensor.name)[:200],
            "dims": f"node_{token}_s_{'_'.join(map(str, array.shape[::-1]))}",
            "opaque": f"buffer_{token}",
        }[self.names]

    def write(self, shown, folder, only=None):
        """Gives the path for --dumps. `only` holds the positions of the operators to dump."""
        folder.mkdir(parents=True, exist_ok=True)
        generator = np.random.default_rng(len(shown))
        arrays = {}
        for position, (tensor, array) in enumerate(shown.items()):
            if self.real and tensor.is_quantized:
                array = (array.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
            if self.nchw and array.ndim == 4:
                array = array.transpose(0, 3, 1, 2)
            token = "".join(generator.choice(list("ghjkmnpqrs"), 8))
            if only is None or position in only:
                arrays[self.stem(tensor, array, position, token)] = np.ascontiguousarray(array)
        if self.suffix == "npz":
            np.savez(folder / "dumps.npz", **arrays)
            return folder / "dumps.npz"
        for stem, array in arrays.items():
            path = folder / f"{stem}.{self.suffix}"
            if self.suffix == "npy":
                np.save(path, array)
            elif self.suffix in ("txt", "tensor"):
                path.write_text("".join(map(("{:f}\n" if self.real else "{}\n").format, array.ravel().tolist())))
            else:
                array.tofile(path)
        return folder


FORMATS = [
    Format("npz", "index"),
    Format("npz", "name", real=True),
    Format("npy", "tensor", nchw=True),
    Format("npy", "opaque"),
    Format("bin", "index"),
    Format("bin", "operator", nchw=True),
    Format("raw", "name", real=True),
    Format("raw", "opaque", nchw=True),
    Format("dat", "dims"),
    Format("txt", "index"),
    Format("txt", "opaque", real=True),
    Format("tensor", "dims", nchw=True, real=True),
]


def small_network(seed=0):
    """The bytes of an int8 residual network whose operators often share a size, and an input for it."""
    generator = np.random.default_rng(seed)
    builder = Builder()
    count = iter(range(100))

    def result(kind, scale, zero_point):
        return Tensor(np.int8, None, Quantization(scale, zero_point), name=f"net/{kind}_{next(count)}")

    def layer(op, x, shape, clamped, **attributes):
        axis, depth = (3, 9) if op == "depthwise_conv" else (0, np.prod(shape[1:]))
        scales = generator.uniform(0.8, 1.2, shape[axis]) / 50 / np.sqrt(depth)
        weights = Tensor.constant(generator.integers(-127, 128, shape, np.int8), Quantization(scales, axis=axis))
        bias = Tensor.constant(
            generator.integers(-900, 900, shape[axis], np.int32), Quantization(scales * x.scale, axis=0)
        )
        out = result(op, 0.017, -128) if clamped else result(op, 0.043, 3)
        return builder.apply(op, x, weights, bias, out=out, **attributes, **({"clamp": RELU} if clamped else {}))

    image = Tensor(np.int8, (1, 12, 10, 3), Quantization(1 / 128), name="image")
    first = layer("conv", image, (8, 3, 3, 3), True, padding="same")
    x = layer("depthwise_conv", first, (1, 3, 3, 8), True, padding="same")
    x = layer("conv", x, (8, 1, 1, 8), False)
    x = builder.apply("add", first, x, out=result("add", 0.051, -9))
    x = layer("conv", x, (16, 3, 3, 8), True, padding="same", stride=2)
    x = layer("depthwise_conv", x, (1, 3, 3, 16), True, padding="same")
    x = layer("conv", x, (16, 1, 1, 16), False)
    x = layer("dense", x, (40, 6 * 5 * 16), False)
    return to_bytes(builder.graph([image], [x])), generator.integers(-128, 128, image.dims, np.int8)

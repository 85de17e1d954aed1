"""The uint8 MobileNetV2, built through `goldnn.vx` in WHCN, against `Session.run` on its .tflite file.

python benchmarks/vx_mobilenet.py [MODEL] [--threads N] [--seconds S]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

import goldnn
from goldnn import vx
from goldnn.bench import medians
from goldnn.graph import Node, Tensor
from goldnn.ops.values import NO_CLAMP, clamp_bounds

MODEL = Path(__file__).resolve().parents[2] / "shared" / "models" / "mobilenet_v2_uint8.tflite"
TO_NCHW = (0, 3, 1, 2)


def _whcn(shape: tuple[int, ...]) -> list[int]:
    return [shape[axis] for axis in (TO_NCHW if len(shape) == 4 else range(len(shape)))][::-1]


def _spec(tensor: Tensor, role: str) -> vx.TensorSpec:
    quantization = vx.Quantization(vx.QuantType.ASYMMETRIC, tensor.scale, tensor.zero_point)
    return vx.TensorSpec(tensor.dtype.name.upper(), _whcn(tensor.shape), role, quantization)


def _operation(graph: vx.Graph, node: Node) -> vx.Operation:
    given = node.attributes
    window = [given[key][::-1] for key in ("size", "stride", "dilation") if key in given]
    match node.op:
        case "conv":
            return graph.CreateOperation(vx.ops.Conv2d, given["padding"].upper(), *window)
        case "depthwise_conv":
            multiplier = node.outputs[0].shape[-1] // node.operands[0].shape[-1]
            return graph.CreateOperation(vx.ops.Conv2d, given["padding"].upper(), *window, multiplier)
        case "average_pool":
            return graph.CreateOperation(vx.ops.Pool2d, vx.PoolType.AVG_ANDROID, given["padding"].upper(), *window)
        case "add":
            return graph.CreateOperation(vx.ops.Add)
        case "reshape":
            return graph.CreateOperation(vx.ops.Reshape, _whcn(node.outputs[0].shape))
        case "softmax":
            return graph.CreateOperation(vx.ops.Softmax, given["beta"], 0)
    raise SystemExit(f"MobileNetV2 has no {node.op}")


def build(model: Path = MODEL) -> tuple[vx.Graph, vx.Tensor, vx.Tensor]:
    """The vx graph, its input and its output."""
    source = goldnn.Session(model, engine="reference").program().graph
    graph = vx.Context.Create().CreateGraph()
    (first,) = source.inputs
    (last,) = source.outputs
    tensors = {first: graph.CreateTensor(_spec(first, "INPUT"))}
    for node in source.nodes:
        (result,) = node.outputs
        operands = node.operands[:1] if node.op == "reshape" else node.operands
        # Every ReLU6 of this model is its result's whole range, so saturation does its work.
        assert clamp_bounds(result, node.attributes.get("clamp", NO_CLAMP)) == result.limits
        for constant in (each for each in operands if each.value is not None):
            data = constant.data.transpose(TO_NCHW) if constant.rank == 4 else constant.data
            tensors[constant] = graph.CreateTensor(_spec(constant, "CONSTANT"), data)
        tensors[result] = graph.CreateTensor(_spec(result, "OUTPUT" if result is last else "TRANSIENT"))
        _operation(graph, node).BindInputs([tensors[each] for each in operands]).BindOutput(tensors[result])
    return graph, tensors[first], tensors[last]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=MODEL)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()

    session = goldnn.Session(options.model, threads=options.threads)
    image = np.random.default_rng(0).integers(0, 256, session.inputs[0].shape, np.uint8)
    planes = np.ascontiguousarray(image.transpose(TO_NCHW))

    def through_vx(arithmetic: str) -> Callable[[], np.ndarray]:
        graph, x, y = build(options.model)
        graph.Compile(arithmetic=arithmetic, threads=options.threads)

        def run() -> np.ndarray:
            x.CopyDataToTensor(planes)
            graph.Run()
            return y.CopyDataFromTensor()

        return run

    runs = {".tflite": lambda: session.run(image)[0], **{f"vx, {name}": through_vx(name) for name in ("litert", "vx")}}
    if not np.array_equal(runs["vx, litert"](), runs[".tflite"]()):
        raise SystemExit("under the same arithmetic, the two give other bytes")
    times = medians(runs, options.seconds, options.threads)
    for name, seconds in times.items():
        print(f"{name:12} {seconds * 1e3:7.3f} ms  {seconds / times['.tflite']:.3f} times the .tflite")


if __name__ == "__main__":
    main()

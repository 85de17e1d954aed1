"""Back ends with a known fault each. As a program, it is a device for `command:` that follows a profile."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import goldnn
from goldnn.arithmetic import Profile, round_away
from goldnn.diagnose.replay import run_nodes
from goldnn.ops.values import centered, saturate


def crash():
    """On Windows, abort() looks like an ordinary failure, so this ends as an access violation does."""
    os._exit(0xC0000005 - 2**32) if sys.platform == "win32" else os.abort()


def runner(model, arithmetic=None):
    session = goldnn.Session(model, engine="reference", arithmetic=arithmetic)
    return lambda inputs: session.run(*inputs)


def kinds(model):
    return [node.origin.kind for node in goldnn.load(model).nodes]


class Faithful:
    def load(self, model):
        return runner(model)


class WrongTies:
    """The last shift of a convolution sends ties upward, not away from zero."""

    profile = Profile.of("litert").override({"conv.int8": "two-step-up"})

    def load(self, model):
        return runner(model, self.profile)


class DroppedTail:
    """A depthwise convolution does 8 channels at a time, and forgets the last of those left over."""

    def load(self, model):
        def run(inputs):
            outputs = runner(model)(inputs)
            channels = outputs[0].shape[-1] if kinds(model)[-1:] == ["DEPTHWISE_CONV_2D"] else 0
            if channels > 8 and channels % 8:
                outputs[0][..., -1] = 0
            return outputs

        return run


class NarrowSums:
    """A dense layer adds its 8-bit products in 16 bits."""

    def load(self, model):
        (node, *others) = goldnn.load(model).nodes
        if others or node.op != "dense" or node.inputs[0].dtype.itemsize != 1:
            return runner(model)
        (x, weights, bias), (out,) = (*node.inputs, None)[:3], node.outputs

        def run(inputs):
            rows = centered(x.holding(inputs[0])).reshape(-1, weights.shape[1])
            sums = (rows @ centered(weights.holding(inputs[1]) if inputs[1:] else weights).T).astype(np.int16) + (
                bias.data if bias else 0
            )
            steps = round_away(sums * (x.scale * weights.quantization.scales.astype(float) / out.scale))
            (exact,) = runner(model)(inputs)
            return [saturate(steps + out.zero_point, out, node.attributes["clamp"]).reshape(exact.shape)]

        return run


@dataclass(frozen=True)
class WrappedTail:
    """XNNPACK's rounding, but a depthwise convolution of more than 8 channels gives its first in place of its last."""

    shows_inner_tensors: bool = True

    def load(self, model):
        graph = goldnn.load(model)

        def spoil(node, tensor, array):
            is_hit = node.op == "depthwise_conv" and array.shape[-1] > 8
            return np.concatenate([array[..., :-1], array[..., :1]], axis=-1) if is_hit else array

        def run(inputs):
            known = dict(zip(graph.inputs, inputs, strict=True))
            values = run_nodes(graph.nodes, known, goldnn.Profile.of("xnnpack"), spoil)
            return [values[tensor] for tensor in graph.outputs]

        return run


@dataclass
class Forgetful:
    """It is LiteRT's reference, but starts afresh after every `span` runs."""

    span: int = 1

    def load(self, model):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        history = []

        def run(inputs):
            if len(history) == self.span:
                history.clear()
            history.append(inputs)
            interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
            interpreter.allocate_tensors()
            for arrays in history:
                for port, array in zip(interpreter.get_input_details(), arrays, strict=True):
                    interpreter.set_tensor(port["index"], array)
                interpreter.invoke()
            return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

        return run


@dataclass
class OneTooHigh:
    """Adds 1 to every quantized result that has room for it, and takes `seconds` for each run."""

    seconds: float = 0

    def load(self, model):
        def run(inputs):
            time.sleep(self.seconds)
            return [y + (y < np.iinfo(y.dtype).max) if y.dtype.kind in "iu" else y for y in runner(model)(inputs)]

        return run


class FusesWrongly:
    """Its bug shows only where a model has a single output."""

    def load(self, model):
        session = goldnn.Session(model, engine="reference")
        return lambda inputs: [output // (1 if len(session.outputs) > 1 else 2) for output in session.run(*inputs)]


@dataclass
class Unlucky:
    """Meets with a mishap on any model that has this operator."""

    operator: str
    mishap: str

    def load(self, model):
        if self.operator not in kinds(model):
            return runner(model)
        if self.mishap == "refused":
            raise NotImplementedError(f"no {self.operator} here")
        return self.run

    def run(self, inputs):
        print("last words", file=sys.stderr, flush=True)
        if self.mishap == "crashed":
            crash()
        if self.mishap == "hung":
            time.sleep(600)
        raise OSError("the bus fell over")


if __name__ == "__main__":
    profile, model_path, *paths = sys.argv[1:]
    ports = goldnn.Session(model_path, engine="reference").inputs
    arrays = [np.fromfile(path, port.dtype).reshape(port.shape) for port, path in zip(ports, paths, strict=False)]
    for path, output in zip(paths[len(ports) :], runner(model_path, profile)(arrays), strict=True):
        Path(path).write_bytes(output.tobytes())

"""A layer's epilogue at compile time: the spec of its code, and the tables of numbers that the code reads."""

from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.graph import Node
from goldnn.native.kernels.epilogue import FMA_METHODS, EpilogueSpec, Method, results_per_lane
from goldnn.native.layout import Encoding
from goldnn.native.lowering.requantize import Parameters, SumBounds, choose_method
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.targets import Target
from goldnn.ops.values import NO_CLAMP, Clamp, clamp_bounds
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div


@dataclass(frozen=True)
class Epilogue:
    spec: EpilogueSpec
    encoding: Encoding
    """Of the results."""
    parameters: Parameters
    """One value for each channel, as the spec lists them."""
    limits: Array
    """The words that `EpilogueEmitter.load_limits` loads."""

    @staticmethod
    def unscaled(dtype: np.dtype[np.generic], start: Array, clamp: Clamp = NO_CLAMP) -> "Epilogue":
        """The results are the sums themselves. Only floats can be clamped."""
        low, high = clamp
        spec = EpilogueSpec(
            method="none",
            parameters=(("start", dtype),),
            result=dtype,
            adds_zero_point=False,
            clamps_low=low > -np.inf,
            clamps_high=high < np.inf,
        )
        return Epilogue(spec, Encoding(dtype), {"start": start}, np.array([0, low, high], np.float32))

    @staticmethod
    def rescaled(target: Target, node: Node, rescale: Rescale, sums: SumBounds, encoding: Encoding) -> "Epilogue":
        """The results are the sums, requantized to the node's output and stored in `encoding`."""
        out = node.outputs[0]
        rule = rescale.rule
        decline_unless(not rule.wraps, "its results wrap around")
        low, high = clamp_bounds(out, node.attributes.get("clamp", NO_CLAMP), rule)
        method, parameters = choose_method(target, rescale, sums, out, (low, high), encoding.offset)

        offset = _offset_left_to_add(method, parameters, out.zero_point, encoding)
        stored_low = low + encoding.offset
        stored_high = high + encoding.offset
        types = {name: values.dtype for name, values in parameters.items()}
        types["start"] = np.dtype(np.int32)
        spec = EpilogueSpec(
            method=method,
            parameters=tuple(types.items()),
            result=encoding.dtype,
            adds_zero_point=offset != 0,
            # Narrowing saturates, so the type's own limits need no clamp.
            clamps_low=stored_low > np.iinfo(encoding.dtype).min,
            clamps_high=stored_high < np.iinfo(encoding.dtype).max,
        )
        if method == "rule":
            spec = replace(spec, rule=rule, zero_point=out.zero_point)
        limits = [
            repeated_in_word(offset, np.dtype(np.int16)),
            repeated_in_word(stored_low, encoding.dtype),
            repeated_in_word(stored_high, encoding.dtype),
        ]
        return Epilogue(spec, encoding, parameters, np.concatenate(limits))

    def tables(self, plan: KernelPlan, block: int, correction: Array | int = 0) -> Buffer:
        """[block of channels][parameter][lane], with a correction to the sums' starting values."""
        parameters = {**self.parameters, "start": self.parameters["start"] + correction}
        channels = len(parameters["start"])
        columns = []
        for name, dtype in self.spec.parameters:
            vectors = np.zeros((ceil_div(channels, block), block), dtype)
            vectors.reshape(-1)[:channels] = parameters[name]
            vectors = np.tile(vectors, plan.target.lanes // block)  # a half-wide block serves two pixels at once
            if self.spec.method == "high" and dtype == np.int64:
                vectors = np.ascontiguousarray(vectors[:, plan.target.addend_order()])
            columns.append(vectors.view(np.uint8))
        return plan.constant(np.concatenate(columns, axis=1))


def repeated_in_word(number: int, dtype: np.dtype[np.generic]) -> Array:
    """One int32 that is filled with copies of a narrower number, so that a 32-bit broadcast puts it everywhere."""
    return np.full(results_per_lane(dtype), number, dtype).view(np.int32)


def _offset_left_to_add(method: Method, parameters: Parameters, zero_point: int, encoding: Encoding) -> int:
    """A stored result is the rescaled sum + zero point + the encoding's offset. Some methods add part of that."""
    if method in FMA_METHODS:
        return 0
    if method == "rule" or "offset" in parameters:
        return encoding.offset
    return encoding.offset + zero_point

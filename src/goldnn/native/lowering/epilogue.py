"""An output stage together with the numbers that it reads."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.graph import Node
from goldnn.native.kernels.epilogue import EpilogueSpec
from goldnn.native.layout import Encoding
from goldnn.native.lowering.requantize import Sums, choose_method
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.targets import Target
from goldnn.ops.values import NO_CLAMP, Clamp, clamp_bounds
from goldnn.passes.matching import decline_unless


@dataclass(frozen=True)
class Epilogue:
    stage: EpilogueSpec
    encoding: Encoding
    parameters: dict[str, Array]
    """One value for each channel, as the stage lists them."""
    limits: Array
    """The words that `EpilogueEmitter.limits` loads."""

    @staticmethod
    def unscaled(dtype: np.dtype[np.generic], start: Array, clamp: Clamp = NO_CLAMP) -> "Epilogue":
        """The sums themselves. Only floats can be clamped."""
        stage = EpilogueSpec("none", (("start", dtype),), dtype, False, (clamp[0] > -np.inf, clamp[1] < np.inf))
        return Epilogue(stage, Encoding(dtype), {"start": start}, np.array([0, *clamp], np.float32))

    @staticmethod
    def rescaled(target: Target, node: Node, rescale: Rescale, sums: Sums, encoding: Encoding) -> "Epilogue":
        out, rule = node.outputs[0], rescale.rule
        decline_unless(not rule.wraps, "its results wrap around")
        bounds = clamp_bounds(out, node.attributes.get("clamp", NO_CLAMP), rule)
        method, parameters = choose_method(target, rescale, sums, out, bounds, encoding.offset)
        if method.startswith("fma"):
            left_to_add = 0
        else:
            left_to_add = encoding.offset + (0 if method == "rule" or "offset" in parameters else out.zero_point)
        (low, high), full = (bound + encoding.offset for bound in bounds), np.iinfo(encoding.dtype)
        types = tuple(
            (name, np.dtype(np.int32) if name == "start" else each.dtype) for name, each in parameters.items()
        )
        traced = (rule, out.zero_point) if method == "rule" else ()
        stage = EpilogueSpec(
            method, types, encoding.dtype, left_to_add != 0, (low > full.min, high < full.max), *traced
        )
        repeats = 4 // encoding.dtype.itemsize
        words = [np.full(2, left_to_add, np.int16), *(np.full(repeats, bound, encoding.dtype) for bound in (low, high))]
        return Epilogue(stage, encoding, parameters, np.concatenate([word.view(np.int32) for word in words]))

    def tables(self, plan: KernelPlan, block: int, correction: Array | int = 0) -> Buffer:
        """The table of each block of channels, with a correction to the sums' starting values."""
        parameters = {**self.parameters, "start": self.parameters["start"] + correction}
        channels, columns = len(parameters["start"]), []
        for name, dtype in self.stage.parameters:
            column = np.zeros((-(-channels // block), block), dtype)
            column.reshape(-1)[:channels] = parameters[name]
            column = np.tile(column, plan.target.lanes // block)
            if self.stage.method == "high" and dtype == np.int64:
                column = np.ascontiguousarray(column[:, plan.target.addend_order()])
            columns.append(column.view(np.uint8))
        return plan.constant(np.concatenate(columns, axis=1))

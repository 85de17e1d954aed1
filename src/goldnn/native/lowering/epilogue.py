"""A layer's epilogue at compile time: the spec of its code, and the tables of numbers that the code reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Node
from goldnn.native.kernels.epilogue import FMA_METHODS, SECOND, EpilogueSpec, results_per_lane
from goldnn.native.layout import Encoding
from goldnn.native.lowering.accumulation import Limit, accumulate
from goldnn.native.lowering.bounds import ResultRange, SumBounds
from goldnn.native.lowering.requantize import Choice, Parameters, choose_methods
from goldnn.native.lowering.single_fma import with_offset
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
        results = ResultRange(low - out.zero_point, high - out.zero_point, out.zero_point + encoding.offset)
        accumulation = accumulate(rescale, sums, results, out.zero_point)
        choices = choose_methods(target, rescale, accumulation, out, results)
        first, *others = choices
        parameters = _joined(choices, accumulation.limit)

        # A stored result is the rescaled sum + zero point + the encoding's offset. Some methods add part of that.
        if first.method in FMA_METHODS and not others:
            parameters = with_offset(parameters, results.offset)
            offset = 0
        else:
            offset = encoding.offset + (0 if first.adds_zero_point else out.zero_point)
        types = {name: values.dtype for name, values in parameters.items()}
        types["start"] = np.dtype(np.int32)
        closing = Epilogue.saturating(node, rule, encoding, offset)
        spec = replace(
            closing.spec,
            method=first.method,
            parameters=tuple(types.items()),
            second_method=others[0].method if others else None,
            rule=first.rule,
            zero_point=out.zero_point if first.rule and first.adds_zero_point else 0,
        )
        return Epilogue(spec, encoding, parameters, closing.limits)

    @staticmethod
    def saturating(node: Node, rule: Rule, encoding: Encoding, offset: int) -> "Epilogue":
        """The results are whole numbers plus `offset`, clamped to the range of the node's output in `encoding`."""
        bounds = clamp_bounds(node.outputs[0], node.attributes.get("clamp", NO_CLAMP), rule)
        return Epilogue.between(bounds, encoding, offset)

    @staticmethod
    def between(bounds: Sequence[int], encoding: Encoding, offset: int) -> "Epilogue":
        """The same, from the least and the greatest result before it is encoded."""
        low, high = (bound + encoding.offset for bound in bounds)
        spec = EpilogueSpec(
            method="none",
            parameters=(),
            result=encoding.dtype,
            adds_zero_point=offset != 0,
            # Narrowing saturates, so the type's own limits need no clamp.
            clamps_low=low > np.iinfo(encoding.dtype).min,
            clamps_high=high < np.iinfo(encoding.dtype).max,
        )
        limits = [
            repeated_in_word(offset, np.dtype(np.int16)),
            repeated_in_word(low, encoding.dtype),
            repeated_in_word(high, encoding.dtype),
        ]
        return Epilogue(spec, encoding, {}, np.concatenate(limits))

    def with_parameters(self, changed: Mapping[str, Array | np.generic]) -> "Epilogue":
        """A single value serves every channel."""
        parameters = {**self.parameters, **{name: np.asarray(values) for name, values in changed.items()}}
        types = tuple((name, values.dtype) for name, values in parameters.items())
        return replace(self, spec=replace(self.spec, parameters=types), parameters=parameters)

    def tables(self, plan: KernelPlan, block: int, correction: Array | int = 0) -> Buffer:
        """[block of channels][parameter][lane], with a correction to the sums' starting values."""
        parameters = {**self.parameters, "start": self.parameters["start"] + correction}
        channels = len(parameters["start"])
        columns = []
        for name, dtype in self.spec.parameters:
            vectors = np.zeros((ceil_div(channels, block), block), dtype)
            vectors.reshape(-1)[:channels] = parameters[name]
            vectors = np.tile(vectors, plan.target.lanes // block)  # a half-wide block serves two pixels at once
            if self.spec.method_of(name) == "high" and dtype == np.int64:
                vectors = np.ascontiguousarray(vectors[:, plan.target.addend_order()])
            columns.append(vectors.view(np.uint8))
        return plan.constant(np.concatenate(columns, axis=1))


def repeated_in_word(number: int, dtype: np.dtype[np.generic]) -> Array:
    """One int32 that is filled with copies of a narrower number, so that a 32-bit broadcast puts it everywhere."""
    return np.full(results_per_lane(dtype), number, dtype).view(np.int32)


def _joined(choices: Sequence[Choice], limit: Limit | None) -> Parameters:
    """All the methods' parameters. There is one start, and each method that needs another gets a `move` from it."""
    parameters = dict(choices[0].parameters)
    start = parameters["start"]
    if limit:
        parameters |= limit.parameters(start)
    for second in choices[1:]:
        own = dict(second.parameters)
        own["move"] = (own.pop("start") - start).astype(np.int32)
        parameters |= {SECOND + name: values for name, values in own.items()}
    return parameters

"""Dumps read as tensors under one convention, and held against what a replay expects of those tensors."""

from collections.abc import Iterable, Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.dumps import Convention, Dump
from goldnn.diagnose.dumps.similarity import UNRELATED, as_sample, distance_between, sample_places
from goldnn.diagnose.replay import Values
from goldnn.graph import Tensor


class Samples:
    def __init__(self, golden: Values, convention: Convention) -> None:
        self.expected: dict[Tensor, Array] = {}
        """A sample of each result of the last replay."""
        self._golden = golden
        self._convention = convention
        self._dumped: dict[tuple[Dump, Tensor], Array] = {}
        self._fits: dict[tuple[object, ...], bool] = {}

    def fits(self, dump: Dump, tensor: Tensor) -> bool:
        if tensor not in self._golden:
            return False
        shape = self._golden[tensor].shape
        key = (dump.size_key, tensor.dtype, shape, self._convention.is_image(tensor, shape))
        if key not in self._fits:
            self._fits[key] = dump.fits(tensor, shape, self._convention)
        return self._fits[key]

    def of_its_size(self, dump: Dump, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Where the dump states the dimensions of some of them, only those. A padded array states too many."""
        if not dump.values.size:
            return []
        sized = [tensor for tensor in tensors if self.fits(dump, tensor)]
        if dump.values.ndim > 1 and self._convention.is_padded:
            return sized
        return [tensor for tensor in sized if dump.states(self._golden[tensor].shape)] or sized

    def read(self, dump: Dump, tensor: Tensor) -> Array:
        return dump.decode(tensor, self._golden[tensor].shape, self._convention)

    def dumped(self, dump: Dump, tensor: Tensor) -> Array:
        """A sample of the dump, read as this tensor."""
        if (dump, tensor) not in self._dumped:
            shape = self._golden[tensor].shape
            self._dumped[dump, tensor] = as_sample(dump.decode(tensor, shape, self._convention, sample_places(shape)))
        return self._dumped[dump, tensor]

    def distance(self, dump: Dump, tensor: Tensor) -> float:
        """From what the last replay expects of the tensor."""
        if tensor not in self.expected or not self.fits(dump, tensor):
            return UNRELATED
        return distance_between(self.dumped(dump, tensor), self.expected[tensor])

    def closest(self, dumps: Sequence[Dump], tensor: Tensor) -> Dump:
        """By the largest error. Errors within one step of a quantized tensor are a tie."""
        errors = abs(np.array([self.dumped(dump, tensor) for dump in dumps]) - self.expected[tensor])
        largest = errors.max(axis=1)
        one_step = 1 if tensor.is_quantized else 0
        tied = np.flatnonzero(largest <= max(largest.min(), one_step)).tolist()
        # A tensor that converts this one has the same content, and needs its own dump. So a tie goes to the dump that
        # takes the least converting, and then to the least total error.
        return dumps[min(tied, key=lambda row: (self._conversion(dumps[row], tensor), errors[row].sum()))]

    def _conversion(self, dump: Dump, tensor: Tensor) -> tuple[bool, float]:
        """Whether the dump must be quantized to be this tensor, and by about how many steps that moves its values."""
        shape = self._golden[tensor].shape
        numbers, is_real = dump.numbers(tensor, shape, self._convention, sample_places(shape))
        if not is_real or tensor.has_several_scales:
            return is_real, 0.0
        steps = as_sample(numbers) / tensor.scale
        return True, round(float(abs(steps - np.rint(steps)).mean()), 1)

"""The criterion for an output of random samples, which no two devices draw alike."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison.mismatch import Mismatch
from goldnn.comparison.tolerance import Tolerance


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each row holds samples: a class's share of them is within `slack` of the softmax of that row of `logits`."""

    logits: Array
    slack: float

    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        classes = self.logits.shape[1]
        if np.any((actual < 0) | (actual >= classes)):
            return Mismatch(f"it has samples outside the {classes} classes")
        found = Tolerance(atol=self.slack).mismatch(self._shares(actual), self._probabilities())
        if found is None:
            return None
        return Mismatch(f"among the classes' shares of the samples, {found.problem}", found.elements)

    def _shares(self, samples: Array) -> Array:
        rows, classes = self.logits.shape
        # Each row gets bins of its own, so that one count serves them all.
        bins = samples + classes * np.arange(rows)[:, None]
        counts = np.bincount(bins.ravel(), minlength=rows * classes)
        return np.asarray(counts.reshape(rows, classes) / samples.shape[1])

    def _probabilities(self) -> Array:
        weights = np.exp(self.logits.astype(np.float64) - self.logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

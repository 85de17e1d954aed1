"""Choosing the number of threads by how long runs really take.

No estimate can know how far apart the cores are, or what else is running on them, and both change over time.
"""

import math

SETTLING_SECONDS = 5e-4
"""Runs are not judged until the workers have had this long to wake up and take over their data."""
JUDGED_RUNS = 4
DOUBT = 0.998
"""Each run shrinks the remembered times of the other choices by this, so that they are tried again some day."""
HALVING = 2.0
"""Half the threads never need more than this many times as long as a run took."""


class ThreadTuner:
    def __init__(self, most: int, steady: bool = False) -> None:
        fewer = () if steady else (2**n for n in range(most.bit_length()))
        self._choices = sorted({most, *fewer}, reverse=True)
        self._seconds = [math.inf] * len(self._choices)
        self._chosen = self._runs = 0
        self.threads = most
        self.settle()

    def settle(self) -> None:
        self._settling = SETTLING_SECONDS

    def record(self, seconds: float) -> None:
        if self._settling > 0:
            self._settling -= seconds
            return
        judged = self._runs = self._runs + 1
        times, chosen = self._seconds, self._chosen
        mean = times[chosen] = seconds if judged == 1 else times[chosen] + (seconds - times[chosen]) / min(judged, 16)
        for other in (chosen - 1, chosen + 1):
            if 0 <= other < len(times):
                times[other] = min(times[other] * DOUBT, seconds * HALVING if other > chosen else math.inf)
                if times[other] < mean and judged >= JUDGED_RUNS:
                    self._chosen, self._runs, self.threads = other, 0, self._choices[other]
                    self.settle()

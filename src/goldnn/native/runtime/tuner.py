"""The thread tuner: choosing the number of threads by how long runs really take.

No estimate can know how far apart the cores are, or what else is running on them, and both change over time. So the
tuner climbs a ladder of choices, such as 6, 4, 2, 1 threads. It keeps an expected time for each, and moves to a
neighbour that promises to be quicker than the present choice has been.
"""

import math

SETTLING_SECONDS = 5e-4
"""Runs are not judged until the workers have had this long to wake up and take over their data."""
JUDGED_RUNS = 4
"""A choice is kept for at least so many."""
AVERAGED_RUNS = 16
"""The running mean weighs about so many of the latest."""
DECAY = 0.998
"""Each run shrinks the remembered times of the other choices by this, so that they are tried again some day."""
MAX_SLOWDOWN = 2.0
"""Half the threads never need more than this many times as long as a run took."""


class ThreadTuner:
    def __init__(self, most: int, steady: bool = False) -> None:
        """A `steady` tuner always uses the most threads."""
        choices = {most}
        if not steady:
            choices.update(2**n for n in range(most.bit_length()))
        self._choices = sorted(choices, reverse=True)
        self._expected_seconds = [math.inf] * len(self._choices)
        self._choose(0)

    def _choose(self, choice: int) -> None:
        self._chosen = choice
        self._runs = 0
        self.threads = self._choices[choice]
        self.settle()

    def settle(self) -> None:
        """Ignore the next runs, for a while."""
        self._settling = SETTLING_SECONDS

    def record(self, seconds: float) -> None:
        if self._settling > 0:
            self._settling -= seconds
            return
        self._runs += 1
        runs = self._runs
        chosen = self._chosen
        expected = self._expected_seconds
        if runs == 1:
            expected[chosen] = seconds
        else:
            expected[chosen] += (seconds - expected[chosen]) / min(runs, AVERAGED_RUNS)

        more_threads = chosen - 1
        fewer_threads = chosen + 1
        for neighbour in (more_threads, fewer_threads):
            if not 0 <= neighbour < len(expected):
                continue
            expected[neighbour] *= DECAY
            if neighbour == fewer_threads:
                expected[neighbour] = min(expected[neighbour], seconds * MAX_SLOWDOWN)
            if runs >= JUDGED_RUNS and expected[neighbour] < expected[chosen]:
                self._choose(neighbour)

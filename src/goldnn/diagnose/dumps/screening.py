"""Which conventions are worth a replay. Samples of the golden values rule out most of those that the sizes leave."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from goldnn.data.dumps import Convention, Dump, Reading
from goldnn.diagnose.dumps.conventions import Options, conventions_by_size, images_of, model_order
from goldnn.diagnose.dumps.similarity import sample_places, shared_variance
from goldnn.diagnose.dumps.stated_layout import StatedLayout
from goldnn.diagnose.replay import Replay
from goldnn.graph import Tensor

# Evidence counts about 1 for each dump that looks like a golden tensor.
FIT_WORTH = 0.1
"""What a dump counts for merely by having a tensor's size."""
_CONTENDING_GAP = 2
"""A convention that trails by less may still win: the golden values say little about the dumps behind a fault."""
_MOST_CONTENDERS = 6
_SCREENING_SIZE = 256


class Contender(NamedTuple):
    convention: Convention
    evidence: float


def contenders(replay: Replay, options: Options, stated: StatedLayout) -> list[Contender]:
    """The conventions that are worth a replay, the likeliest first."""
    images = images_of(replay)
    screen = _Screen(replay, options, Convention(images=images))
    found = []
    seen: list[set[tuple[int, tuple[object, ...]]]] = []
    for by_size in conventions_by_size(options, stated, model_order(replay.operators)):
        convention = replace(by_size, images=images)
        readings = screen.readings(convention)
        signature = {(group, _effect(reading)) for group, reading in readings.items()}
        if not any(signature <= earlier for earlier in seen):
            seen.append(signature)
            found.append(Contender(convention, screen.evidence(convention, readings)))

    best = sorted(found, key=lambda contender: -contender.evidence)[:_MOST_CONTENDERS]
    kept = [each for each in found if each in best and each.evidence > best[0].evidence - _CONTENDING_GAP]
    is_padded = any(each.convention.is_padded for each in kept)
    return [
        Contender(replace(convention, dequantized=dequantized), evidence)
        for dequantized in _possibly_dequantized(list(options), is_padded)
        for convention, evidence in kept
    ]


def _effect(reading: Reading) -> tuple[object, ...]:
    """Readings with the same effect give the same values."""
    return reading.width, reading.word_order, reading.unsigned, reading.placed.placement


class _Screen:
    """Holds samples of the dumps against the golden values, with no replay."""

    def __init__(self, replay: Replay, options: Options, any_convention: Convention) -> None:
        self._golden = replay.golden
        self._resemblances: dict[tuple[object, ...], float] = {}
        groups = defaultdict(list)
        for dump, tensors in options.items():
            for tensor, shape in tensors:
                key = (dump.size_key, tensor.dtype, shape, any_convention.is_image(tensor, shape))
                groups[key].append((dump, tensor, shape))
        self._groups = [*groups.values()]
        """The pairs of a dump and a tensor that each convention reads alike."""

    def readings(self, convention: Convention) -> dict[int, Reading]:
        """By the numbers of the groups that fit."""
        firsts = enumerate(group[0] for group in self._groups)
        return {
            n: reading for n, (dump, tensor, shape) in firsts if (reading := dump.reading(tensor, shape, convention))
        }

    def evidence(self, convention: Convention, readings: Mapping[int, Reading]) -> float:
        best: dict[Dump, float] = {}
        for number, reading in readings.items():
            for dump, tensor, _ in self._groups[number]:
                key = (dump, tensor, _effect(reading))
                if key not in self._resemblances:
                    self._resemblances[key] = self._resemblance(dump, tensor, convention)
                best[dump] = max(best.get(dump, 0), self._resemblances[key])
        return math.fsum(best.values()) + FIT_WORTH * len(best)

    def _resemblance(self, dump: Dump, tensor: Tensor, convention: Convention) -> float:
        golden = self._golden[tensor]
        at = sample_places(golden.shape, _SCREENING_SIZE)
        return shared_variance(dump.decode(tensor, golden.shape, convention, at), golden[at])


def _possibly_dequantized(dumps: Sequence[Dump], is_padded: bool) -> list[bool]:
    """Fractions are dequantized for certain, unless they are padding. Whole numbers, and raw zeros, could be either."""
    may_be_real = [dump for dump in dumps if dump.form == "text" or dump.values.dtype.kind == "f"]
    has_fractions = not all(dump.is_whole for dump in may_be_real)
    has_whole_numbers = any(dump.is_whole for dump in may_be_real)
    has_raw_zeros = any(dump.is_binary and not dump.values.any() for dump in dumps)
    if has_whole_numbers or has_raw_zeros or (has_fractions and is_padded):
        return [has_fractions, not has_fractions]
    return [has_fractions]

"""Which conventions are worth a replay. Samples of the golden values rule out most of those that the sizes leave."""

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
    screen = _Screen(replay, options)
    found = []
    seen: list[set[tuple[Dump, Tensor, tuple[object, ...]]]] = []
    images = images_of(replay)
    for by_size in conventions_by_size(options, stated, model_order(replay.operators)):
        convention = replace(by_size, images=images)
        readings = screen.readings(convention)
        signature = {(dump, tensor, _effect(reading)) for (dump, tensor), reading in readings.items()}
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

    def __init__(self, replay: Replay, options: Options) -> None:
        self._golden = replay.golden
        self._options = options
        self._resemblances: dict[tuple[object, ...], float] = {}

    def readings(self, convention: Convention) -> dict[tuple[Dump, Tensor], Reading]:
        by_size: dict[tuple[object, ...], Reading | None] = {}
        readings = {}
        for dump, tensors in self._options.items():
            for tensor, shape in tensors:
                key = (dump.size_key, tensor.dtype, shape, convention.is_image(tensor, shape))
                if key not in by_size:
                    by_size[key] = dump.reading(tensor, shape, convention)
                if reading := by_size[key]:
                    readings[dump, tensor] = reading
        return readings

    def evidence(self, convention: Convention, readings: Mapping[tuple[Dump, Tensor], Reading]) -> float:
        best: dict[Dump, float] = {}
        for (dump, tensor), reading in readings.items():
            key = (dump, tensor, _effect(reading))
            if key not in self._resemblances:
                golden = self._golden[tensor]
                at = sample_places(golden.shape, _SCREENING_SIZE)
                self._resemblances[key] = shared_variance(dump.decode(tensor, golden.shape, convention, at), golden[at])
            best[dump] = max(best.get(dump, 0), self._resemblances[key])
        return sum(best.values()) + FIT_WORTH * len(best)


def _possibly_dequantized(dumps: Sequence[Dump], is_padded: bool) -> list[bool]:
    """Fractions are dequantized for certain, unless they are padding. Whole numbers, and raw zeros, could be either."""
    may_be_real = [dump for dump in dumps if dump.form == "text" or dump.values.dtype.kind == "f"]
    has_fractions = not all(dump.is_whole for dump in may_be_real)
    has_whole_numbers = any(dump.is_whole for dump in may_be_real)
    has_raw_zeros = any(dump.is_binary and not dump.values.any() for dump in dumps)
    if has_whole_numbers or has_raw_zeros or (has_fractions and is_padded):
        return [has_fractions, not has_fractions]
    return [has_fractions]

"""Dividing a device's dumps among the runs of a sequence.

run0/conv.bin  run1/conv.bin      a folder for each run
conv_000.bin   conv_001.bin       a number in each name
conv.npy                          a leading axis; or in raw bytes and text, one run after another
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from goldnn.data.dumps import Dump

_SEPARATORS = "_-. "
_STATED_RUN = re.compile(r"[_\-. ]?(?<![a-z])(?:run|frame|step|iter|iteration)[_\-. ]?([0-9]{1,9})(?![0-9])", re.I)
_BARE_NUMBERS = (
    re.compile(r"^[^/0-9]*([0-9]{1,9})/"),  # the folder's
    re.compile(r"[_\-. ]?(?<![0-9])([0-9]{1,9})$"),
    re.compile(r"^([0-9]{1,9})(?![0-9])"),
)


@dataclass(frozen=True, eq=False)
class DumpRuns:
    by_run: Sequence[dict[str, Dump]]
    """The dumps of each run, by a name that is the same in all."""
    others: Sequence[Dump] = ()
    """Those of no particular run, such as constants and logs."""
    is_stated: bool = False
    """The names say "run" or the like. A bare number could as well count layers."""

    @staticmethod
    def undivided(dumps: Sequence[Dump], count: int = 1) -> "DumpRuns":
        if count == 1:
            return DumpRuns([{dump.name: dump for dump in dumps}])
        return DumpRuns([{} for _ in range(count)], dumps)

    def __len__(self) -> int:
        return len(self.by_run)

    def of_run(self, run: int) -> list[Dump]:
        return [*self.by_run[run].values(), *self.others]

    def with_axes_divided(self, is_one_run: Callable[[Dump], bool]) -> "DumpRuns":
        """Divide those of the other dumps whose parts then have the size of one run's tensor."""
        by_run = [dict(dumps) for dumps in self.by_run]
        others = []
        for dump in self.others:
            parts = _along_first_axis(dump, len(self))
            if parts and is_one_run(parts[0]):
                for dumps, part in zip(by_run, parts, strict=True):
                    dumps[part.name] = part
            else:
                others.append(dump)
        return replace(self, by_run=by_run, others=others)


def _along_first_axis(dump: Dump, count: int) -> list[Dump]:
    values = dump.values
    if not values.ndim or not values.size or len(values) % count:
        return []
    parts = list(values) if len(values) == count and values.ndim > 1 else np.split(values, count)
    return [replace(dump, values=part) for part in parts]


def divisions_by_name(dumps: Sequence[Dump]) -> list[DumpRuns]:
    """Each way in which a number in the names counts two or more runs from 0 or 1. The most complete comes first."""
    divisions = (_divided_by(pattern, dumps) for pattern in (_STATED_RUN, *_BARE_NUMBERS))
    return sorted(filter(None, divisions), key=lambda division: len(division.others))


def _divided_by(pattern: re.Pattern[str], dumps: Sequence[Dump]) -> DumpRuns | None:
    series: dict[str, dict[int, Dump]] = {}
    originals = {}
    for dump in dumps:
        if match := pattern.search(dump.stem):
            renamed = _without(match, dump)
            series.setdefault(renamed.name, {})[int(match[1])] = renamed
            originals[renamed] = dump
    is_stated = pattern is _STATED_RUN
    if not is_stated:
        series = {name: members for name, members in series.items() if len(members) > 1}
    numbers = sorted({number for members in series.values() for number in members})
    if len(numbers) < 2 or numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
        return None
    if not is_stated and not all(_is_regular(members, len(numbers)) for members in series.values()):
        return None
    by_run = [{name: members[number] for name, members in series.items() if number in members} for number in numbers]
    divided = {originals[dump] for of_run in by_run for dump in of_run.values()}
    return DumpRuns(by_run, [dump for dump in dumps if dump not in divided], is_stated)


def _is_regular(members: dict[int, Dump], count: int) -> bool:
    return len(members) == count and len({dump.values.size for dump in members.values()}) == 1


def _without(match: re.Match[str], dump: Dump) -> Dump:
    """The dump under its name without the run's number."""
    rest = dump.stem[: match.start()] + dump.stem[match.end() :]
    parts = [part.strip(_SEPARATORS) for part in rest.split("/")]
    stem = "/".join(filter(None, parts)) or "*"
    return replace(dump, name=stem + dump.name.removeprefix(dump.stem), stem=stem)

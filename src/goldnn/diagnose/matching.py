"""Which tensor each dump holds, and how the device wrote them all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.dumps import Convention, Dump, Layout
from goldnn.diagnose import naming
from goldnn.diagnose.likeness import Matching
from goldnn.diagnose.measures import Allowance, Difference
from goldnn.diagnose.naming import Pairs
from goldnn.diagnose.replay import Replay, as_stored
from goldnn.diagnose.report import Match
from goldnn.errors import InputError
from goldnn.graph import Tensor
from goldnn.session import Session

_NEVER_LOGS = (".npy", ".tensor")
_WAY_OUT = "--map DUMP=TENSOR names its tensor, and --map DUMP= leaves it out"


def match(
    replays: Sequence[Replay], dumps: Sequence[Dump], mapping: Mapping[str, int | str | None], layout: Layout | None
) -> tuple[Matching, list[Match]]:
    """Names are believed as far as sizes and content bear them out. There is a replay for each possible input."""
    told, unwanted = naming.as_told(replays[0].graph, dumps, mapping)
    unused = _copies([dump for dump in dumps if dump not in told and dump not in unwanted])
    unused |= dict.fromkeys(unwanted, "--map")
    wanted = [dump for dump in dumps if dump not in unused]
    _require_fit(replays[0], told)
    best: Matching | None = None
    for pairs in _schemes(replays[0], wanted, told):
        tried = _under_best_convention(replays, wanted, pairs, layout)
        if best is None or tried.score > best.score + 0.5:
            best, named = tried, pairs
        if _fitting(best.replay, named) == named and (best.is_perfect or best.score > len(best.shown) / 2):
            break
    assert best is not None
    _require_fit(best.replay, named)
    best.finish()
    if len(replays) == 1:
        _require_same_inputs(best)
    if not best.shown:
        problem = next((dump.error for dump in wanted if dump.error), None)
        raise problem or InputError("no dump has the size of an operator's result, so nothing can be compared")
    _require_none_lost(best, wanted)
    return best, [_described(best, dump, unused.get(dump)) for dump in dumps]


def _copies(dumps: Sequence[Dump]) -> dict[Dump, str]:
    """Of one name saved in several formats, the format that says most is used. Gives the others."""
    kept: dict[str, Dump] = {}
    for dump in sorted(dumps, key=lambda dump: ("array", "raw", "text", "unreadable").index(dump.form)):
        kept.setdefault(dump.stem, dump)
    return {dump: f"it is named like {kept[dump.stem].name}" for dump in dumps if kept[dump.stem] is not dump}


def _fitting(replay: Replay, pairs: Pairs) -> Pairs:
    golden = replay.golden
    return {
        dump: pair for dump, pair in pairs.items() if pair[0] in golden and dump.fits(pair[0], golden[pair[0]].shape)
    }


def _require_fit(replay: Replay, pairs: Pairs) -> None:
    fitting = _fitting(replay, pairs)
    for dump, (tensor, _) in pairs.items():
        if dump not in fitting and (
            tensor in replay.writers or tensor in replay.graph.inputs or pairs[dump][1] == "--map"
        ):
            unit = "bytes" if dump.form == "raw" else "values"
            golden = tensor.holding(replay.golden[tensor]) if tensor in replay.golden else tensor
            problem = f"it has {dump.values.size:,} {unit}, but it is named for {tensor.label}, which is {golden}"
            raise dump.error or InputError(problem, fix=_WAY_OUT).at(dump.name)


def _require_none_lost(matching: Matching, dumps: Sequence[Dump]) -> None:
    """A folder may hold logs, but to pass over a damaged dump could hide the very fault."""
    indexed = naming.by_bare_index(matching.replay.graph, dumps)
    if all(dump in indexed and indexed[dump][0] is tensor for dump, (tensor, _) in matching.pairs.items()):
        _require_fit(matching.replay, indexed)
    for dump in dumps:
        if dump.error and dump.name.lower().endswith(_NEVER_LOGS):
            dump.error.fix = f"--map {dump.name}= leaves it out"
            raise dump.error


def _schemes(replay: Replay, dumps: Sequence[Dump], told: Pairs) -> Iterator[Pairs]:
    """The ways to take the names, from the most literal to ignoring them."""

    def joined(first: Pairs, second: Pairs) -> Pairs:
        taken, uses = {tensor for tensor, _ in first.values()}, Counter(tensor for tensor, _ in second.values())
        return {d: pair for d, pair in second.items() if pair[0] not in taken and uses[pair[0]] == 1} | first

    def is_plausible(pairs: Pairs) -> bool:
        return len(_fitting(replay, pairs)) >= 0.75 * len(pairs)

    rest = [dump for dump in dumps if dump not in told]
    names = naming.by_name(replay.graph, rest)
    exact = joined(told, {dump: pair for dump, pair in names.items() if pair[1] == "name"})
    loose = {dump: pair for dump, pair in names.items() if pair[1] != "name"}
    named = joined(exact, loose if is_plausible(loose) else {})
    numberings = naming.numberings(replay.graph, replay.steps, [dump for dump in rest if dump not in exact])
    bare = naming.by_bare_index(replay.graph, rest)
    schemes = [joined(named, bare)] if is_plausible(bare) and bare else []
    schemes += [named] if len(named) == len(dumps) else []
    schemes += [joined(joined(exact, pairs), named) for pairs in numberings if is_plausible(pairs)]
    schemes += [named, exact]
    for position, scheme in enumerate(schemes):
        if scheme not in schemes[:position]:
            yield scheme


def _conventions(replay: Replay, dumps: Sequence[Dump], layout: Layout | None) -> list[Convention]:
    """Those that the dumps leave open, the likeliest first."""
    layouts: list[Layout] = ["model"]
    if any(replay.golden[tensor].ndim > 3 for tensor in replay.writers):
        is_channels_first = any(step.channel_axis(tensor) == 1 for tensor, step in replay.writers.items())
        layouts += ["nhwc"] if is_channels_first else ["nchw"]
    if layout:
        layouts = [layout if layout in layouts else "model"]
    may_be_real = [dump for dump in dumps if dump.form == "text" or dump.values.dtype.kind == "f"]
    likely = not all(dump.is_whole for dump in may_be_real)
    is_open = any(dump.is_whole for dump in may_be_real) or any(d.form == "raw" and not d.values.any() for d in dumps)
    return [Convention(each, real) for real in ([likely, not likely] if is_open else [likely]) for each in layouts]


def _under_best_convention(
    replays: Sequence[Replay], dumps: Sequence[Dump], pairs: Pairs, layout: Layout | None
) -> Matching:
    """One convention holds for all dumps, so that a tensor in the wrong layout stays a fault."""
    tried = []
    for convention, replay in product(_conventions(replays[0], dumps, layout), replays):
        tried.append(Matching(replay, dumps, _fitting(replay, pairs), convention))
        if tried[-1].is_perfect:
            return tried[-1]
    lead = max(matching.score for matching in tried)
    contenders = [matching for matching in tried if matching.score > lead - 2]
    for matching in contenders:
        matching.pursue()
    lead = max(matching.score for matching in contenders)
    return next(matching for matching in contenders if matching.score > lead - 0.05)


def _require_same_inputs(matching: Matching) -> None:
    for dump, (tensor, _) in matching.pairs.items():
        if tensor in matching.replay.graph.inputs:
            theirs, ours = matching.read(dump, tensor), matching.replay.golden[tensor]
            if Allowance.exact(tensor).exceeded(theirs, ours).any():
                differing = Difference.between([(theirs, ours)]).differing
                raise InputError(
                    f"the device had another input: {differing:,} of {ours.size:,} values of {tensor.label} differ",
                    fix="give the device's own input, or none to have it taken from the dumps",
                ).at(dump.name)


def _described(matching: Matching, dump: Dump, why_unused: str | None) -> Match:
    if dump not in matching.pairs:
        reason = dump.error.problem if dump.error else "it fits no tensor that is left"
        return Match(dump.name, None, f"not used: {why_unused or reason}")
    (tensor, how), rivals = matching.pairs[dump], matching.rivals(dump)
    reading = dump.reading(tensor, matching.replay.golden[tensor].shape, matching.convention)
    if tensor not in matching.shown:
        reading += ", an input" if tensor in matching.replay.graph.inputs else ", no operator's result"
    doubt = f"it could be tensor {' or '.join(str(rival.index) for rival in rivals[:6])}" if rivals else ""
    return Match(dump.name, tensor, how, reading, doubt)


def dumped_inputs(
    session: Session, dumps: Sequence[Dump], mapping: Mapping[str, int | str | None], layout: Layout | None
) -> list[list[Array]]:
    """The model's inputs, once for each layout that their dumps may have; none unless all are named among the dumps."""
    graph = session.graph
    told, unwanted = naming.as_told(graph, dumps, mapping)
    pairs = naming.by_bare_index(graph, dumps) | naming.by_name(graph, dumps) | told
    named: dict[Tensor, Dump] = {tensor: dump for dump, (tensor, _) in pairs.items() if dump not in unwanted}
    layouts: list[Layout] = [layout] if layout else ["model", "nchw", "nhwc"]
    readings: list[list[Array]] = []
    for each in layouts:
        arrays = []
        for port in session.inputs:
            dump = named.get(port.tensor)
            is_open = (
                dump and dump.form == "array" and not port.tensor.has_shape and port.tensor.admits(dump.values.shape)
            )
            shape = dump.values.shape if dump and is_open else tuple(size or 1 for size in port.shape or ())
            if not (dump and dump.fits(port.tensor, shape)):
                return []
            arrays.append(as_stored(dump.read(port.tensor, shape, Convention(each)), port.tensor))
        if not any(all(map(np.array_equal, arrays, other)) for other in readings):
            readings.append(arrays)
    return readings

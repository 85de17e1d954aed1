"""`diff`: judge each operator of a device, from its dumps or by running it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from goldnn.arithmetic import Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.comparison import Leeway
from goldnn.data.dump_files import Dumps, read_dumps
from goldnn.data.dumps import Layout
from goldnn.diagnose.arguments import Inputs, device_model, input_runs, open_device, open_session
from goldnn.diagnose.dumped_runs import DumpedRuns
from goldnn.diagnose.dumps.aliases import with_tensor_names
from goldnn.diagnose.dumps.match_by_name import UserMapping
from goldnn.diagnose.replay import replays_of
from goldnn.diagnose.report.findings import Match
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.verdict.judge import judge
from goldnn.diagnose.verdict.judge_backend import judge_backend
from goldnn.errors import InputError
from goldnn.formats import Model, opened
from goldnn.session import Engine, Session

_LISTED_UNUSED_DUMPS = 5
_LISTED_FINDINGS = 10


def diff(
    model: Model,
    inputs: Inputs = None,
    *,
    dumps: Dumps | None = None,
    backend: Device | Backend | str | None = None,
    mapping: UserMapping | None = None,
    layout: Layout | None = None,
    tolerance: float | None = None,
    steps: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
    signature: str | None = None,
) -> Report:
    """Judge each operator of a device, by its `dumps` or by running the model on its `backend`.

    Without `inputs`, they are taken from the dumps, or else drawn from `seed`. `mapping` gives dumps their tensors, or
    None to leave one out, and `layout` says how they are laid out. `tolerance` is the relative error that floats may
    have, and `steps` how far any quantized result may be off. Inputs with an extra leading axis are a sequence of runs.
    """
    if (dumps is None) == (backend is None):
        raise InputError("give either dumps or a back end")
    leeway = Leeway(tolerance, steps)
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads, signature)
    if dumps is not None:
        return _diff_dumps(session, inputs, seed, dumps, mapping or {}, layout, leeway)
    if mapping or layout:
        raise InputError("a mapping and a layout apply to dumps, not to a back end")
    assert backend is not None
    replays = replays_of(session, input_runs(session, inputs, seed))
    with open_device(backend, timeout) as device:
        return judge_backend(replays, device_model(model, session), device, leeway)


def assert_matches(model: Model, inputs: Inputs = None, *, exact: bool = False, **options: Any) -> Report:
    """For tests: as `diff`, but a fault fails the test; with `exact`, any difference does."""
    __tracebackhide__ = True
    report = diff(model, inputs, **options)
    if report.faults or (exact and report.differences):
        findings = (report.faults or report.differences)[:_LISTED_FINDINGS]
        lines = [f"  {finding.place}: own error {finding.own}; {finding.reason}" for finding in findings]
        raise AssertionError("\n".join([str(report), *lines]))
    return report


def _diff_dumps(
    session: Session,
    inputs: Inputs,
    seed: int,
    source: Dumps,
    mapping: UserMapping,
    layout: Layout | None,
    leeway: Leeway,
) -> Report:
    dumps = with_tensor_names(session.graph, read_dumps(source))
    if not dumps:
        raise InputError("there are no dumps")
    given = None if inputs is None else input_runs(session, inputs)
    matched = DumpedRuns(session, dumps, mapping, layout).match(given, seed)

    source_name = "dumps" if isinstance(source, Mapping) else str(source)
    report = judge(matched.replays, matched.shown, source_name, leeway)
    report.matches = matched.matches
    if matched.has_inputs:
        report.notes.append("The input was taken from the dumps.")
    elif inputs is None and session.inputs and _is_wrong_at_once(report):
        raise InputError(
            f"the dumps hold no input, and do not follow from the random one of seed {seed}",
            fix="give the input that the device had",
        )
    report.notes.extend(_notes_on(matched.matches))
    return report


def _is_wrong_at_once(report: Report) -> bool:
    first = report.compared[0]
    return first.verdict == "fault" and not first.run


def _notes_on(matches: Sequence[Match]) -> Iterator[str]:
    layouts = [word for word in ("NCHW", "NHWC", "NC1HWC0") if any(word in match.reading for match in matches)]
    if layouts:
        yield f"Dumps were read as {' and '.join(layouts)}, unlike the model's layout."
    unused = [match.dump for match in matches if match.tensor is None]
    if unused:
        listed = ", ".join(unused[:_LISTED_UNUSED_DUMPS])
        more = len(unused) - _LISTED_UNUSED_DUMPS
        yield f"Not used: {listed} and {more} more." if more > 0 else f"Not used: {listed}."

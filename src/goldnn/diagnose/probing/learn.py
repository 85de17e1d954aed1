"""From a back end to the profile that gives its bytes."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device, DeviceError
from goldnn.diagnose.arguments import Inputs, open_device, open_session
from goldnn.diagnose.compare_device import diff
from goldnn.diagnose.probing.conclusions import conclude, with_rules
from goldnn.diagnose.probing.interview import Interview, Progress, writes_groups
from goldnn.diagnose.probing.questions import Question
from goldnn.diagnose.probing.results import Probed
from goldnn.diagnose.probing.search import Search
from goldnn.diagnose.probing.subjects import GROUPS, SUBJECTS
from goldnn.diagnose.probing.subjects.subject import Stage, Subject
from goldnn.diagnose.probing.tables import measure_tables
from goldnn.errors import InputError, RunError, require_among
from goldnn.formats import DEFAULT_FORMAT, Model, format_among, opened

DEFAULT_RUNS = 60
_SEPARATING_RUNS = 3
_RUNS_TO_SOLVE = 2 + _SEPARATING_RUNS + 1
"""Two of stages, then those that separate what is left, and the check."""
_RUNS_FOR_MODEL = 2
_CHECKS = 16
_PEERS_PER_SUBJECT = 4


def probe(
    backend: Device | Backend | str,
    *,
    arithmetic: Profile | str | None = None,
    model: Model | None = None,
    inputs: Inputs = None,
    families: Collection[str] = (),
    format: str | None = None,
    runs: int = DEFAULT_RUNS,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    seed: int = 0,
    progress: Progress = lambda run, purpose: None,
) -> Probed:
    """Learn a device's rules for the 8-bit families, or for those of the keys that begin with one of `families`.

    What is not learned keeps the rule of `arithmetic`. With a `model`, the tables that it needs are measured, and the
    whole of it is compared on `inputs`, or on seeded random data.

    The questions are files of the `format`, which is by default the model's, if the back end takes that.
    """
    keys = _keys(families)
    least_runs = 1 + _RUNS_TO_SOLVE + (0 if model is None else _RUNS_FOR_MODEL)
    if runs < least_runs:
        raise InputError(f"{runs} runs are too few", fix=f"allow `runs={least_runs}` or more")
    source = None if model is None else opened(model)
    session = None if source is None else open_session(source, arithmetic)

    with open_device(backend, timeout) as device, np.errstate(all="ignore"):
        taken = format_among(device.formats, session.graph.format if session else DEFAULT_FORMAT)
        if format is not None:
            require_among(format, device.formats, "format of this back end")
            taken = format_among([format])
        base = session.profile if session else Profile.of(arithmetic or taken.profile)
        subjects = [SUBJECTS[key](key, seed, writes_groups(taken.name)) for key in keys]
        interview = Interview(device, taken.name, runs - (0 if model is None else _RUNS_FOR_MODEL), progress)
        searches, refusals = _survey(interview, subjects)
        _solve(interview, searches)
        families_found = conclude(subjects, searches, refusals, base)
        profile = with_rules(base, families_found)
        report = None
        if source and session:
            profile = profile.with_tables(measure_tables(interview, session.graph, profile))
            interview.announce("the whole model")
            report = diff(source, inputs, backend=device, arithmetic=profile, seed=seed)
    return Probed(str(device), profile, base, families_found, interview.runs, report)


def _keys(families: Collection[str]) -> list[str]:
    prefixes = [families] if isinstance(families, str) else [*families]
    keys: dict[str, None] = {}
    for prefix in prefixes:
        matching = [key for key in SUBJECTS if f"{key}.".startswith(f"{prefix}.")]
        if not matching:
            known = dict.fromkeys(key.partition(".")[0] for key in SUBJECTS)
            raise InputError(
                f"{prefix!r} cannot be probed", fix=f"use one of {', '.join(known)}, or add .int8 or .uint8"
            )
        keys |= dict.fromkeys(matching)
    return [*(keys or SUBJECTS)]


def _survey(interview: Interview, subjects: Sequence[Subject]) -> tuple[list[Search], dict[Subject, DeviceError]]:
    """Find which subjects the device takes: all at once, or else group by group, or else one by one."""
    questions = {subject: subject.plain() for subject in subjects}
    searches: list[Search] = []
    refusals: dict[Subject, DeviceError] = {}
    pending = [[*subjects]]
    while pending:
        group = pending.pop(0)
        keys = group[0].key if len(group) == 1 else f"{len(group)} kinds of operator"
        outcome = interview.attempt([questions[subject] for subject in group], f"whether it takes {keys}")
        if not isinstance(outcome, DeviceError):
            searches += map(Search, group, outcome)
            continue
        images = [question.node.operands[0] for question in questions.values() if question.heeds_its_place]
        if images and interview.runs == 1 and interview.runs + 2 + _RUNS_TO_SOLVE <= interview.max_runs:
            interview.try_passing_on(images[0])
            if not interview.passes_inputs_on:
                pending.append(group)
                continue
        parts = [part for each in GROUPS if (part := [subject for subject in group if subject.key in each])]
        if len(parts) == 1:
            parts = [[subject] for subject in group]
        if len(group) > 1 and interview.runs + len(pending) + len(parts) + _RUNS_TO_SOLVE <= interview.max_runs:
            pending += parts
        else:
            refusals |= dict.fromkeys(group, outcome)
    if not searches:
        raise RunError(f"the device ran none of the operators; the first failed so: {refusals[subjects[0]]}")
    return searches, refusals


def _solve(interview: Interview, searches: Sequence[Search]) -> None:
    def live() -> list[Search]:
        return [search for search in searches if search.candidates and not search.is_cut_short]

    first = {search: search.subject.first_stages() for search in searches}
    _pass_stages(interview, first, "rounding modes and accumulators", _RUNS_TO_SOLVE - 1)
    second = {search: search.subject.second_stages(search.candidates) for search in live()}
    _pass_stages(interview, second, "multipliers", _RUNS_TO_SOLVE - 2)

    peers = _peers(live())
    for search in searches:
        if not search.is_cut_short:
            search.add_known(search.subject.with_foldings(search.subject.known_rules(peers)))
            search.rescue(peers)
    unsettled = live()
    for _ in range(_SEPARATING_RUNS):
        asked = _ask_each(interview, unsettled, Search.separating_questions, "what tells similar rules apart", 1)
        for search in unsettled:
            search.rescue(peers)
        unsettled = [search for search in unsettled if asked[search]]
    _check(interview, [search for search in searches if not search.is_cut_short])
    # A check may expose a near miss that has a right neighbour. That one needs a fresh check of its own.
    failed = [search for search in searches if not search.candidates and not search.is_cut_short]
    if interview.runs < interview.max_runs:
        for search in failed:
            search.rescue(peers)
        _check(interview, [search for search in failed if search.candidates])


def _check(interview: Interview, searches: Sequence[Search]) -> None:
    def fresh(search: Search) -> list[Question]:
        return [search.subject.ordinary() for _ in range(_CHECKS)]

    for search, count in _ask_each(interview, searches, fresh, "a check on fresh cases", 0).items():
        search.is_cut_short |= not count


def _peers(searches: Sequence[Search]) -> list[Rule]:
    """A device often uses one rounding for many operators."""
    return [*dict.fromkeys(rule for search in searches for rule in search.candidates[:_PEERS_PER_SUBJECT])]


def _pass_stages(interview: Interview, stages: dict[Search, list[Stage]], purpose: str, reserve: int) -> None:
    groups = [[*dict.fromkeys(q for stage in each for q in stage.questions)] for each in stages.values()]
    replies = interview.ask(groups, purpose, reserve)
    for (search, each), questions in zip(stages.items(), groups, strict=True):
        answers = {answer.question: answer for answer in search.record(questions, replies)}
        for stage in each:
            search.pass_stage(stage, [answers[question] for question in stage.questions if question in answers])


def _ask_each(
    interview: Interview,
    searches: Sequence[Search],
    design: Callable[[Search], list[Question]],
    purpose: str,
    reserve: int,
) -> dict[Search, int]:
    """Narrow each search by the answers to its questions. Gives how many each got."""
    groups = [design(search) for search in searches]
    replies = interview.ask(groups, purpose, reserve)
    counts = {}
    for search, questions in zip(searches, groups, strict=True):
        answers = search.record(questions, replies)
        search.narrow(answers)
        counts[search] = len(answers)
    return counts

"""Narrowing down one subject's rule.

The space has some 10^8 rules, so it is searched a few parameters at a time. A *stage* varies some parameters of every
candidate, and asks questions whose answers do not depend on the parameters that are still open. A multiplier of 1/8,
for example, is the same at every width, and shows the rounding modes alone.

Candidates that survive all stages may still differ where no question has looked. So more questions are drawn, and only
those are asked on which the candidates disagree. Last, ordinary random operators check the survivors.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

from goldnn.arithmetic import Rule
from goldnn.backends import DeviceError
from goldnn.diagnose.probing.interview import Reply
from goldnn.diagnose.probing.questions import Answer, Question
from goldnn.diagnose.probing.subjects.subject import RAMP_COUNT, Stage, Subject
from goldnn.diagnose.rules.descent import Space, with_any_multiplier
from goldnn.diagnose.rules.npu_kernels import KNOTS
from goldnn.ops.values import RELU6

_DRAWS = 80
"""How many questions are tried, for each run, in search of ones that tell candidates apart."""
_MAX_TRIALS = 2500
"""Of a candidate on such a question."""
_RESCUE_ROUNDS = 8
_RESCUE_STARTS = 8
_FIRST_SAMPLES = 10
_RESCUE_ATTEMPTS = 3


class Search:
    def __init__(self, subject: Subject, first_answer: Answer) -> None:
        self.subject = subject
        self.candidates: list[Rule] = subject.seeds()
        self.last_survivors = self.candidates
        """The candidates before the first stage that left none."""
        self.answers = [first_answer]
        self.refusals: list[DeviceError] = []
        self.is_cut_short = False
        """Whether the device has refused all of a set of questions that no rule can be claimed without."""
        self._is_hopeless = False

    def record(self, questions: Sequence[Question], replies: Mapping[Question, Reply]) -> list[Answer]:
        own = [replies[question] for question in questions]
        answers = [reply for reply in own if isinstance(reply, Answer)]
        self.refusals += [reply for reply in own if isinstance(reply, DeviceError)]
        self.answers += answers
        return answers

    def pass_stage(self, stage: Stage, answers: Sequence[Answer]) -> None:
        if not answers:
            self.is_cut_short |= not stage.is_optional
            return
        survivors: dict[Rule, None] = {}
        for candidate in self.candidates:
            fitting = (rule for rule in stage.vary(candidate) if all(stage.fits(answer, rule) for answer in answers))
            survivors |= dict.fromkeys(islice(fitting, 1 if stage.is_conclusive else None))
        self._keep(survivors)

    def add_known(self, rules: Iterable[Rule]) -> None:
        """Consider these too. From here on, a candidate must give every answer so far."""
        rules = [*dict.fromkeys(rules)]
        if clamped := [answer for answer in self.answers if answer.question.node.attributes.get("clamp") == RELU6]:
            rules = [_with_fitting_knots(rule, clamped[:RAMP_COUNT]) for rule in rules]
        self.candidates = [*dict.fromkeys([*self.candidates, *rules])]
        survivors = self.last_survivors
        self.narrow(self.answers)
        self.last_survivors = self.candidates or survivors

    def rescue(self, hints: Sequence[Rule]) -> None:
        """Where the stages have left nothing, look again from their last survivors, in the whole space.

        The parameters of some rules show only together, as do a sum's weights and a narrow multiplier after them.
        """
        space = Space.of(self.subject.family)
        if self.candidates or space is None or self._is_hopeless:
            return
        found = self._with_other_multipliers() or self._downhill(space, hints)
        self._is_hopeless = not found
        if found:
            neighbours = space.neighbours(found[0], [answer.sample for answer in self.answers])
            self._keep(dict.fromkeys([*found, *neighbours]))

    def _with_other_multipliers(self) -> list[Rule]:
        if len(self.last_survivors) > _RESCUE_ATTEMPTS:
            return []
        variants = (variant for rule in self.last_survivors for variant in with_any_multiplier(rule))
        answers = self.answers[1:] + self.answers[:1]  # the first is too plain to turn many down
        return [rule for rule in variants if all(answer.is_given_by(rule) for answer in answers)]

    def _downhill(self, space: Space, hints: Sequence[Rule]) -> list[Rule]:
        """The descent sees a few answers, and then also some that its rule has got wrong."""
        starts = self.last_survivors[:: len(self.last_survivors) // _RESCUE_ATTEMPTS + 1] or hints[:1]
        samples = [answer.sample for answer in self.answers[:: len(self.answers) // _FIRST_SAMPLES + 1]]
        for start in starts:
            for _ in range(_RESCUE_ROUNDS):
                if (rule := space.solve(samples, [start, *hints], _RESCUE_STARTS)) is None:
                    break
                missed = [answer for answer in self.answers if not answer.is_given_by(rule)]
                if not missed:
                    return [rule]
                samples = [missed[0].sample, missed[-1].sample, *samples]
                start = rule
        return []

    def narrow(self, answers: Sequence[Answer]) -> None:
        self._keep(rule for rule in self.candidates if all(answer.is_given_by(rule) for answer in answers))

    def _keep(self, rules: Iterable[Rule]) -> None:
        self.candidates = [*rules]
        self.last_survivors = self.candidates or self.last_survivors

    def separating_questions(self) -> list[Question]:
        """Each splits a group of candidates that agree on all those before it."""
        questions = []
        groups = [self.candidates]
        trials = 0
        for _ in range(_DRAWS):
            groups = [group for group in groups if len(group) > 1]
            if not groups or trials > _MAX_TRIALS:
                break
            question = self.subject.telling(groups[0])
            trials += sum(map(len, groups))
            parts = [part for group in groups for part in _by_result(group, question)]
            if len(parts) > len(groups):
                questions.append(question)
            groups = parts
        return questions


def _with_fitting_knots(rule: Rule, ramps: Sequence[Answer]) -> Rule:
    """The rule as it is, unless only knots make it give these answers."""
    variants = chain([rule], map(rule.with_knots, KNOTS))
    return next((each for each in variants if all(answer.is_given_by(each) for answer in ramps)), rule)


def _by_result(rules: Iterable[Rule], question: Question) -> list[list[Rule]]:
    groups: dict[bytes, list[Rule]] = {}
    for rule in rules:
        groups.setdefault(question.result(rule).tobytes(), []).append(rule)
    return [*groups.values()]

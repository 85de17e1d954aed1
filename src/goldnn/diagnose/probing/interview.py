"""Putting questions to a device. A run may take a simulator many seconds, so each has as many questions as it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.diagnose.probing.questions import Answer, Question
from goldnn.formats import ModelFile
from goldnn.graph import Builder, Graph, Tensor

Progress: TypeAlias = Callable[[int, str], None]
"""Is told the number of each run, from 1, and what it is for, as it begins."""
Reply: TypeAlias = Answer | DeviceError

_MAX_QUESTIONS_PER_RUN = 2048
_ONE_CELL: Mapping[str, Any] = {"size": 1, "stride": 1}


def writes_groups(format: str) -> bool:
    return format == "onnx"


class Interview:
    def __init__(self, device: Device, format: str, max_runs: int, progress: Progress) -> None:
        self.device = device
        self.format = format
        self.max_runs = max_runs
        self.runs = 0
        self.passes_inputs_on = True
        """Whether an operator that heeds its place reads its inputs through a pool of one cell, as inside a model."""
        self._progress = progress

    def announce(self, purpose: str) -> None:
        self.runs += 1
        self._progress(self.runs, purpose)

    def attempt(self, questions: Sequence[Question], purpose: str) -> list[Answer] | DeviceError:
        """One run, in which all the questions are operators of one model."""
        self.announce(purpose)
        graph, inputs = _packed(questions, self.passes_inputs_on)
        try:
            outputs = self.device.run(ModelFile.of(graph, [self.format]), inputs)
        except DeviceError as error:
            return error
        if len(outputs) != len(questions):
            return DeviceError(f"it gave {len(outputs)} outputs, not {len(questions)}").at(self.device)
        return [Answer(*pair, writes_groups(self.format)) for pair in zip(questions, outputs, strict=True)]

    def try_passing_on(self, image: Tensor) -> None:
        """Learn in one run whether the device takes that pool."""
        question = Question.of("max_pool", [image], image.blank(), **_ONE_CELL)
        self.passes_inputs_on = not isinstance(self.attempt([question], "whether it takes a max pool"), DeviceError)

    def ask(self, groups: Sequence[Sequence[Question]], purpose: str, reserve: int) -> dict[Question, Reply]:
        """A reply to each question. A run that fails is tried again in halves, while more than `reserve` runs are left.

        Groups stay whole for as long as they can, since a device tends to refuse all of a group or none.
        """
        replies: dict[Question, Reply] = {}
        pending = [[group for group in groups if group]]
        while pending:
            part = pending.pop(0)
            questions = [question for group in part for question in group]
            if len(questions) > _MAX_QUESTIONS_PER_RUN:
                pending += _halves(part)
                continue
            outcome = self.attempt(questions, purpose) if questions else []
            if not isinstance(outcome, DeviceError):
                replies |= {answer.question: answer for answer in outcome}
            elif len(questions) > 1 and self.runs + len(pending) + 2 + reserve <= self.max_runs:
                pending += _halves(part)
            else:
                replies |= dict.fromkeys(questions, outcome)
        return replies


def _halves(groups: list[Sequence[Question]]) -> list[list[Sequence[Question]]]:
    if len(groups) == 1:
        groups = [[question] for question in groups[0]]
    return [groups[: len(groups) // 2], groups[len(groups) // 2 :]]


def _packed(questions: Sequence[Question], passes_inputs_on: bool) -> tuple[Graph, list[Array]]:
    builder = Builder()
    inputs: dict[Tensor, Array] = {}
    outputs = []
    for number, question in enumerate(questions):
        fed = question.node.operands[: question.fed]
        ports = {operand: operand.shaped(operand.shape) for operand in fed}
        inputs |= {port: operand.data for operand, port in ports.items()}
        outputs.append(question.out.shaped(None))
        for position, port in enumerate(ports.values()):
            port.name = f"input_{number}_{position}"
        outputs[-1].name = f"output_{number}"
        if passes_inputs_on and question.heeds_its_place:
            ports = {each: builder.apply("max_pool", port, like=port, **_ONE_CELL) for each, port in ports.items()}
        node = question.node.rewired({**ports, question.out: outputs[-1]})
        builder.add(replace(node, origin=None, proven=False))
    return builder.graph([*inputs], outputs, name="probe"), [*inputs.values()]

"""What VeriSilicon's simulator answered to the questions in `timvx_questions/`, as `tools/record-timvx` stored it.

Each module there is a group: it has a function `questions()`, and a file of answers in `tests/vx/answers/`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

import goldnn
from goldnn import vx
from goldnn.vx.delegate import delegate
from goldnn.vx.program import Listing, constructor, policy, spec

FOLDER = Path(__file__).resolve().parents[1] / "vx" / "answers"
GROUPS = sorted(path.stem for path in Path(__file__).with_name("timvx_questions").glob("[a-z]*.py"))
PROFILE_OF = {"C5": "vx", "9F": "vx-0x9f", "B9": "vx-0x9f", "88": "vx-0x88"}


@dataclass(frozen=True, eq=False)
class Question:
    name: str
    graph: vx.Graph
    inputs: Sequence[np.ndarray]
    chips: Sequence[str] = ("C5",)

    @staticmethod
    def of_model(name, model, inputs, chips=("C5",)):
        """For any model of goldnn's, as the back end would hand it over."""
        graph = delegate(model.to_graph(), [array.shape for array in inputs]).graph
        return Question(name, graph, [*map(np.atleast_1d, inputs)], chips)

    def ours(self, arithmetic="vx", engine="reference"):
        return goldnn.Session(self.graph, arithmetic=arithmetic, engine=engine).run(*self.inputs)

    @property
    def digest(self):
        """It changes with anything that the simulator is given."""
        listing = Listing(self.graph)
        lines = [spec(tensor) for tensor in listing.tensors if not tensor.is_transient]
        lines += [repr(tensor.GetQuantization()) for tensor in listing.tensors if tensor.is_transient]
        for operation in listing.operations:
            bound = [tensor.GetId() for tensor in (*operation.inputs, *operation.outputs)]
            lines.append(f"{constructor(operation)}{policy(operation)}{bound}")
        arrays = [*(tensor.load() for tensor in listing.constants), *self.inputs]
        return hashlib.sha256("\n".join(lines).encode() + b"".join(map(np.ndarray.tobytes, arrays))).hexdigest()[:12]

    def key(self, chip):
        return f"{self.name} {chip} {self.digest}"


@cache
def questions(group):
    """By name."""
    return {question.name: question for question in import_module(f"timvx_questions.{group}").questions()}


@cache
def recorded(group):
    """By a question's key, the bytes of all its outputs. A text stands for a refusal or a crash."""
    path = FOLDER / f"{group}.npz"
    if not path.exists():
        return {}
    with np.load(path) as arrays:
        return dict(arrays)


def answer(group, name, chip="C5"):
    """The simulator's outputs, or the word `refused`, `failed` or `crashed`."""
    question = questions(group)[name]
    stored = recorded(group).get(question.key(chip))
    assert stored is not None, f"{name} has no answer as it stands: run tools/record-timvx SDK {group}"
    if stored.dtype.kind == "S":
        return stored.item().decode()
    outputs = [tensor.typed for tensor in Listing(question.graph).outputs]
    parts = np.split(stored, np.cumsum([output.size * output.dtype.itemsize for output in outputs])[:-1])
    return [part.view(output.dtype).reshape(output.shape) for part, output in zip(parts, outputs, strict=True)]

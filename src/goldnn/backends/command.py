"""A back end that is a command: any program that is given a model and input files, and writes output files."""

import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends.exit_status import ending, is_crash
from goldnn.backends.protocol import DeviceError, LoadedModel, Mishap
from goldnn.errors import Error, InputError
from goldnn.formats import ModelFile, all_formats
from goldnn.graph import Graph, Shape, Tensor
from goldnn.writing.shapes import inferred_shapes

_UNSUPPORTED_STATUS = 77  # what test harnesses take for "skipped"
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_KNOWN = re.compile(r"model|folder|runs|(in|out)put(s|0|[1-9]\d*)")
_USAGE = (
    "use {model}, {inputs} or {input0}..., {outputs} or {output0}..., or the {folder} that holds them all;"
    " and {runs} for a sequence"
)
_SEQUENCE_USAGE = (
    "give the command {runs}, the number of runs, and let it read and write all runs one after another in each file;"
    " or give an input of just one run"
)


class Command:
    """The files hold raw little-endian elements in the model's layout. No shell sees the arguments.

    A command with `{runs}` is started once for a whole sequence, and each file holds all runs one after another.
    """

    shows_inner_tensors = False
    is_exclusive = True

    def __init__(self, template: str) -> None:
        self.formats = tuple(all_formats())
        try:
            self.words = split_words(template)
        except ValueError as error:
            raise InputError(f"cannot split the command {template!r} into words: {error}") from error
        names = _PLACEHOLDER.findall(template)
        if unknown := [name for name in names if not _KNOWN.fullmatch(name)]:
            raise InputError(f"the command has the unknown placeholder {{{unknown[0]}}}", fix=_USAGE)
        if not any(name == "folder" or name.startswith("output") for name in names):
            raise InputError(f"the command {template!r} is not told where to write its outputs", fix=_USAGE)
        if not shutil.which(self.words[0]):
            raise InputError(f"there is no program {self.words[0]!r}")
        self.takes_sequences = "runs" in names
        self._placeholders = {*names}

    def load(self, model: bytes) -> LoadedModel:
        file = ModelFile(model)
        graph = file.graph
        runs = count()

        def run(inputs: Sequence[Array]) -> list[Array]:
            if next(runs) and graph.state:
                problem = "the model keeps state, which is lost when the command is started anew for each run"
                raise DeviceError(problem, _SEQUENCE_USAGE, kind="refused")
            return self._run(file, [inputs])[0]

        return run

    def run_sequence(self, model: bytes, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        return self._run(ModelFile(model), runs)

    def _run(self, model: ModelFile, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return self._run_in(Path(folder), model, runs)

    def _run_in(self, folder: Path, model: ModelFile, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        outputs = model.graph.outputs
        paths = {"folder": [folder], "model": [folder / f"model{model.format.suffix}"]}
        for kind, tensors in (("input", runs[0]), ("output", outputs)):
            paths[f"{kind}s"] = [folder / f"{kind}{position}.bin" for position in range(len(tensors))]
            paths.update({path.stem: [path] for path in paths[f"{kind}s"]})
        paths["model"][0].write_bytes(model.content)
        for position, path in enumerate(paths["inputs"]):
            path.write_bytes(b"".join(inputs[position].tobytes() for inputs in runs))
        values: dict[str, Sequence[object]] = {**paths, "runs": [len(runs)]}
        program, *arguments = (argument for word in self.words for argument in _expanded(word, values))
        # Windows itself would look only for an .exe, and would misread the slash in ./run.bat.
        program_path = Path(shutil.which(program) or program).absolute()
        if status := subprocess.run([program_path, *arguments], check=False).returncode:
            raise DeviceError(f"the command {ending(status)}{self._untold(paths)}", kind=_mishap(status))
        if missing := [path for path in paths["outputs"] if not path.is_file()]:
            raise DeviceError(f"the command wrote no {missing[0].name}{self._untold(paths)}")
        shapes = _output_shapes(model.graph, runs[0])
        by_output = [_read_runs(*output, len(runs)) for output in zip(paths["outputs"], outputs, shapes, strict=True)]
        return [[arrays[run] for arrays in by_output] for run in range(len(runs))]

    def _untold(self, paths: Mapping[str, Sequence[Path]]) -> str:
        """A likely cause of a failure: cut models and the probe's have more ports than the user's own may."""
        for kind in ("inputs", "outputs"):
            is_told_of_all = not self._placeholders.isdisjoint([kind, "folder"])
            told = sum(path.stem in self._placeholders for path in paths[kind])
            if not is_told_of_all and 0 < told < len(paths[kind]):
                return f", and without {{{kind}}} it is told of only {told} of this model's {len(paths[kind])} {kind}"
        return ""


def split_words(line: str) -> list[str]:
    """Split as a shell does, except that on Windows a backslash belongs to a path, and escapes nothing."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)


def join_words(words: Sequence[str]) -> str:
    """A line to paste into this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _mishap(status: int) -> Mishap:
    if status == _UNSUPPORTED_STATUS:
        return "refused"
    return "crashed" if is_crash(status) else "failed"


def _expanded(word: str, paths: Mapping[str, Sequence[object]]) -> list[str]:
    """A word is repeated for each file of `{inputs}` or `{outputs}`, so that `--input={inputs}` works."""
    if not (match := _PLACEHOLDER.search(word)):
        return [word]
    if match[1] not in paths:
        raise DeviceError(f"the command asks for {match[0]}, which this model lacks", kind="refused")
    tails = _expanded(word[match.end() :], paths)
    return [f"{word[: match.start()]}{path}{tail}" for path in paths[match[1]] for tail in tails]


def _output_shapes(graph: Graph, inputs: Sequence[Array]) -> list[Shape]:
    """A raw file has no shape, and a model need not state one. So it is inferred from these inputs where it can be."""
    inferred: dict[Tensor, Shape] = {}
    if not all(tensor.has_shape for tensor in graph.outputs):
        given = [tensor.shaped(array.shape) for tensor, array in zip(graph.inputs, inputs, strict=False)]
        with suppress(Error):  # the device may run what goldnn refuses
            inferred = inferred_shapes(graph, given)
    return [inferred.get(tensor, _stated_shape(tensor)) for tensor in graph.outputs]


def _stated_shape(tensor: Tensor) -> Shape:
    """Of a tensor of which the file says too little, the values are read as one axis."""
    if tensor.has_shape:
        return tensor.shape
    return (1,) if tensor.nominal_shape is None else tensor.nominal_shape


def _read_runs(path: Path, tensor: Tensor, usual_shape: Shape, runs: int) -> list[Array]:
    """One output's value in each run."""
    content = path.read_bytes()
    run_bytes, rest = divmod(len(content), runs)
    shape = None if rest else _shape_in(run_bytes, usual_shape, tensor.dtype.itemsize)
    if shape is None:
        of_runs = f"{runs} runs of " if runs > 1 else ""
        wanted = f"{of_runs}{tensor.type_name} {list(usual_shape)}"
        size = runs * math.prod(usual_shape) * tensor.dtype.itemsize
        raise DeviceError(f"{path.name} has {len(content):,} bytes, not the {size:,} of {wanted}")
    values = np.frombuffer(content, tensor.dtype).reshape(runs, *shape)
    return [values[run, ...] for run in range(runs)]


def _shape_in(size: int, usual: Shape, itemsize: int) -> Shape | None:
    """The shape that fills this many bytes. The first axis may be a batch, or a count that depends on data."""
    if size == math.prod(usual) * itemsize:
        return usual
    row_bytes = math.prod(usual[1:]) * itemsize
    if not usual or not row_bytes or size % row_bytes:
        return None
    return (size // row_bytes, *usual[1:])

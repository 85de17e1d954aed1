"""goldnn cut"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, show_feeds, show_summary
from goldnn.cli.printing import print_json, say
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.arithmetic import Array
    from goldnn.cases import Case
    from goldnn.diagnose import Reproducer, Vectors
    from goldnn.graph import Graph

_RANGE = re.compile(r"\s*(?P<first>[0-9]{0,9})\s*(?P<colon>:?)\s*(?P<end>[0-9]{0,9})\s*")


@options.reads_images
def command(
    model: options.Model,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to write.", show_default=False)],
    inputs: options.Inputs = None,
    ops: Annotated[
        str | None,
        Option(metavar="A:B", help="From operator A up to, but without, B; or just A. By default the first fault."),
    ] = None,
    file_format: Annotated[
        Literal["tflite", "onnx", "hex", "c", "npz", "timvx"] | None,
        Option("--format", help="A model, by default of its own format; each layer's numbers; or a TIM-VX program."),
    ] = None,
    backend: options.Backend = None,
    shrink: Annotated[bool, Option("--shrink", help="Reduce the shapes while the back end still fails.")] = False,
    scramble: Annotated[bool, Option("--scramble", help="Replace the weights, inputs and names.")] = False,
    expose: Annotated[
        list[str] | None,
        Option(metavar="T[,T...]", help="Keep the whole model, and make these tensors, or `all`, outputs too."),
    ] = None,
    run: options.Run = None,
    signature: options.Signature = None,
    timeout: options.Timeout = 60.0,
    *,
    images: "options.ImageOptions",
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Cut out a reproducer: a standalone model with its inputs and golden outputs, or test vectors."""
    from goldnn import data, diagnose
    from goldnn.cases.formats import case_files
    from goldnn.formats import ModelFile

    if expose and (ops or backend or shrink or scramble):
        raise InputError("--expose keeps the whole model", fix="leave out --ops, --backend, --shrink and --scramble")
    is_model = file_format not in ("hex", "c", "npz")
    if expose and not is_model:
        raise InputError("--expose writes a model", fix=f"leave it out: --format {file_format} has every tensor")
    if backend is None and ops is None and not expose and is_model:
        raise InputError("give --ops, or a --backend to find them")
    if backend is None and shrink:
        raise InputError("--shrink needs a --backend")
    model_file = ModelFile.of(model)
    if expose and file_format not in (None, model_file.format.name, "timvx"):
        raise InputError("--expose keeps the model's own file", fix=f"leave out --format {file_format}")
    session = diagnose.open_session(model_file, arithmetic, signature=signature)
    feeds = data.read_inputs(session, inputs, seed=seed, sequences=True, **images)
    arrays = [feed.array for feed in feeds]
    shared: dict[str, Any] = {"arithmetic": arithmetic, "engine": engine, "threads": threads, "seed": seed}
    shared |= {"run": run, "signature": signature}
    chosen = None if ops is None else _parse_operators(ops, session.graph)
    cutting: dict[str, Any] = {"backend": backend, "shrink": shrink, "scramble": scramble, "timeout": timeout}

    result: Reproducer | Vectors
    save: Callable[[], object]

    def reproducer(model_format: str | None = None) -> "Reproducer":
        if expose:
            return diagnose.expose(model_file, arrays, _parse_tensors(expose, session.graph), **shared)
        return diagnose.cut(model_file, arrays, chosen, format=model_format, **cutting, **shared)

    if file_format in (None, "tflite", "onnx"):
        result = reproducer(file_format)
        paths = result.paths(folder)
        save = partial(result.save, folder)
        written = _reproducer_lines(result, paths)
    elif file_format == "timvx":
        result = reproducer()
        program = case_files(_as_case(result), file_format, folder)
        paths = [*program]
        save = partial(data.write_outputs, "cut", program.items())
        written = iter([f"wrote {paths[0]}, with golden outputs in {result.arithmetic.name} arithmetic"])
    else:
        result = diagnose.cut_vectors(model_file, arrays, chosen, **cutting, **shared)
        paths = result.paths(folder, file_format)
        save = partial(result.save, folder, file_format)
        written = _vector_lines(result, paths)
    options.protect([model, arithmetic, *(feed.path for feed in feeds)], paths)
    save()
    if as_json:
        print_json(_facts(result, paths))
    else:
        show_feeds(feeds)
        _show(result, written, is_sequence=any(feed.runs for feed in feeds))


def _parse_tensors(texts: list[str], graph: "Graph") -> list[str] | None:
    """None stands for all. A tensor's own name may hold commas."""
    names = {tensor.name for tensor in graph.tensors}
    keys = []
    for text in texts:
        parts = [text] if text in names else text.split(",")
        keys += [part.strip() for part in parts]
    return None if keys == ["all"] else keys


def _parse_operators(text: str, graph: "Graph") -> range:
    from goldnn.diagnose.user_operators import user_operators

    match = _RANGE.fullmatch(text)
    if not match or not (match["first"] or match["colon"]):
        raise InputError(f"--ops is {text!r}", fix="write A:B for the operators from A up to, but without, B")
    count = max((operator.origin.index + 1 for operator in user_operators(graph)), default=0)
    first = int(match["first"] or 0)
    end = int(match["end"] or count) if match["colon"] else first
    lacks_colon = match["end"] and not match["colon"]
    if end < first or lacks_colon:
        raise InputError(f"--ops {text} holds no operator", fix=f"this model has 0 to {count - 1}")
    return range(first, max(end, first + 1))


def _as_case(reproducer: "Reproducer") -> "Case":
    from goldnn.cases import Case
    from goldnn.comparison import for_any_summation_order
    from goldnn.formats import ModelFile

    def case(inputs: Sequence["Array"], outputs: Sequence["Array"]) -> Case:
        return Case("reproducer", model, inputs, outputs, [*map(for_any_summation_order, outputs)])

    model = ModelFile(reproducer.model)
    if len(reproducer.runs) == 1:
        return case(reproducer.inputs, reproducer.outputs)
    return Case.of_runs([*map(case, zip(*reproducer.inputs, strict=True), zip(*reproducer.outputs, strict=True))])


def _facts(result: "Reproducer | Vectors", paths: list[Path]) -> dict[str, Any]:
    return {
        "files": paths,
        "operators": [asdict(origin) for origin in result.operators],
        "arithmetic": result.arithmetic.name,
        "runs": list(result.runs),
        "report": result.report.to_json() if result.report else None,
    }


def _reproducer_lines(result: "Reproducer", paths: list[Path]) -> Iterator[str]:
    yield f"wrote {paths[0]} ({len(result.model):,} bytes), with golden outputs in {result.arithmetic.name} arithmetic"
    npy_paths = [path for path in paths if path.suffix == ".npy"]
    for path, array in zip(npy_paths, [*result.inputs, *result.outputs], strict=True):
        yield f"wrote {path} and .bin: {array.dtype} {list(array.shape)}"


def _vector_lines(result: "Vectors", paths: list[Path]) -> Iterator[str]:
    from goldnn.diagnose.report.findings import spans

    yield f"wrote {paths[-1]} and {counted(len(paths) - 1, 'file')}, in {result.arithmetic.name} arithmetic"
    explained = {layer.operator for layer in result.layers if layer.formula}
    if others := [origin for origin in result.operators if origin not in explained]:
        kinds = ", ".join(dict.fromkeys(origin.kind for origin in others))
        yield f"with only inputs and outputs: {spans([origin.index for origin in others])} ({kinds})"


def _show(result: "Reproducer | Vectors", written: Iterable[str], *, is_sequence: bool) -> None:
    from goldnn.diagnose.report.findings import spans

    indexes = [origin.index for origin in result.operators]
    kinds = ", ".join(dict.fromkeys(origin.kind for origin in result.operators))
    say(f"kept {counted(len(indexes), 'operator')}: {spans(indexes)} ({kinds})")
    if is_sequence:
        say(f"kept the run{'s' * (len(result.runs) > 1)} {spans(result.runs)}")
    for line in written:
        say(line)
    if result.report:
        say(f"\nOn {result.report.source}:")
        show_summary(result.report)

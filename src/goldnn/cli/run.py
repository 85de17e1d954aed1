"""goldnn run: running a model on users' files."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, feed_facts, show_feeds, tensor_facts
from goldnn.cli.printing import print_json, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.arithmetic import Array
    from goldnn.graph import Tensor

SHOWN_VALUES = 16


@options.reads_images
def command(
    model: options.Model,
    inputs: options.Inputs = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Class names, one a line.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the best classes to show.")] = 5,
    folder: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Save the outputs there, as output_N.npy.")
    ] = None,
    trace: Annotated[Path | None, Option(metavar="FILE.npz", help="Save every tensor, keyed by its index.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="FILE", help="Save the image with a detector's boxes drawn on it.")
    ] = None,
    min_score: Annotated[float | None, Option(metavar="S", help="Leave out the boxes that score less.")] = None,
    shapes: options.Shapes = None,
    *,
    images: "options.ImageOptions",
    signature: options.Signature = None,
    engine: options.Engine = "native",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Run a model on images or tensor files."""
    from goldnn import Session, data
    from goldnn.cli.boxes import Boxes
    from goldnn.data.detections import Detector

    session = Session(model, engine=engine, threads=threads, arithmetic=arithmetic, signature=signature)
    session = data.with_shapes(session, shapes)
    feeds = data.read_inputs(session, inputs, seed=seed, sequences=True, **images)
    detector = Detector.of(session.graph)
    if not detector and (draw or min_score is not None):
        raise InputError("--draw and --min-score need a model that ends in detection post-processing").at(model)
    boxes = detector and Boxes(detector, feeds, labels, draw)
    names = data.read_labels(labels) if labels and not boxes else None
    files = [folder / f"output_{position}.npy" for position in range(len(session.outputs))] if folder else []
    options.protect([model, labels, arithmetic, *(feed.path for feed in feeds)], [trace, draw, *files])
    if trace and trace.suffix.lower() != ".npz":
        raise InputError("a trace's name must end in .npz, for other commands to know it").at(trace)

    arguments = [feed.array for feed in feeds]
    runs = data.Runs.of(session.graph.inputs, arguments)
    if trace:
        traced = data.trace_sequence(session, *arguments)
        arrays = [traced[port.tensor.index or 0] for port in session.outputs]
    else:
        arrays = data.run_sequence(session, *arguments)
    # The classes of a sequence are those of its last run.
    last_arrays = [array[-1, ...] for array in arrays] if runs.is_sequence else arrays
    results = [port.tensor.holding(array) for port, array in zip(session.outputs, last_arrays, strict=True)]
    if labels and names:
        _check_labels(labels, names, results)
    if boxes:
        boxes.read(last_arrays, min_score)
    data.write_outputs("run", zip(files, map(data.npy_bytes, arrays), strict=False))
    if trace:
        data.write_archive(trace, {str(index): array for index, array in traced.items()})
    if boxes:
        boxes.draw()

    if as_json:
        outputs = [
            {**_result_facts(result, array), "top": _ranking(result, names, top), "name": port.name}
            for port, result, array in zip(session.outputs, results, arrays, strict=True)
        ]
        setting = {"model": model, "engine": engine, "arithmetic": session.profile.name, "runs": len(runs)}
        print_json({**setting, "inputs": feed_facts(feeds), "outputs": outputs, **(boxes.facts() if boxes else {})})
        return
    say(f"{model}: {engine} engine, {session.profile.name} arithmetic")
    show_feeds(feeds)
    of_run = f", in the last of {counted(len(runs), 'run')}" if runs.is_sequence else ""
    for port, result in zip(session.outputs, results, strict=True):
        say(f"output {port.name!r}: {result}{of_run}", bold=True)
        _show(result, names, top)
    if boxes:
        boxes.show()
    for path in filter(None, [*files, trace, draw]):
        say(f"wrote {path}")


def _classes(result: "Tensor") -> int | None:
    """The number of scores, if the result is one row of them."""
    return result.size if result.size in result.shape and (result.is_float or result.is_quantized) else None


def _check_labels(path: Path, names: Sequence[str], results: Sequence["Tensor"]) -> None:
    counts = [count for count in map(_classes, results) if count]
    if len(names) not in counts:
        scores = f"{' or '.join(map(str, counts))} scores" if counts else "no output that is one row of scores"
        raise InputError(
            f"it has {len(names)} labels, but the model has {scores}",
            fix="give one line for each class, with any background class and with no title",
        ).at(path)


def _ranking(result: "Tensor", names: Sequence[str] | None, top: int) -> list[dict[str, Any]]:
    import numpy as np

    from goldnn.ops.values import dequantize

    if not _classes(result):
        return []
    labels = names if names and len(names) == result.size else None
    scores = dequantize(result).reshape(-1)
    stored = result.data.reshape(-1)
    return [
        {"class": best, "label": labels and labels[best], "score": scores[best], "value": stored[best]}
        for best in np.argsort(-scores, kind="stable")[:top].tolist()
    ]


def _result_facts(result: "Tensor", values: "Array") -> dict[str, Any]:
    """`values` are those of all runs."""
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    return {**tensor_facts(result), "shape": values.shape, "sha256": digest, "values": values}


def _show(result: "Tensor", names: Sequence[str] | None, top: int) -> None:
    ranking = _ranking(result, names, top)
    if ranking and ranking[0]["label"]:
        rows = [(entry["class"], f"{entry['score']:.4f}", str(entry["value"]), entry["label"]) for entry in ranking]
        table(["class", "score", "stored", "label"], rows)
        return
    values = result.data.reshape(-1)
    say("  " + " ".join(map(str, values[:SHOWN_VALUES])) + (" ..." if values.size > SHOWN_VALUES else ""))
    if values.size > SHOWN_VALUES and values.dtype.kind in "iuf":
        say(f"  from {values.min()!s} to {values.max()!s}, mean {values.mean(dtype=float):.6g}")
    if len(ranking) > 1:
        say("  largest: " + ", ".join(f"[{entry['class']}] {entry['score']:.4g}" for entry in ranking))

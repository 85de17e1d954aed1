"""goldnn cut"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, show_feeds, show_summary
from goldnn.cli.printing import print_json, say
from goldnn.errors import InputError


def command(
    model: options.Model,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to write.", show_default=False)],
    inputs: options.Inputs = None,
    ops: Annotated[
        str | None,
        Option(metavar="A:B", help="From operator A up to, but without, B; or just A. By default the first fault."),
    ] = None,
    backend: options.Backend = None,
    shrink: Annotated[bool, Option("--shrink", help="Reduce the shapes while the back end still fails.")] = False,
    scramble: Annotated[bool, Option("--scramble", help="Replace the weights, inputs and names.")] = False,
    expose: Annotated[
        list[str] | None,
        Option(metavar="T[,T...]", help="Keep the whole model, and make these tensors, or `all`, outputs too."),
    ] = None,
    timeout: options.Timeout = 60.0,
    mean: options.Mean = None,
    std: options.Std = None,
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Cut out a reproducer: a standalone .tflite file with its inputs and golden outputs."""
    from goldnn import data, diagnose
    from goldnn.diagnose.report import spans
    from goldnn.diagnose.steps import steps_of

    if expose and (ops or backend or shrink or scramble):
        raise InputError("--expose keeps the whole model", fix="leave out --ops, --backend, --shrink and --scramble")
    session = diagnose.open_session(model, arithmetic)
    feeds = data.read_inputs(session, inputs, seed=seed, mean=mean, std=std)
    arrays = [feed.array for feed in feeds]
    shared: dict[str, Any] = {"arithmetic": arithmetic, "engine": engine, "threads": threads, "seed": seed}
    if expose:
        names = {tensor.name for tensor in session.graph.tensors}
        tensors = [key.strip() for text in expose for key in ([text] if text in names else text.split(","))]
        result = diagnose.expose(model, arrays, None if tensors == ["all"] else tensors, **shared)
    else:
        count = max((step.origin.index + 1 for step in steps_of(session.graph)), default=0)
        chosen = None if ops is None else _operators(ops, count)
        result = diagnose.cut(
            model, arrays, chosen, backend=backend, shrink=shrink, scramble=scramble, timeout=timeout, **shared
        )
    paths = result.paths(folder)
    options.protect([model, arithmetic, *(feed.path for feed in feeds)], paths)
    result.save(folder)
    if as_json:
        operators, report = [*map(asdict, result.operators)], result.report and result.report.to_json()
        print_json({"files": paths, "operators": operators, "arithmetic": result.arithmetic.name, "report": report})
        return
    show_feeds(feeds)
    kinds = ", ".join(dict.fromkeys(origin.kind for origin in result.operators))
    say(f"kept {counted(len(result.operators), 'operator')}: {spans([o.index for o in result.operators])} ({kinds})")
    say(f"wrote {paths[0]} ({len(result.model):,} bytes), with golden outputs in {result.arithmetic.name} arithmetic")
    for path, array in zip(paths[1::2], [*result.inputs, *result.outputs], strict=True):
        say(f"wrote {path} and .bin: {array.dtype} {list(array.shape)}")
    if result.report:
        say(f"\nOn {result.report.source}:")
        show_summary(result.report)


def _operators(text: str, count: int) -> range:
    if not (match := re.fullmatch(r"\s*([0-9]{0,9})\s*(:?)\s*([0-9]{0,9})\s*", text)) or not (match[1] or match[2]):
        raise InputError(f"--ops is {text!r}", fix="write A:B for the operators from A up to, but without, B")
    first = int(match[1] or 0)
    end = int(match[3] or count) if match[2] else first
    if end < first or (match[3] and not match[2]):
        raise InputError(f"--ops {text} holds no operator", fix=f"this model has 0 to {count - 1}")
    return range(first, max(end, first + 1))

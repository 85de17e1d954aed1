"""goldnn bench: timing a model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from goldnn.cli import options
from goldnn.cli.printing import print_json, say, table

if TYPE_CHECKING:
    from goldnn.bench import Timing


@options.reads_images
def command(
    model: options.Model,
    inputs: options.Inputs = None,
    against: Annotated[
        Literal["litert", "litert-optimized", "litert-reference", "onnxruntime", "openvino"] | None,
        Option(help="Time that runtime too, in turns. `litert` is LiteRT's default, XNNPACK."),
    ] = None,
    seconds: Annotated[float, Option(min=0.0, max=3600.0, metavar="S", help="How long to time each runtime.")] = 1.0,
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
    """Time a model, whole and kernel by kernel."""
    from goldnn import Session, bench, data
    from goldnn.errors import InputError
    from goldnn.formats import ModelFile
    from goldnn.native import thread_count
    from goldnn.native.targets import host_target

    if not seconds >= 0:
        raise InputError(f"--seconds is {seconds}", fix="give a number")
    file = ModelFile.of(model)
    session = Session(file, engine=engine, threads=threads, arithmetic=arithmetic, signature=signature)
    session = data.with_shapes(session, shapes)
    arrays = [feed.array for feed in data.read_inputs(session, inputs, seed=seed, **images)]
    threads = thread_count(threads)
    target = host_target().name if engine == "native" else None
    contenders: dict[str, Callable[[], object]] = {"goldnn": lambda: session.run(*arrays)}
    if against:
        contenders[against] = bench.peer_call(against, session.graph if signature else file, arrays, threads)
    times = bench.medians(contenders, seconds, threads)
    kernels = [*map(_kernel_facts, bench.profile(session, arrays))]
    facts: dict[str, Any] = {
        "model": model,
        "engine": engine,
        "target": target,
        "threads": threads,
        "profile": session.profile.name,
        "milliseconds": times["goldnn"] * 1e3,
        "against": None,
        "kernels": kernels,
    }
    if against:
        ratio = times[against] / times["goldnn"]
        facts["against"] = {"name": against, "milliseconds": times[against] * 1e3, "ratio": ratio}
    if as_json:
        print_json(facts)
    else:
        _show(facts)


def _show(facts: dict[str, Any]) -> None:
    table(["operator", "kind", "kernel", "µs", "GMAC/s", "of peak"], map(_row, facts["kernels"]))
    say()
    setting = f"{facts['target'] or facts['engine']}, {facts['profile']}, threads: {facts['threads']}"
    say(f"goldnn: {facts['milliseconds']:.4g} ms ({setting})", bold=True)
    if peer := facts["against"]:
        say(f"{peer['name']}: {peer['milliseconds']:.4g} ms, {peer['ratio']:.2f} times as long")


def _kernel_facts(timing: "Timing") -> dict[str, Any]:
    rate = timing.multiply_adds / timing.seconds if timing.multiply_adds and timing.seconds else None
    return {
        "operator": timing.operator and timing.operator.index,
        "kind": timing.operator and timing.operator.kind,
        "kernel": timing.kernel,
        "microseconds": timing.seconds * 1e6,
        "multiply_adds": timing.multiply_adds,
        "multiply_adds_per_second": rate,
        "share_of_peak": rate / timing.peak if rate and timing.peak else None,
    }


def _row(facts: dict[str, Any]) -> list[object]:
    rate = facts["multiply_adds_per_second"]
    share = facts["share_of_peak"]
    figures = [f"{facts['microseconds']:.2f}", rate and f"{rate / 1e9:.0f}", share and f"{share:.0%}"]
    return [facts["operator"], facts["kind"], facts["kernel"], *figures]

"""goldnn explain"""

from typing import Annotated

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import feed_facts, show_feeds
from goldnn.cli.printing import print_json, say, table
from goldnn.errors import InputError


def command(
    model: options.Model,
    tensor: Annotated[str, Option(metavar="T", help="The tensor's index or name.", show_default=False)],
    at: Annotated[str, Option(metavar="I,J,K,C", help="The value's position.", show_default=False)],
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    std: options.Std = None,
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show how one value is computed and rounded, and what it is under every profile."""
    from goldnn import data, diagnose

    try:
        position = [int(index) for index in at.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--at is {at!r}", fix="give an index for each axis, as in 0,12,7,3") from None
    session = diagnose.open_session(model, arithmetic)
    feeds = data.read_inputs(session, inputs, seed=seed, mean=mean, std=std)
    arrays = [feed.array for feed in feeds]
    found = diagnose.explain(
        session.graph, arrays, tensor, position, arithmetic=arithmetic, engine=engine, threads=threads
    )
    if as_json:
        print_json({**found.to_json(), "arithmetic": session.profile.name, "inputs": feed_facts(feeds)})
        return
    show_feeds(feeds)
    say(f"tensor {found.tensor.index} at {position} is {found.value}", bold=True)
    rule = f", rule {found.rule}" if found.rule else ""
    say(f"from operator {found.operator.index} ({found.operator.kind}), {session.profile.name} arithmetic{rule}\n")
    table(["step", "value", "how"], [(name, _number(value), how) for name, value, how in found.lines])
    say("\nFrom the same operands:")
    table(
        ["profile", "value", "rule"], [(name, _number(value), rule) for name, (value, rule) in found.profiles.items()]
    )


def _number(value: float) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)

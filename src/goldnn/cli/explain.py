"""goldnn explain"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import feed_facts, show_feeds
from goldnn.cli.printing import print_json, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.diagnose import Explanation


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
    from goldnn.formats import ModelFile

    position = _parse_position(at)
    model_file = ModelFile.of(model)
    session = diagnose.open_session(model_file, arithmetic)
    feeds = data.read_inputs(session, inputs, seed=seed, mean=mean, std=std)
    arrays = [feed.array for feed in feeds]
    found = diagnose.explain(
        model_file, arrays, tensor, position, arithmetic=arithmetic, engine=engine, threads=threads
    )
    if as_json:
        print_json({**found.to_json(), "arithmetic": session.profile.name, "inputs": feed_facts(feeds)})
        return
    show_feeds(feeds)
    _show_explanation(found, session.profile.name)


def _parse_position(text: str) -> list[int]:
    try:
        return [int(index) for index in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--at is {text!r}", fix="give an index for each axis, as in 0,12,7,3") from None


def _show_explanation(found: "Explanation", arithmetic: str) -> None:
    say(f"tensor {found.tensor.index} at {list(found.at)} is {found.value}", bold=True)
    of_rule = f", rule {found.rule}" if found.rule else ""
    say(f"from operator {found.operator.index} ({found.operator.kind}), {arithmetic} arithmetic{of_rule}\n")
    table(["step", "value", "how"], [(name, _number(value), how) for name, value, how in found.lines])
    say("\nFrom the same operands:")
    rows = [(name, _number(value), rule) for name, (value, rule) in found.profiles.items()]
    table(["profile", "value", "rule"], rows)


def _number(value: float) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)

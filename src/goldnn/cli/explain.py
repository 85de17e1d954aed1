"""goldnn explain"""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from goldnn.cli import options
from goldnn.cli.describing import feed_facts, show_feeds
from goldnn.cli.printing import print_json, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.diagnose import Explanation, Roundings

_HEX = re.compile(r"(?P<sign>[-+]?)0x(?P<digits>[0-9a-f]{1,32})", re.IGNORECASE)
_WORD_DIGITS = (8, 16)
_BYTE_DIGITS = 2


@options.reads_images
def command(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="Leave it out to explain bare numbers.", show_default=False)
    ] = None,
    inputs: options.Inputs = None,
    tensor: Annotated[str | None, Option(metavar="T", help="The tensor's index or name.")] = None,
    at: Annotated[str | None, Option(metavar="I,J,K,C", help="The value's position.")] = None,
    accumulator: Annotated[str | None, Option(metavar="A", help="With no model: the sum that is rescaled.")] = None,
    multiplier: Annotated[
        str | None, Option(metavar="M", help="A whole mantissa with --shift, or a real number without.")
    ] = None,
    shift: Annotated[
        str | None, Option(metavar="S", help="A signed exponent, as in TFLite: M stands for M * 2^(S - bits).")
    ] = None,
    zero_point: Annotated[str | None, Option(metavar="Z", help="The output's. The default is 0.")] = None,
    bits: Annotated[str | None, Option(metavar="B", help="The mantissa's width. The default is 31.")] = None,
    run: options.Run = None,
    signature: options.Signature = None,
    *,
    images: "options.ImageOptions",
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show how one value is computed and rounded, and what it is under every profile.

    With --accumulator and --multiplier in place of a model, show the result under every rounding.
    """
    from goldnn import data, diagnose
    from goldnn.formats import ModelFile

    texts = {
        "accumulator": accumulator,
        "multiplier": multiplier,
        "shift": shift,
        "zero-point": zero_point,
        "bits": bits,
    }
    numbers = {name: text for name, text in texts.items() if text is not None}
    if model is None:
        for_models = {
            "--tensor": tensor,
            "--at": at,
            "--run": run,
            "--signature": signature,
            **{f"`{name}`": value for name, value in images.items()},
        }
        if stray := [flag for flag, value in for_models.items() if value is not None]:
            raise InputError(f"{stray[0]} needs a MODEL")
        _explain_numbers(numbers, arithmetic, as_json)
        return
    if numbers:
        raise InputError(f"--{next(iter(numbers))} is for bare numbers", fix=f"leave out either it or {model}")
    if tensor is None or at is None:
        raise InputError("a value of a model needs both --tensor and --at")

    position = _parse_position(at)
    model_file = ModelFile.of(model)
    session = diagnose.open_session(model_file, arithmetic, signature=signature)
    feeds = data.read_inputs(session, inputs, seed=seed, sequences=True, **images)
    arrays = [feed.array for feed in feeds]
    found = diagnose.explain(
        model_file,
        arrays,
        tensor,
        position,
        arithmetic=arithmetic,
        engine=engine,
        threads=threads,
        run=run or 0,
        signature=signature,
    )
    if as_json:
        print_json({**found.to_json(), "arithmetic": session.profile.name, "inputs": feed_facts(feeds)})
        return
    show_feeds(feeds)
    _show_explanation(found, session.profile.name, is_sequence=any(feed.runs for feed in feeds))


def _parse_position(text: str) -> list[int]:
    try:
        return [int(index) for index in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--at is {text!r}", fix="give an index for each axis, as in 0,12,7,3") from None


def _show_explanation(found: "Explanation", arithmetic: str, *, is_sequence: bool) -> None:
    in_run = f" in run {found.run}" if is_sequence else ""
    say(f"tensor {found.tensor.index} at {list(found.at)} is {found.value}{in_run}", bold=True)
    of_rule = f", rule {found.rule}" if found.rule else ""
    say(f"from operator {found.operator.index} ({found.operator.kind}), {arithmetic} arithmetic{of_rule}\n")
    table(["step", "value", "how"], [(name, _number(value), how) for name, value, how in found.lines])
    say("\nFrom the same operands:")
    rows = [(name, _number(value), rule) for name, (value, rule) in found.profiles.items()]
    table(["profile", "value", "rule"], rows)


def _explain_numbers(texts: dict[str, str], arithmetic: str | None, as_json: bool) -> None:
    from goldnn import diagnose

    if not {"accumulator", "multiplier"} <= texts.keys():
        raise InputError("give a MODEL with --tensor and --at, or both --accumulator and --multiplier")
    numbers: dict[str, Any] = {name.replace("-", "_"): _parse_number(name, text) for name, text in texts.items()}
    found = diagnose.explain_numbers(**numbers, arithmetic=arithmetic)
    if as_json:
        print_json(found.to_json())
    else:
        _show_roundings(found)


def _parse_number(name: str, text: str) -> int | float:
    """Hex that fills a word is in two's complement, as a waveform shows it. A shift may fill a byte."""
    if match := _HEX.fullmatch(text.strip().replace("_", "")):
        value = int(match[0], 16)
        digits = len(match["digits"])
        fills = digits in _WORD_DIGITS or (name == "shift" and digits == _BYTE_DIGITS)
        is_negative = fills and not match["sign"] and name != "multiplier" and value >= 16**digits // 2
        return value - (1 << 4 * digits) if is_negative else value
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    raise InputError(f"--{name} is {text!r}", fix="give a number, in decimal or as 0x...")


def _show_roundings(found: "Roundings") -> None:
    real = _number(found.real_multiplier)
    say(f"{found.accumulator} * {real} + zero point {found.zero_point} = {_number(found.exact)}", bold=True)
    say(
        f"multiplier {found.multiplier}, shift {found.shift}: real multiplier = multiplier * 2^(shift - {found.bits}),"
        f" so product >> {found.bits - found.shift}"
    )
    say(f"{found.arithmetic} arithmetic gives {found.value} for a convolution, by the rule {found.rule}\n")
    table(["result", "named rounding"], sorted((value, name) for name, value in found.named.items()))

    say("\nBy the mode of the last rounding, which stands for the *. No result is clamped.")
    shown = [variant for variant in found.variants if variant.is_plain]
    for variant in found.variants:
        if all(variant.results != other.results for other in shown):
            shown.append(variant)
    table(["rule", *shown[0].results], [(variant.rule, *variant.results.values()) for variant in shown])
    if len(shown) < len(found.variants):
        say("Other forms, which cut the mantissa or add the zero point early, repeat these rows. --json has them all.")


def _number(value: float) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)

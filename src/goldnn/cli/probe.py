"""goldnn probe"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, show_summary
from goldnn.cli.printing import fail_if, print_json, say
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.diagnose import Probed

_COLORS = {"learned": None, "refused": "yellow", "unknown": "red"}


def command(
    backend: options.Backend = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.toml", help="Write the device's profile.")
    ] = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Measure the tables that it needs, and check all of it.")
    ] = None,
    families: Annotated[
        list[str] | None,
        Option("--family", metavar="KEY[,KEY...]", help="Only these, such as conv or add.int8. Repeatable."),
    ] = None,
    file_format: Annotated[
        Literal["tflite", "onnx"] | None,
        Option("--format", help="What the back end is given, if it takes both. By default as --model, or tflite."),
    ] = None,
    runs: Annotated[int, Option("--runs", metavar="N", help="The most runs that the device is asked for.")] = 60,
    timeout: options.Timeout = 60.0,
    arithmetic: Annotated[
        str | None,
        Option("--arithmetic", metavar="PROFILE", help="The base, for what is not learned: by default the format's."),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Learn a device's arithmetic, as a profile under which goldnn gives the device's bytes."""
    from goldnn import diagnose

    if backend is None:
        raise InputError("give the --backend to probe")
    options.protect([model, arithmetic], [output])
    if output:
        options.check_profile_path(output)
    found = diagnose.probe(
        backend,
        arithmetic=arithmetic,
        model=model,
        families=[key.strip() for text in families or () for key in text.split(",")],
        format=file_format,
        runs=runs,
        timeout=timeout,
        seed=seed,
        progress=lambda run, purpose: print(f"run {run} of at most {runs}: {purpose}", file=sys.stderr, flush=True),
    )
    if output:
        replace(found, profile=replace(found.profile, name=output.name)).save(output)
    if as_json:
        print_json(found.to_json())
    else:
        _show(found)
        if output:
            say(f"wrote {output}")
    fail_if(not found.is_exact)


def _show(found: "Probed") -> None:
    """Keys of which the same is said stand together."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for family in found.families:
        groups.setdefault((family.status, str(family.rule or ""), family.in_words()), []).append(family.key)
    for (status, rule, words), keys in sorted(groups.items(), key=lambda group: group[0][0]):
        say(", ".join(keys), bold=True)
        say(f"  {rule or status}", _COLORS[status])
        say(f"  {words}\n")
    for family in found.with_status("learned"):
        if family.unanswered:
            say(f"{family.key}: {counted(family.unanswered, 'question')} went unanswered: {family.reason}", "yellow")
    if inexact := [family for family in found.families if family.inexact]:
        share = f"{sum(each.inexact for each in inexact):,} of {sum(each.values for each in inexact):,} values"
        listed = ", ".join(family.key for family in inexact)
        say(f"{listed}: {share} are a step off, at ties of groups that run in floats", "yellow")
    for site in found.profile.tables:
        say(f"measured a table for {site}")
    if found.report:
        say(f"On {found.report.model}, under the learned profile:")
        show_summary(found.report)
    counts = [f"{len(found.with_status(status))} {status}" for status in _COLORS]
    say(f"{found.source}: {', '.join(counts)}, in {counted(found.runs, 'run')}", "green" if found.is_exact else "red")
    say(f"What was not learned keeps the rules of {found.base.name}.")

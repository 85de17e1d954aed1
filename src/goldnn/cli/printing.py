"""Tables and progress bars on a terminal, plain text in a pipe. Users' text is never markup or a control code."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from goldnn.cli.flags import with_flags

FAILED = 1
BAD_INPUT = 2

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?[\d,.]+(e[-+]?\d+)?(%|x| \w{1,3})?|-?")


def _harmless(text: object) -> str:
    return _CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], str(text))


def say(text: object = "", color: str | None = None, *, bold: bool = False) -> None:
    """Print a line. On a terminal it may have a color, such as "red", "green" or "yellow"."""
    typer.secho(_harmless(text), fg=None if os.environ.get("NO_COLOR") else color, bold=bold or None)


def complain(problem: object) -> None:
    typer.echo(f"goldnn: {_harmless(with_flags(problem))}", err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns, those of numbers set to the right. None is an empty cell."""
    cells = [["" if cell is None else _harmless(cell).replace("\n", "\\n") for cell in row] for row in rows]
    numeric = [all(_NUMBER.fullmatch(row[column]) for row in cells) for column in range(len(header))]
    (_terminal_table if sys.stdout.isatty() else _plain_table)([*map(_harmless, header)], cells, numeric)


def _plain_table(header: list[str], cells: list[list[str]], numeric: list[bool]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    for row in (header, *cells):
        padded = (
            cell.rjust(n) if right else cell.ljust(n) for cell, n, right in zip(row, widths, numeric, strict=True)
        )
        typer.echo("  ".join(padded).rstrip())


def _terminal_table(header: list[str], cells: list[list[str]], numeric: list[bool]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, right in zip(header, numeric, strict=True):
        grid.add_column(Text(title), justify="right" if right else "left", overflow="fold", no_wrap=right)
    for row in cells:
        grid.add_row(*map(Text, row))
    Console().print(grid)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal. It yields `advance(steps=1)`."""
    if not sys.stderr.isatty():
        yield lambda steps=1: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(_harmless(description)), total=total)
        yield lambda steps=1: bar.advance(task, steps)


def print_json(document: object) -> None:
    """Print strict JSON: arrays become lists, and what JSON lacks (paths, "nan", "inf") becomes a string."""
    typer.echo(_json(document))


def _json(value: Any, margin: str = "\n") -> str:
    """An object has a line for each member. Numbers stay on one line, which for a tensor is also much quicker."""
    inner = margin + "  "
    if isinstance(value, Mapping) and value:
        members = (f"{inner}{json.dumps(str(key))}: {_json(item, inner)}" for key, item in value.items())
        return "{" + ",".join(members) + margin + "}"
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        return "[" + ",".join(inner + _json(item, inner) for item in value) + margin + "]"
    line = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    if "NaN" in line or "Infinity" in line:
        return json.dumps(json.loads(line, parse_constant=lambda name: str(float(name))))
    return line


def fail_if(failed: object) -> None:
    """End the command with the status that says a comparison or test failed."""
    if failed:
        raise typer.Exit(FAILED)

"""The user's `layout`, such as `nc1hwc0,channels=16,file=4096`. What it leaves out is found from the dumps."""

import re
from dataclasses import dataclass
from typing import Any, get_args

from goldnn.data.dumps import Layout
from goldnn.data.encodings import WordOrder
from goldnn.data.layouts import Order
from goldnn.errors import InputError

_PADDING = re.compile(r"(?P<key>channels|row|file) *= *(?P<multiple>[1-9][0-9]{0,8})")


@dataclass(frozen=True)
class StatedLayout:
    order: Order | None = None
    word_order: WordOrder | None = None
    channels: int | None = None
    row: int | None = None
    file: int | None = None


def parse_layout(layout: Layout | None) -> StatedLayout:
    fields: dict[str, Any] = {}
    for part in (layout or "").lower().split(","):
        if not (part := part.strip()):
            continue
        key, value = _parse_part(part)
        if fields.setdefault(key, value) != value:
            raise InputError(f"the layout {layout!r} contradicts itself at {part!r}")
    return StatedLayout(**fields)


def _parse_part(part: str) -> tuple[str, str | int]:
    if part in get_args(Order):
        return "order", part
    if part in get_args(WordOrder):
        return "word_order", part
    if padding := _PADDING.fullmatch(part):
        return padding["key"], int(padding["multiple"])
    known = ", ".join([*get_args(Order), "channels=N", "row=N", "file=N", *get_args(WordOrder)])
    raise InputError(f"there is no layout {part!r}", fix=f"join some of these with commas: {known}")

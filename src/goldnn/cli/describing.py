"""How commands describe the model's tensors, the inputs that they ran on, and a device's verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from goldnn.cli.printing import say

if TYPE_CHECKING:
    from goldnn.data import Feed
    from goldnn.diagnose import Report
    from goldnn.graph import Quantization, Tensor

_COLORS = {"identical": "green", "rounding": "yellow", "fault": "red"}
_SHOWN_REASONS = 25


def tensor_facts(tensor: "Tensor") -> dict[str, Any]:
    return {
        "index": tensor.index,
        "name": tensor.name,
        "dtype": tensor.type_name,
        "shape": tensor.dims,
        "quantization": tensor.quantization and _quantization_facts(tensor.quantization),
    }


def _quantization_facts(scaling: "Quantization") -> dict[str, Any]:
    facts = {"scales": scaling.scales, "zero_points": scaling.zero_points}
    if scaling.is_blockwise:
        return {**facts, "axis": None, "block_shape": dict(scaling.block_shape)}
    return {**facts, "axis": scaling.axis}


def feed_facts(feeds: Sequence["Feed"]) -> list[dict[str, Any]]:
    return [
        tensor_facts(feed.port.tensor.holding(feed.array))
        | {"name": feed.port.name, "file": feed.path, "preprocessing": feed.note}
        for feed in feeds
    ]


def show_feeds(feeds: Sequence["Feed"]) -> None:
    for feed in feeds:
        say(f"input {feed.port.name!r}: {feed}")


def show_summary(report: "Report") -> None:
    verdict, *details = report.summary()
    say(verdict, _COLORS[report.verdict], bold=True)
    for line in details:
        say(line)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def show_skipped(reasons: Sequence[str]) -> None:
    common = Counter(reasons).most_common(_SHOWN_REASONS)
    for reason, count in common:
        say(f"skipped {count:,}: {reason}", "yellow")
    if rest := len(reasons) - sum(count for _, count in common):
        say(f"skipped {rest:,} for other reasons, which --json lists", "yellow")

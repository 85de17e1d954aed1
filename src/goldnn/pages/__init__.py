"""What the reports' web pages share: `frame.html`, and the charts of `parts.html`.

A page has no script and nothing to fetch, and its template escapes all text. Heights run from 0 to 1.
"""

import math
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


class Bar(NamedTuple):
    """One bin of a histogram."""

    label: str
    values: int
    height: float
    style: str


class Column(NamedTuple):
    """One operator in a chart along the network: a narrow bar before a pale one. Without a title it is a gap."""

    operator: int
    title: str = ""
    style: str = ""
    narrow: float | None = None
    pale: float | None = None


def log_height(value: float, top: float) -> float:
    """On a scale that is logarithmic above 1."""
    return math.log1p(min(value, top)) / math.log1p(top)


def render_page(package: str, **variables: object) -> str:
    """Fill in the package's `page.html`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__name__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(variables).encode(errors="replace").decode()

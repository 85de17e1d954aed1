"""A CSV of images and their labels, as people and spreadsheets write one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from goldnn.data.image_names import has_image_name
from goldnn.errors import InputError, located
from goldnn.evaluate.classes import folded
from goldnn.files import read_text

_LABEL_HEADER = re.compile(r"(true |ground truth )?(label|class|target|category|truth|y)s?( ?(id|index|number|name))?")
_DELIMITERS = ",;\t| "


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def image_column(self) -> int | None:
        images = (n for n, cell in enumerate(self.cells) if has_image_name(PurePosixPath(cell)))
        return next(images, None)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_table(path: Path) -> dict[str, str]:
    """Each image's label, from a CSV with a column of each. Whatever stands above the first image is a heading."""
    text = read_text(path)
    with located(path):
        try:
            rows = max((list(_rows(text, delimiter)) for delimiter in _DELIMITERS), key=_labelled_images)
        except csv.Error as error:
            raise InputError(f"it is not a CSV file: {error}") from error
        if not _labelled_images(rows):
            raise InputError("no row has both an image's file name and a label", fix="write rows such as cat.jpg,281")
        first = next(position for position, row in enumerate(rows) if _labelled_images([row]))
        return _labels(rows[first:], header=rows[first - 1] if first else None)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, stripped)


def _labelled_images(rows: Sequence[Row]) -> int:
    return sum(len(row.cells) > 1 and row.image_column is not None for row in rows)


def _labels(rows: Sequence[Row], header: Row | None) -> dict[str, str]:
    images = rows[0].image_column or 0
    columns = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {images}
    if len(columns) > 1 and header:
        columns = {column for column in columns if _LABEL_HEADER.fullmatch(folded(header.cell(column)))}
    if len(columns) != 1:
        raise InputError("it is not clear which column has the labels", fix="head just one of them 'label'")
    column = columns.pop()
    labels: dict[str, str] = {}
    for row in rows:
        if row.image_column != images:
            if row.cells[0].startswith("#") or (header and row.cells == header.cells):
                continue
            raise InputError(f"{row.cell(images)!r} is not an image's file name").at(f"line {row.line}")
        if header and len(header.cells) > 1 and any(row.cells[len(header.cells) :]):
            raise InputError("it has more cells than the header", fix="put the label in quotes").at(f"line {row.line}")
        name = PurePosixPath(row.cells[images].replace("\\", "/")).as_posix()
        if labels.setdefault(name, row.cell(column)) != row.cell(column):
            raise InputError(f"{name!r} has both {labels[name]!r} and {row.cell(column)!r}").at(f"line {row.line}")
    return labels

"""Spec and vector files, written out in another format."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from goldnn.arithmetic import Profile
from goldnn.c_text import identifier
from goldnn.cases.case import Case
from goldnn.cases.formats import c_header, cpp_examples
from goldnn.cases.formats.files import model_files
from goldnn.cases.formats.timvx import timvx_tests
from goldnn.cases.suites.criteria import case_of
from goldnn.cases.suites.sources import EVERYTHING, Selection, read_records, stem
from goldnn.data import stream_outputs
from goldnn.errors import Error, UnsupportedError, located
from goldnn.parallel import distribute
from goldnn.session import Engine, Session
from goldnn.specs import Record, derived, vectors
from goldnn.specs.language.scope import Names
from goldnn.vx.program import program_of

Format: TypeAlias = Literal["jsonl", "c", "cpp", "tflite", "timvx"]

T = TypeVar("T")

_SUFFIXES = {"jsonl": ".jsonl", "c": ".h", "cpp": ".example.cpp", "tflite": "", "timvx": ".cc"}


@dataclass
class Exported:
    """What became of one file."""

    examples: int = 0
    written: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """By name, why the format cannot hold an example."""
    error: str = ""
    contents: dict[Path, bytes] = field(default_factory=dict)
    """Of the files that are still to be written."""


def destinations(paths: Sequence[Path], files: Sequence[Path], form: Format, folder: Path) -> dict[Path, Path]:
    """Where each of the `files` that `paths` stand for goes. Folders are kept, since specs' names recur among them."""
    root = os.path.commonpath([(path if path.is_dir() else path.parent).resolve() for path in paths])
    return {
        file: folder / os.path.relpath(file.parent.resolve(), root) / f"{stem(file)}{_SUFFIXES[form]}" for file in files
    }


@dataclass(frozen=True)
class Exporter:
    form: Format
    selection: Selection = EVERYTHING
    record: bool = False
    """Compute the expected outputs, on `engine` and under `arithmetic`."""
    engine: Engine = "reference"
    arithmetic: Profile | str | None = None

    def export_all(
        self, targets: Mapping[Path, Path], jobs: int | None = None, advance: Callable[[], object] = lambda: None
    ) -> list[Exported]:
        """An error in one source does not stop the others. `advance` is called as each is converted."""
        results = []

        def files() -> Iterator[tuple[Path, bytes]]:
            for exported in distribute(lambda: self._export, targets.items(), jobs=jobs):
                yield from exported.contents.items()
                results.append(replace(exported, contents={}))
                advance()

        stream_outputs("spec export", files())
        return results

    def _export(self, paths: tuple[Path, Path]) -> Exported:
        source, target = paths
        exported = Exported()
        try:
            given = read_records(source, self.selection.seed, needs_outputs=not self.record)
            records = [*filter(None, map(self.selection.record, given))]
            if self.record:
                records = [*map(self._recorded, records)]
            if records:
                self._convert(records, target, exported)
        except Error as error:
            exported.error = str(error.at(source))
        return exported

    def _recorded(self, record: Record) -> Record:
        if record.expect_failure:
            return derived.with_zero_outputs(record)
        with located(f"example {record.name}"):
            session = Session(record, engine=self.engine, arithmetic=self.arithmetic, threads=1)
            return derived.with_outputs(record, session.run(*record.main.feed))

    def _convert(self, records: Sequence[Record], target: Path, exported: Exported) -> None:
        name = target.name.removesuffix(_SUFFIXES[self.form])
        if self.form == "tflite":
            self._convert_to_folders(records, target, exported)
            return
        if self.form == "timvx":
            self._convert_to_program(records, target, exported)
            return
        if self.form == "jsonl":
            content = b"".join(map(vectors.vector_line, records))
        elif self.form == "cpp":
            if any(record.exact for record in records):
                raise UnsupportedError("Android's harness cannot be made exact", fix="export as c, tflite or jsonl")
            content = cpp_examples(name, records).encode()
        else:
            content = c_header(name, [*map(case_of, records)]).encode()
        exported.contents[target] = content
        exported.examples = len(records)
        exported.written = [target]

    def _convert_to_folders(self, records: Sequence[Record], target: Path, exported: Exported) -> None:
        names = Names("_", first=2)
        for record, contents in _converted(records, model_files, exported):
            folder = target / names.take(identifier(record.name))
            exported.contents.update({folder / file: content for file, content in contents.items()})
            exported.written.append(folder)

    def _convert_to_program(self, records: Sequence[Record], target: Path, exported: Exported) -> None:
        converted = _converted(records, timvx_tests, exported)
        if tests := [test for _, of_example in converted for test in of_example]:
            exported.contents[target] = program_of(tests).encode()
            exported.written = [target]


def _converted(
    records: Sequence[Record], convert: Callable[[Case], T], exported: Exported
) -> Iterator[tuple[Record, T]]:
    """Each example that the format can hold. These and the others are noted in `exported`."""
    for record in records:
        with located(f"example {record.name}"):
            try:
                converted = convert(case_of(record))
            except UnsupportedError as error:
                exported.skipped[record.name] = str(error)
                continue
        exported.examples += 1
        yield record, converted

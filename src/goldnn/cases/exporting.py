"""Spec and vector files, written out in another format."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from goldnn.arithmetic import Profile
from goldnn.cases.android import Record, case_of, derived, vectors
from goldnn.cases.formats import c_header, cpp_examples
from goldnn.cases.formats.files import tflite_files
from goldnn.cases.formats.literals import identifier
from goldnn.cases.sources import EVERYTHING, Selection, read_records, stem
from goldnn.cases.spec.scope import Names
from goldnn.errors import Error, UnsupportedError
from goldnn.files import write
from goldnn.parallel import distribute
from goldnn.session import Engine, Session

Format: TypeAlias = Literal["jsonl", "c", "cpp", "tflite"]

_SUFFIXES = {"jsonl": ".jsonl", "c": ".h", "cpp": ".example.cpp", "tflite": ""}


@dataclass
class Exported:
    """What became of one file."""

    examples: int = 0
    written: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """By name, why the format cannot hold an example."""
    mistake: str = ""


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

    def export_all(self, targets: Mapping[Path, Path], jobs: int | None = None) -> Iterator[Exported]:
        """A mistake in one file does not stop the others."""
        return distribute(lambda: lambda pair: self.export(*pair), targets.items(), jobs=jobs)

    def export(self, source: Path, target: Path) -> Exported:
        exported = Exported()
        try:
            given = read_records(source, self.selection.seed, needs_outputs=not self.record)
            chosen = filter(None, map(self.selection.record, given))
            if records := [*map(self._recorded, chosen)] if self.record else [*chosen]:
                self._write(records, target, exported)
        except Error as error:
            exported.mistake = str(error if str(target) in error.places else error.at(source))
        return exported

    def _recorded(self, record: Record) -> Record:
        if record.expect_failure:
            return derived.with_zero_outputs(record)
        try:
            session = Session(record, engine=self.engine, arithmetic=self.arithmetic, threads=1)
            return derived.with_outputs(record, session.run(*record.main.feed))
        except Error as error:
            error.at(f"example {record.name}")
            raise

    def _write(self, records: Sequence[Record], target: Path, exported: Exported) -> None:
        name = target.name.removesuffix(_SUFFIXES[self.form])
        if self.form == "tflite":
            self._write_folders(records, target, exported)
            return
        if self.form == "jsonl":
            vectors.write_vectors(records, target)
        else:
            write(
                target, cpp_examples(name, records) if self.form == "cpp" else c_header(name, [*map(case_of, records)])
            )
        exported.examples, exported.written = len(records), [target]

    def _write_folders(self, records: Sequence[Record], target: Path, exported: Exported) -> None:
        names = Names("_", first=2)
        for record in records:
            try:
                contents = tflite_files(case_of(record))
            except UnsupportedError as error:
                exported.skipped[record.name] = str(error)
                continue
            except Error as error:
                error.at(f"example {record.name}")
                raise
            folder = target / names.take(identifier(record.name))
            for file, content in contents.items():
                write(folder / file, content)
            exported.examples += 1
            exported.written.append(folder)

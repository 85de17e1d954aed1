"""Finding spec and vector files, and choosing among their examples."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from goldnn.cases.case import Case
from goldnn.cases.suites.criteria import case_of
from goldnn.data.folders import files_under
from goldnn.errors import InputError
from goldnn.files import PathLike, naming
from goldnn.specs import Record, derived, vectors
from goldnn.specs.language import read_spec

_SUFFIXES = (".mod.py", *vectors.SUFFIXES)


def find_files(paths: Iterable[PathLike]) -> list[Path]:
    """Each file once. A folder stands for its spec and vector files, at any depth."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        with naming(path):
            path.stat()
            members = files_under(path, _SUFFIXES) if path.is_dir() else [path]
        if not members:
            raise InputError(f"it has no file that ends in {', '.join(_SUFFIXES)}").at(path)
        for member in members:
            found.setdefault(member.resolve(), member)
    return list(found.values())


def stem(path: Path) -> str:
    suffixes = (suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix))
    return path.name[: len(path.name) - len(next(suffixes, path.suffix))] or path.name


def read_records(path: Path, seed: int = 0, *, needs_outputs: bool = True) -> Iterable[Record]:
    if vectors.is_vector_file(path):
        return vectors.read_vectors(path)
    return read_spec(path, seed, needs_outputs=needs_outputs)


@dataclass(frozen=True)
class Selection:
    """Which examples to take, and in which form. A form leaves out the examples that do not have it."""

    keywords: str = ""
    """Parts of the name, joined by `and`, `or` and `not`."""
    blank_sizes: bool = False
    signed: bool = False
    seed: int = 0
    """For specs that draw random numbers without a seed of their own."""
    exact: bool = False
    """Integers must be equal, in every example."""

    def __post_init__(self) -> None:
        if self.keywords and not all(word.isprintable() and word and not {*word} & {*" ()"} for word in self._words):
            raise InputError(f"cannot read the selection {self.keywords!r}", fix="join parts of names by and, or, not")

    @property
    def _clauses(self) -> list[list[str]]:
        return [clause.split(" and ") for clause in " ".join(self.keywords.casefold().split()).split(" or ")]

    @property
    def _words(self) -> list[str]:
        return [term.removeprefix("not ") for clause in self._clauses for term in clause]

    def _selects(self, name: str) -> bool:
        def holds(term: str) -> bool:
            return term.removeprefix("not ") not in name if term.startswith("not ") else term in name

        return any(all(map(holds, clause)) for clause in self._clauses)

    def record(self, record: Record) -> Record | None:
        if not self._selects(record.name.casefold()):
            return None
        if self.blank_sizes and not derived.can_blank_sizes(record):
            return None
        if self.exact:
            record = record._replace(exact=True)
        return derived.signed(record) if self.signed else record

    def case(self, record: Record) -> Case | None:
        chosen = self.record(record)
        return chosen and case_of(chosen, blank_sizes=self.blank_sizes)


EVERYTHING = Selection()


def load_cases(*paths: PathLike, selection: Selection = EVERYTHING) -> list[Case]:
    """The examples of spec files, which are executed, of vector files, and of folders of both."""
    cases = (selection.case(record) for path in find_files(paths) for record in read_records(path, selection.seed))
    return [case for case in cases if case]


def load_spec(path: PathLike, *, exact: bool = False) -> list[Case]:
    """Execute a spec file, which is a Python program, and give its examples with all their variations.

    With `exact`, their integer outputs must equal the expected ones.
    """
    return [case_of(record._replace(exact=exact)) for record in read_spec(path)]

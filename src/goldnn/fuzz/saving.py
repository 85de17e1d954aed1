"""Keeping a folder in step with a campaign's findings, so that whatever ends the campaign loses none of them."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from goldnn.cases.formats import CaseFormat, case_files
from goldnn.data import write_outputs
from goldnn.data.outputs import remove_outputs
from goldnn.errors import InputError, UnsupportedError
from goldnn.fuzz.examiner import Finding

_COMMAND = "fuzz"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class FindingFolder:
    """Each finding is a reproducer, and a `NAME.finding.json` with what `describe` says of it."""

    def __init__(self, folder: Path, form: CaseFormat, describe: Callable[[Finding], Mapping[str, Any]]) -> None:
        self._folder = folder
        self._form = form
        self._describe = describe
        self._earlier = set(folder.glob("*.finding.json"))
        self._seen: dict[str, Finding] = {}
        self.files: dict[str, list[Path]] = {}
        """By a finding's name. Its note comes last."""
        self.refusals: dict[str, InputError] = {}
        """Why a finding's latest form could not be written. The campaign goes on, since it may have taken hours."""

    def update(self, findings: Sequence[Finding]) -> list[Finding]:
        """Write what has changed, and remove what is gone. Gives the findings that have a new reproducer."""
        before = self._seen
        self._seen = {finding.reproducer.name: finding for finding in findings}
        new = []
        with _uninterrupted():
            for name, finding in self._seen.items():
                if name not in before or finding.reproducer is not before[name].reproducer:
                    new.append(finding)
                if finding is not before.get(name):
                    self._write(name, finding)
            for name in before.keys() - self._seen.keys():
                self.refusals.pop(name, None)
                files = self.files.pop(name, [])
                if self._earlier.isdisjoint(files):  # what another campaign found stays
                    remove_outputs(_COMMAND, files)
        return new

    def _write(self, name: str, finding: Finding) -> None:
        note = json.dumps(self._describe(finding), indent=2).encode() + b"\n"
        try:
            contents = case_files(finding.reproducer, self._form, self._folder)
        except UnsupportedError:  # a finding is kept even if the chosen format cannot hold it
            contents = case_files(finding.reproducer, "tflite", self._folder)
        contents[self._folder / f"{name}.finding.json"] = note
        try:
            written = write_outputs(_COMMAND, contents.items())
            remove_outputs(_COMMAND, [path for path in self.files.get(name, ()) if path not in contents])
        except InputError as error:
            self.refusals[name] = error
        else:
            self.files[name] = written
            self.refusals.pop(name, None)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM, since a shrunk model is of no use beside the inputs of the whole one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending: list[int] = []
    handlers = {number: signal.signal(number, lambda caught, _: pending.append(caught)) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in pending:
            signal.raise_signal(caught)

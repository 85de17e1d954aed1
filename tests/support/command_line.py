"""Runs `goldnn` in this process, as a shell would see it."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from goldnn.cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def goldnn_command(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Finished(status, out.getvalue(), err.getvalue())

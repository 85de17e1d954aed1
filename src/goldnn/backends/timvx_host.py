"""Running vx graphs on TIM-VX itself, through the programs of `goldnn.vx.program`."""

import os
import re
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends.exit_status import ending, is_crash
from goldnn.backends.protocol import DeviceError, Mishap
from goldnn.backends.timvx_sdk import CHIPS, DEFAULT_CHIP, Sdk
from goldnn.errors import InputError
from goldnn.vx import Graph
from goldnn.vx.program import Listing, Signal, host_program, server_program

_UNKNOWN_CHIP = "not found GPU configuration"  # the simulator warns so, and then imitates some other chip
_QUOTED_LINES = 2
_SOURCE_FOLDERS = re.compile(r"(?<=\[)/\S*/")  # those of the machine that built the driver
_GRAPHS_PER_PROCESS = 200  # libraries stay loaded, and the driver may leak


def _compiled(sdk: Sdk, owner: object, text: str, *options: str) -> Path:
    """A program in a private folder, which lasts as long as its owner."""
    folder = tempfile.TemporaryDirectory(prefix="goldnn-timvx-", ignore_cleanup_errors=True)
    weakref.finalize(owner, folder.cleanup)
    source = Path(folder.name, "program.cc")
    source.write_text(text)
    return sdk.build(source, *options)


class Program:
    """Graphs that are compiled together."""

    def __init__(self, sdk: Sdk, graphs: Iterable[Graph]) -> None:
        self.sdk = sdk
        self.listings = [*map(Listing, graphs)]
        self.path = _compiled(sdk, self, server_program(self.listings), "-shared", "-fPIC", "-Wl,--no-undefined")

    def start(self, position: int = 0) -> "Server":
        """Have the driver compile one of the graphs."""
        server = Server(self, position)
        _host_of(self.sdk).open(server)
        return server


class Server:
    def __init__(self, program: Program, position: int) -> None:
        self.program = program
        self.position = position
        self.listing = program.listings[position]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The graph's outputs, in the reverse of their shapes."""
        host = _host_of(self.program.sdk)
        host.open(self)
        read = set(self.listing.read_inputs)
        feeds = [array.tobytes() for tensor, array in zip(self.listing.inputs, inputs, strict=True) if tensor in read]
        outputs = [tensor.typed for tensor in self.listing.outputs]
        answers = host.exchange([Signal.RUN, *feeds], [output.size * output.dtype.itemsize for output in outputs])
        return [np.frombuffer(data, out.dtype).reshape(out.shape) for data, out in zip(answers, outputs, strict=True)]


class _Host:
    """The process that holds the driver and one server at a time. It is replaced when it dies."""

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk
        self._path = _compiled(sdk, self, host_program(), "-Wl,--no-as-needed", "-ldl")
        self._log = self._path.with_name("log")
        self._start()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self._path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._path.parent,  # the driver leaves files of its own
                env=self._sdk.environment(),
            )
        self._stop = weakref.finalize(self, _stop, self._process)
        self._server: Server | None = None
        self._graphs = 0
        self._printed = ""

    def open(self, server: Server) -> None:
        if server is self._server:
            return
        self._make_room()
        request = b"%d %s\0" % (server.position, os.fsencode(server.program.path))
        constants = [tensor.load().tobytes() for tensor in server.listing.constants]
        if self.exchange([request, *constants], [len(Signal.READY)]) != [Signal.READY]:
            raise self._failure("the driver does not compile it", "refused")
        self._server = server

    def _make_room(self) -> None:
        if self._server:
            self._server = None
            with suppress(DeviceError):  # a crash on the way out is none of the next graph's doing
                self.exchange([Signal.STOP], [len(Signal.DONE)])
        if not self._stop.alive or self._graphs == _GRAPHS_PER_PROCESS:
            self._stop()
            self._start()
        self._graphs += 1

    def exchange(self, request: Iterable[bytes], sizes: Sequence[int]) -> list[bytes]:
        try:
            return self._exchange(request, sizes)
        except BaseException:
            self._server = None
            self._stop()
            raise

    def _exchange(self, request: Iterable[bytes], sizes: Sequence[int]) -> list[bytes]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # the missing answer tells
            self._process.stdin.writelines(request)
            self._process.stdin.flush()
        answers = [self._process.stdout.read(size) for size in sizes]
        self._printed = self._log.read_text(errors="replace")
        os.truncate(self._log, 0)
        if _UNKNOWN_CHIP in self._printed:
            fix = f"use {', '.join(CHIPS)}, or a full name such as {CHIPS[DEFAULT_CHIP]}"
            raise InputError(f"the simulator has no chip {self._sdk.chip!r}", fix)
        if [*map(len, answers)] != [*sizes]:
            status = self._process.wait()
            raise self._failure(f"the program {ending(status)}", "crashed" if is_crash(status) else "failed")
        return answers

    def _failure(self, problem: str, kind: Mishap) -> DeviceError:
        """The driver's first complaint names the cause, and the later ones follow from it."""
        lines = [" ".join(line.split()) for line in _SOURCE_FOLDERS.sub("", self._printed).splitlines() if line.strip()]
        quoted = " | ".join(lines[:_QUOTED_LINES])
        return DeviceError(f"{problem} (it printed: {quoted})" if quoted else problem, kind=kind)


@lru_cache(maxsize=1)
def _host_of(sdk: Sdk) -> _Host:
    return _Host(sdk)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()

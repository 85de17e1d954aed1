"""The user's own TIM-VX: finding it, compiling a program against it, and talking to that program."""

import os
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends.command import mishap_of, split_words
from goldnn.backends.exit_status import ending
from goldnn.backends.protocol import DeviceError
from goldnn.errors import InputError
from goldnn.vx import Graph
from goldnn.vx.program import Listing, server_program

CHIPS = {
    "C5": "VIP9000NANOS_PID0XC5",
    "9F": "VIP8000NANOSI_PLUS_PID0X9F",
    "B9": "VIP9000NANOSI_PID0XB9",
    "88": "VIPNANOQI_PID0X88",
}
"""The simulator's names for the chips whose arithmetic is known."""
DEFAULT_CHIP = "C5"

_PREFIXES = ("build/install", ".")  # in TIM-VX's source tree, and where it is installed
_SIMULATOR = "prebuilt-sdk/x86_64_linux"
_HEADER = "include/tim/vx/context.h"
_LIBRARY = "lib/libtim-vx.so"
_UNKNOWN_CHIP = "not found GPU configuration"  # the simulator warns so, and then imitates some other chip
_QUOTED_LINES = 2
_SOURCE_FOLDERS = re.compile(r"(?<=\[)/\S*/")  # those of the machine that built the driver
# The simulator clears 4 GiB of memory as it starts, which in small pages takes longer than most models do.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@dataclass(frozen=True)
class Sdk:
    prefix: Path
    """The folder of TIM-VX's `include` and `lib`."""
    driver: Path
    """The folder of the driver's `include` and `lib`."""
    chip: str
    compiler: Sequence[str]

    @classmethod
    def at(cls, folder: Path, chip: str = DEFAULT_CHIP) -> Self:
        folder = folder.expanduser().absolute()
        if not folder.is_dir():
            raise InputError("there is no such folder", fix="name the folder of a TIM-VX SDK").at(folder)
        prefixes = [folder / prefix for prefix in _PREFIXES]
        found = [prefix for prefix in prefixes if (prefix / _HEADER).is_file() and (prefix / _LIBRARY).is_file()]
        if not found:
            fix = f"name the folder that has {_HEADER} and {_LIBRARY}, itself or in {_PREFIXES[0]}"
            raise InputError("it holds no TIM-VX SDK", fix).at(folder)
        compiler = split_words(os.environ.get("CXX", "")) or ["c++"]
        if not shutil.which(compiler[0]):
            raise InputError(f"there is no C++ compiler {compiler[0]!r}", fix="install g++, or name another in CXX")
        driver = folder / _SIMULATOR if (folder / _SIMULATOR).is_dir() else found[0]
        return cls(found[0], driver, CHIPS.get(chip.upper().removeprefix("0X"), chip), compiler)

    def build(self, source: Path) -> Path:
        """Compile a program, which is put beside its source."""
        program = source.with_suffix("")
        flags = ["-std=c++14", "-w", f"-I{self.prefix / 'include'}", f"-L{self.prefix / 'lib'}", "-ltim-vx"]
        command = [*self.compiler, str(source), *flags, "-o", str(program)]
        done = subprocess.run(command, env=self.environment(), capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = done.stderr.splitlines() or [f"it {ending(done.returncode)}"]
            first = next((line for line in lines if "error: " in line or "undefined" in line), lines[0])
            raise DeviceError(f"the program does not compile: {first.rpartition('error: ')[2]}", kind="refused")
        return program

    def environment(self) -> dict[str, str]:
        """The linker too finds the driver's libraries by LD_LIBRARY_PATH."""
        libraries = [str(self.prefix / "lib"), str(self.driver / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
        settings = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))}
        if self.driver != self.prefix:
            settings |= {"VIVANTE_SDK_DIR": str(self.driver), "VSIMULATOR_CONFIG": self.chip}
        return {**_HUGE_PAGES, **os.environ, **settings}


class Program:
    """Graphs, compiled together in a private folder, in which the driver also leaves its own files."""

    def __init__(self, sdk: Sdk, graphs: Iterable[Graph]) -> None:
        self.sdk = sdk
        self.listings = [*map(Listing, graphs)]
        self._folder = tempfile.TemporaryDirectory(prefix="goldnn-timvx-", ignore_cleanup_errors=True)
        source = Path(self._folder.name, "server.cc")
        source.write_text(server_program(self.listings))
        self.path = sdk.build(source)

    def start(self, position: int = 0) -> "Server":
        """A process in which the driver has compiled one of the graphs."""
        return Server(self, position)


class Server:
    def __init__(self, program: Program, position: int) -> None:
        self._program = program  # its folder is removed with its last user
        self._listing = program.listings[position]
        self._log = program.path.with_name(f"{position}.log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [program.path, str(position)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=program.path.parent,
                env=program.sdk.environment(),
            )
        self.close = weakref.finalize(self, _stop, self._process)
        self._exchange((tensor.load().tobytes() for tensor in self._listing.constants), [1])

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The graph's outputs, in the reverse of their shapes."""
        pairs = zip(self._listing.inputs, inputs, strict=True)
        feeds = [array.tobytes() for tensor, array in pairs if tensor in self._listing.read_inputs]
        outputs = [tensor.typed for tensor in self._listing.outputs]
        answers = self._exchange([b"\0", *feeds], [output.size * output.dtype.itemsize for output in outputs])
        return [np.frombuffer(data, out.dtype).reshape(out.shape) for data, out in zip(answers, outputs, strict=True)]

    def _exchange(self, request: Iterable[bytes], sizes: Sequence[int]) -> list[bytes]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # the missing answer tells
            self._process.stdin.writelines(request)
            self._process.stdin.flush()
        answers = [self._process.stdout.read(size) for size in sizes]
        printed = self._log.read_text(errors="replace")
        if _UNKNOWN_CHIP in printed:
            fix = f"use {', '.join(CHIPS)}, or a full name such as {CHIPS[DEFAULT_CHIP]}"
            raise InputError(f"the simulator has no chip {self._program.sdk.chip!r}", fix)
        if [*map(len, answers)] != [*sizes]:
            raise _failure(self._process.wait(), printed)
        return answers


def _failure(status: int, printed: str) -> DeviceError:
    kind = mishap_of(status)
    problem = "the driver does not compile it" if kind == "refused" else f"the program {ending(status)}"
    # The driver's first complaint names the cause, and the later ones follow from it.
    lines = [" ".join(line.split()) for line in _SOURCE_FOLDERS.sub("", printed).splitlines() if line.strip()]
    quoted = " | ".join(lines[:_QUOTED_LINES])
    return DeviceError(f"{problem} (it printed: {quoted})" if quoted else problem, kind=kind)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()

"""The user's own TIM-VX: finding it, and compiling against it."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from goldnn.backends.command import split_words
from goldnn.backends.exit_status import ending
from goldnn.backends.protocol import DeviceError
from goldnn.errors import InputError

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
# The simulator clears 4 GiB of memory as it starts, which in small pages takes longer than most models do.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@dataclass(frozen=True)
class Sdk:
    prefix: Path
    """The folder of TIM-VX's `include` and `lib`."""
    driver: Path
    """The folder of the driver's `include` and `lib`."""
    chip: str
    compiler: tuple[str, ...]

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
        return cls(found[0], driver, CHIPS.get(chip.upper().removeprefix("0X"), chip), tuple(compiler))

    def build(self, source: Path, *options: str) -> Path:
        """Compile and link a program, which is put beside its source."""
        program = source.with_suffix("")
        flags = ["-std=c++14", "-w", f"-I{self.prefix / 'include'}", f"-L{self.prefix / 'lib'}", "-ltim-vx"]
        command = [*self.compiler, *options, str(source), *flags, "-o", str(program)]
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

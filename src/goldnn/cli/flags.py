"""The library's messages in a command's terms.

A message names an argument as Python has it, in backticks: `std`, or `std=255`. The command prints --std 255.
"""

import re

_SPELLINGS = {
    **{name: f"--{name}" for name in ("labels", "offset", "quantize", "runs", "scores", "shape", "steps", "truth")},
    **{name: f"--{name}" for name in ("mean", "std", "crop", "letterbox", "fill", "bgr", "against")},
    "crop_fraction": "--crop-fraction",
    "float_model": "--float",
    "catalogue()": "goldnn fuzz --list",
}
_ARGUMENT = re.compile(rf"`({'|'.join(map(re.escape, _SPELLINGS))})(?:=\(?([^`()]+)\)?)?`")


def with_flags(message: object) -> str:
    def respelled(argument: re.Match[str]) -> str:
        name, value = argument.groups()
        return f"{_SPELLINGS[name]} {value}" if value else _SPELLINGS[name]

    return _ARGUMENT.sub(respelled, str(message))

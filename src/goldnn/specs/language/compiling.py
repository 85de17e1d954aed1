"""Compiling a spec that may hold a real model's weights as list literals."""

import ast
import json
import re
from types import CodeType

_LONG_LIST = re.compile(r"\[[-+.,\deE \n]{2000,}+\]")


def compiled(source: str, filename: str) -> tuple[CodeType, dict[str, list[float]]]:
    """The code, and the long lists of numbers that it needs among its globals.

    Python's compiler spends a kilobyte on each element of a literal, and is ten times as slow as its JSON reader.
    """
    lists: dict[str, list[float]] = {}

    def lifted(literal: re.Match[str]) -> str:
        name = f"_goldnn_list_{len(lists)}"
        try:
            lists[name] = json.loads(literal[0])
        except ValueError:
            return literal[0]
        return f"[*{name}" + "\n" * literal[0].count("\n") + "]"

    shorter = _LONG_LIST.sub(lifted, source)
    # One that is not used as a name stood in a string or a comment, which must stay as it was.
    if lists and lists.keys() <= {node.id for node in ast.walk(ast.parse(shorter, filename)) if type(node) is ast.Name}:
        source = shorter
    return compile(source, filename, "exec", dont_inherit=True), lists

"""The `.example.cpp` file that Android's test harness compiles."""

from collections import Counter
from collections.abc import Sequence

from goldnn.arithmetic import Array
from goldnn.c_text import numbers, template
from goldnn.specs.record import DTYPES, Record, Subgraph

_SPECIAL_TYPES = {"float32": "float", "float16": "_Float16", "bool": "bool8"}
_ELEMENT_TYPES = {name: _SPECIAL_TYPES.get(dtype.name, f"{dtype.name}_t") for name, dtype in DTYPES.items()}


def cpp_examples(name: str, records: Sequence[Record]) -> str:
    return template(__package__, "example.cpp.jinja").render(
        name=name, records=records, element_types=_ELEMENT_TYPES, consumers=_consumers, elements=_elements
    )


def _consumers(subgraph: Subgraph) -> Counter[int]:
    return Counter(number for operation in subgraph.operations for number in operation.inputs)


def _elements(data: Array | None) -> str:
    return "" if data is None else numbers(data)

"""Constants that lie in other files, beside the model.

They are appended to the model's bytes as ordinary buffers when its file is opened. From then on the model needs no
folder, so it can be sent to a back end or to another process, and every tensor keeps its index.

    [the model, with a few references changed] [new vtables] [a new list of buffers] [the parts of the other files]
"""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from goldnn import files
from goldnn.errors import UnsupportedError, located, require
from goldnn.graph.file_format import check_extent, path_beside
from goldnn.graph.limits import MAX_FILE_BYTES
from goldnn.tflite.flat import File, Record, Table, damaged, layout, pick, serialize

_ALIGNMENT = 64
_MAX_OWN_BYTES = 2**30
"""The new tables must lie within reach of a FlatBuffer's references, which have 31 bits."""
_PLAIN_PACKINGS = ("", "unpacked")
_PLACEHOLDER = 2
"""An offset that is not known yet. 0 and 1 mean that there is none."""


class _Part(NamedTuple):
    """Some bytes of a file."""

    path: Path
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def with_external_buffers(content: bytes, model_path: Path) -> bytes:
    """The model, holding all its constants itself. Only files within its folder are read."""
    file = File(content)
    root = file.root()
    if "external_buffers" not in root:
        return content
    if "buffers" not in root:
        raise damaged("it has no list of buffers")
    subgraphs = root.tables("subgraphs", "SubGraph")
    tensors = [tensor for part in subgraphs for tensor in part.tables("tensors", "Tensor") if tensor["external_buffer"]]
    if not tensors:
        return content
    if len(content) > _MAX_OWN_BYTES:
        raise UnsupportedError(f"a model with external buffers may have at most {_MAX_OWN_BYTES:,} bytes of its own")
    parts = _find_parts(root, tensors, model_path)
    spans = _spans(parts.values())
    if (size := len(content) + sum(span.size for span in spans)) > MAX_FILE_BYTES:
        raise UnsupportedError(f"with its external buffers, its {size:,} bytes pass the limit of {MAX_FILE_BYTES:,}")

    buffers = [_place_in_model(buffer) for buffer in root.tables("buffers", "Buffer")] or [(0, 0)]
    buffer_numbers = {identifier: len(buffers) + position for position, identifier in enumerate(parts)}
    model = bytearray(content)
    _align(model)
    for tensor in tensors:
        has_data = tensor["buffer"] and pick(buffers, tensor["buffer"], "buffer")[1]
        require(not has_data, f"the tensor {tensor.text('name')!r} has both a buffer and an external buffer")
        _use_buffer(model, tensor, buffer_numbers[tensor["external_buffer"]])

    # The list's length does not depend on the offsets in it.
    _align(model)
    unplaced = [(_PLACEHOLDER, part.size) for part in parts.values()]
    end = len(model) + len(_buffer_list([*buffers, *unplaced]))
    chunks = []
    shifts = {}
    for span in spans:
        padding = (span.start - end) % _ALIGNMENT  # each constant stays aligned as it was
        shifts[span.path] = end + padding - span.start
        chunks += [bytes(padding), _read(span)]
        end += padding + span.size
    buffers += [(part.start + shifts[part.path], part.size) for part in parts.values()]
    _use_buffer_list(model, root, _buffer_list(buffers))
    return b"".join([model, *chunks])


def _find_parts(root: Table, tensors: Sequence[Table], model_path: Path) -> dict[int, _Part]:
    """The external buffers that these tensors use, by their ids."""
    groups = root.tables("external_buffer_groups", "ExternalBufferGroup")
    listed = {buffer["id"]: buffer for buffer in root.tables("external_buffers", "ExternalBuffer")}
    parts = {}
    for identifier in dict.fromkeys(tensor["external_buffer"] for tensor in tensors):
        if identifier not in listed:
            raise damaged(f"it refers to external buffer {identifier}, which it does not list")
        buffer = listed[identifier]
        name = pick(groups, buffer["group"], "external file").text("name")
        with located(f"its external file {name!r}"):
            parts[identifier] = _checked_part(buffer, path_beside(model_path, name))
    return parts


def _checked_part(buffer: Table, path: Path) -> _Part:
    if (packing := buffer.text("packing")) not in _PLAIN_PACKINGS:
        raise UnsupportedError(f"its constants are packed as {packing!r}", "bring the model from before that step")
    part = _Part(path, buffer["offset"], buffer["offset"] + buffer["length"])
    check_extent(path, part.stop)
    return part


def _spans(parts: Iterable[_Part]) -> list[_Part]:
    """For each file, one part that covers all the others, so that bytes which they share are held once."""
    spans: dict[Path, _Part] = {}
    for part in parts:
        span = spans.get(part.path, part)
        spans[part.path] = _Part(part.path, min(span.start, part.start), max(span.stop, part.stop))
    return [*spans.values()]


def _read(part: _Part) -> bytes:
    with files.naming(part.path), part.path.open("rb") as file:
        file.seek(part.start)
        content = file.read(part.size)
    require(len(content) == part.size, f"{part.path} changed while it was read")
    return content


def _place_in_model(buffer: Table) -> tuple[int, int]:
    """A buffer's offset from the model's start, and its size."""
    return buffer.extent("data") if "data" in buffer else (buffer["offset"], buffer["size"])


def _align(model: bytearray) -> None:
    model += bytes(-len(model) % _ALIGNMENT)


def _use_buffer(model: bytearray, tensor: Table, number: int) -> None:
    """Turn a tensor's field `external_buffer` into the field `buffer`, by a vtable of its own at the model's end."""
    fields = layout("Tensor")
    offsets = [*tensor.offsets]
    offset = offsets[fields["external_buffer"].slot]
    offsets[fields["external_buffer"].slot] = 0
    offsets[fields["buffer"].slot] = offset
    struct.pack_into("<I", model, tensor.position + offset, number)
    struct.pack_into("<i", model, tensor.position, tensor.position - len(model))
    model += struct.pack(f"<HH{len(offsets)}H", 4 + 2 * len(offsets), tensor.size, *offsets)


def _buffer_list(places: Sequence[tuple[int, int]]) -> bytes:
    """A model that has nothing but buffers. A FlatBuffer's references are relative, so it can lie anywhere."""
    buffers = [Record("Buffer", {"offset": offset, "size": size} if size else {}) for offset, size in places]
    return serialize(Record("Model", {"buffers": buffers}))


def _use_buffer_list(model: bytearray, root: Table, buffer_list: bytes) -> None:
    """Append it, and aim the model's own field at it."""
    field = root.place("buffers")
    vector = len(model) + File(buffer_list).root().target("buffers")
    struct.pack_into("<I", model, field, vector - field)
    model += buffer_list

"""Constants that lie in other files, beside the model. They become part of its bytes, so that it needs no folder."""

from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto, TensorProto

from goldnn import files
from goldnn.errors import UnsupportedError, located, require
from goldnn.graph.file_format import check_extent, path_beside
from goldnn.onnx_format.protos import parse, text, walk

MAX_MESSAGE_BYTES = 2**31 - 1
"""What a protocol buffer can hold."""


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in walk(model.graph):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _part(tensor: TensorProto, model_path: Path) -> tuple[Path, range]:
    entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
    with located(f'tensor "{text(tensor.name)}"'):
        require("location" in entries, "its values lie in a file that it does not name")
        with located(entries["location"]):
            path = path_beside(model_path, entries["location"])
            numbers = [entries[key] for key in ("offset", "length") if key in entries]
            require(all(number.isdecimal() and len(number) < 20 for number in numbers), "its place is no number")
            start = int(entries.get("offset", 0))
            stop = start + int(entries.get("length", 0))
            size = check_extent(path, stop)
    return path, range(start, stop if "length" in entries else size)


def with_external_data(content: bytes, model_path: Path) -> bytes:
    """The model, holding all its constants itself. Only files within its folder are read."""
    if b"location" not in content:  # which saves parsing a large model twice
        return content
    model = parse(content)
    external = [tensor for tensor in _tensors(model) if tensor.data_location == TensorProto.EXTERNAL]
    if not external:
        return content
    parts = [_part(tensor, model_path) for tensor in external]
    if (total := len(content) + sum(len(span) for _, span in parts)) > MAX_MESSAGE_BYTES:
        raise UnsupportedError(f"with its external data, its {total:,} bytes pass the limit of {MAX_MESSAGE_BYTES:,}")
    for tensor, (path, span) in zip(external, parts, strict=True):
        with files.naming(path), path.open("rb") as file:
            file.seek(span.start)
            tensor.raw_data = file.read(len(span))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    gathered: bytes = model.SerializeToString()
    return gathered

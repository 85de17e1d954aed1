"""The custom operators for audio. Each is one node, whose attributes are whole numbers in a FlexBuffers map."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flatbuffers import flexbuffers

from goldnn.errors import require
from goldnn.graph import Node
from goldnn.ops.custom import decode_options
from goldnn.tflite.table import Operation, reads, writes

if TYPE_CHECKING:
    from goldnn.tflite.read.subgraph import Reader
    from goldnn.tflite.write.subgraph import Writer

_MAX_OPTION = 2**31


@dataclass(frozen=True)
class _CustomRow:
    kind: str
    op: str
    options: dict[str, str]
    """The option that holds each attribute."""

    def read(self, reader: "Reader", operation: Operation) -> None:
        """LiteRT takes 0 for an option that is missing, and drops the fraction of a frequency."""
        stored = decode_options(operation.custom_options or b"")
        attributes: dict[str, Any] = {}
        for name, key in self.options.items():
            value = stored.get(key, 0)
            require(
                isinstance(value, int | float) and abs(value) < _MAX_OPTION, f"its option {key} is no usable number"
            )
            attributes[name] = value if isinstance(value, bool) else int(value)
        reader.node(self.op, operation.inputs, operation.outputs, **attributes)

    def write(self, writer: "Writer", node: Node) -> None:
        options = flexbuffers.Dumps({key: node.attributes[name] for name, key in self.options.items()})
        writer.operations.append(Operation(self.kind, node.inputs, node.outputs, custom_options=bytes(options)))


_SPECTROGRAM_OPTIONS = {"window_size": "window_size", "stride": "stride", "squared": "magnitude_squared"}
_MFCC_OPTIONS = {
    "lowest": "lower_frequency_limit",
    "highest": "upper_frequency_limit",
    "bands": "filterbank_channel_count",
    "coefficients": "dct_coefficient_count",
}

for _row in (
    _CustomRow("AudioSpectrogram", "spectrogram", _SPECTROGRAM_OPTIONS),
    _CustomRow("Mfcc", "mfcc", _MFCC_OPTIONS),
):
    reads(_row.kind)(_row.read)
    writes(_row.op)(_row.write)

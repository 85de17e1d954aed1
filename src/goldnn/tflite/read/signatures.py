"""A file's named entry points. Tools that edit a model often leave these as they were, so they may be stale."""

from typing import NamedTuple

from goldnn.errors import ModelError
from goldnn.graph import Graph, Signature
from goldnn.tflite.flat import Table

_WAY_OUT = "convert the model again, or run it without a signature"


class SignatureDef(NamedTuple):
    """A signature as the file has it: a subgraph's index, and tensors' indexes by name."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]

    def resolved(self, graph: Graph) -> Signature | ModelError:
        """It may leave inputs out, and give any tensor that a run has."""
        inputs = {tensor.index: tensor for tensor in graph.inputs}
        tensors = {tensor.index: tensor for tensor in graph.tensors}
        for name, index in self.inputs.items():
            if index not in inputs:
                return ModelError(f"its input {name!r} is tensor {index}, which is no input of the model", _WAY_OUT)
        for name, index in self.outputs.items():
            if index not in tensors:
                return ModelError(f"its output {name!r} is tensor {index}, which the model does not compute", _WAY_OUT)
        return Signature(
            graph,
            {name: inputs[index] for name, index in self.inputs.items()},
            {name: tensors[index] for name, index in self.outputs.items()},
        )


def read_signatures(root: Table) -> dict[str, SignatureDef]:
    """By key. Of two with one key, LiteRT takes the first."""
    found: dict[str, SignatureDef] = {}
    for table in root.tables("signature_defs", "SignatureDef"):
        definition = SignatureDef(table["subgraph_index"], _indexes(table, "inputs"), _indexes(table, "outputs"))
        found.setdefault(table.text("signature_key"), definition)
    return found


def _indexes(signature: Table, side: str) -> dict[str, int]:
    return {entry.text("name"): entry["tensor_index"] for entry in signature.tables(side, "TensorMap")}

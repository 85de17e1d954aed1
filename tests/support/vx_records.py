"""Running the records of TIM-VX's operator tests through `goldnn.vx`."""

import base64
import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np

from goldnn import vx

SHARED = Path(__file__).resolve().parents[3] / "shared"
VECTORS = SHARED / "timvx" / "vectors.jsonl.xz"


@cache
def records():
    """By full name, or none if the shared folder is missing."""
    lines = lzma.decompress(VECTORS.read_bytes()).splitlines() if SHARED.is_dir() else []
    return {f"{record['suite']}.{record['name']}": record for record in map(json.loads, lines)}


def decoded(text, datatype):
    return np.frombuffer(base64.b64decode(text), "uint8" if datatype == "BOOL8" else datatype.lower())


def spec_of(tensor):
    quantization = vx.Quantization(**(tensor["quantization"] or {}))
    return vx.TensorSpec(tensor["dtype"], tensor["shape"], tensor["attribute"], quantization)


def data(tensor, when):
    is_due = tensor.get("filled") == when and tensor["attribute"] != "OUTPUT"
    return decoded(tensor["data"], tensor["dtype"]) if is_due else None


def fill(record, tensors, when):
    for made, tensor in zip(tensors, record["tensors"], strict=True):
        if (values := data(tensor, when)) is not None:
            assert made.CopyDataToTensor(values, tensor.get("size_in_bytes", 0))


def build_record(record, by_name=False):
    """Make the calls that the upstream test makes before it compiles, and return the graph and the tensors."""
    context = vx.Context.Create()
    graph = context.CreateGraph()

    def bound(indexes):
        return [graph.CreateTensorPlaceHolder() if index is None else tensors[index] for index in indexes]

    tensors = [graph.CreateTensor(spec_of(tensor), data(tensor, "create")) for tensor in record["tensors"]]
    for made, tensor in zip(tensors, record["tensors"], strict=True):
        made.SetScalar(tensor.get("scalar", 0))
    for each in record["operations"]:
        kind = getattr(vx.ops, each["op"])
        given = [*each["args"].values()][: each["args_given"]]
        operation = graph.CreateOperation(kind, **each["args"]) if by_name else graph.CreateOperation(kind, *given)
        operation.BindInputs(bound(each["inputs"])).BindOutputs(bound(each["outputs"]))
    fill(record, tensors, "before_compile")
    if record.get("layout_inference"):
        graph, twins = vx.transform.LayoutInference(graph, context)
        tensors = [twins[tensor] for tensor in tensors]
    return graph, tensors


def run_record(record, by_name=False, **options):
    """Make the calls that the upstream test makes, in its order, and return the tensors."""
    graph, tensors = build_record(record, by_name)
    assert graph.Compile(**options)
    fill(record, tensors, "after_compile")
    assert graph.Run()
    return tensors


def failures(record, tensors):
    """A line for each check that the run misses."""
    lines = []
    for check in record["checks"]:
        tensor = tensors[check["tensor"]]
        golden = decoded(check["golden"], check["dtype"]).astype(np.float64)
        actual = tensor.ConvertTensorToFloat32Data() if check.get("dequantize") else tensor.CopyDataFromTensor()
        actual = actual.reshape(-1).astype(np.float64)
        if actual.shape != golden.shape or not np.isclose(actual, golden, rtol=0, atol=check["tolerance"]).all():
            lines.append(f"{tensor} holds {actual[:24]}, not {golden[:24]} within {check['tolerance']}")
    return lines

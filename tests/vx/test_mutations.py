"""A damaged graph runs, with one result on both engines, or gives a goldnn.Error.

GOLDNN_MUTATIONS sets how many are tried.
"""

import copy
import random

import numpy as np
import pytest
from damage import mutation_count
from vx_records import records, run_record

import goldnn
from goldnn import vx

NUMBERS = [-(2**31), -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 9, 2**31 - 1, 2**32 - 1]
REALS = [0.0, -1.0, 0.3, 2.0, 1e-38, 1e30, float("inf"), float("nan")]
ENUMS = [vx.DataType, vx.QuantType, vx.TensorAttribute, vx.PadType, vx.PoolType, vx.RoundType, vx.ResizeType]


def changed(value, rng):
    match value:
        case bool():
            return not value
        case int() | None:
            return rng.choice(NUMBERS)
        case float():
            return rng.choice(REALS)
        case str():
            return rng.choice([*next((e for e in ENUMS if value in e.__members__), vx.DataLayout).__members__])
        case [*items] if items and rng.random() < 0.7:
            at = rng.randrange(len(items))
            return [*items[:at], changed(items[at], rng), *items[at + 1 :]]
    return rng.choice([value[:-1], value[::-1], [*value, 1]])


def mutated(record, rng):
    record = copy.deepcopy(record)
    record["layout_inference"] = rng.random() < 0.2
    operation = rng.choice(record["operations"])
    tensor = rng.choice(record["tensors"])
    match rng.randrange(6):
        case 0 | 1 if operation["args"]:
            holder = operation["args"]
            key = rng.choice([*operation["args"]])
        case 2 if tensor["quantization"]:
            holder = tensor["quantization"]
            key = rng.choice([*tensor["quantization"]])
        case 3:
            bound = operation[rng.choice(["inputs", "outputs"])]
            at = rng.randrange(len(bound) + 1)
            bound[at : at + 1] = rng.choice([[], [None], [rng.randrange(len(record["tensors"]))]])
            return record
        case 4:
            other = rng.choice(rng.choice([*records().values()])["operations"])
            operation.update(op=other["op"], args=other["args"])
            return record
        case _:
            holder = tensor
            key = rng.choice(["shape", "shape", "dtype", "attribute"])
    if key == "dtype":
        # Every type takes zeros, so that the graph gets past its data.
        tensor.update(dtype=rng.choice(["INT8", "UINT8", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT32", "BOOL8"]))
        tensor.update(data="AAAAAAAA" * 4 * max(int(np.prod(tensor["shape"])), 1))
    else:
        holder[key] = changed(holder[key], rng)
    # With shapes left to inference, more of the damaged graphs get as far as running.
    for output in (each for each in record["tensors"] if each["attribute"] == "OUTPUT" and rng.random() < 0.5):
        output.update(attribute="TRANSIENT", filled=None)
    return record


def outputs(record, engine):
    try:
        tensors = run_record(record, by_name=True, engine=engine)
        return [each.CopyDataFromTensor() for each in tensors if each.graph.GetProducerOp(each)]
    except goldnn.Error:
        return None


@pytest.mark.thorough
def test_damaged_graphs_run_or_are_refused(shared):
    small = [record for record in records().values() if all(np.prod(t["shape"]) < 1000 for t in record["tensors"])]
    ran = 0
    for seed in range(count := mutation_count(500)):
        rng = random.Random(seed)
        record = mutated(rng.choice(small), rng)
        if (expected := outputs(record, "reference")) is not None:
            ran += 1
            for actual, wanted in zip(outputs(record, "native"), expected, strict=True):
                assert actual.shape == wanted.shape, seed
                assert wanted.dtype.kind == "f" or np.array_equal(actual, wanted), seed
    assert count / 10 < ran < count

"""onnx's own node tests, which its package generates.

All of them, on one engine: python tests/support/onnx_node_tests.py native
"""

import re
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from qdq_models import runtime

import goldnn

BEYOND_THEIR_OWN_GRAPH = r"test_logsoftmax_small_log_probability_.*_expanded"
"""They expect digits that their own steps round away. onnx's evaluator misses those too, and is their oracle."""

ROUNDED_AS_NUMPY_DOES = r"test_attention_4d_causal_fp16_expanded"
"""It expects each step within Softmax to be rounded to half floats. onnxruntime is its oracle."""

NARROW_INTEGERS = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8}


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def _array(value):
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return array.astype(NARROW_INTEGERS.get(array.dtype.name, array.dtype))


def as_given(model, feeds):
    return feeds


def with_constants(model, feeds):
    """As in a trained model, only the first input varies."""
    for name in [*feeds][1:]:
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(feeds[name] if isinstance(feeds[name], onnx.TensorProto) else _tensor(feeds[name]))
        tensor.name = name
    return dict([*feeds.items()][:1])


def _tensor(value):
    return numpy_helper.from_array(np.asarray(value))


def with_free_sizes(model, feeds):
    """Its translations have to wait for the first run."""
    for info in model.graph.input[:1]:
        for size in info.type.tensor_type.shape.dim:
            size.Clear()
    return with_constants(model, feeds)


FORMS = (as_given, with_constants, with_free_sizes)


def takes_tensors(case):
    return all(info.type.HasField("tensor_type") for info in case.model.graph.input)


def formed(case, form):
    """The model in this form, and its inputs by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    ((inputs, _),) = case.data_sets
    feeds = dict(zip((info.name for info in model.graph.input), inputs, strict=True))
    return model, form(model, feeds) if takes_tensors(case) else feeds


def _expected(case):
    ((_, outputs),) = case.data_sets
    model, feeds = formed(case, as_given)
    if re.match(BEYOND_THEIR_OWN_GRAPH, case.name):
        evaluated = ReferenceEvaluator(model).run(None, feeds)
        assert not np.allclose(evaluated[0], outputs[0], case.rtol, case.atol)
        return evaluated
    if re.match(ROUNDED_AS_NUMPY_DOES, case.name):
        return runtime(model.SerializeToString()).run(None, feeds)
    return outputs


def refusal(case, engine, form=as_given):
    """Why goldnn refuses the case, or else None. Any other error, and any wrong value, is raised."""
    model, feeds = formed(case, form)
    try:
        session = goldnn.Session(model.SerializeToString(), engine=engine, threads=1)
        results = session.run(*map(_array, feeds.values()))
    except goldnn.UnsupportedError as error:
        return str(error)
    for actual, wanted in zip(results, map(_array, _expected(case)), strict=True):
        slack = (case.rtol, case.atol) if wanted.dtype.kind == "f" else (0, 0)
        np.testing.assert_allclose(actual, wanted, *slack, err_msg=case.name, strict=True)
        assert wanted.dtype.kind == "f" or np.array_equal(actual, wanted), case.name
    return None


def main(engine):
    for form in FORMS:
        outcomes = Counter()
        for case in all_cases():
            try:
                outcomes["refused" if refusal(case, engine, form) else "passed"] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(case.name, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
        print(form.__name__, dict(outcomes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

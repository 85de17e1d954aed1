"""What LiteRT runs, goldnn runs alike or calls unsupported. It never calls it damaged."""

import numpy as np
import pytest
import tflite_files as files
from tflite_files import constant, operator, record, subgraph, tensor

import goldnn
import goldnn.litert
from goldnn.data import random_input
from goldnn.tflite import to_bytes

X = np.float32([[1, 2, 3]])
PAST_THE_END = {"offset": 10**6, "size": 36}


def plain():
    """Tensor 0 times the constant 1 gives 2, which is negated into 3."""
    tensors = [tensor([1, 3]), constant(np.diag([4, 5, 6])), tensor([1, 3]), tensor([1, 3])]
    steps = operator("FULLY_CONNECTED", [0, 1, -1], [2], "FullyConnectedOptions"), operator("NEG", [2], [3])
    return files.unpack(files.model(subgraph(tensors, [0], [3], *steps)))


def main(whole):
    return whole.subgraphs[0]


def setting(part, **fields):
    return lambda whole: vars(part(whole)).update(fields)


def adding(items, item):
    return lambda whole: items(whole).append(item)


def unused(made):
    return adding(lambda whole: main(whole).tensors, made)


def negating(source, result):
    return adding(
        lambda whole: main(whole).operators, record("Operator", opcodeIndex=1, inputs=[source], outputs=[result])
    )


def changed(change):
    whole = plain()
    change(whole)
    return files.pack(whole)


def first_output(module, content):
    interpreter = module.Interpreter(
        model_content=content, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    return interpreter.get_tensor(3).tolist()


UNSOUND_SPARSITY = record(
    "SparsityParameters", traversalOrder=[1], dimMetadata=[record("DimensionMetadata", denseSize=9)]
)
HARMLESS = {
    "empty quant_spec": setting(lambda whole: main(whole).operators[0].builtinOptions, quantSpec=[]),
    "unused tensor past the limit": unused(tensor([2**16, 2**16])),
    "unused tensor of high rank": unused(tensor([1] * 12)),
    "unused string": unused(tensor([3], "STRING")),
    "unused sparse nonsense": unused(tensor([9], buffer=1, sparsity=UNSOUND_SPARSITY)),
    "unused buffer past the end": adding(lambda whole: whole.buffers, record("Buffer", **PAST_THE_END)),
    "buffer with data and a stale offset": setting(lambda whole: whole.buffers[1], **PAST_THE_END),
    "unused operator code": adding(
        lambda whole: whole.operatorCodes, record("OperatorCode", builtinCode=32, customCode="edgetpu-custom-op")
    ),
    "unreached subgraph with a bad output": adding(lambda whole: whole.subgraphs, subgraph([tensor()], [0], [5])),
    "metadata without its buffer": setting(lambda whole: whole, metadata=[record("Metadata", name="x", buffer=99)]),
    "metadata that is no flatbuffer": setting(
        lambda whole: whole, metadata=[record("Metadata", name="TFLITE_METADATA", buffer=1)]
    ),
    "stale intermediates": setting(lambda whole: main(whole).operators[0], intermediates=[-1, 99]),
    "input listed twice": setting(main, inputs=[0, 0]),
    "omitted input": setting(main, inputs=[0, -1]),
}
UNSUPPORTED = {
    "result written twice": negating(0, 3),
    "result written in place": negating(3, 3),
    "input overwritten": negating(2, 0),
    "result listed as an input": setting(main, inputs=[0, 2]),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_oddity_changes_nothing(name):
    content = changed(HARMLESS[name])
    expected = first_output(files.litert, content)
    assert expected == [[-4, -10, -18]]
    assert first_output(goldnn.litert, content) == expected
    assert goldnn.Session(content, engine="reference").run(X)[0].tolist() == expected
    assert first_output(files.litert, to_bytes(goldnn.load(content))) == expected


def test_omitted_output_changes_nothing():
    """LiteRT loads such a file, but its `invoke` reads tensor -1 and may crash, so it gets only the saved copy."""
    content = changed(setting(main, outputs=[3, -1]))
    saved = to_bytes(goldnn.load(content))
    assert list(main(files.unpack(saved)).outputs) == [3]
    assert first_output(goldnn.litert, content) == first_output(files.litert, saved) == [[-4, -10, -18]]
    assert goldnn.Session(content, engine="reference").run(X)[0].tolist() == [[-4, -10, -18]]


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_overwritten_tensor_is_unsupported(name):
    content = changed(UNSUPPORTED[name])
    assert np.shape(first_output(files.litert, content)) == X.shape
    with pytest.raises(goldnn.UnsupportedError, match=r"operator \d .* overwrites tensor"):
        goldnn.Session(content)


def test_input_that_is_never_set_has_its_value_in_the_file():
    content = changed(setting(main, inputs=[0, 1]))
    assert first_output(goldnn.litert, content) == first_output(files.litert, content) == [[-4, -10, -18]]


def test_models_of_todays_converters_run(shared):
    random = np.random.default_rng(0)
    paths = sorted((shared / "recent").glob("*.tflite"))
    for path in paths:
        session = goldnn.Session(path, engine="reference")
        is_index = (port.dtype.kind == "i" and not port.quantization for port in session.inputs)
        pairs = zip(session.inputs, is_index, strict=True)
        inputs = [np.ones(p.shape, p.dtype) if index else random_input(p, random) for p, index in pairs]
        assert [array.dtype for array in session.run(*inputs)] == [port.dtype for port in session.outputs]

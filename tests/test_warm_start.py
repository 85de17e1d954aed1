"""A model that has run here before starts from the cache, and behaves as if it had not."""

import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import tflite_files as files

import goldnn
from goldnn import litert, session
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.onnx import InferenceSession
from goldnn.ops import OPERATORS
from goldnn.ops.custom import custom_op

SIZE = 288
X = np.arange(SIZE).astype(np.int8)[None]

SCRIPT = """
import sys
import numpy as np
import goldnn
from goldnn.litert import Interpreter

x = np.arange(288).astype(np.int8)[None]
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
index = interpreter.get_output_details()[0]["index"]
interpreter.invoke()
print(interpreter.get_tensor(index).tolist(), goldnn.Session(sys.argv[1]).run(x)[0].tolist(), sep="\\n")
print(*(name for name in ("goldnn.ops", "goldnn.native.ir", "goldnn.tflite") if name in sys.modules))
"""


def layer(seed=0):
    weights = np.random.default_rng(seed).integers(-127, 128, (SIZE, SIZE), np.int8)
    builder = Builder()
    x = Tensor(np.int8, (1, SIZE), Quantization(0.5, 3), name="x")
    out = Tensor(np.int8, (1, SIZE), Quantization(16.0, -2), name="y")
    return builder.graph([x], [builder.apply("dense", x, Tensor.constant(weights, Quantization(0.01)), out=out)])


def by_definition(model, x=X, **options):
    return goldnn.Session(model, engine="reference", **options).run(x)[0].tolist()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDNN_CACHE", str(tmp_path))
    return tmp_path / "code"


@pytest.fixture
def path(tmp_path, cache):
    goldnn.save(layer(), tmp_path / "model.tflite")
    return tmp_path / "model.tflite"


@pytest.fixture
def readings(monkeypatch):
    """Counts the sessions that had to read their model."""
    counter = Mock(wraps=session._prepare)
    monkeypatch.setattr(session, "_prepare", counter)
    return counter


def test_a_second_process_imports_no_reader_operator_or_compiler(path, cache):
    def run():
        return subprocess.check_output([sys.executable, "-c", SCRIPT, path], text=True).split("\n")[:3]

    expected = [str(by_definition(path))] * 2
    assert run() == [*expected, "goldnn.ops goldnn.native.ir goldnn.tflite"]
    assert run() == [*expected, ""]
    next(entry for entry in cache.iterdir() if b"goldnn_" in entry.read_bytes()).unlink()  # some machine code
    assert run()[:2] == expected


def test_a_warm_session_runs_without_its_graph_and_still_has_it(path, readings):
    cold = goldnn.Session(path)
    expected = cold.run(X)[0]
    warm = goldnn.Session(path)
    for result in (
        warm.run(X),
        warm.run(x=X),
        warm.run(X.repeat(2, 1)[:, ::2]),
        warm.run(pickle.loads(pickle.dumps(X))),
    ):
        np.testing.assert_array_equal(result[0], expected, strict=True)
    with pytest.raises(goldnn.InputError, match=r"model\.tflite: the input 'x' must be int8"):
        warm.run(X.view(np.uint8))
    assert repr(warm.outputs) == repr(cold.outputs)
    assert warm.outputs[0].dequantize(np.int8([-1])) == 16
    assert readings.call_count == 1

    assert [warm.inputs[0].tensor, warm.outputs[0].tensor] == [*warm.graph.inputs, *warm.graph.outputs]
    np.testing.assert_array_equal(warm.trace(X)["y"], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(warm)).run(X)[0], expected)


def test_any_damaged_entry_is_made_again(path, cache):
    expected = by_definition(path)
    goldnn.Session(path)
    for entry in cache.iterdir():
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 0x40
        entry.write_bytes(content)
        assert goldnn.Session(path).run(X)[0].tolist() == expected


def test_another_file_or_profile_under_the_same_name_is_noticed(path, tmp_path):
    results = []
    profile = tmp_path / "device.toml"
    for seed, rule in ((0, "two-step"), (1, "two-step"), (1, "float32-truncate")):
        goldnn.save(layer(seed), path)
        profile.write_text(f'base = "litert"\n[rules]\ndense = "{rule}"\n')
        for arithmetic in (None, str(profile)):
            results.append(goldnn.Session(path, arithmetic=arithmetic).run(X)[0].tolist())
            assert results[-1] == by_definition(path, arithmetic=arithmetic)
    assert results[0] != results[2] and results[3] != results[5]


def test_a_change_of_external_data_is_noticed(tmp_path, cache):
    onnx = pytest.importorskip("onnx")
    path = tmp_path / "model.onnx"
    for value in (1, 2, 1):
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 13]> g (float[512] x) => (float[512] y) { y = Add(x, w) }'
        )
        model.doc_string = "long enough to be cached" * 1000
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, value, np.float32), "w"))
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="weights")
        assert (goldnn.Session(path).run(np.zeros(512, np.float32))[0] == value).all()


def test_open_sizes_start_warm_with_the_shapes_of_the_first_run(cache, readings):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[1, N, 128] x) => (float[1, N, 128] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(2 * np.eye(128, dtype=np.float32), "w"))
    cold, warm = (InferenceSession(model.SerializeToString()) for _ in range(2))
    assert warm.get_inputs()[0].shape == warm.get_outputs()[0].shape == [1, "N", 128]
    for each, length, read in ((cold, 2, 1), (warm, 2, 1), (warm, 3, 2), (warm, 2, 2), (cold, 1, 2)):
        x = np.arange(length * 128, dtype=np.float32).reshape(1, -1, 128)
        np.testing.assert_array_equal(each.run(None, {"x": x})[0], 2 * x, strict=True)
        assert readings.call_count == read


def test_a_custom_operator_is_never_stored(cache, monkeypatch):
    monkeypatch.setitem(OPERATORS, custom_op("Changing"), None)  # so that it is removed afterwards
    tensors = [files.constant(np.ones((SIZE, 64)), np.float32), *(files.tensor([SIZE, 64]) for _ in range(3))]
    operators = [files.operator("Changing", [0], [1]), files.operator("ADD", [1, 2], [3], "AddOptions")]
    model = files.model(files.subgraph(tensors, [2], [3], *operators))
    for function, value in ((np.negative, -1), (np.square, 1)):
        goldnn.register("Changing", function, shape=lambda shape: shape)
        assert (goldnn.Session(model).run(np.zeros((SIZE, 64), np.float32))[0] == value).all()


def test_state_starts_afresh_and_is_kept(shared, cache, readings):
    path = shared / "recent" / "lstm_stream_int8.tflite"
    sessions = [goldnn.Session(path), goldnn.Session(path)]
    assert readings.call_count == 1
    sessions.append(goldnn.Session(path, engine="reference"))
    inputs = [np.full(port.shape, 40, port.dtype) for port in sessions[0].inputs]
    cold, warm, expected = ([each.run(*inputs)[0].tolist() for _ in range(3)] for each in sessions)
    assert cold == warm == expected and expected[0] != expected[2]


def test_a_failed_check_names_its_operator(cache, readings):
    tensors = [files.constant(np.zeros((SIZE, 64)), np.float32), files.tensor([1], "INT32"), files.tensor([1, 64])]
    model = files.model(files.subgraph(tensors, [1], [2], files.operator("GATHER", [0, 1], [2], "GatherOptions")))
    messages = set()
    for _ in range(2):
        with pytest.raises(goldnn.RunError, match=r"GATHER.*999") as caught:
            goldnn.Session(model).run(np.int32([999]))
        messages.add(str(caught.value))
    assert len(messages) == readings.call_count == 1


def test_a_warm_interpreter_describes_and_resizes_as_a_cold_one(path):
    def observed():
        interpreter = litert.Interpreter(path)
        interpreter.allocate_tensors()
        interpreter.get_input_details()[0]["shape"][0] = 7  # a copy
        facts = [interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_tensor_details()]
        interpreter.resize_tensor_input(facts[0][0]["index"], [2, SIZE])
        interpreter.allocate_tensors()
        return facts[0][0]["shape"].tolist(), interpreter.get_output_details()[0]["shape"].tolist(), repr(facts)

    cold = observed()
    assert cold[:2] == ([1, SIZE], [2, SIZE])
    assert observed() == cold

"""A signature that is stale or unsupported matters only to whoever asks for it."""

import pickle

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from tflite_files import constant, invoke, model, operator, reference, signature, subgraph, tensor

import goldnn
import goldnn.litert
from goldnn.tflite import to_bytes

A = np.float32([1, 2, 3])
B = np.float32([10, 20, 30])
GOOD = signature("good", 0, {"a": 0, "b": 1}, {"sum": 3})


def negate_and_add():
    """Tensor 2 is -a, 3 is b - a, and 4 is left over from a cut."""
    return subgraph(
        [tensor([3]) for _ in range(5)], [0, 1], [3], operator("NEG", [0], [2]), operator("ADD", [2, 1], [3])
    )


def unused_string():
    return subgraph([tensor([1], "STRING"), constant([7]), tensor([1])], [0], [2], operator("NEG", [1], [2]))


def string_operator():
    return subgraph([tensor([1], "STRING"), tensor([1], "INT32")], [0], [1], operator("SHAPE", [0], [1]))


UNUSABLE = {
    "cut output": (signature("odd", 0, {"a": 0, "b": 1}, {"y": 4}), [], goldnn.ModelError, "does not compute"),
    "missing output": (signature("odd", 0, {"a": 0, "b": 1}, {"y": 99}), [], goldnn.ModelError, "does not compute"),
    "cut input": (signature("odd", 0, {"a": 4, "b": 1}, {"y": 3}), [], goldnn.ModelError, "no input of the model"),
    "missing subgraph": (signature("odd", 5, {}, {}), [], goldnn.ModelError, "subgraph 5"),
    "string input": (signature("odd", 1, {"s": 0}, {"y": 2}), [unused_string()], goldnn.UnsupportedError, "STRING"),
    "on strings": (signature("odd", 1, {"s": 0}, {"y": 1}), [string_operator()], goldnn.UnsupportedError, "STRING"),
    "too large": (
        signature("odd", 1, {"x": 0}, {"y": 0}),
        [subgraph([tensor([2**16, 2**16])], [0], [0])],
        goldnn.UnsupportedError,
        "passes the limit",
    ),
}


def with_unusable(name):
    odd, others, _, _ = UNUSABLE[name]
    return model(negate_and_add(), *others, signatures=[odd, GOOD])


def listed(results):
    return {name: array.tolist() for name, array in results.items()}


@pytest.mark.parametrize("name", UNUSABLE)
def test_only_the_unusable_signature_is_refused(name):
    content = with_unusable(name)
    _, _, error, reason = UNUSABLE[name]
    (expected,) = invoke(reference(content), A, B)
    for key in (None, "good"):
        session = pickle.loads(pickle.dumps(goldnn.Session(content, engine="reference", signature=key)))
        np.testing.assert_array_equal(session.run(A, B)[0], expected)
    with pytest.raises(error, match=reason) as caught:
        goldnn.Session(content, signature="odd")
    assert "damaged" not in str(caught.value)

    ours = goldnn.litert.Interpreter(model_content=content)
    theirs = reference(content)
    assert ours.get_signature_list() == theirs.get_signature_list()
    assert listed(ours.get_signature_runner("good")(a=A, b=B)) == {"sum": expected.tolist()}
    with pytest.raises(goldnn.Error):
        ours.get_signature_runner("odd")(**dict.fromkeys(theirs.get_signature_list()["odd"]["inputs"], A))


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_signature_is_left_out_of_a_saved_file_with_a_warning(name, tmp_path):
    with pytest.warns(UserWarning, match=f"signature 'odd' is left out: .*{UNUSABLE[name][-1]}"):
        goldnn.save(goldnn.load(with_unusable(name)), tmp_path / "copy.tflite")
    saved = reference((tmp_path / "copy.tflite").read_bytes())
    assert listed(saved.get_signature_runner()(a=A, b=B)) == {"sum": (B - A).tolist()}


@pytest.mark.parametrize("name", UNUSABLE)
def test_inspect_says_why_a_signature_cannot_run(name, tmp_path):
    path = tmp_path / "model.tflite"
    reason = UNUSABLE[name][-1]
    path.write_bytes(with_unusable(name))
    facts = goldnn_command("inspect", path, "--json").json
    assert facts["signatures"] == ["odd", "good"]
    assert [*facts["unusable_signatures"]] == ["odd"]
    assert reason in facts["unusable_signatures"]["odd"]
    assert "signature 'odd' cannot run" in goldnn_command("inspect", path).out


@pytest.mark.parametrize("first", [unused_string, string_operator])
def test_strings_in_the_first_subgraph_leave_the_others_usable(first, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(model(first(), negate_and_add(), signatures=[signature("good", 1, {"a": 0, "b": 1}, {"y": 3})]))
    np.testing.assert_array_equal(goldnn.Session(path, signature="good").run(a=A, b=B)[0], B - A)
    np.testing.assert_array_equal(goldnn.litert.Interpreter(path).get_signature_runner()(a=A, b=B)["y"], B - A)
    with pytest.raises(goldnn.UnsupportedError, match="STRING"):
        goldnn.Session(path)
    assert "STRING" in goldnn_command("inspect", path).out
    facts = goldnn_command("inspect", path, "--signature", "good", "--json").json
    assert [row["kind"] for row in facts["operators"]] == ["NEG", "ADD"]


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [({"a": 0, "b": 1}, {"negated": 2, "sum": 3}), ({"a": 0}, {"negated": 2}), ({"b": 1, "a": 0}, {"echo": 1})],
)
def test_signature_may_give_any_tensor_and_leave_out_what_it_does_not_need(inputs, outputs):
    content = model(negate_and_add(), signatures=[signature("part", 0, inputs, outputs)])
    feed = {name: {"a": A, "b": B}[name] for name in inputs}
    expected = listed(reference(content, experimental_preserve_all_tensors=True).get_signature_runner()(**feed))
    for each in (content, to_bytes(goldnn.load(content))):
        results = goldnn.Session(each, signature="part").run(**feed)
        assert listed(dict(zip(outputs, results, strict=True))) == expected
        interpreter = goldnn.litert.Interpreter(model_content=each)
        assert listed(interpreter.get_signature_runner()(**feed)) == expected
        assert [details["index"] for details in interpreter.get_output_details()] == [3]


def test_input_that_a_signature_omits_but_needs_is_still_taken():
    content = model(negate_and_add(), signatures=[signature("part", 0, {"b": 1}, {"sum": 3})])
    session = goldnn.Session(content, signature="part")
    assert [port.name for port in session.inputs] == ["b", "t0"]
    np.testing.assert_array_equal(session.run(b=B, t0=A)[0], B - A)
    for interpreter in (reference(content), goldnn.litert.Interpreter(model_content=content)):
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, A)
        np.testing.assert_array_equal(interpreter.get_signature_runner()(b=B)["sum"], B - A)


def test_first_of_two_signatures_with_one_key_counts():
    content = model(negate_and_add(), signatures=[GOOD, signature("good", 0, {"x": 0, "y": 1}, {"z": 3})])
    names = files.litert.Interpreter(model_content=content).get_signature_list()["good"]["inputs"]
    assert [port.name for port in goldnn.Session(content, signature="good").inputs] == names == ["a", "b"]

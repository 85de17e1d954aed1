"""Scripts that are written for LiteRT give the same results under `goldnn.litert`."""

from functools import partial

import numpy as np
import pytest
import tflite_files as files

import goldnn
import goldnn.litert

IMAGES = np.random.default_rng(0).integers(-128, 128, (3, 6, 6, 3), np.int8)


def classify(make):
    interpreter = make(model_content=files.classifier(), num_threads=1)
    yield interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_signature_list()
    yield [(step["op_name"], step["inputs"], step["outputs"]) for step in interpreter._get_ops_details()]
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    scores = interpreter.get_output_details()[0]["index"]

    image = IMAGES[:1].copy()
    interpreter.set_tensor(source, image)
    image[:] = 0
    interpreter.invoke()
    interpreter.get_tensor(scores)[:] = 0
    yield interpreter.get_tensor(scores), interpreter.get_tensor(1)

    interpreter.tensor(source)()[0] = IMAGES[1]
    interpreter.invoke()
    yield interpreter.tensor(scores)().copy()

    interpreter.resize_tensor_input(source, IMAGES.shape, strict=True)
    interpreter.allocate_tensors()
    yield interpreter.get_tensor_details()[:8]
    interpreter.set_tensor(source, IMAGES)
    interpreter.invoke()
    yield interpreter.get_tensor(scores)

    runner = interpreter.get_signature_runner()
    yield runner(image=IMAGES[:2]), runner.get_input_details(), runner.get_output_details()


def look_inside(make):
    interpreter = make(model_content=files.classifier(), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    files.invoke(interpreter, IMAGES[:1])
    yield [interpreter.get_tensor(index) for index in range(8)]


def share_a_variable(make):
    interpreter = make(model_content=files.two_signatures())
    add, peek = map(interpreter.get_signature_runner, ["add", "peek"])
    yield interpreter.get_signature_list(), interpreter.num_subgraphs()
    for rows in (1, 3, 1):
        yield add(x=np.int32([rows, 5])), peek(by=np.full((rows, 2), 2, np.int32))
    interpreter.reset_all_variables()
    yield add(x=np.int32([1, 1]))


def remember(make):
    tensors = [files.tensor([1, 2]), *(files.constant(np.eye(2) / 2) for _ in range(2)), files.constant([1, 2])]
    tensors += [files.tensor([1, 2], isVariable=True), files.tensor([1, 2])]
    step = files.operator("RNN", [0, 1, 2, 3, 4], [5], "RNNOptions", fusedActivationFunction=1)
    interpreter = make(model_content=files.model(files.subgraph(tensors, [0], [5], step)))
    interpreter.allocate_tensors()
    x = np.float32([[4, 8]])
    yield files.invoke(interpreter, x), files.invoke(interpreter, x), interpreter.get_tensor(4)
    interpreter.reset_all_variables()
    yield files.invoke(interpreter, x)
    interpreter.set_tensor(4, x)
    yield files.invoke(interpreter, x)


def resize_the_output_too(make):
    interpreter = make(model_content=files.classifier())
    interpreter.resize_tensor_input(np.array(0), IMAGES.shape)
    interpreter.resize_tensor_input(7, [3, 5], strict=True)
    interpreter.allocate_tensors()
    yield files.invoke(interpreter, IMAGES)


def comparable(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return [(key, comparable(item)) for key, item in value.items()]
    return [*map(comparable, value)] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("script", [classify, look_inside, share_a_variable, remember, resize_the_output_too])
def test_script_gives_the_same_under_both_imports(script):
    ours, theirs = (
        script(partial(module.Interpreter, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF))
        for module in (goldnn.litert, files.litert)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert comparable(actual) == comparable(expected)


def test_intermediate_that_is_not_kept_is_an_error():
    interpreter = goldnn.litert.Interpreter(model_content=files.classifier())
    interpreter.allocate_tensors()
    files.invoke(interpreter, IMAGES[:1])
    with pytest.raises(goldnn.InputError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(3)

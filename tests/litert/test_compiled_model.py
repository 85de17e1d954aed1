"""One script, run under LiteRT's import and under goldnn's, must see the same."""

import numpy as np
import pytest
import tflite_files as files
from ai_edge_litert import compiled_model as theirs
from tflite_files import model, operator, signature, subgraph, tensor

import goldnn
from goldnn import litert as ours

IMAGES = np.random.default_rng(0).integers(-128, 128, (3, 6, 6, 3)).astype(np.int8)


def difference():
    """The orders of its names, tensors, signature and subgraph all differ."""
    steps = operator("SUB", [0, 1], [3]), operator("MUL", [3, 2], [4]), operator("NEG", [4], [5])
    part = subgraph([tensor([2, 2]) for _ in range(6)], [2, 0, 1], [4, 3, 5], *steps)
    return model(part, signatures=[signature("go", 0, {"b": 1, "a": 0, "c": 2}, {"y": 5, "x": 3, "z": 4})])


def load(api, content):
    cpu = api.CpuOptions(num_threads=1, kernel_mode=api.CpuKernelMode.REFERENCE)
    return api.CompiledModel.from_buffer(content, options=api.Options(cpu_options=cpu))


def contents(buffer):
    details = buffer.get_tensor_details()
    return details, buffer.read(int(np.prod(details["shape"])), details["dtype"]).tolist()


def describing(api, _):
    for content in (files.classifier(), files.two_signatures(), files.doubling_loop(), difference()):
        compiled = load(api, content)
        yield compiled.get_signature_list(), compiled.get_num_signatures(), compiled.get_signature_index("other")
        for index, key in enumerate(compiled.get_signature_list()):
            yield compiled.get_signature_by_index(index), compiled.get_signature_index(key)
            yield compiled.get_input_tensor_details(key), compiled.get_output_tensor_details(key)
            yield compiled.get_input_buffer_requirements(0, index), compiled.get_output_buffer_requirements(0, index)


def running_a_file(api, folder):
    (folder / "model.tflite").write_bytes(difference())
    either = api.HardwareAccelerator.NPU | api.HardwareAccelerator.CPU
    with api.Environment.create() as environment:
        with api.CompiledModel.from_file(str(folder / "model.tflite"), either, environment) as compiled:
            inputs = compiled.create_input_buffers(0)
            outputs = compiled.create_output_buffers(0)
            for power, buffer in enumerate(inputs, 1):
                buffer.write(np.float32([[1, 2], [3, 4]]).T ** power)
            compiled.run_by_index(0, inputs, outputs)
            yield [*map(contents, outputs)], compiled.is_fully_accelerated()
            inputs[0].write(np.float32([7]))
            outputs[1] = api.TensorBuffer.create_from_host_memory(np.float32([[5, 6], [7, 8]]))
            inputs[2], outputs[0] = outputs[0], inputs[2]
            compiled.run_by_index(0, inputs, outputs)
        yield [*map(contents, inputs + outputs)], outputs[0].read(3, np.uint8).tolist()


def resizing(api, _):
    compiled = load(api, files.classifier())
    kept = []
    for images, strict in ((IMAGES[:1], True), (IMAGES, True), (IMAGES[:, :4], False)):
        compiled.resize_input_tensor_by_name("serve", "image", images.shape, strict)
        image = compiled.create_input_buffer_by_name("serve", "image")
        scores = compiled.create_output_buffer_by_name("serve", "scores")
        image.write(images)
        compiled.run_by_name("serve", {"image": image}, {"scores": scores})
        kept.append((image, scores))
        yield contents(scores), compiled.get_input_tensor_details("serve")
    image, scores = kept[0]
    image.write(IMAGES[2])
    compiled.run_by_index(0, [image], [scores])
    yield contents(scores), compiled.get_input_tensor_details("serve")


def sharing_a_variable(api, _):
    compiled = load(api, files.two_signatures())
    for index in (0, 1, 0, 0, 1):
        inputs = compiled.create_input_buffers(index)
        outputs = compiled.create_output_buffers(index)
        inputs[0].write(np.int32([2, 3]))
        compiled.run_by_index(index, inputs, outputs)
        yield [*map(contents, outputs)]


def making_mistakes(api, folder):
    compiled = load(api, files.classifier())
    (image,) = compiled.create_input_buffers(0)
    (scores,) = compiled.create_output_buffers(0)
    (destroyed,) = compiled.create_input_buffers(0)
    destroyed.destroy()
    too_small = api.TensorBuffer.create_from_host_memory(np.zeros(4, np.int8))
    for mistake in (
        lambda: api.CompiledModel.from_file(str(folder / "missing.tflite")),
        lambda: api.CompiledModel.from_buffer(b"not a model"),
        lambda: api.CompiledModel.from_buffer(difference(), api.HardwareAccelerator.NPU),
        lambda: api.CompiledModel.from_buffer(difference(), api.HardwareAccelerator.CPU, options=api.Options()),
        lambda: compiled.get_input_tensor_details("other"),
        lambda: compiled.get_input_buffer_requirements(1),
        lambda: compiled.create_input_buffers(1),
        lambda: compiled.create_input_buffer_by_name("serve", "other"),
        lambda: compiled.resize_input_tensor(0, [1, 8, 6, 3]),
        lambda: compiled.resize_input_tensor_by_name("serve", "other", [1]),
        lambda: compiled.run_by_index(0, [], [scores]),
        lambda: compiled.run_by_index(0, [destroyed], [scores]),
        lambda: compiled.run_by_index(0, [too_small], [scores]),
        lambda: compiled.run_by_index(0, [image], [too_small]),
        lambda: compiled.run_by_name("serve", {"image": image}, {}),
        lambda: image.write(IMAGES),
        lambda: image.write([1]),
        lambda: image.write(np.zeros(2)),
        lambda: image.read(109, np.int8),
        lambda: image.read(-1, np.int8),
        lambda: api.TensorBuffer.create_from_host_memory(IMAGES.T),
    ):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            mistake()
        assert api is theirs or isinstance(caught.value, goldnn.Error)
        yield isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize("script", [describing, running_a_file, resizing, sharing_a_variable, making_mistakes])
def test_a_script_sees_what_it_sees_under_litert(script, tmp_path):
    assert [*script(ours, tmp_path)] == [*script(theirs, tmp_path)]


def test_a_buffer_takes_its_own_type_where_litert_has_none():
    content = model(subgraph([tensor([2], "INT16"), tensor([2], "INT16")], [0], [1], operator("ABS", [0], [1])))
    compiled = ours.CompiledModel.from_buffer(content, engine="reference")
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    inputs[0].write(np.int16([-300, 5]))
    compiled.run_by_index(0, inputs, outputs)
    assert outputs[0].read(2, np.int16).tolist() == [300, 5]
    assert not compiled.is_fully_accelerated()

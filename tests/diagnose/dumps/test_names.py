"""A name that says which tensor a dump is wins over its content."""

import numpy as np
import pytest
from planted_faults import device_tensors

import goldnn
from goldnn.diagnose import diff
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.tflite import to_bytes


def _classifier(sizes):
    """A shared layer, and for each size a dense layer with a softmax."""
    generator = np.random.default_rng(0)
    builder = Builder()

    def dense(x, size, name):
        weights = Tensor.constant(generator.integers(-127, 128, (size, 32), np.int8), Quantization(1 / 400))
        bias = Tensor.constant(np.zeros(size, np.int32), Quantization(x.scale / 400))
        return builder.apply("dense", x, weights, bias, out=Tensor(np.int8, None, Quantization(0.05), name=name))

    x = Tensor(np.int8, (1, 32), Quantization(0.05), name="features")
    trunk = dense(x, 32, "net/trunk")
    logits = [dense(trunk, size, f"net/logits_{letter}") for letter, size in zip("abcd", sizes, strict=False)]
    outputs = [
        builder.apply("softmax", each, out=Tensor(np.int8, None, Quantization(1 / 256, -128), name=f"net/probs_{n}"))
        for n, each in zip("abcd", logits, strict=False)
    ]
    graph = goldnn.load(to_bytes(builder.graph([x], outputs)))
    x = generator.integers(-128, 128, x.dims, np.int8)
    return graph, x, {tensor.name: array for tensor, array in device_tensors(graph, [x], arithmetic="litert").items()}


def _write(folder, dumps):
    for name, array in dumps.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        array.tofile(folder / f"{name}.bin")
    return folder


OUTPUT_NAMES = [
    "output{position}",
    "out_{position}",
    "output{from_1}",
    "board/output_{position}",
    "npu_output{position}_int8",
    "mobilenet_v2_output{position}",
    "{name}",
    "board/{name}",
    "07_{name}_out",
    "{index}",
    "tensor_{index:03}",
    "dump_{index}",
    "layer{operator}",
    "op{operator}_out",
    "{position}",
]


def _named(pattern, graph, arrays):
    facts = [
        {"position": n, "from_1": n + 1, "index": tensor.index, "name": tensor.name.replace("/", "_")}
        | {"operator": 1 + len(graph.outputs) + n}
        for n, tensor in enumerate(graph.outputs)
    ]
    return {pattern.format(**each): array for each, array in zip(facts, arrays, strict=True)}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("pattern", OUTPUT_NAMES)
@pytest.mark.parametrize("count", [2, 4])
def test_outputs_that_change_places_are_faults(pattern, count, tmp_path):
    graph, x, values = _classifier([20] * count)
    right = [values[tensor.name] for tensor in graph.outputs]
    report = diff(graph, x, dumps=_write(tmp_path, _named(pattern, graph, right)))
    assert (report.verdict, [match.tensor for match in report.matches]) == ("identical", list(graph.outputs))

    report = diff(graph, x, dumps=_write(tmp_path, _named(pattern, graph, [*right[1:], right[0]])))
    assert report.verdict == "fault"
    if pattern != "{position}":
        assert [match.tensor for match in report.matches] == list(graph.outputs)


@pytest.mark.parametrize("pattern", OUTPUT_NAMES)
def test_swapped_outputs_of_different_sizes_are_refused(pattern, tmp_path):
    graph, x, values = _classifier([20, 27])
    dumps = _named(pattern, graph, [values["net/probs_b"], values["net/probs_a"]])
    with pytest.raises(goldnn.InputError, match="it is named for"):
        diff(graph, x, dumps=_write(tmp_path, dumps))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("pattern", [*OUTPUT_NAMES, "output", "npu_output"])
def test_logits_in_place_of_the_output_are_a_fault(pattern, tmp_path):
    graph, x, values = _classifier([20])
    report = diff(graph, x, dumps=_write(tmp_path, _named(pattern, graph, [values["net/logits_a"]])))
    assert (report.verdict, report.first_fault) == ("fault", 2)


def test_a_name_that_several_tensors_have_limits_the_choice():
    graph, x, values = _classifier([20, 20])
    assert diff(graph, x, dumps={"output": values["net/probs_b"]}).matches[0].tensor is graph.outputs[1]
    assert diff(graph, x, dumps={"output": values["net/logits_b"]}).verdict == "fault"
    with pytest.raises(goldnn.InputError, match="named for one of the tensors"):
        diff(graph, x, dumps={"output": values["net/trunk"][:, :27], "net/trunk": values["net/trunk"]})


@pytest.mark.sampled(2)
@pytest.mark.parametrize("pattern", ["{index}", "t{index}", "layer{operator}", "{operator}", "{from_1}_conv", "{name}"])
@pytest.mark.parametrize("only", [range(8), [1, 2]])
def test_a_stale_buffer_is_a_fault(pattern, only, network):
    graph, x = network
    tensors, arrays = map(list, zip(*device_tensors(graph, [x], arithmetic="litert").items(), strict=True))
    arrays[2] = arrays[0]
    dumps = {
        pattern.format(index=tensors[n].index, operator=n, from_1=n + 1, name=tensors[n].name): arrays[n] for n in only
    }
    assert diff(graph, x, dumps=dumps).verdict == "fault"


@pytest.mark.parametrize("names", [("a/output0.bin", "b/output0.bin"), ("output0.bin", "net_probs_a.bin")])
def test_two_dumps_of_one_tensor_must_agree(names, tmp_path):
    graph, x, values = _classifier([20])
    first, second = (name.removesuffix(".bin") for name in names)
    right = values["net/probs_a"]
    assert diff(graph, x, dumps=_write(tmp_path, {first: right, second: right})).verdict == "identical"
    with pytest.raises(goldnn.InputError, match="their values differ"):
        diff(graph, x, dumps=_write(tmp_path, {second: values["net/logits_a"]}))


def test_one_name_in_two_formats_must_agree(tmp_path):
    graph, x, values = _classifier([20])
    np.save(tmp_path / "output0.npy", values["net/probs_a"])
    with pytest.raises(goldnn.InputError, match=r"output0\.bin.*their values differ"):
        diff(graph, x, dumps=_write(tmp_path, {"output0": values["net/logits_a"]}))


def test_a_dump_that_is_left_over_is_marked():
    graph, x, values = _classifier([20])
    report = diff(graph, x, dumps=values | {"buffer": values["net/probs_a"] ^ 16})
    assert (report.matches[-1].tensor, bool(report.matches[-1].doubt)) == (None, True)
    assert "ambiguous" in str(report)


@pytest.mark.parametrize("is_sound", [False, True])
def test_the_numbers_of_a_device_that_fuses_operators_are_its_own(is_sound, network):
    """It counts its dumps, and names the fused convolution and add by a number that is the convolution's tensor."""
    graph, x = network
    shown = device_tensors(graph, [x], "channel", None if is_sound else 3, "litert")
    tensors, arrays = zip(*shown.items(), strict=True)
    dumps = {
        "000_InputOperator_input_shape_1_12_10_3": x,
        f"001_ConvClip_{tensors[0].index}_shape_1_12_10_8": arrays[0],
        f"002_ConvClip_{tensors[1].index}_shape_1_12_10_8": arrays[1],
        f"003_ConvAdd_{tensors[2].index}_shape_1_12_10_8": arrays[3],
    }
    report = diff(graph, x, dumps=dumps)
    assert [finding.suspects for finding in report.faults] == ([] if is_sound else [(2, 3)])
    assert report.matches[-1].tensor is tensors[3]
    assert report.matches[-1].doubt == f"it could be tensor {tensors[2].index}"
    assert "ambiguous" in str(report)


@pytest.mark.sampled(11)
@pytest.mark.parametrize("pattern", ["{}", "layer{}", "out_{}", "dump_{:03}"])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("only", [range(8), [0, 3, 6], [0, 3], [1, 3], [0, 1, 3, 4, 5, 7]])
def test_a_counter_is_no_index(pattern, first, only, network):
    graph, x = network
    tensors, arrays = zip(*device_tensors(graph, [x], arithmetic="litert").items(), strict=True)
    report = diff(graph, x, dumps={pattern.format(count): arrays[n] for count, n in enumerate(only, first)})
    assert (report.verdict, [match.tensor for match in report.matches]) == ("identical", [tensors[n] for n in only])


def test_a_stale_buffer_is_not_taken_for_a_counter(network):
    graph, x = network
    tensors, arrays = zip(*device_tensors(graph, [x], arithmetic="litert").items(), strict=True)
    dumps = {f"dump_{tensors[2].index}": arrays[1], f"dump_{tensors[4].index}": arrays[4]}
    report = diff(graph, x, dumps=dumps)
    assert (report.first_fault, report.matches[0].doubt) == (2, f"it could be tensor {tensors[1].index}")


def test_padding_that_is_not_needed_bears_out_no_number():
    graph, x, values = _classifier([20])
    report = diff(graph, x, dumps={"000_node": values["net/trunk"], "001_node": values["net/probs_a"]})
    assert (report.verdict, len(report.compared)) == ("identical", 2)
    assert diff(graph, x, dumps={"002_node": values["net/trunk"]}).matches[0].tensor.name == "net/trunk"

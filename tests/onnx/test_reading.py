"""What is refused and how, a model's own functions, damaged files, and operators that have no node test."""

import numpy as np
import onnx
import onnx_mutations
import pytest
from mutation_trial import outcomes_of
from qdq_models import FLOAT, Net, in_functions, runtime

import goldnn

F = np.float32


@pytest.mark.parametrize("dims", [None, ["batch", 1, "rows", "columns"]])
def test_all_that_is_unsupported_is_named_in_one_message(dims):
    net = Net()
    x = net.input(net.values(F, (1, 1, 3, 3)), dims)
    branch = net.subgraph(lambda: [(net.node("Sinh", net.node("Cosh", x)), FLOAT)])
    outputs = [
        net.node("Det", net.node("Det", x)),
        net.node("Relu", net.node("Twist", x, domain="com.example"), leak=1),
        net.node("LRN", x, size=2),
        net.node("Cast", x, to=onnx.TensorProto.BFLOAT16),
        net.node("If", net.input(np.array(True)), then_branch=branch, else_branch=branch),
        net.node("Identity", net.input(np.complex64([1]))),
    ]
    with pytest.raises(goldnn.UnsupportedError) as refusal:
        goldnn.Session(net.content(*outputs))
    assert refusal.value.problem.removeprefix("it uses operators that are not supported: ") == (
        "a tensor with the type complex64, Det (2 times), com.example.Twist, Relu with the attribute leak, "
        "LRN with an even size, Cast with the type bfloat16, If with steps that use (Cosh, Sinh)"
    )


def quantized_sum():
    net = Net()
    a, b = (net.dequantize(net.input(net.values(np.uint8, 500)), scale, np.uint8(128)) for scale in (0.1, 0.05))
    return net, net.content(net.quantize(net.node("Add", a, b), 0.2, np.uint8(128)))


def test_a_group_within_functions_is_one_operator():
    net, content = quantized_sum()
    content = in_functions(content)
    session = goldnn.Session(content, engine="reference")
    np.testing.assert_array_equal(session.run(**net.feeds)[0], runtime(content).run(None, net.feeds)[0])
    assert {node.origin.kind for node in session.graph.nodes} == {"Add"}


@pytest.mark.parametrize(("depth", "calls", "problem"), [(30, 2, "pass the limit of"), (40, 1, "nest deeper")])
def test_functions_that_grow_past_a_limit_are_refused(depth, calls, problem):
    with pytest.raises(goldnn.UnsupportedError, match=problem):
        goldnn.load(in_functions(quantized_sum()[1], depth, calls))


def test_functions_that_call_themselves_are_refused():
    model = onnx.load_from_string(in_functions(quantized_sum()[1]))
    model.functions[1].node[0].op_type = model.functions[1].name
    with pytest.raises(goldnn.ModelError, match="its functions call themselves"):
        goldnn.load(model.SerializeToString())


def test_noise_is_normal_and_the_same_in_every_run():
    net = Net()
    x = net.input(np.zeros((100, 100), F), ["rows", 100])
    content = net.content(*(net.node("RandomNormalLike", x, mean=3.0, scale=2.0) for _ in range(2)))
    first, second = goldnn.Session(content).run(**net.feeds)
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.1)
    assert abs(np.corrcoef(first.flat, second.flat)[0, 1]) < 0.05
    np.testing.assert_array_equal(goldnn.Session(content, engine="reference").run(**net.feeds)[0], first)


def test_the_faint_bins_of_a_steady_signal_have_a_phase():
    net = Net()
    signal = net.input(F(net.random.normal(size=(500, 1, 1))).repeat(20, axis=1))
    content = net.content(net.node("STFT", signal, np.int64(5), F(np.hanning(21)[:-1])))
    (spectra,) = goldnn.Session(content).run(**net.feeds)
    assert spectra.any(axis=-1).all()


@pytest.mark.thorough
def test_damaged_files_run_or_give_an_error():
    assert {"ran", "ModelError"} <= outcomes_of(onnx_mutations.__file__, 250, "native").keys()


def test_an_opset_past_32_bits_is_damage():
    net = Net(opset=2**40)
    with pytest.raises(goldnn.ModelError, match="an opset has no version of 32 bits"):
        goldnn.load(net.content(net.node("Relu", net.input(F([1])))))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(("size", "count"), [(22, 13), (20, 6), (110, 65)])
def test_a_resized_cell_whose_position_is_a_last_bit_from_a_tie(size, count, rounding):
    net = Net()
    x = net.input(net.values(F, (1, 1, 1, size)))
    net.check(net.node("Resize", x, None, None, np.int64([1, 1, 1, count]), nearest_mode=rounding))

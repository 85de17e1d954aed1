"""The probe asks in QDQ groups, and learns which of them a device folds."""

import numpy as np
import pytest
from onnx_devices import OneSidedQuantizer
from qdq_models import Net

import goldnn
from goldnn import diagnose
from goldnn.arithmetic.folds import Folds
from goldnn.fuzz import Plan, fuzz


@pytest.mark.thorough
def test_from_a_wrong_base_it_learns_onnxruntime():
    found = diagnose.probe("onnxruntime", arithmetic="litert", families=["dense.uint8", "mul.uint8", "resize.uint8"])
    folds = {family.key: family.rule.folds for family in found.families}
    assert folds == {"dense.uint8": Folds.PLAIN, "mul.uint8": Folds.PLAIN, "resize.uint8": Folds.NEVER}

    plan = Plan(
        count=40, operators=["MUL", "RESIZE_BILINEAR"], types=["uint8"], format="onnx", arithmetic=found.profile
    )
    assert fuzz("onnxruntime", plan, jobs=1).passed == plan.count


def test_a_runtime_that_folds_nothing():
    found = diagnose.probe("onnxruntime:CPU,optimization=none", families=["leaky_relu.int8", "softmax.int8"])
    assert found.is_exact and found.base.name == "onnxruntime"
    assert found.profile.rule("softmax.int8").folds is Folds.NEVER


@pytest.mark.parametrize("function", ["floor", "ceil"])
def test_a_quantizer_that_does_not_go_to_the_nearest_is_learned(function):
    device = OneSidedQuantizer(function)
    found = diagnose.probe(device, families=["quantize.int8"])
    net = Net()
    x = net.values(np.float32, (4, 64))
    content = net.content(net.quantize(net.input(x), 0.03, np.int8(5)))
    (expected,) = device.load(content)([x])
    report = diagnose.diff(content, x, dumps={"output0": expected})
    for profile in (found.profile, report.profile):
        np.testing.assert_array_equal(goldnn.Session(content, arithmetic=profile).run(x)[0], expected)


def test_a_format_that_the_back_end_does_not_take():
    with pytest.raises(goldnn.InputError, match="use one of onnx"):
        diagnose.probe("onnxruntime", format="tflite")

"""Sound mock devices whose rules must be found through operators that they do not show, or in a very small layer."""

import numpy as np
import pytest
from mock_devices import MockDevice, Rule, Spec
from mock_graphs import read_graph, tensor_names
from PIL import Image

from goldnn.diagnose import diff

ONCE = {"first_rounding": None}
NEARLY_NAMED = Rule(bits=16, rounding="toward_zero", zero_point="before", **ONCE)
FLOORS_LATE = Rule(bits=16, cut=True, rounding="floor", bias_after=True)
IN_DOUBLES = Rule(multiplier="double", rounding="even", **ONCE)
DEVICES = {
    "nearly a rule that has a name": ("vww_int8", Spec(NEARLY_NAMED)),
    "a rule for each kind of layer": ("vww_int8", Spec(FLOORS_LATE, (("DEPTHWISE_CONV_2D", None, IN_DOUBLES),))),
    "an add in parts": ("resnet8_int8", Spec(Rule(bits=25, rounding="toward_zero", add="parts", add_size=2047))),
}


def report_on(shared, name, spec, step):
    model = (shared / "models" / f"{name}.tflite").read_bytes()
    graph = read_graph(model)
    port = graph.tensors[graph.inputs[0]]
    with Image.open(shared / "models" / "parrot.jpg") as photo:
        pixels = np.asarray(photo.resize(port.shape[2:0:-1]), np.int64)[None, ..., : port.shape[3]]
    x = (pixels - 128).astype(np.int8)
    values = MockDevice(spec).tensors(model, [x])
    shown = [operator.output for operator in graph.operators[step - 1 :: step]]
    return diff(model, x, dumps={tensor_names(model)[index]: values[index] for index in shown})


@pytest.mark.sampled(1)
@pytest.mark.parametrize("device", DEVICES)
def test_every_third_tensor_gives_the_rules(device, shared):
    report = report_on(shared, *DEVICES[device], step=3)
    assert not report.faults
    large = [finding for finding in report.compared if finding.comparisons[0].actual.size > 1000]
    assert large and not any(finding.is_estimate for finding in large)


def test_the_only_dense_layer_shows_what_the_relus_before_it_hid(shared):
    """Its ties go upward, which after a ReLU is the same as away from zero."""
    spec = Spec(Rule(bits=8, mantissa_saturates=True, rounding="up", zero_point="between"))
    report = report_on(shared, "kws_int8", spec, step=1)
    assert not report.faults
    assert len({report.profile.rule(f"{key}.int8.per-channel") for key in ("conv", "depthwise")}) == 1

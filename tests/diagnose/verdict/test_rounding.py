"""What passes as rounding. The expected results are plain NumPy on a layer that is small enough to write out."""

import numpy as np
import pytest
from mock_devices import OUTSIDERS, MockDevice, Rule, Spec
from planted_faults import by_index, device_tensors, small_network

from goldnn.diagnose import diff
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU


def int8(scale, zero_point=0, shape=None, index=None):
    return Tensor(np.int8, shape, Quantization(scale, zero_point), index=index)


def stored(values):
    return np.clip(values, -128, 127).astype(np.int8)


def faults(report):
    return [(finding.operator.index, finding.symptom) for finding in report.faults]


class Group:
    """A pointwise convolution, an add and a ReLU, of which only the last result is shown."""

    def __init__(self):
        generator = np.random.default_rng(0)
        self.x = generator.integers(-100, 100, (1, 12, 12, 8), np.int8)
        weights = generator.integers(-127, 128, (8, 1, 1, 8), np.int8)
        scales = np.array([0.0213, 0.00171, 0.0317, 0.0431, 0.0279], np.float32)
        x_scale, weight_scale, conv_scale, sum_scale, out_scale = scales.astype(float)
        builder = Builder()
        image = int8(x_scale, shape=self.x.shape, index=0)
        kernel = Tensor.constant(weights, Quantization(weight_scale))
        self.layer = builder.apply("conv", image, kernel, out=int8(conv_scale, index=1))
        total = builder.apply("add", self.layer, image, out=int8(sum_scale, index=2))
        result = builder.apply("clamp", total, out=int8(out_scale, -100, index=3), clamp=RELU)
        self.graph = builder.graph([image], [result])
        self.layer_steps = self.x @ weights[:, 0, 0].T.astype(float) * x_scale * weight_scale / conv_scale
        real = self.layer_steps.clip(-128, 127) * conv_scale + self.x * x_scale
        self.steps = real.clip(0, 127 * sum_scale) / out_scale

    def diff(self, index, values, **options):
        return diff(self.graph, self.x, dumps={index: stored(values)}, **options)


GROUP = Group()


def _at(place, amount):
    def spoil(values):
        values = values.astype(int)
        values[place] += amount
        return stored(values)

    return spoil


ONE_STEP_FAULTS = {
    "zero point": _at(..., 1),
    "bit": lambda values: values ^ 1,
    "channel": _at(np.s_[..., 3], 1),
    "row": _at(np.s_[:, 2], -1),
    "unknown": _at(np.s_[0, 1, 2, 3], 1),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack"])
@pytest.mark.parametrize("kind", ONE_STEP_FAULTS)
def test_one_step_is_a_fault_unless_the_user_allows_it(kind, arithmetic, network):
    graph, x = network
    dumps = by_index(device_tensors(graph, [x], arithmetic=arithmetic), only={0, 1, 2})
    dumps[max(dumps)] = ONE_STEP_FAULTS[kind](dumps[max(dumps)])
    assert faults(diff(graph, x, dumps=dumps)) == [(2, kind)]
    assert diff(graph, x, dumps=dumps, steps=2).verdict == "rounding"


def test_a_threshold_that_wavers_evenly_is_rounding():
    dither = np.random.default_rng(1).uniform(-0.06, 0.06, GROUP.steps.shape)
    (finding,) = GROUP.diff(1, np.rint(GROUP.layer_steps + dither)).compared
    assert (finding.verdict, finding.rules) == ("rounding", {})


def test_one_value_that_crosses_a_near_boundary_alone_is_a_fault():
    values = np.rint(GROUP.layer_steps)
    at = np.unravel_index(abs(GROUP.layer_steps - values - 0.4).argmin(), values.shape)
    values[at] += 1
    assert faults(GROUP.diff(1, values)) == [(0, "unknown")]


@pytest.mark.parametrize("name", ["ties to odd", "dithered rounding", "wide kernels round twice"])
def test_sound_devices_that_no_one_rule_describes_pass(name):
    model, x = small_network()
    assert not diff(model, x, dumps=OUTSIDERS[name].tensors(model, [x])).faults


@pytest.mark.parametrize(("wraps", "verb"), [(True, "wraps"), (False, "saturates")])
def test_an_overflow_is_a_fault_even_in_every_layer(wraps, verb):
    model, x = small_network()
    report = diff(model, x, dumps=MockDevice(Spec(Rule(accumulator=15, wraps=wraps))).tensors(model, [x]))
    assert {finding.symptom for finding in report.faults} == {"accumulator"}
    assert report.faults[0].reason.startswith(f"a 15-bit accumulator that {verb}")


@pytest.mark.parametrize("rounding", [np.rint, np.floor])
def test_a_fused_group_passes_without_an_estimate(rounding):
    (finding,) = GROUP.diff(3, rounding(GROUP.steps) - 100).compared
    assert (finding.verdict, finding.is_estimate) == ("rounding", False)


@pytest.mark.parametrize(("gain", "offset", "kind"), [(1, 3, "zero point"), (1, -3, "zero point"), (1.05, 0, "scale")])
def test_a_fused_group_hides_no_small_error(gain, offset, kind):
    assert faults(GROUP.diff(3, np.rint(GROUP.steps * gain) + offset - 100)) == [(2, kind)]


def test_a_coarse_table_is_pointed_out_and_steps_allow_it():
    builder = Builder()
    x = int8(0.05, shape=(2, 256), index=0)
    graph = builder.graph([x], [builder.apply("logistic", x, out=int8(1 / 256, -128, index=1))])
    inputs = np.tile(np.arange(-128, 128, dtype=np.int8), (2, 1))
    corners = np.linspace(-7, 7, 15)
    dumps = {1: stored(np.rint(256 * np.interp(inputs * 0.05, corners, 1 / (1 + np.exp(-corners)))) - 128)}
    (fault,) = diff(graph, inputs, dumps=dumps).faults
    assert fault.symptom == "unknown" and "--steps" in fault.reason and "probe --model" in fault.reason
    assert diff(graph, inputs, dumps=dumps, steps=4).verdict == "rounding"


def test_an_infinite_drift_excuses_nothing():
    """The logarithm's operand is so near 0 that a trial takes it below."""
    builder = Builder()
    x = Tensor(np.float32, (4,), index=0)
    logarithm = builder.apply("log", builder.apply("sub", x, Tensor.constant(np.float32(1)), out=Tensor(np.float32)))
    graph = builder.graph([x], [builder.apply("neg", logarithm, out=Tensor(np.float32, index=1))])
    inputs = np.array([1 + 2**-23, 2, 3, 400], np.float32)
    dumped = -np.log(inputs - 1)
    dumped[2] = np.nan
    assert faults(diff(graph, inputs, dumps={1: dumped})) == [(2, "not finite")]


def test_an_overflow_that_may_be_of_either_kind_names_both():
    """A bias of 2^24 is 80 steps. It comes to none if it wraps in 24 bits, or saturates in 17."""
    values = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    signs = np.array([0, 1, 0, -1, 1, 0, -1, 0])
    scales = Quantization(np.where(signs, 80 / 2**24, 2.0**-13), 0, axis=0)
    weights = Tensor.constant(np.full((8, 1, 1, 1), 127, np.int8), scales)
    small_biases = np.array([1, 0, -1, 0, 0, 2, 0, -2])
    bias = Tensor.constant((signs * 2**24 + small_biases * 2**13).astype(np.int32), scales)
    builder = Builder()
    x = int8(1.0, shape=values.shape, index=0)
    out = builder.apply("conv", x, weights, bias, out=int8(1.0, index=1))
    dumped = stored(np.where(signs, 0, np.rint(values * (127 / 2**13) + small_biases)))
    (fault,) = diff(builder.graph([x], [out]), values, dumps={1: dumped}).faults
    assert fault.reason.startswith("an accumulator of 16-24 bits that wraps, or an accumulator of 16-17 bits that sat")


def test_causes_that_give_the_same_values_are_both_told_and_neither_named():
    """Where all results are even, to set bit 0 is to add one."""
    values = np.arange(-64, 64, 2, dtype=np.int8).reshape(1, -1)
    builder = Builder()
    x = int8(1.0, shape=values.shape, index=0)
    out = builder.apply("mul", x, Tensor.constant(np.ones(1, np.int8), Quantization(1.0)), out=int8(1.0, index=1))
    (fault,) = diff(builder.graph([x], [out]), values, dumps={1: values | 1}).faults
    assert fault.symptom == "unknown"
    assert {"zero point", "bit"} <= {*fault.other_symptoms}
    assert "1 in place of 0; or bit 0 is stuck at 1" in fault.reason

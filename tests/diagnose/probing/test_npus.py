"""The search finds an NPU's kernels without its built-in profile. tests/arithmetic holds those to the simulator."""

import numpy as np
import pytest
from timvx_answers import answer

import goldnn
from goldnn import diagnose
from goldnn.arithmetic import PROFILES
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU6
from goldnn.tflite import to_bytes

CHIP = PROFILES["vx-0x88"]


@pytest.mark.thorough
def test_probe_finds_layers_shaders_and_their_limits(monkeypatch):
    class Device:
        def load(self, model):
            session = goldnn.Session(model, engine="reference", arithmetic="vx-0x88")
            return lambda inputs: session.run(*inputs)

    for name in ("vx", "vx-0x9f", "vx-0x88"):
        monkeypatch.delitem(PROFILES, name)
    keys = ["dense.int8.per-channel", "conv.uint8", "sub.int8", "add.uint8", "average_pool.int8"]
    for family in diagnose.probe(Device(), families=keys).families:
        assert family.rule == CHIP.rule(family.key)


@pytest.mark.parametrize("base", ["vx", "litert"])
def test_diff_names_the_rule_of_a_relu6_that_the_driver_keeps(base):
    of_plain_program = answer("arithmetic", "kept")[1]

    class Recorded:
        def load(self, model):
            return lambda inputs: [of_plain_program]

    builder = Builder()
    x = Tensor(np.uint8, (1, 16, 16, 2), Quantization(6 / 255))
    weights = Tensor.constant(np.array([1, 0, 1, 0], np.uint8).reshape(2, 1, 1, 2), Quantization(1.0))
    bias = Tensor.constant(np.zeros(2, np.int32), Quantization(6 / 255))
    model = to_bytes(builder.graph([x], [builder.apply("conv", x, weights, bias, like=x, clamp=RELU6)]))
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1).repeat(2, axis=3)

    report = diagnose.diff(model, [ramp], backend=Recorded(), arithmetic=base)
    assert report.verdict == "rounding"
    assert diagnose.diff(model, [ramp], backend=Recorded(), arithmetic=report.profile).verdict == "identical"


def test_a_device_without_a_max_pool_gets_its_sums_bare():
    class Device:
        def load(self, model):
            session = goldnn.Session(model, engine="reference")
            if any(node.op == "max_pool" for node in session.graph.nodes):
                raise NotImplementedError("MAX_POOL_2D")
            return lambda inputs: session.run(*inputs)

    (family,) = diagnose.probe(Device(), families=["mean.uint8"]).families
    assert family.rule == PROFILES["litert"].rule(family.key)

"""Probing mock devices, which share no code with goldnn. benchmarks/probing.py does the same for hundreds."""

import numpy as np
import pytest
from mock_devices import OUTSIDERS, MockDevice, Rule, Spec, draw_spec

import goldnn
from goldnn import diagnose
from goldnn.cases.generator import generate
from goldnn.data import random_inputs
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.tflite import to_bytes

FAMILY_OF = {
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "dense",
    "ADD": "add",
    "MUL": "mul",
    "AVERAGE_POOL_2D": "average_pool",
}
OF_SMALL_MODELS = ["conv.int8.per-channel", "depthwise.int8.per-channel", "dense.int8", "add.int8", "average_pool.int8"]
NARROW = Rule(bits=16, cut=True, first_rounding=None, rounding="even", accumulator=24, wraps=True)


def assert_same_tensors(device, profile, model, engine):
    session = goldnn.Session(model, engine=engine, arithmetic=profile)
    inputs = random_inputs(session.inputs, 0)
    wanted = device.tensors(model, inputs)
    trace = session.trace(*inputs)
    for node in session.graph.nodes:
        index = node.outputs[0].index
        np.testing.assert_array_equal(trace[index].ravel(), wanted[index].ravel(), str(node))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(1000, 1004))
def test_the_learned_profile_gives_every_tensor_of_real_models(seed, shared, tmp_path):
    device = MockDevice(draw_spec(seed))
    found = diagnose.probe(device, families=OF_SMALL_MODELS, arithmetic="vx" if seed % 2 else None)
    assert found.is_exact
    found.save(tmp_path / "device.toml")
    profile = goldnn.Profile.of(tmp_path / "device.toml").override({"softmax": "two-step"})
    for name in ("resnet8_int8", "kws_int8", "anomaly_int8"):
        for engine in ("reference", "native"):
            assert_same_tensors(device, profile, (shared / "models" / f"{name}.tflite").read_bytes(), engine)


def test_it_says_in_words_what_the_device_does():
    (family,) = diagnose.probe(MockDevice(Spec(NARROW)), families=["conv.uint8"]).families
    assert str(family.rule) == "fixed(mode=even, bits=16, mantissa=floor)/accumulator(bits=24, overflow=wrap)"
    assert family.in_words() == (
        "a multiplier of 16 bits, cut; one rounding, ties to even; an accumulator of 24 bits, which wraps"
    )


@pytest.mark.sampled(2)
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("bits", [8, 23, 29, 30, 31])
def test_a_mantissa_is_found_to_its_last_bit_with_a_late_bias_and_16_bit_sums(bits, cut):
    rule = Rule(bits=bits, cut=cut, first_rounding=None, bias_after=True, accumulator=16)
    (family,) = diagnose.probe(MockDevice(Spec(rule)), families=["dense.uint8"]).families
    method = family.rule.method
    assert (method.bits, method.mantissa.name) == (bits, "FLOOR" if cut else "AWAY")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", OUTSIDERS)
def test_a_device_from_outside_the_space_is_unknown_and_keeps_its_base_rule(name):
    device = OUTSIDERS[name]
    found = diagnose.probe(device, families=[f"{FAMILY_OF[device.family]}.uint8"])
    (family,) = found.families
    assert (family.status, family.rule, found.is_exact) == ("unknown", None, False)
    assert 0 < family.error.differing <= family.error.count
    assert found.profile.rules == goldnn.Profile.of("litert").rules


def counting(device, log, most_operators=10**6):
    """A back end that writes a line for each run."""

    class Counting:
        def load(self, model):
            with log.open("a") as file:
                file.write("run\n")
            if len(goldnn.load(model).nodes) > most_operators:
                raise MemoryError("too large")
            return device.load(model)

    return Counting()


@pytest.mark.thorough
def test_a_device_that_refuses_most_is_asked_no_more_than_60_times(tmp_path):
    refuses = ("uint8", "ADD", "SUB", "MUL", "MEAN", "QUANTIZE", "SOFTMAX", "CONV_2D", "DEPTHWISE_CONV_2D")
    runs = []
    device = counting(MockDevice(Spec(NARROW, refuses=refuses)), tmp_path / "log")
    found = diagnose.probe(device, arithmetic="nnapi", progress=lambda run, purpose: runs.append(run))
    assert found.runs == len(runs) == len((tmp_path / "log").read_text().split()) <= 60
    assert {"conv.int8.per-channel", "dense.uint8", "add.int8"} <= {family.key for family in found.refused}
    nnapi = goldnn.Profile.of("nnapi")
    assert all(found.profile.rule(family.key) == nnapi.rule(family.key) for family in found.refused)
    assert found.profile.rule("dense.int8").method.bits == 16


@pytest.mark.parametrize(("runs", "status"), [(60, "learned"), (7, "refused")])
def test_a_device_that_takes_only_small_models_gets_them_in_parts_while_runs_remain(tmp_path, runs, status):
    device = counting(MockDevice(Spec(NARROW)), tmp_path / "log", most_operators=12)
    found = diagnose.probe(device, families=["dense.uint8"], runs=runs)
    assert [family.status for family in found.families] == [status]
    assert len((tmp_path / "log").read_text().split()) <= runs


def squashing_model():
    builder = Builder()
    x = Tensor(np.int8, (1, 300), Quantization(0.04, 5))
    y = builder.apply("tanh", x, out=Tensor(np.int8, None, Quantization(1 / 128, 0)))
    z = builder.apply("logistic", y, out=Tensor(np.int8, None, Quantization(1 / 256, -128)))
    return to_bytes(builder.graph([x], [z]))


def test_functions_that_no_rule_explains_get_tables_for_a_model(tmp_path):
    device = MockDevice(Spec(table="piecewise"))
    families = ["tanh.int8", "logistic.int8"]
    assert len(diagnose.probe(device, families=families).unknown) == 2
    found = diagnose.probe(device, families=families, model=squashing_model())
    assert (found.is_exact, found.report.verdict, len(found.profile.tables)) == (True, "identical", 2)
    found.save(tmp_path / "device.toml")
    for engine in ("reference", "native"):
        assert_same_tensors(device, tmp_path / "device.toml", squashing_model(), engine)


def test_a_model_with_a_family_that_was_not_learned_is_not_exact():
    model = to_bytes(generate("FULLY_CONNECTED", "uint8", 3))
    found = diagnose.probe(MockDevice(Spec(Rule(rounding="floor"))), families=["mul.uint8"], model=model)
    assert (found.unknown, found.is_exact) == ([], False)


def test_a_registered_rounding_is_tried():
    def ties_to_odd(x, multiplier):
        product = x * multiplier
        is_tie = product - np.floor(product) == 0.5
        return np.where(is_tie, np.floor(product / 2) * 2 + 1, np.rint(product))

    goldnn.register_rounding("ties-to-odd", ties_to_odd)
    base = goldnn.Profile.of("litert").override({"mul": "ties-to-odd"})

    class Device:
        def load(self, model):
            session = goldnn.Session(model, engine="reference", arithmetic=base)
            return lambda inputs: session.run(*inputs)

    assert str(diagnose.probe(Device(), families=["mul.int8"]).profile.rule("mul.int8")) == "ties-to-odd"


def test_a_part_is_worth_the_nearest_double():
    """With scales of 0.09 and 0.3 there are exact ties, which the multiplier's last bit decides."""
    rule = Rule(multiplier="double", first_rounding=None, rounding="even", add="parts", add_size=63)
    (family,) = diagnose.probe(MockDevice(Spec(rule)), families=["add.uint8"]).families
    assert str(family.rule) == "float64(mode=even)/weights(parts=63)"

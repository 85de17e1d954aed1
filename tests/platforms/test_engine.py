"""The native engine and a back end, briefly enough for an emulated CPU."""

import os

import numpy as np
import pytest
from native_layers import KINDS, assert_equals_definition, compiled, layer
from planted_faults import small_network

import goldnn
from goldnn.backends import Device
from goldnn.native.targets import host_target


@pytest.mark.skipif("EXPECTED_TARGET" not in os.environ, reason="only an emulated core's features are known")
def test_the_best_target_is_chosen():
    assert host_target().name == os.environ["EXPECTED_TARGET"]


@pytest.mark.parametrize("kind", KINDS)
def test_two_threads_give_the_definitions_bytes(kind, monkeypatch):
    monkeypatch.setattr("goldnn.native.runtime.partition.CYCLES_PER_BARRIER", 1e-9)
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 0)
    graph, inputs = layer(kind, 0)
    program = compiled(graph, host_target(), threads=2)
    assert not program.declined
    for _ in range(3):
        assert_equals_definition(graph, inputs, program(inputs, None))


def test_a_session_gives_the_definitions_bytes():
    model, x = small_network()
    expected = goldnn.Session(model, engine="reference").run(x)
    np.testing.assert_array_equal(goldnn.Session(model, threads=2).run(x), expected)


def test_a_back_end_gives_the_definitions_bytes():
    model, x = small_network()
    with Device("native") as device:
        np.testing.assert_array_equal(device.run(model, [x]), goldnn.Session(model, engine="reference").run(x))

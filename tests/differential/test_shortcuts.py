"""Where LiteRT takes a shortcut that random scales seldom reach."""

import numpy as np
import pytest

import goldnn
from goldnn.graph import Builder, Quantization, Tensor


@pytest.mark.parametrize("op", ["logistic", "tanh"])
@pytest.mark.parametrize("power", [10, 11, 12, 13])
def test_int16_scales_near_a_power_of_two(op, power, litert_reference):
    every_value = np.arange(-(2**15), 2**15).astype(np.int16)
    for detuning in (-8e-4, -6e-4, 0, 6e-4, 8e-4):
        builder = Builder()
        x = Tensor(np.int16, every_value.shape, Quantization(2.0**-power * (1 + detuning)))
        graph = builder.graph([x], [builder.apply(op, x, out=Tensor(np.int16, None, Quantization(2**-15)))])
        (ours,) = goldnn.Session(graph, engine="reference").run(every_value)
        np.testing.assert_array_equal(ours, litert_reference.run(graph, [every_value])[0])

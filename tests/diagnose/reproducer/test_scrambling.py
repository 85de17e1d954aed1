import numpy as np

import goldnn
from goldnn.diagnose import cut


def test_scrambling_leaves_no_secret_and_saturates_little(network):
    graph, x = network
    found = cut(graph, x, range(8), scramble=True)
    scrambled = goldnn.load(found.model)
    pairs = [(old, new) for old, new in zip(graph.tensors, scrambled.tensors, strict=True) if old.value is not None]
    for old, new in [*((old.data, new.data) for old, new in pairs), (x, found.inputs[0])]:
        assert old.shape == new.shape and np.mean(old == new) < 0.15
        assert old.size < 100 or abs(np.corrcoef(old.ravel(), new.ravel())[0, 1]) < 0.3
    assert b"net/" not in found.model and b"image" not in found.model
    trace = goldnn.Session(scrambled, engine="reference").trace(*found.inputs)
    for node in scrambled.nodes:
        values = trace[node.outputs[0].index]
        assert np.isin(values, [-128, 127]).mean() < 0.25 and values.std() > 5

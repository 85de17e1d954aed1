"""Weights of 2 and 4 bits stay packed in every target's constants, and give their definition's very bits."""

from itertools import cycle

import numpy as np
import pytest
from native_layers import HOST_TARGETS, compiled, layer, specialized

from goldnn import RunError, Session
from goldnn.graph import INT2, INT4, UINT4, Builder, ElementType, Quantization, Tensor
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.targets import TARGETS

every_target = pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)


def dense(x, element, values, quantization, out=None):
    builder = Builder()
    weights = Tensor(element, values.shape, quantization, value=values.astype(element.dtype))
    return builder.graph([x], [builder.apply("dense", x, weights, out=out)])


@every_target
def test_floats_have_the_bits_of_the_definition(target):
    for seed in range(2):
        graph, inputs = layer("packed_weights", 50 + 2 * HOST_TARGETS.index(target) + seed, "float32")
        program = compiled(graph, target)
        assert not program.declined
        np.testing.assert_equal(program(inputs, None), Session(graph, engine="reference").run(*inputs))


@every_target
@pytest.mark.parametrize("rows", [1, 8])
def test_bytes_stay_bytes_for_a_few_rows(target, rows):
    rng = np.random.default_rng(0)
    values = rng.integers(-128, 128, (96, 1024))
    x = Tensor(np.int8, (rows, 1024), Quantization(1, -5))
    graph = dense(x, ElementType.of(np.int8), values, Quantization(1, 0), Tensor(np.int32, None, Quantization(1, 0)))
    program = compiled(graph, target)
    assert program.parts[0].image.constants.size < 1.2 * values.size
    inputs = rng.integers(-128, 128, x.shape, np.int8)
    np.testing.assert_array_equal(program([inputs], None)[0], (inputs.astype(int) + 5) @ values.T)


FORMS = [(INT4, 32, 20), (INT2, None, 20), (INT4, None, 1), (INT2, 64, 1), (UINT4, 32, 1)]


@pytest.mark.parametrize(("target", "form"), [*zip(TARGETS.values(), cycle(FORMS))], ids=TARGETS)
def test_constants_grow_as_the_file_does(target, form):
    element, block, rows = form
    depth = 8192
    blocks = depth // (block or depth)

    def constant_bytes(outputs):
        values = np.random.default_rng(0).integers(*element.limits, (outputs, depth), endpoint=True)
        block_shape = {0: 1, 1: block} if block else {0: 1}
        quantization = Quantization.blockwise(np.ones(outputs * blocks), 8 * (element == UINT4), block_shape)
        graph = dense(Tensor(np.float32, (rows, depth)), element, values, quantization)
        (image,) = partition(rewrite(specialized(graph)), target, 1).parts
        return image.constants.size

    bytes_per_output = (constant_bytes(256) - constant_bytes(128)) / 128
    assert bytes_per_output < 1.2 * (depth * element.bits / 8 + 2 * blocks)


@pytest.mark.parametrize("element", [INT2, INT4])
def test_a_table_stays_packed(element):
    values = np.random.default_rng(0).integers(*element.limits, (512, 256), np.int8)
    table = Tensor(element, values.shape, Quantization.blockwise(np.ones(512 * 8), 0, {0: 1, 1: 32}), value=values)
    builder = Builder()
    rows = Tensor(np.int32, (2,))
    graph = builder.graph([rows], [builder.apply("embedding_lookup", rows, table, out=Tensor(np.float32))])
    (image,) = partition(rewrite(specialized(graph)), HOST_TARGETS[0], 1).parts
    assert image.constants.size < 1.05 * (values.size * element.bits / 8 + 512 * 8 * 2)
    with pytest.raises(RunError, match="512"):
        Session(graph).run(np.int32([0, 512]))


@pytest.mark.parametrize("depth", [65793, 65794])
def test_the_largest_sums_of_fields_do_not_wrap(depth):
    x = Tensor(np.int8, (1, depth), Quantization(1, -128))
    graph = dense(x, INT4, np.full((2, depth), -8), Quantization(1), out=Tensor(np.int32, None, Quantization(1)))
    program = compiled(graph, HOST_TARGETS[0])
    assert not program.declined
    assert program([np.full(x.shape, 127, np.int8)], None)[0].tolist() == [[-8 * 255 * depth] * 2]

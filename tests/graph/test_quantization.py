"""Element types, and quantization by blocks with its two usual cases."""

import numpy as np
import pytest

import goldnn
from goldnn.graph import INT2, INT4, UINT4, Builder, Quantization, Tensor


@pytest.mark.parametrize(
    ("element", "name", "limits"),
    [(INT2, "int2", (-2, 1)), (INT4, "int4", (-8, 7)), (UINT4, "uint4", (0, 15)), (np.int16, "int16", (-32768, 32767))],
)
def test_an_element_type_knows_its_name_and_range(element, name, limits):
    assert (Tensor(element).type_name, Tensor(element).limits) == (name, limits)


def test_per_tensor_and_per_channel_are_block_shapes():
    assert Quantization.blockwise(0.5, 1, {}) == Quantization(0.5, 1)
    assert Quantization.blockwise([1, 2], 0, {3: 1}) == Quantization([1, 2], 0, axis=3) != Quantization([1, 2], 0, 2)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_each_block_has_its_own_scale_and_zero_point(engine):
    """The last block of each row is short."""
    blocks = Quantization.blockwise([[1, 2], [4, 8]], [[0, 1], [-1, 0]], {0: 1, 1: 3})
    builder, x = Builder(), Tensor(INT4, (2, 5), blocks)
    real = builder.apply("convert", x, out=Tensor(np.float32))
    graph = builder.graph([x], [real, builder.apply("convert", real, like=x)])
    stored = np.int8([[1, 2, 3, 4, 5], [-8, 0, 7, -1, 1]])
    reals, again = goldnn.Session(graph, engine=engine).run(stored)
    assert reals.tolist() == [[1, 2, 3, 6, 8], [-28, 4, 32, -8, 8]]
    assert again.tolist() == stored.tolist()


def test_blocks_must_cover_their_tensor():
    builder, x = Builder(), Tensor(np.int8, (2, 7), Quantization.blockwise(np.ones(4), 0, {0: 1, 1: 3}))
    with pytest.raises(goldnn.ModelError, match="4 scales for 6 blocks"):
        goldnn.Session(builder.graph([x], [builder.apply("identity", x)]))


def test_a_layer_refuses_blocks_instead_of_taking_them_for_channels():
    weights = Tensor.constant(np.ones((2, 4), np.int8), Quantization.blockwise([1, 2], 0, {1: 2}))
    builder, x = Builder(), Tensor(np.int8, (1, 4), Quantization(1))
    with pytest.raises(goldnn.UnsupportedError, match="blocks of 2 along axis 1"):
        goldnn.Session(builder.graph([x], [builder.apply("dense", x, weights)]))

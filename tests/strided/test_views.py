"""A view gives what NumPy gives, in a number of boxes that does not grow with the arrays."""

import itertools

import numpy as np
import pytest

from goldnn.strided import Box, Filler, Irregular, Loop, Piece, View


def points(box):
    counters = np.indices([loop.length for loop in box.loops]).reshape(len(box.loops), box.size)
    strides = np.array([loop.strides for loop in box.loops], int).reshape(len(box.loops), len(box.starts))
    return counters.T @ strides + box.starts


def listed(boxes):
    return sorted(tuple(point) for box in boxes for point in points(box).tolist())


def elements(view):
    """Each element's position in its source, or its filler. Each must be in just one box."""
    flat = np.zeros(view.size, int)
    for source, box in view.pieces:
        index, position = points(box).T
        flat[index] = source.number if isinstance(source, Filler) else position
    assert [point[0] for point in listed(box for _, box in view.pieces)] == list(range(view.size))
    return flat.reshape(view.shape)


def whole(*shape):
    return View(shape, np.dtype(int), [Piece("x", Box.over([int(np.prod(shape))], [1], [1]))])


def random_move(rng, shape):
    axis = int(rng.integers(len(shape)))
    size = shape[axis]
    start = int(rng.integers(size))
    order = rng.permutation(len(shape)).tolist()
    factor = int(rng.choice([n for n in range(1, 9) if np.prod(shape) % n == 0]))
    key = (*[slice(None)] * axis, slice(start, None, int(rng.choice([1, 2, 3, -1, -2]))))
    pads = [tuple(rng.integers(0, min(n, 3), 2).tolist()) for n in shape]
    mode = str(rng.choice(["reflect", "symmetric", "edge"]))
    moves = [
        lambda x: x.transpose(order),
        lambda x: np.moveaxis(x, axis, -1),
        lambda x: x.reshape(-1, factor),
        lambda x: x.reshape(factor, -1, 1),
        lambda x: x[key],
        lambda x: x[None, ..., -1],
        lambda x: np.flip(x, axis),
        lambda x: np.pad(x, pads, mode),
        lambda x: np.pad(x, pads, constant_values=-7),
        lambda x: np.concatenate([x[key], x], axis),
        lambda x: np.split(x, [start], axis)[1],
        lambda x: np.tile(x, [1 + (each == axis) for each in range(len(shape))]),
        lambda x: np.broadcast_to(np.expand_dims(x, axis), (*shape[:axis], 2, *shape[axis:])),
    ]
    return moves[rng.integers(len(moves))]


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_moves_equal_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        view = whole(*rng.integers(1, 8, 3).tolist())
        array = np.arange(view.size).reshape(view.shape)
        for _ in range(3):
            move = random_move(rng, view.shape)
            view, array = move(view), move(array)
            np.testing.assert_array_equal(elements(view), array, strict=True)


def test_clipping_and_dividing_keep_every_point():
    rng = np.random.default_rng(0)
    for _ in range(300):
        loops = [Loop(int(rng.integers(1, 9)), (int(rng.integers(-9, 10)), 10**level)) for level in range(3)]
        box = Box((int(rng.integers(-20, 20)), 0), tuple(loops))
        start, stop, divisor = (int(n) for n in (rng.integers(-30, 10), rng.integers(0, 30), rng.integers(1, 12)))
        assert listed(box.clipped(0, start, stop)) == [(a, b) for a, b in listed([box]) if start <= a < stop]
        assert listed(box.divided(0, divisor)) == sorted((a // divisor, b, a % divisor) for a, b in listed([box]))
        assert listed([box.merged()]) == listed([box])


def test_boxes_do_not_grow_with_the_array():
    def boxes(side):
        padded = np.pad(whole(2, side, side, 6), [(0, 0), (1, 2), (2, 1), (0, 0)], "reflect")
        shuffled = padded.reshape(2, side + 3, side + 3, 2, 3).mT.reshape(padded.shape)
        return len(shuffled[:, ::-1, 1:].transpose([0, 3, 1, 2]).pieces)

    assert all(a == b <= 9 for a, b in itertools.pairwise(map(boxes, (10, 1000, 100_000))))


def test_a_pattern_that_takes_too_many_boxes_is_given_up():
    with pytest.raises(Irregular):
        whole(9973, 7919).mT.reshape(9973, 7919).mT  # noqa: B018

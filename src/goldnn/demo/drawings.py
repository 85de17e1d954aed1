"""The demo's data: noisy drawings of four shapes."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array

SIZE = 24

_NORMS: dict[str, Callable[[Array, Array], Array]] = {  # a shape is where its norm is under 1
    "circle": np.hypot,
    "square": lambda x, y: 1.15 * np.maximum(abs(x), abs(y)),
    "triangle": lambda x, y: np.maximum(1.3 * y, 2 * abs(x) - y),
    "cross": lambda x, y: np.maximum(np.maximum(abs(x), abs(y)), 3.3 * np.minimum(abs(x), abs(y))),
}
CLASSES = tuple(_NORMS)

_RADII = (7.5, 10)
_MOST_OFF_CENTER = 1.5
_PAPER, _INK, _NOISE = 0.1, 0.9, 0.05


def drawings(count: int, seed: int) -> tuple[Array, Array]:
    """Grey pixels of the shape [count, SIZE, SIZE, 1], and their classes, which take turns."""
    generator = np.random.default_rng(seed)
    classes = np.arange(count) % len(CLASSES)
    brightness = np.array([_draw(CLASSES[number], generator) for number in classes])
    return np.rint(255 * brightness).astype(np.uint8)[..., None], classes


def _draw(shape: str, generator: np.random.Generator) -> Array:
    radius = generator.uniform(*_RADII)
    center = (SIZE - 1) / 2 + generator.uniform(-_MOST_OFF_CENTER, _MOST_OFF_CENTER, (2, 1, 1))
    y, x = (np.indices((SIZE, SIZE)) - center) / radius
    coverage = np.clip((1 - _NORMS[shape](x, y)) * radius + 0.5, 0, 1)
    brightness: Array = _PAPER + (_INK - _PAPER) * coverage + generator.normal(0, _NOISE, x.shape)
    return brightness.clip(0, 1)

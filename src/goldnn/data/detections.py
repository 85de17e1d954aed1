"""The boxes of a model that ends in detection post-processing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.framing import Placement
from goldnn.graph import Graph, Node
from goldnn.ops import attributes_of

_AS_LEFT_TOP_RIGHT_BOTTOM = [1, 0, 3, 2]


class Detection(NamedTuple):
    number: int
    """Its class."""
    label: str | None
    score: float
    box: tuple[float, ...]
    """Left, top, right and bottom."""


@dataclass(frozen=True)
class Detector:
    node: Node
    outputs: Sequence[int]
    """Where the boxes, classes, scores and count are among the model's outputs."""

    @staticmethod
    def of(graph: Graph) -> "Detector | None":
        for node in graph.nodes:
            if node.op == "detect" and set(graph.outputs).issuperset(node.outputs):
                return Detector(node, [*map(graph.outputs.index, node.outputs)])
        return None

    @property
    def classes(self) -> int:
        """Without the background."""
        return int(self.node.attributes["classes"])

    def detections(
        self, results: Sequence[Array], placement: Placement | None, names: Mapping[int, str]
    ) -> list[Detection]:
        """Best first, in the image's pixels. With no image, they are in fractions of the input's size."""
        boxes, classes, scores, count = (results[position][0] for position in self.outputs)
        slots = self._filled_slots(int(count))
        slots = slots[np.argsort(-scores[slots], kind="stable")]
        corners = boxes[slots][:, _AS_LEFT_TOP_RIGHT_BOTTOM]
        if placement:
            corners = placement.in_image(corners)
        found = zip(classes[slots].astype(int).tolist(), scores[slots].tolist(), corners.tolist(), strict=True)
        return [Detection(number, names.get(number), score, tuple(box)) for number, score, box in found]

    def _filled_slots(self, count: int) -> Array:
        """Where boxes compete across classes, each has a slot for each class that it may list."""
        attributes = attributes_of(self.node)
        spacing = 1 if attributes["boxes_per_class"] else attributes["classes_per_box"]
        return np.arange(count * spacing).reshape(count, spacing)[:, : self.classes].ravel()

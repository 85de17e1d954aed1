"""What the writers of all file formats share."""

from goldnn.writing.formulas import FORMULAS, by_formula, shuffle_by_gather
from goldnn.writing.groups import group_for, needs_activation, with_scaled_bias
from goldnn.writing.node_writer import NodeWriter, float32
from goldnn.writing.rounding import rounding_difference
from goldnn.writing.shapes import inferred_shapes, usual_shape

__all__ = [
    "FORMULAS",
    "NodeWriter",
    "by_formula",
    "float32",
    "group_for",
    "inferred_shapes",
    "needs_activation",
    "rounding_difference",
    "shuffle_by_gather",
    "usual_shape",
    "with_scaled_bias",
]

"""How operators are declared.

A definition takes its operands by position, as `Tensor`s that hold their values, and its attributes by keyword.
It may also name these keywords, which the engine fills in:

    out      the declared result, for its type and quantization (`outs` if there are several)
    rule     the `Rule` that the profile gives the operator's family
    context  the `Context`, to run subgraphs

It returns an array, or a list of them, and never writes to an operand. A shape function takes the same operands and
any of the same keywords. It checks them and returns the result's shape, or a list of shapes. Where it touches a shape
or value that arrives only at run time, `Unknown` is raised for it, and it is asked again then.

What else can be said of an operator is in `traits.py`.

Whatever a model can get wrong is refused by an explicit check (`require`, and those of `ops.checks`). An exception that
comes from NumPy or Python is a bug in the definition.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from goldnn.arithmetic import Array
from goldnn.arithmetic.families import FAMILIES
from goldnn.graph import Node
from goldnn.ops.shapes import ShapeFunction, Trial
from goldnn.ops.traits import Contraction, Operator

Definition = TypeVar("Definition", bound=Callable[..., Array | Sequence[Array]])

OPERATORS: dict[str, Operator] = {}


def operator(
    shape: ShapeFunction | Trial, *, name: str | None = None, **traits: Any
) -> Callable[[Definition], Definition]:
    """Declare an operator with these fields of `Operator`. It is named after its definition, less a last underscore."""

    def declare(definition: Definition) -> Definition:
        key = name or definition.__name__.rstrip("_")
        assert key not in OPERATORS, f"{key} is defined twice"
        assert isinstance(shape, Trial) or not traits.get("moves"), f"{key} moves elements, so its shape is a trial"
        family = traits.get("family")
        assert not isinstance(family, str) or family in FAMILIES, f"arithmetic/families.py has no {family}"
        OPERATORS[key] = Operator(definition, shape, **traits)
        return definition

    return declare


def attributes_of(node: Node) -> dict[str, Any]:
    """The node's attributes, with its operator's defaults filled in."""
    return {**OPERATORS[node.op].defaults, **node.attributes}


def ignores_position(node: Node) -> bool:
    """Whether it is elementwise, with one scale for each tensor, under a rule that rounds alike everywhere."""
    if node.op not in OPERATORS or not OPERATORS[node.op].elementwise or (node.rule and node.rule.simd):
        return False
    return not any(tensor.has_several_scales for tensor in (*node.operands, *node.outputs))


def contraction_of(node: Node) -> Contraction | None:
    declared = OPERATORS.get(node.op)
    return declared.contraction if declared else None


def channel_axis(node: Node) -> int:
    """The axis of a contraction's weights that runs over its result's channels."""
    contraction = contraction_of(node)
    assert contraction is not None
    return contraction.channel_axis(node) if callable(contraction.channel_axis) else contraction.channel_axis

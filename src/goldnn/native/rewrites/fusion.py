"""Operator fusion: merging a node into the only one that reads its result. Every rounding is kept."""

from goldnn.graph import Node
from goldnn.native.rewrites.groups import (
    ELEMENTWISE,
    RESIZED_ARG_MAX,
    group,
    is_byte,
    is_elementwise,
    originals,
    variables,
)
from goldnn.ops import contraction_of, ignores_position
from goldnn.ops.layers.reduction import reduced_axes
from goldnn.passes.matching import Pattern, decline_unless, only_use, op, rewrite

MAX_GROUP = 24
"""Nodes in one kernel, whose time to compile grows faster than its length."""

_ELEMENTWISE_PAIR = Pattern(is_elementwise).with_any_operand(only_use(Pattern(is_elementwise)))


@rewrite(Pattern(lambda node: ignores_position(node) or contraction_of(node)).with_any_operand(op("identity")))
def skip_identity(consumer: Node, identity: Node) -> list[Node]:
    """Moves that cancel leave one behind, which would keep its neighbours from fusing."""
    source = identity.operands[0]
    decline_unless(source.has_type_of(identity.outputs[0]), "it changes what the values stand for")
    return [consumer.rewired({identity.outputs[0]: source})]


@rewrite(_ELEMENTWISE_PAIR)
def fuse_through_wide_values(consumer: Node, producer: Node) -> list[Node]:
    """Formulas on floats and wide integers are cheap beside storing them."""
    between = producer.outputs[0]
    decline_unless(not is_byte(between), "bytes are better left to tables")
    decline_unless(between.shape == consumer.outputs[0].shape, "a broadcast would repeat the producer's work")
    decline_unless(len(originals(producer)) + len(originals(consumer)) <= MAX_GROUP, "the group would be too large")
    return [group(ELEMENTWISE, producer, consumer)]


@rewrite(_ELEMENTWISE_PAIR)
def fuse_into_table(consumer: Node, producer: Node) -> list[Node]:
    """Whatever depends on one byte alone is a table, even by several paths, as x * sigmoid(x) does."""
    sources = {*variables(producer), *variables(consumer)} - {*producer.outputs}
    decline_unless(len(sources) == 1, "it depends on several tensors")
    decline_unless(all(map(is_byte, (*sources, *producer.outputs, *consumer.outputs))), "not all its tensors are bytes")
    return [group(ELEMENTWISE, producer, consumer)]


@rewrite(op("arg_max")(only_use(op("resize"))))
def fuse_resize_and_arg_max(arg_max: Node, resize: Node) -> list[Node]:
    """A segmentation model's last step, whose resized scores would be its largest tensor by far."""
    decline_unless(resize.attributes["method"] == "bilinear", "the resize is not bilinear")
    decline_unless(is_byte(resize.outputs[0]), "the scores are not bytes")
    decline_unless(reduced_axes(*arg_max.operands) == (3,), "the maximum is not among the channels")
    return [group(RESIZED_ARG_MAX, resize, arg_max)]

"""Where a format's runtime will round a written node by another rule than the graph does."""

from goldnn.arithmetic import Profile
from goldnn.graph import Node
from goldnn.passes import rule_for, rule_key


def rounding_difference(node: Node, profile: Profile, runtime: Profile, title: str, is_in_float: bool) -> str | None:
    """A sentence that names both rules. A node `is_in_float` if it is written between conversions."""
    key = rule_key(node)
    own = rule_for(node, profile)
    if key is None or own is None or not _rule_matters(node, key):
        return None
    theirs = runtime.rule("quantize" if is_in_float else key)
    if own == theirs:
        return None
    kind = node.origin.kind if node.origin else node.op
    how = "in float32 and " if is_in_float else ""
    return f"{kind} rounds by {own}, but in {title} {how}by {theirs}"


def _rule_matters(node: Node, key: str) -> bool:
    quantized = [tensor for tensor in (*node.operands, *node.outputs) if tensor.is_quantized]
    if key.partition(".")[0] in ("concat", "select"):  # they round only where they rescale
        return len({tensor.quantization for tensor in quantized}) > 1
    is_integer = bool(quantized) or node.operands[0].dtype.kind in "iu"
    # On floats, only this operator's rules differ by more than the last bits.
    return is_integer or node.op == "local_response_normalize"

"""Lowering a list of nodes, among which loops and branches are lowered with their regions, into one list of steps.

A value that control flow decides lies in a *variable*: a buffer that is assigned in several places.

    while                                        if
          variables = operands                         branch to THEN if the condition holds
          branch to TEST                               the other region; variables = its results
    TOP   the body; variables = its results            branch to END
    TEST  the condition                          THEN  the first region; variables = its results
          branch to TOP if it holds              END

Each region has a plan of its own, so that no copy made on one path is taken for granted on another.
"""

from collections.abc import Sequence

from goldnn.errors import Untraceable
from goldnn.graph import Graph, Node, Tensor
from goldnn.native.layout import Layout
from goldnn.native.lowering import check_limits, lower
from goldnn.native.lowering.copies import relaid
from goldnn.native.plan import Address, KernelPlan, Placed, Step, outermost
from goldnn.native.rewrites import originals
from goldnn.ops.control import carried_positions
from goldnn.passes.matching import Declined


def try_to_lower(plan: KernelPlan, node: Node) -> str | None:
    """The reason, if the node has no kernel."""
    try:
        if node.regions:
            check_limits(node)
            _CONSTRUCTS[node.op](plan, node)
        else:
            lower(plan, node)
    except (Declined, Untraceable) as reason:
        return str(reason)
    return None


class _Construct:
    """Gathers the steps of one loop or branch. The plan gets none of them until all its regions are lowered."""

    def __init__(self, plan: KernelPlan, node: Node) -> None:
        self._outer = plan
        self._node = node
        self._plan = KernelPlan(plan.target, plan.threads, {})
        self._plan.node = node

    def variable(self, tensor: Tensor) -> Placed:
        return self._plan.allocate(Layout.of(tensor))

    def label(self) -> Step:
        return self._plan.label()

    def mark(self, label: Step) -> None:
        self._plan.steps.append(label)

    def branch(self, label: Step, condition: Placed | None = None) -> None:
        """Go on at the label if the condition holds, or if there is none."""
        self._plan.branch(label, condition and condition.buffer)

    def run(self, name: str, arguments: Sequence[Placed | None]) -> list[Placed]:
        """Lower a region, and give its results. It has its own copy of each constant argument, which is None."""
        region = self._node.regions[name]
        plan = KernelPlan(self._plan.target, self._plan.threads, region.consumers())
        plan.places.update({tensor: at for tensor, at in zip(region.inputs, arguments, strict=True) if at})
        for node in region.nodes:
            _lower_or_decline(plan, node)
        self._plan.steps += plan.steps
        self._plan.margin = max(self._plan.margin, plan.margin)
        return [plan.find(tensor) for tensor in region.outputs]

    def assign(self, variables: Sequence[Placed], values: Sequence[Placed]) -> None:
        """All at once: a value that lies in one of the variables is set aside before any is overwritten."""
        changes = [pair for pair in zip(variables, values, strict=True) if not _is_same(*pair)]
        overwritten = {outermost(variable.buffer).buffer for variable, _ in changes}
        safe_values = [
            relaid(self._plan, value, variable.layout) if outermost(value.buffer).buffer in overwritten else value
            for variable, value in changes
        ]
        for (variable, _), value in zip(changes, safe_values, strict=True):
            copy = relaid(self._plan, value, variable.layout).buffer
            copy.within = Address(variable.buffer)
            copy.is_variable = True
            variable.buffer.pinned |= value.buffer.pinned  # so that the two may become one

    def finish(self, results: Sequence[Placed]) -> None:
        self._outer.steps += self._plan.steps
        self._outer.margin = max(self._outer.margin, self._plan.margin)
        self._outer.places.update(zip(self._node.outputs, results, strict=False))


def _is_same(a: Placed, b: Placed) -> bool:
    return a.buffer is b.buffer and b.layout.in_order and a.layout.encoding == b.layout.encoding


def _lower_or_decline(plan: KernelPlan, node: Node) -> None:
    reason = try_to_lower(plan, node)
    if reason is None:
        return
    members = originals(node)
    if len(members) == 1:
        raise Declined(f"{node}: {reason}")
    for member in members:
        _lower_or_decline(plan, member)


def _arguments(plan: KernelPlan, region: Graph, operands: Sequence[Tensor]) -> list[Placed | None]:
    pairs = zip(region.inputs, operands, strict=True)
    return [plan.find(operand) if tensor.value is None else None for tensor, operand in pairs]


def _while(plan: KernelPlan, node: Node) -> None:
    code = _Construct(plan, node)
    body = node.regions["body"]
    operands = node.operands
    variables = {position: code.variable(operands[position]) for position in carried_positions(body)}
    values = [variables.get(position, at) for position, at in enumerate(_arguments(plan, body, operands))]
    top = code.label()
    test = code.label()

    code.assign([*variables.values()], [plan.find(operands[position]) for position in variables])
    code.branch(test)
    code.mark(top)
    results = code.run("body", values)
    code.assign([*variables.values()], [results[position] for position in variables])
    code.mark(test)
    code.branch(top, code.run("condition", values)[0])
    code.finish([at or plan.find(operand) for at, operand in zip(values, operands, strict=True)])


def _if(plan: KernelPlan, node: Node) -> None:
    code = _Construct(plan, node)
    condition, *operands = node.operands
    arguments = _arguments(plan, node.regions["then"], operands)
    variables = [code.variable(tensor) for tensor in node.outputs]
    then = code.label()
    end = code.label()

    code.branch(then, plan.find(condition))
    code.assign(variables, code.run("otherwise", arguments))
    code.branch(end)
    code.mark(then)
    code.assign(variables, code.run("then", arguments))
    code.mark(end)
    code.finish(variables)


_CONSTRUCTS = {"while": _while, "if": _if}

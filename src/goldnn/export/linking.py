"""Ahead-of-time linking: one object file with a model's kernels, its constants, and a function that calls them."""

from dataclasses import replace

from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node
from goldnn.native.code import object_file
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL, WORD_BYTES, branch_is_taken
from goldnn.native.memory import ARENA_SLOT, CONSTANTS_SLOT, FIRST_CALLER_SLOT, Image
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.status import STATUS_SLOT, has_failed, new_status
from goldnn.native.targets import Target


def _with_constant_outputs_copied(graph: Graph) -> Graph:
    """An output that is a constant has to be copied out like any other."""
    copies = {tensor: tensor.shaped(tensor.shape) for tensor in graph.outputs if tensor.value is not None}
    copying = [Node("identity", (constant,), (copy,), proven=True) for constant, copy in copies.items()]
    outputs = [copies.get(tensor, tensor) for tensor in graph.outputs]
    return replace(graph, nodes=[*graph.nodes, *copying], outputs=outputs)


def single_image(graph: Graph, target: Target) -> Image:
    """The image of a specialized graph, all of which must have kernels."""
    rewritten = rewrite(_with_constant_outputs_copied(graph))
    partitioning = partition(rewritten, target, threads=1)
    if partitioning.declined:
        reasons = dict.fromkeys(f"{node}: {reason}" for node, reason in partitioning.declined.items())
        raise UnsupportedError("these operators have no native kernel:\n  " + "\n  ".join(reasons))
    match partitioning.parts:
        case [Image() as image] if image.inputs == rewritten.arguments and image.outputs == rewritten.results:
            return image
    raise UnsupportedError("it has an empty input or output, or state that never changes")


def error_codes(image: Image) -> dict[str, int]:
    """A code, from 1 up, for each operator that has a check."""
    operators = dict.fromkeys(
        image.place(position) for position, step in enumerate(image.calls) if step.kernel.problems
    )
    return {operator: code for code, operator in enumerate(operators, 1)}


def link(symbol: str, image: Image, target: Target) -> bytes:
    """Defines int symbol(const void *const inputs[], void *const outputs[], void *arena), and nothing else."""
    f = Function(symbol, ["ptr", "ptr", "ptr"], returns="i32")
    inputs, outputs, arena = f.parameters
    callers = [(inputs + WORD_BYTES * n).load_pointer() for n in range(len(image.inputs))]
    callers += [(outputs + WORD_BYTES * n).load_pointer() for n in range(len(image.outputs))]
    constants = f.table(image.constants)
    status = new_status(f)
    bases = {CONSTANTS_SLOT: constants, ARENA_SLOT: arena, STATUS_SLOT: status}
    bases.update(enumerate(callers, FIRST_CALLER_SLOT))
    slots = f.stack(WORD_BYTES * len(bases))
    for slot, base in bases.items():
        (slots + WORD_BYTES * slot).store(base)

    distinct_texts = dict.fromkeys(step.kernel.text for step in image.calls if step.kernel.text)
    names = {text: f"{symbol}_kernel{n}" for n, text in enumerate(distinct_texts)}
    codes = error_codes(image)
    labels = {position + step.jump: f.label() for position, step in enumerate(image.calls) if step.jump}
    for position, step in enumerate(image.calls):
        if position in labels:
            f.mark(labels[position])
        elif step.jump:
            with f.when(branch_is_taken(slots, constants + step.offset)):
                f.go(labels[position + step.jump])
        else:
            f.perform(names[step.kernel.text], slots, constants + step.offset, "i64 0", f"i64 {step.units}")
        if step.kernel.problems:
            with f.when(has_failed(status)):
                f.leave(f"i32 {codes[image.place(position)]}")
    f.leave("i32 0")
    kernels = {name: text.replace(SYMBOL, name) for text, name in names.items()}
    return object_file(f.text(), kernels, target)

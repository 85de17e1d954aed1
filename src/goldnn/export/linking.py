"""One object file with a plan's kernels, its constants, and a function that calls the steps in order."""

from dataclasses import replace

from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node, Tensor
from goldnn.native.code import object_file
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.memory import ARENA_SLOT, CONSTANTS_SLOT, FIRST_CALLER_SLOT, Image
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.targets import Target


def single_image(graph: Graph, target: Target) -> Image:
    """The image of a specialized graph, all of which must have kernels."""
    # A result that is a constant has to be copied out like any other.
    copies: dict[Tensor, Tensor] = {t: t.shaped(t.shape) for t in graph.outputs if t.value is not None}
    nodes = [*graph.nodes, *(Node("identity", (old,), (new,), proven=True) for old, new in copies.items())]
    parts = partition(
        rewrite(replace(graph, nodes=nodes, outputs=[copies.get(t, t) for t in graph.outputs])), target, 1
    )
    if parts.declined:
        reasons = dict.fromkeys(f"{node}: {reason}" for node, reason in parts.declined.items())
        raise UnsupportedError("these operators have no native kernel:\n  " + "\n  ".join(reasons))
    match parts.parts:
        case [Image() as image] if (image.inputs, image.outputs) == (parts.graph.arguments, parts.graph.results):
            return image
    raise UnsupportedError("it has an empty input or output, or state that never changes")


def link(symbol: str, image: Image, target: Target) -> bytes:
    """Defines void symbol(const void *const inputs[], void *const outputs[], void *arena), and nothing else."""
    f = Function(symbol, ["ptr", "ptr", "ptr"])
    inputs, outputs, arena = f.parameters
    callers = [(inputs + 8 * n).load_pointer() for n in range(len(image.inputs))]
    callers += [(outputs + 8 * n).load_pointer() for n in range(len(image.outputs))]
    constants, slots = f.table(image.constants), f.stack(8 * (FIRST_CALLER_SLOT + len(callers)))
    for slot, base in ((CONSTANTS_SLOT, constants), (ARENA_SLOT, arena), *enumerate(callers, FIRST_CALLER_SLOT)):
        (slots + 8 * slot).store(base)
    names = {text: f"{symbol}_kernel{n}" for n, text in enumerate(dict.fromkeys(s.kernel.text for s in image.calls))}
    for step in image.calls:
        f.perform(names[step.kernel.text], slots, constants + step.offset, "i64 0", f"i64 {step.units}")
    kernels = {name: text.replace(SYMBOL, name) for text, name in names.items()}
    return object_file(f.text(), kernels, target)

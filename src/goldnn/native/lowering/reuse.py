"""Building each kernel's IR once. A network repeats its layers, and a model with free sizes is lowered again and again.

A traced kernel depends on its nodes only through their *essence*: all but their tensors' identities and shapes.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from types import FunctionType, MethodType

from goldnn.graph import Node, Tensor
from goldnn.graph.limits import MAX_RANK
from goldnn.native.kernels import Kernel
from goldnn.native.rewrites.groups import originals

MAX_KERNELS = 1024


def _attribute_essence(value: object) -> object:
    """A closure may hold a model's weights, so it gives a list, which no cache can keep."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    return [] if isinstance(value, FunctionType) and value.__closure__ else value


def essence(group: Node) -> Hashable:
    numbers: dict[Tensor, int] = {}

    def of_tensor(tensor: Tensor | None) -> Hashable:
        if tensor is None:
            return None
        is_setting = tensor.value is not None and tensor.size <= (1 if tensor.is_float else MAX_RANK)
        values = tensor.data.tobytes() if is_setting else None  # a single number, or a list of axes
        return numbers.setdefault(tensor, len(numbers)), tensor.element, tensor.quantization, values

    def of_node(node: Node) -> Hashable:
        # The text tells 0.0 from -0.0, and 1 from 1.0.
        attributes = ((name, _attribute_essence(value)) for name, value in node.attributes.items())
        settings = [(name, value, "" if callable(node.attributes[name]) else repr(value)) for name, value in attributes]
        positions = node.outputs[0].shape if node.rule and node.rule.simd else None
        return node.op, node.rule, positions, *settings, *map(of_tensor, (*node.inputs, *node.outputs))

    return tuple(map(of_node, originals(group)))


@lru_cache(MAX_KERNELS)
def _slot(key: Hashable) -> list[Kernel]:
    """Empty until its kernel is built. A cache of the building itself would keep the nodes, and with them weights."""
    return []


def reused(build: Callable[[], Kernel], *key: Hashable) -> Kernel:
    """The kernel that was built for this key before, if any. The key must hold all that `build` depends on."""
    try:
        slot = _slot(key)
    except TypeError:  # some attribute cannot be hashed
        return build()
    if not slot:
        slot.append(build())
    return slot[0]

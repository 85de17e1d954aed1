"""A builder that writes each node into a file as it comes."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.errors import UnsupportedError, located
from goldnn.graph import Builder, Node, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, evaluate, infer
from goldnn.passes import rule_for


def float32() -> Tensor:
    return Tensor(np.dtype(np.float32))


class NodeWriter(Builder, ABC):
    """Each node that is added is written at once, so one operator can be written as several others."""

    title: str
    """What messages call the format."""

    def __init__(self, profile: Profile, results: Collection[Tensor]) -> None:
        super().__init__()
        self.profile = profile
        self._results = set(results)

    @abstractmethod
    def write(self, node: Node) -> None:
        """Write a node of a known operator, which has all its attributes."""

    def translate(self, node: Node) -> None:
        """Write one of the graph's own nodes."""
        self.origin = node.origin
        with located(node):
            try:
                self.fold_or_write(node)
            except Unknown:
                raise UnsupportedError(f"{self.title} needs a shape or value that it gets only at run time") from None

    def add(self, node: Node) -> None:
        if all(tensor.has_shape for tensor in node.operands):
            for tensor, shape in zip(node.outputs, infer(self.bound(node)) or (), strict=False):
                tensor.dims = shape
        self.fold_or_write(node)

    def bound(self, node: Node) -> Node:
        return replace(node, rule=rule_for(node, self.profile))

    def fold_or_write(self, node: Node) -> None:
        if node.op not in OPERATORS:
            raise UnsupportedError("goldnn does not support it, and so cannot write it")
        if self.folds(node):
            values = evaluate(self.bound(node), [None] * len(node.inputs))
            for tensor, value in zip(node.outputs, values, strict=True):
                tensor.dims = value.shape
                tensor.value = value
        else:
            self.write(replace(node, attributes=attributes_of(node)))

    def folds(self, node: Node) -> bool:
        """Whether it only turns constants into tensors that the user does not know."""
        is_hidden = all(tensor.index is None and tensor not in self._results for tensor in node.outputs)
        is_constant = all(tensor.value is not None for tensor in node.operands)
        return is_hidden and is_constant and OPERATORS[node.op].is_foldable

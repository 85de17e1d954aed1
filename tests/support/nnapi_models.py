"""Short ways to build NNAPI models, and a sample of Android's examples."""

import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from goldnn import nnapi
from goldnn.specs import read_vectors

_SCALARS = {bool: "BOOL", int: "INT32", float: "FLOAT32"}


class Ref(NamedTuple):
    index: int
    type: str
    quantization: tuple


class ModelMaker:
    """Builds a model from nested calls. Python's scalars and models become constants."""

    def __init__(self, name=""):
        self.model = nnapi.Model(name)
        self.inputs = []

    def operand(self, type_, dims=(), *quantization):
        return Ref(self.model.add_operand(type_, dims, *quantization), type_, quantization)

    def input(self, *description):
        self.inputs.append(self.operand(*description))
        return self.inputs[-1]

    def constant(self, type_, value, *quantization):
        operand = self.operand(type_, () if value is None else np.shape(value), *quantization)
        self.model.set_operand_value(operand.index, value)
        return operand

    def _index(self, argument):
        if isinstance(argument, nnapi.Model):
            index = self.model.add_operand("MODEL")
            self.model.set_operand_value_from_model(index, argument)
            return index
        return (argument if isinstance(argument, Ref) else self.constant(_SCALARS[type(argument)], argument)).index

    def apply(self, name, *arguments, out=None):
        """By default the result has the first tensor's type and quantization, and an unknown rank."""
        if out is None:
            first = next(argument for argument in arguments if isinstance(argument, Ref))
            out = self.operand(first.type, (), *first.quantization)
        outputs = [out] if isinstance(out, Ref) else out
        self.model.add_operation(name, [*map(self._index, arguments)], [output.index for output in outputs])
        return out

    def finish(self, *outputs):
        self.model.identify_inputs_and_outputs([ref.index for ref in self.inputs], [ref.index for ref in outputs])
        return self.model.finish()


@cache
def small_records(shared):
    """The valid examples of a few thousand elements at most."""
    records = (record for path in sorted((shared / "nnapi" / "vectors").iterdir()) for record in read_vectors(path))
    return [
        record
        for record in records
        if not record.expect_failure and sum(o.data.size for o in record.operands if o.data is not None) < 5000
    ]


@cache
def sample_records(shared):
    """One example for each set of operations and operand types that the suite has."""
    kinds = defaultdict(list)
    for record in small_records(shared):
        main = record.main
        tested = record.operation_names
        operations = (operation for operation in main.operations if operation.name in tested)
        kinds[tuple((o.name, *(main.operands[n].type for n in o.inputs + o.outputs)) for o in operations)].append(
            record
        )
    return [*map(random.Random(0).choice, kinds.values())]

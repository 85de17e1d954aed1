"""Damaged ONNX files. For a long trial: python tests/support/onnx_mutations.py 20000"""

import contextlib
from functools import cache

import numpy as np
import onnxruntime_nodes
from google.protobuf.message import Message
from mutation_trial import damage_bytes, main, other_number
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper
from onnx_draws import DRAWS, drawn
from onnx_node_tests import FORMS, all_cases, formed
from qdq_models import in_functions

from goldnn.onnx_format.read.table import TRANSLATIONS

MUTANTS_OF_A_MODEL = 5
HUGE_NUMBERS = [-(2**63), 2**32, 2**40, 2**63 - 1]


@cache
def _node_tests():
    """Those of the operators that goldnn reads, by their last one, so that each is as likely."""
    known = {kind for _, kind in TRANSLATIONS}
    by_kind = {}
    for case in all_cases():
        kinds = [node.op_type for node in case.model.graph.node]
        if known.issuperset(kinds):
            by_kind.setdefault(kinds[-1], []).append(case)
    return [*by_kind.values()]


def _one_of(choices, random):
    return choices[random.integers(len(choices))]


@cache
def sound_model(number):
    """A node test, a drawn node, which may lie in a function, or a quantized operator."""
    random = np.random.default_rng(number)
    if number % 20 == 2:
        return in_functions(drawn(_one_of([*DRAWS], random), number)[1])
    if number % 5 < 2:
        case = _one_of(_one_of(_node_tests(), random), random)
        return formed(case, _one_of(FORMS, random))[0].SerializeToString()
    if number % 5 < 4:
        return drawn(_one_of([*DRAWS], random), number)[1]
    return onnxruntime_nodes.make(_one_of([*onnxruntime_nodes.KINDS], random), number).model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field.name
        for inner in value if field.is_repeated else [value]:
            if isinstance(inner, Message):
                yield from _fields(inner)


def _number(value, random):
    is_huge = not isinstance(value, float | np.floating) and random.random() < 0.1
    return _one_of(HUGE_NUMBERS, random) if is_huge else other_number(value, random)


def _other(value, name, model, random):
    """A name becomes another that the model has, so that it still leads somewhere."""
    if name == "op_type":
        return _one_of([*TRANSLATIONS], random)[1]
    if isinstance(value, str):
        tensors = [name for node in model.graph.node for name in (*node.input, *node.output)]
        return _one_of(["", *tensors], random)
    if isinstance(value, bytes):
        return _one_of([b"", b"\xff", b"SAME_UPPER", b"VALID", b"linear", b"reflect", value[:-1]], random)
    if name in ("data_type", "elem_type"):
        return _one_of(TensorProto.DataType.values(), random)
    return _number(value, random)


def _damage_constant(tensor, random):
    """It stays a whole tensor: with another element, shape or type."""
    values = numpy_helper.to_array(tensor).copy()
    kind = random.random()
    if kind < 0.15:
        values = values.astype(_one_of([bool, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32], random))
    elif kind < 0.4 or not values.size:
        shape = values.shape
        values = np.resize(values, _one_of([(), (0,), (1, *shape), shape[1:], (*shape[:-1], values.size + 1)], random))
    else:
        place = random.integers(values.size)
        values.flat[place] = np.array(_number(values.flat[place], random)).astype(values.dtype)
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _damage_list(values, name, model, random):
    place = random.integers(len(values))
    kind = random.random()
    if kind < 0.2 or (isinstance(values[place], Message) and kind < 0.6):
        del values[place]
    elif kind < 0.3 or isinstance(values[place], Message):
        values.append(values[place])
    else:
        values[place] = _other(values[place], name, model, random)


def _add_attribute(node, random):
    """One that its operator takes, with a value that few would give it."""
    translation = TRANSLATIONS.get((node.domain, node.op_type))
    names = translation.attribute_names if translation else []
    numbers = [other_number(1, random) for _ in range(random.integers(1, 5))]
    value = _one_of([numbers[0], numbers[0], numbers, other_number(1.0, random)], random)
    node.attribute.append(helper.make_attribute(_one_of(names or ["axis"], random), value))


def _damage(model, random):
    if random.random() < 0.1:
        return _add_attribute(_one_of(model.graph.node, random), random)
    fields = [*_fields(model)]
    # Numbers reach further into the reader than names do.
    telling = [(m, name) for m, name in fields if isinstance(m, AttributeProto | TensorProto) and name != "name"]
    message, name = _one_of(telling if telling and random.random() < 0.5 else fields, random)
    value = getattr(message, name)
    if isinstance(message, TensorProto) and random.random() < 0.7:
        return _damage_constant(message, random)
    if isinstance(value, Message):
        return message.ClearField(name)
    if isinstance(value, int | float | str | bytes):
        return setattr(message, name, _other(value, name, model, random))
    return _damage_list(value, name, model, random)


def damage_field(content, random):
    while True:
        model = ModelProto.FromString(content)
        with (
            contextlib.suppress(ValueError, TypeError, NotImplementedError),
            np.errstate(all="ignore"),
        ):  # the field cannot hold that
            _damage(model, random)
            return model.SerializeToString()


def mutant(seed):
    random = np.random.default_rng(seed)
    return (damage_field if seed % 4 else damage_bytes)(sound_model(seed // MUTANTS_OF_A_MODEL), random)


if __name__ == "__main__":
    main(mutant)

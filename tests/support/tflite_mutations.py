"""Damaged models must run or give a goldnn.Error. For a long trial: python tests/support/tflite_mutations.py 20000"""

import contextlib
from functools import cache

import numpy as np
import tflite_files as files
from mutation_trial import damage_bytes, main, other_number

from goldnn.cases.generator import catalogue, generate
from goldnn.tflite import to_bytes

HAND_MADE = [
    files.classifier,
    files.doubling_loop,
    files.growing_loop,
    files.two_signatures,
    files.variable_in_branch,
    files.variable_in_loop,
    lambda: files.sparse(np.eye(4, dtype=np.float32), (1, 2)),
]


@cache
def sound_model(number):
    """One in five is hand-made, and the others go through the generator's operators and types."""
    if number % 5 == 0:
        return HAND_MADE[number // 5 % len(HAND_MADE)]()
    pairs = catalogue()
    return to_bytes(generate(*pairs[number * 7919 % len(pairs)], number))


def _fields(table):
    for name, value in vars(table).items():
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from _fields(inner)
        if isinstance(value, int | float | np.ndarray):
            yield table, name


def damage_field(content, random):
    """Change a number, or a vector's element or length."""
    while True:
        whole = files.unpack(content)
        fields = [*_fields(whole)]
        table, name = fields[random.integers(len(fields))]
        value = getattr(table, name)
        if not isinstance(value, np.ndarray):
            value = other_number(value, random)
        elif not value.size or random.random() < 0.25:
            value = np.resize(value, max(value.size + random.choice([-1, 1, -value.size]), 0))
        else:
            is_operand = name == "data" and value.size % 4 == 0
            numbers = (value.view(np.int32) if is_operand else value).copy()
            place = random.integers(numbers.size)
            numbers[place] = np.array(other_number(numbers[place], random)).astype(numbers.dtype)
            value = numbers.view(value.dtype)
        setattr(table, name, value)
        with contextlib.suppress(TypeError):  # the field cannot hold that number
            return files.pack(whole)


def mutant(seed):
    random = np.random.default_rng(seed)
    return (damage_field if seed % 3 else damage_bytes)(sound_model(seed // 10), random)


if __name__ == "__main__":
    main(mutant)

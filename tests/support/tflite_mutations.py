"""Damaged models must run or give a goldnn.Error. For a long trial: python tests/support/tflite_mutations.py 20000"""

import argparse
import contextlib
import faulthandler
import resource
import traceback
from collections import Counter
from functools import cache

import numpy as np
import tflite_files as files

import goldnn
from goldnn.cases.generator import catalogue, generate
from goldnn.tflite import to_bytes

MEMORY_BYTES = 2**32
SECONDS = 30
LARGEST_INPUT = 2**20
NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 17, 127, 255, 1000, 65536, 2**30, 2**31 - 1]
REALS = [0.0, -1.0, 1e-45, 1e-20, 1e20, 3e38, np.inf, np.nan]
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


def damage_bytes(content, random):
    damaged = bytearray(content)
    if random.random() < 0.1:
        return content[: random.integers(len(content))]
    for place in random.integers(len(content), size=random.integers(1, 5)):
        damaged[place] = random.choice([0, 1, 127, 128, 255, damaged[place] ^ 1 << random.integers(8)])
    return bytes(damaged)


def _fields(table):
    for name, value in vars(table).items():
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from _fields(inner)
        if isinstance(value, int | float | np.ndarray):
            yield table, name


def _other(value, random):
    if isinstance(value, float | np.floating):
        return float(random.choice(REALS))
    return int(random.choice(NUMBERS) if random.random() < 0.6 else int(value) + random.choice([-1, 1]))


def damage_field(content, random):
    """Change a number, or a vector's element or length."""
    while True:
        whole = files.unpack(content)
        fields = [*_fields(whole)]
        table, name = fields[random.integers(len(fields))]
        value = getattr(table, name)
        if not isinstance(value, np.ndarray):
            value = _other(value, random)
        elif not value.size or random.random() < 0.25:
            value = np.resize(value, max(value.size + random.choice([-1, 1, -value.size]), 0))
        else:
            is_operand = name == "data" and value.size % 4 == 0
            numbers = (value.view(np.int32) if is_operand else value).copy()
            place = random.integers(numbers.size)
            numbers[place] = np.array(_other(numbers[place], random)).astype(numbers.dtype)
            value = numbers.view(value.dtype)
        setattr(table, name, value)
        with contextlib.suppress(TypeError):  # the field cannot hold that number
            return files.pack(whole)


def mutant(seed):
    random = np.random.default_rng(seed)
    return (damage_field if seed % 3 else damage_bytes)(sound_model(seed // 10), random)


def outcome(content, engine):
    try:
        graph = goldnn.load(content)
        with contextlib.suppress(goldnn.Error):
            to_bytes(graph)
        session = goldnn.Session(graph, engine=engine, threads=1, deadline=0.1)
        if any(np.prod(port.shape, dtype=float) > LARGEST_INPUT for port in session.inputs):
            return "loaded"
        session.run(*(np.ones(port.shape, port.dtype) for port in session.inputs))
    except goldnn.Error as error:
        return type(error).__name__
    return "ran"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--engine", default="native")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    outcomes = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        content = mutant(seed)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            outcomes[outcome(content, arguments.engine)] += 1
        except Exception:
            outcomes["other"] += 1
            print(f"seed {seed}:", traceback.format_exc(-2), flush=True)
    print(dict(outcomes))
    raise SystemExit(outcomes["other"] > 0)


if __name__ == "__main__":
    faulthandler.enable()
    main()

"""Running damaged models under a cap on memory and time. Each must run or give a goldnn.Error."""

import argparse
import ast
import contextlib
import faulthandler
import resource
import subprocess
import sys
import traceback
from collections import Counter

import numpy as np

import goldnn
from goldnn.formats import format_for

MEMORY_BYTES = 2**32
SECONDS = 30
LARGEST_INPUT = 2**20
NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 17, 127, 255, 1000, 65536, 2**30, 2**31 - 1]
REALS = [0.0, -1.0, 1e-45, 1e-20, 1e20, 3e38, np.inf, np.nan]
FREE_SIZE = 4


def damage_bytes(content, random):
    damaged = bytearray(content)
    if random.random() < 0.1:
        return content[: random.integers(len(content))]
    for place in random.integers(len(content), size=random.integers(1, 5)):
        damaged[place] = random.choice([0, 1, 127, 128, 255, damaged[place] ^ 1 << random.integers(8)])
    return bytes(damaged)


def other_number(value, random):
    if isinstance(value, float | np.floating):
        return float(random.choice(REALS))
    return int(random.choice(NUMBERS) if random.random() < 0.6 else int(value) + random.choice([-1, 1]))


def outcome(content, engine):
    try:
        graph = goldnn.load(content)
        with contextlib.suppress(goldnn.Error):
            format_for(graph).write(graph)
        session = goldnn.Session(graph, engine=engine, threads=1, deadline=0.1)
        shapes = [[FREE_SIZE if size is None else size for size in x.usual_dims or ()] for x in session.graph.inputs]
        if any(np.prod(shape, dtype=float) > LARGEST_INPUT for shape in shapes):
            return "loaded"
        session.run(*(np.ones(shape, port.dtype) for shape, port in zip(shapes, session.inputs, strict=True)))
    except goldnn.Error as error:
        return type(error).__name__
    return "ran"


def outcomes_of(script, count, engine):
    """The trial runs in a process of its own, which may crash."""
    finished = subprocess.run([sys.executable, script, str(count), "--engine", engine], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return ast.literal_eval(finished.stdout)


def main(mutant):
    faulthandler.enable()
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

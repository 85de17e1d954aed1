"""A damaged model runs or gives a goldnn.Error. GOLDNN_MUTATIONS sets how many are tried."""

import random

import numpy as np
import pytest
from damage import mutation_count
from nnapi_models import sample_records

import goldnn
from goldnn.nnapi import OperationCode
from goldnn.specs.record import DTYPES, LIFETIMES, ChannelScales

COUNT = mutation_count(1500)
INTEGERS = (-(2**31), -1000, -2, -1, 0, 1, 2, 3, 4, 7, 255, 1000, 2**31 - 1)
REALS = (-np.inf, -1, 0, 1e-40, 1e-9, 0.3, 1, 1000, 1e30, np.inf, np.nan)


def edited(rng, items, choices):
    """With one item replaced, dropped or added."""
    at = rng.randrange(len(items) + 1)
    new = (rng.choice(choices),)
    return rng.choice(
        [(*items[:at], *new, *items[at + 1 :]), items[:at] + items[at + 1 :], (*items[:at], *new, *items[at:])]
    )


def with_other_value(rng, operand):
    if operand.data is None or not operand.data.size:
        return operand
    data = operand.data.copy()
    with np.errstate(all="ignore"):
        data[rng.randrange(data.size)] = np.array(rng.choice(REALS if data.dtype.kind == "f" else INTEGERS)).astype(
            data.dtype
        )
    return operand._replace(data=data)


def with_other_dims(rng, operand):
    dims = edited(rng, operand.dims, (0, 1, 2, 3, 5, 2**31))
    fits = operand.data is not None and np.prod(dims, dtype=object) < 10**5
    return operand._replace(dims=dims, data=np.resize(operand.data, np.prod(dims, dtype=int)) if fits else operand.data)


def with_other_type(rng, operand):
    name = rng.choice([*DTYPES])
    with np.errstate(all="ignore"):
        return operand._replace(type=name, data=None if operand.data is None else operand.data.astype(DTYPES[name]))


OPERAND_CHANGES = [
    *[with_other_value] * 6,
    *[with_other_dims] * 3,
    with_other_type,
    lambda rng, operand: operand._replace(scale=rng.choice(REALS)),
    lambda rng, operand: operand._replace(zero_point=rng.choice(INTEGERS)),
    lambda rng, operand: operand._replace(lifetime=rng.choice(LIFETIMES)),
    lambda rng, operand: operand._replace(channel_quant=ChannelScales(rng.randrange(4), (rng.choice(REALS),) * 2)),
]


def with_other_wiring(rng, owner, operands):
    side = rng.choice(["inputs", "outputs"])
    return owner._replace(**{side: edited(rng, getattr(owner, side), range(operands))})


def changing_one(rng, items, change):
    at = rng.randrange(len(items))
    return (*items[:at], change(items[at]), *items[at + 1 :])


def damaged(rng, subgraph):
    count = len(subgraph.operands)
    draw = rng.random()
    if draw < 0.85:
        change = rng.choice(OPERAND_CHANGES)
        return subgraph._replace(operands=changing_one(rng, subgraph.operands, lambda operand: change(rng, operand)))
    if draw < 0.88:
        return with_other_wiring(rng, subgraph, count)
    change = rng.choice(
        [lambda o: with_other_wiring(rng, o, count), lambda o: o._replace(name=rng.choice([*OperationCode]).name)]
    )
    return subgraph._replace(operations=changing_one(rng, subgraph.operations, change))


def mutant(records, seed):
    rng = random.Random(seed)
    record = rng.choice(records)
    if rng.random() < 0.7:  # or else the declared shapes would refuse most changes before they ran
        results = ("TEMPORARY_VARIABLE", "SUBGRAPH_OUTPUT")
        record = record.mapped(lambda operand: operand._replace(dims=()) if operand.lifetime in results else operand)
    for _ in range(rng.randint(1, 2)):
        record = record._replace(subgraphs=changing_one(rng, record.subgraphs, lambda part: damaged(rng, part)))
    return record


def runs(record, engine):
    try:
        goldnn.Session(record, engine=engine, threads=1, deadline=0.02).run(*record.main.feed)
    except goldnn.Error:
        return False
    return True


@pytest.mark.parametrize(("engine", "count"), [("reference", COUNT), ("native", COUNT // 10)])
def test_damaged_models_run_or_are_refused(shared, engine, count):
    records = sample_records(shared)
    outcomes = []
    for seed in range(count):
        try:
            outcomes.append(runs(mutant(records, seed), engine))
        except Exception as error:
            error.add_note(f"mutation {seed} of {mutant(records, seed)}")
            raise
    assert 0.2 < np.mean(outcomes) < 0.8, "the mutations must try both the checks and the kernels"

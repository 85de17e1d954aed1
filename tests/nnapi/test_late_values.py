"""What a model leaves to the run changes nothing: Android's examples keep their expected outputs."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from nnapi_models import ModelMaker, sample_records

import goldnn
from goldnn.cases import check
from goldnn.cases.suites.criteria import case_of


def constants_as_inputs(record):
    main = record.main
    constants = [n for n, operand in enumerate(main.operands) if operand.lifetime.startswith("CONSTANT")]
    operands = [o._replace(lifetime="SUBGRAPH_INPUT") if n in constants else o for n, o in enumerate(main.operands)]
    return record.with_main(main._replace(operands=tuple(operands), inputs=(*main.inputs, *constants)))


def opened(record, what, lifetimes):
    """With unknown sizes or ranks, wherever NNAPI allows them."""
    conditions = {operation.inputs[0] for operation in record.main.operations if operation.name == "IF"}
    operands = [
        operand._replace(dims=(0,) * len(operand.dims) if what == "sizes" else ())
        if operand.lifetime in lifetimes and number not in conditions and not operand.channel_quant
        else operand
        for number, operand in enumerate(record.main.operands)
    ]
    return record.with_main(record.main._replace(operands=tuple(operands)))


RESULTS = ("TEMPORARY_VARIABLE", "SUBGRAPH_OUTPUT")


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("late_constants", "what", "lifetimes"),
    [
        (True, "sizes", ()),
        (False, "ranks", RESULTS),
        (False, "sizes", (*RESULTS, "SUBGRAPH_INPUT")),
        (True, "ranks", (*RESULTS, "SUBGRAPH_INPUT")),
    ],
    ids=["constants", "ranks of results", "all sizes", "everything"],
)
def test_examples_pass_with_shapes_and_constants_given_late(shared, late_constants, what, lifetimes):
    failures = []
    for record in sample_records(shared):
        fed = constants_as_inputs(record) if late_constants else record
        verdict = check(replace(case_of(fed), model=opened(fed, what, lifetimes)))
        failures += [] if verdict.passed else [str(verdict)]
    assert failures == []


def strided_pool():
    maker = ModelMaker()
    x = maker.input("TENSOR_FLOAT32", [1, 1, 6, 1])
    stride = maker.input("INT32")
    return maker.finish(maker.apply("MAX_POOL_2D", x, 2, stride, 1, 1, 1, 0))


ROW = np.arange(6, dtype=np.float32).reshape(1, 1, 6, 1)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_each_run_may_bring_another_parameter(engine):
    session = goldnn.Session(strided_pool(), engine=engine)
    stride = np.zeros((), np.int32)
    for step in [*range(1, 12), 2, 1]:
        stride[...] = step
        assert session.run(ROW, stride)[0].ravel().tolist() == list(range(0, 6, step))


def test_a_bad_parameter_is_refused_by_name_when_it_arrives():
    session = goldnn.Session(strided_pool())
    with pytest.raises(goldnn.ModelError, match=r"MAX_POOL_2D\): its input 2 \(stride_width, operand 1\) is 0"):
        session.run(ROW, np.int32(0))
    assert session.run(ROW, np.int32(5))[0].ravel().tolist() == [0, 5]


def test_a_session_with_late_parameters_can_be_pickled():
    session = goldnn.Session(strided_pool())
    session.run(ROW, np.int32(2))
    assert pickle.loads(pickle.dumps(session)).run(ROW, np.int32(3))[0].ravel().tolist() == [0, 3]


def test_graphs_for_old_parameters_are_forgotten():
    session = goldnn.Session(strided_pool(), engine="reference")
    session.run(ROW, np.int32(1))
    (first,) = map(weakref.ref, session.graph.nodes[0].attributes["translation"]._graphs.values())
    for step in range(2, 20):
        session.run(ROW, np.int32(step))
    gc.collect()
    assert first() is None


def test_shapes_that_follow_from_the_inputs_need_not_wait_for_a_run():
    maker = ModelMaker()
    x = maker.input("TENSOR_FLOAT32", [1, 4, 4, 2])
    pooled = maker.apply("AVERAGE_POOL_2D", maker.apply("RELU", x), 2, 2, 2, 2, 2, 0)
    session = goldnn.Session(maker.finish(maker.apply("MEAN", pooled, maker.constant("TENSOR_INT32", [1, 2]), 0)))
    assert [node.op for node in session.graph.nodes] == ["clamp", "average_pool", "reduce"]
    assert session.outputs[0].shape == (1, 2)

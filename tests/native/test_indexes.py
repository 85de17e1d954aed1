"""Indexes that arrive at run time: each is checked, and a slice is updated in place where nothing can tell."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled, layer
from native_loops import counted_loop, looped
from native_stepping import run_fenced

import goldnn
from goldnn.export import export_model
from goldnn.graph import Builder, Quantization, Tensor, int32
from goldnn.native.targets import host_target

TABLE = np.arange(30, dtype=np.int8).reshape(5, 6)
CALLER = """#include "net.h"
int main(int count, char **arguments) {
    static char arena[NET_ARENA_BYTES];
    int indexes[] = {0, 3 + count};
    char rows[12];
    return net_run((const void *[]){indexes}, (void *[]){rows}, arena);
}
"""


def indexing(op, dtype):
    """A graph whose two indexes must be below 5."""
    builder = Builder()
    x = Tensor.constant(TABLE, Quantization(np.arange(1, 6), 0, 0) if op == "embedding_lookup" else None)
    indexes = Tensor(dtype, {"gather_nd": (2, 1), "gather_elements": (1, 2)}.get(op, (2,)))
    if op == "embedding_lookup":
        y = builder.apply(op, indexes, x, out=Tensor(np.float32))
    elif op == "reverse_sequence":
        y = builder.apply(op, Tensor.constant(TABLE[:2, :4]), indexes, axis=1)
    else:
        y = builder.apply(op, x, indexes)
    return builder.graph([indexes], [y], name="net")


@pytest.mark.parametrize("op", ["gather", "gather_nd", "gather_elements", "embedding_lookup", "reverse_sequence"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int32, np.int64])
def test_an_index_out_of_range_is_the_same_error_on_both_engines(op, dtype):
    graph = indexing(op, dtype)
    native, reference = (goldnn.Session(graph, engine=engine) for engine in ("native", "reference"))
    assert not native.program().declined
    shape = graph.inputs[0].shape
    limits = np.iinfo(dtype)
    for index in (
        index for index in (5, -1, limits.min, limits.max, 2**32) if index and limits.min <= index <= limits.max
    ):
        message = f"net, operator 0 ({op}): the index {index} is outside an axis of size 5"
        for session in (native, reference):
            with pytest.raises(goldnn.RunError, match=f"^{re.escape(message)}$"):
                session.run(np.array([1, index], dtype).reshape(shape))
    last = np.array([4, 0], dtype).reshape(shape)
    np.testing.assert_array_equal(native.run(last), reference.run(last))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_code_returns_an_error_code(tmp_path):
    export_model(indexing("gather", np.int32), inputs=[np.int32([4, 0])]).write(tmp_path)
    (tmp_path / "try.c").write_text(CALLER)
    subprocess.run(["cc", "try.c", "net.o", "-o", "try"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "try"]).returncode == 0
    assert subprocess.run([tmp_path / "try", "one more"]).returncode > 0


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_the_start_of_an_update_is_clamped(dtype):
    builder = Builder()
    starts = Tensor(dtype, (2,))
    updated = builder.apply("update_slice", Tensor.constant(TABLE), Tensor.constant(-TABLE[:2, :3] - 1), starts)
    session = goldnn.Session(builder.graph([starts], [updated]))
    expected = TABLE.copy()
    expected[3:, :3] = -TABLE[:2, :3] - 1
    np.testing.assert_array_equal(session.run(np.array([np.iinfo(dtype).max, np.iinfo(dtype).min], dtype))[0], expected)


def filling_rows(reads_old_rows):
    """A loop that writes one row on each trip, and adds up a row of the tensor as it was before, or is after."""

    def step(net, count, rows, total):
        starts = net.apply("pack", count, int32(0))
        updated = net.apply("update_slice", rows, net.apply("add", total, total), starts)
        row = net.apply("gather", rows if reads_old_rows else updated, net.reshape(count, (1,)))
        return [updated, net.apply("add", total, row)]

    builder = Builder()
    trips, *carried = fed = [Tensor(np.int32, ()), Tensor(np.int32, (1000, 16)), Tensor(np.int32, (1, 16))]
    return builder.graph(fed, counted_loop(builder, trips, carried, step))


@pytest.mark.parametrize("reads_old_rows", [False, True])
def test_a_loop_updates_in_place_unless_it_reads_the_old_tensor(reads_old_rows):
    graph = filling_rows(reads_old_rows)
    inputs = [np.array(5, np.int32), *(np.arange(x.size, dtype=np.int32).reshape(x.shape) for x in graph.inputs[1:])]
    (partition,) = compiled(graph, host_target()).parts
    assert_equals_definition(graph, inputs, goldnn.Session(graph).run(*inputs))
    image = partition.image
    cycles_per_trip = sum(step.cycles for at, step in enumerate(image.calls) if image.enclosing(at))
    assert (cycles_per_trip > 1000) == reads_old_rows


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", range(6))
def test_updates_in_a_branch_in_a_loop(seed, monkeypatch):
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 30)
    graph, inputs = looped(*layer("updates", seed))
    (partition,) = compiled(graph, HOST_TARGETS[seed % len(HOST_TARGETS)], threads=1 + seed % 3).parts
    for at_end in (False, True):
        assert_equals_definition(graph, inputs, run_fenced(partition, inputs, at_end))


@pytest.mark.parametrize("last_first", [False, True])
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_top_k_orders_ties_and_extremes_as_its_definition(dtype, last_first):
    if dtype.startswith("float"):
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, np.finfo(dtype).smallest_subnormal]
    else:
        pool = [0, 1] if dtype == "bool" else [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.random.default_rng(0).choice(np.array(pool, dtype), (3, 70))
    builder = Builder()
    fed = Tensor(x.dtype, x.shape)
    results = []
    for count in (1, 2, 33, 70):
        results += builder.apply_many("top_k", fed, int32(count), like=[fed, Tensor(np.int32)], last_first=last_first)
    graph = builder.graph([fed], results)
    native, reference = (goldnn.Session(graph, engine=engine) for engine in ("native", "reference"))
    assert not native.program().declined
    assert [each.tobytes() for each in native.run(x)] == [each.tobytes() for each in reference.run(x)]

"""A kernel's failed check ends the run: with a RunError in Python, and with an error code from exported code."""

import shutil
import subprocess

import numpy as np
import pytest
from native_layers import compiled

import goldnn
from goldnn.export import export_model
from goldnn.graph import Builder, Tensor
from goldnn.native.kernels import KernelBuilder
from goldnn.native.layout import Layout
from goldnn.native.lowering import LOWERINGS
from goldnn.native.lowering.copies import in_layout
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import host_target

SIZE = 2**14


def copy_unless_negative(plan, node):
    k = KernelBuilder()
    with k.loop(k.first, k.stop) as unit:
        x = (k.address("src") + 4 * unit.index).load(np.int32)
        k.require(x >= 0, "element {} is {}", unit.index, x)
        (k.address("dst") + 4 * unit.index).store(x)
    (x, _), (out,) = node.operands, node.outputs
    src = in_layout(plan, x, Layout.of(x))
    plan.add(k.finish("checked"), SIZE, SIZE, src=src.buffer, dst=plan.allocate(Layout.of(out), out).buffer)


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "cumsum", copy_unless_negative)
    builder = Builder()
    x = Tensor(np.int32, (SIZE,))
    checked = builder.apply("cumsum", builder.apply("neg", x), Tensor.constant(np.int32(0)))
    return builder.graph([x], [builder.apply("neg", checked)], name="net")


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_failed_check_names_its_node_and_spoils_no_later_run(graph, threads):
    (partition,) = compiled(graph, host_target(), threads=threads).parts
    run = partition.runner(partition.steps, ThreadTuner(threads, steady=True))
    for position in range(0, SIZE, 500):
        x = -np.arange(SIZE, dtype=np.int32)
        np.testing.assert_array_equal(run(x)[0], x)
        x[position] = 7
        with pytest.raises(goldnn.RunError, match=rf"^net, operator 1 \(cumsum\): element {position} is -7$"):
            run(x)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_code_returns_an_error_code(graph, tmp_path):
    x = np.zeros(SIZE, np.int32)
    x[-1] = -123456
    export_model(graph, inputs=[x]).write(tmp_path)
    main = tmp_path / "main.c"
    main.write_text(main.read_text().replace("-123456", "123456"))
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "net.o", "-lm"], cwd=tmp_path, check=True)
    result = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "FAILED: error 1 in operator 1 (cumsum)\n")

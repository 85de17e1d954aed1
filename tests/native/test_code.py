"""Loading machine code into a process whose memory is scattered or scarce."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native_layers import layer

import goldnn
from goldnn.native import stored_plans

FAR_APART = """
import ctypes
import mmap
import numpy as np
from goldnn.native.code import load
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import host_target

f = Function(SYMBOL, ["ptr", "int64"])
memory, index = f.parameters
entry = (f.table(np.int32([0, 7])) + index * 4).load(np.int32)
for n in range(4000):
    (memory + 8 * n).store(entry)

# The only room on this side of the array is gaps that hold the short table, and not the long code.
pages = [mmap.mmap(-1, 2 * mmap.PAGESIZE) for _ in range(5000)]
del pages[::2]
array = np.empty(3 << 30, np.uint8)

function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(load(f.text(), host_target()).address)
results = np.zeros(8000, np.int32)
function(results.ctypes.data, 1)
assert (results[::2] == 7).all()
"""

SHORT_OF_MEMORY = """
import resource
import numpy as np
import goldnn
from goldnn.graph import Builder, Tensor

def dense(size):
    builder, x = Builder(), Tensor(np.float32, (1, size))
    return builder.graph([x], [builder.apply("dense", x, Tensor.constant(np.zeros((size, size), np.float32)))])

goldnn.Session(dense(8))
graph = dense(8192)
with open("/proc/self/statm") as status:
    in_use = int(status.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**26, resource.RLIM_INFINITY))
try:
    goldnn.Session(graph)
except goldnn.RunError as error:
    print(error)
"""

ON_CORES = """
import sys
from unittest.mock import Mock
sys.path.append(r"{support}")
from native_layers import assert_equals_definition, layer
import goldnn
from goldnn.native import loader

loader.usable_cores = lambda: {cores}
loader._emit = Mock(wraps=loader._emit)
graph, inputs = layer("conv", 0)
assert_equals_definition(graph, inputs, goldnn.Session(graph).run(*inputs))
print(loader._emit.called)
"""


def python(program):
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_code_may_lie_gigabytes_from_its_constants():
    python(FAR_APART)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_running_out_of_memory_while_weights_are_packed_is_said_so():
    assert "not enough memory" in python(SHORT_OF_MEMORY)


@pytest.mark.parametrize("step", ["rewrite", "partition"])
def test_so_it_is_at_any_other_step_of_compiling(step, monkeypatch):
    monkeypatch.setattr(stored_plans, step, lambda *_, **__: np.empty(2**62, np.uint8))
    with pytest.raises(goldnn.RunError, match="not enough memory to compile"):
        goldnn.Session(layer("dense", 0)[0])


def test_other_threads_compile_the_same_code(monkeypatch, tmp_path):
    """Each process starts with no code, and the first has one core."""
    entries = []
    for cores in (1, 3):
        monkeypatch.setenv("GOLDNN_CACHE", str(tmp_path / str(cores)))
        assert python(ON_CORES.format(cores=cores, support=Path(__file__).parents[1] / "support")) == f"{cores > 1}\n"
        entries.append({entry.name: entry.read_bytes() for entry in (tmp_path / str(cores) / "code").iterdir()})
    assert entries[0] == entries[1]

"""Loading machine code into a process whose memory is scattered or scarce."""

import subprocess
import sys

FAR_APART = """
import ctypes
import mmap
import numpy as np
from goldnn.native.code import load
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import host_target

held = []
for number in range(1, 5):
    # Long code needs new pages, beyond the array. Its short table fits into a page that lies before the array.
    f = Function(SYMBOL, ["ptr", "int64"])
    memory, index = f.parameters
    entry = (f.table(np.int32([0, number])) + index * 4).load(np.int32)
    for n in range(500 * number):
        (memory + 8 * n).store(entry)
    results = np.zeros(1000 * number, np.int32)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(load(f.text(), host_target()).address)
    function(results.ctypes.data, 1)
    assert (results[::2] == number).all()
    held.append(np.empty(3 << 30, np.uint8))
    held += [mmap.mmap(-1, 4096) for _ in range(5000)]  # these fill the gaps nearby
"""


def test_code_may_lie_gigabytes_from_its_constants():
    finished = subprocess.run([sys.executable, "-c", FAR_APART], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr

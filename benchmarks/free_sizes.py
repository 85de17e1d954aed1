"""What a new sequence length costs, beside the first one, for Xenova/all-MiniLM-L6-v2's `onnx/model_quantized.onnx`.

python benchmarks/free_sizes.py MODEL.onnx
"""

import os
import sys
import time

import numpy as np

import goldnn

FIRST_LENGTH = 128
LATER_LENGTHS = (64, 37, 200, 17, 129, 256, 90)


def run(session, length):
    session.run(*(np.ones((1, length), port.dtype) for port in session.inputs))


def main(path):
    os.environ["GOLDNN_CACHE"] = "off"
    start = time.perf_counter()
    session = goldnn.Session(path, threads=1)
    run(session, FIRST_LENGTH)
    first = time.perf_counter() - start
    print(f"The session and its first run, of {FIRST_LENGTH} tokens: {first:.2f} s")
    for length in LATER_LENGTHS:
        start = time.perf_counter()
        run(session, length)
        later = time.perf_counter() - start
        print(f"A first run of {length} tokens: {later:.2f} s, or {later / first:.0%} of that")


if __name__ == "__main__":
    main(sys.argv[1])

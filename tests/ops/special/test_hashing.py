import subprocess
import sys

import numpy as np
from tflite_files import constant, invoke, model, operator, reference, schema, subgraph, tensor

import goldnn


def test_projection_equals_litert_at_every_key_length():
    """The hash has a form for keys of up to 7, 16, 32 and 64 bytes, and one that goes by blocks of 64."""
    rng = np.random.default_rng(0)
    for row_bytes in [*range(1, 200), 1020, 1021]:
        x = rng.integers(256, size=(3, row_bytes), dtype=np.uint8)
        operands = [constant(rng.normal(size=(2, 32))), tensor(x.shape, "UINT8"), constant(rng.normal(size=3))]
        step = operator("LSH_PROJECTION", [0, 1, 2], [3], "LSHProjectionOptions", type=schema.LSHProjectionType.DENSE)
        content = model(subgraph([*operands, tensor([64], "INT32")], [1], [3], step))
        actual = goldnn.Session(content, engine="reference").run(x)
        assert np.array_equal(actual, invoke(reference(content), x)), row_bytes


def test_operators_need_no_compiled_hash_library():
    """None has wheels for every Python and platform."""
    subprocess.run([sys.executable, "-c", "import sys; sys.modules['farmhash'] = None; import goldnn.ops"], check=True)

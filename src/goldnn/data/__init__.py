"""Users' data files: images, tensors, labels and device dumps. Nothing here unpickles."""

from goldnn.data.arrays import npy_bytes, read_archive, read_array, write_archive
from goldnn.data.images import ImageOptions, Preprocessing
from goldnn.data.inputs import Feed, random_input, random_inputs, random_runs, read_input, read_inputs
from goldnn.data.labels import read_labels
from goldnn.data.open_shapes import with_shapes
from goldnn.data.outputs import stream_outputs, write_outputs
from goldnn.data.sequences import Runs, run_sequence, trace_sequence

__all__ = [
    "Feed",
    "ImageOptions",
    "Preprocessing",
    "Runs",
    "npy_bytes",
    "random_input",
    "random_inputs",
    "random_runs",
    "read_archive",
    "read_array",
    "read_input",
    "read_inputs",
    "read_labels",
    "run_sequence",
    "stream_outputs",
    "trace_sequence",
    "with_shapes",
    "write_archive",
    "write_outputs",
]

"""From a .tflite file to a graph.

`model.py` opens the file, and `subgraph.py` translates each operator of a subgraph: by its row in the table, or else
by a function under `@reads`. Importing the modules that have such functions enters them in the table.
"""

from goldnn.tflite.read import control, detection, irregular, recurrent
from goldnn.tflite.read.model import ModelReader

__all__ = ["ModelReader", "control", "detection", "irregular", "recurrent"]

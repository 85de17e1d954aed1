"""From a graph to a .tflite file.

`subgraph.py` turns each node into operations: by its rows in the table, or else by a function under `@writes`.
Importing the modules that have such functions enters them in the table. `model.py` gathers the subgraphs, and
`records.py` lays them out as a file.
"""

from goldnn.tflite.write import control, detection, formulas, layers, recurrent, rewrites
from goldnn.tflite.write.model import ModelWriter

__all__ = ["ModelWriter", "control", "detection", "formulas", "layers", "recurrent", "rewrites"]

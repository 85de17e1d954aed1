"""Where quantization loses accuracy: each operator's error, found by experiment on a data set.

analysis                      checks the arguments, and leads through two passes over the `samples`, on `workers`
network, dequantizing         the model as the user's operators, and each of them in floats
dynamic_layers, embeddings    what ONNX spells with plain integers, as quantized operators
pairing/, weights             which tensors and constants of the float model are the quantized model's
baseline, experiments         the whole model in floats, and what a change in it does to the outputs
measuring, isolation          the first pass, which quantizes one operator at a time and gives the `totals`
remedies, checking, mixing    what might help, and the second pass, which tries it
ranking, advice, conclusions  what the passes have shown, which makes the `report/`
"""

from goldnn.analysis.analysis import Analysis, analyze
from goldnn.analysis.report import Advice, OperatorReport, Report, TensorReport

__all__ = ["Advice", "Analysis", "OperatorReport", "Report", "TensorReport", "analyze"]

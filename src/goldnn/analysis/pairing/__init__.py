"""Which `tensors` and `constants` of the user's `float_model` are those of the quantized model."""

from goldnn.analysis.pairing.float_model import FloatModel, FloatRun

__all__ = ["FloatModel", "FloatRun"]

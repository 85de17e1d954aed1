"""Reading a model.

model       the file's opsets, constants and inputs
graph       one of its graphs, one user operator after another
groups      which nodes form a QDQ group
table       how a translation is declared; `operators/` has them all
operation   what a translation builds with
call        one user operator, and its translation at reading or once its shapes are known
"""

from goldnn.onnx_format.read.model import read_model

__all__ = ["read_model"]

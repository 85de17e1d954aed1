"""Any front end's graph as a vx graph, built as a TFLite delegate builds it.

Tensors keep their bytes, so images are CWHN and weights IcWHOc. A fused activation is an operation of its own, and
`LayoutInference` comes last.
"""

from goldnn.vx.delegate.delegation import Delegated, delegate

__all__ = ["Delegated", "delegate"]

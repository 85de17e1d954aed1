"""The golden model for quantized neural networks: the reference's exact bytes, faster than XNNPACK."""

from typing import TYPE_CHECKING

from goldnn.errors import Error, InputError, ModelError, RunError, UnsupportedError
from goldnn.lazy import lazy_exports

if TYPE_CHECKING:
    from goldnn.arithmetic import Profile
    from goldnn.arithmetic.names import register_rounding
    from goldnn.cases.suites.sources import load_spec
    from goldnn.formats import load, save
    from goldnn.graph import Graph
    from goldnn.session import Session
    from goldnn.tflite.read.custom import register

__version__ = "0.2.0"
__all__ = [
    "Error",
    "Graph",
    "InputError",
    "ModelError",
    "Profile",
    "RunError",
    "Session",
    "UnsupportedError",
    "load",
    "load_spec",
    "register",
    "register_rounding",
    "save",
]

# Imported on first use, so that `import goldnn` and `goldnn --help` stay quick.
_HOMES = {
    "Graph": "graph",
    "Profile": "arithmetic",
    "Session": "session",
    "load": "formats",
    "load_spec": "cases.suites.sources",
    "register": "tflite.read.custom",
    "register_rounding": "arithmetic.names",
    "save": "formats",
}
__getattr__ = lazy_exports(__name__, _HOMES)

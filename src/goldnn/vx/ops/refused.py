"""The two classes that only VeriSilicon's driver can run."""

from typing import Any, ClassVar

from goldnn.errors import UnsupportedError
from goldnn.vx.operation import Operation


class _Refused(Operation):
    reason: ClassVar[str]
    fix: ClassVar[str]

    def __init__(self, *args: Any, **named: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} is not supported, as {self.reason}", self.fix)


class NBG(_Refused):
    reason = "it runs a binary in a closed format"
    fix = "build the graph that the binary was compiled from"


class TinyYolov4Postprocess(_Refused):
    reason = "it is a vendor's kernel for one network"
    fix = "end the graph before it, and decode the boxes with NumPy"

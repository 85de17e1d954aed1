"""TIM-VX's enums, with its names and numbers."""

from enum import Enum, IntFlag


class DataType(Enum):
    UNKNOWN = 0
    INT8 = 1
    UINT8 = 2
    INT16 = 3
    UINT16 = 4
    INT32 = 5
    UINT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT32 = 9
    BOOL8 = 10
    INT4 = 11
    UINT4 = 12


class QuantType(Enum):
    NONE = 0
    ASYMMETRIC = 1
    SYMMETRIC_PER_CHANNEL = 2
    ASYMMETRIC_PER_CHANNEL = 3
    DYNAMIC_FIXED_POINT = 4


class TensorAttribute(IntFlag):
    CONSTANT = 1
    TRANSIENT = 2
    VARIABLE = 4
    INPUT = 8
    OUTPUT = 16


class PadType(Enum):
    """NONE and AUTO leave it to the explicit `pad`. VALID and SAME override that."""

    NONE = -1
    AUTO = 0
    VALID = 1
    SAME = 2


class PoolType(Enum):
    """AVG divides by the whole window, and AVG_ANDROID by the cells that are not padding."""

    MAX = 0
    AVG = 1
    L2 = 2
    AVG_ANDROID = 3


class RoundType(Enum):
    """How an output's size is rounded. It has no bearing on values."""

    CEILING = 0
    FLOOR = 1


class OverflowPolicy(Enum):
    WRAP = 0
    SATURATE = 1


class RoundingPolicy(Enum):
    TO_ZERO = 0
    RTNE = 1


class ResizeType(Enum):
    NEAREST_NEIGHBOR = 0
    BILINEAR = 1
    AREA = 2


class DataLayout(Enum):
    """A name lists the axes fastest first. Ic and Oc are a kernel's input and output channels."""

    ANY = 0
    WHCN = 1
    CWHN = 2
    IcWHOc = 3
    OcIcWH = 4
    IcOcWH = 5
    WHIcOc = 6
    WCN = 7
    WIcOc = 8
    WHDCN = 9
    WHDIcOc = 10
    CWHDN = 11
    OcIcWHD = 12


# The layouts that constructors default to.
WCN = DataLayout.WCN
WHCN = DataLayout.WHCN
WHDCN = DataLayout.WHDCN
WIcOc = DataLayout.WIcOc
WHIcOc = DataLayout.WHIcOc
WHDIcOc = DataLayout.WHDIcOc

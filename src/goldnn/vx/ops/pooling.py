"""Pooling."""

from typing import Any, ClassVar, overload

from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.vx.arguments import Ints, Ints2, Ints3, Ints4, Ints6
from goldnn.vx.lowering import Lowering
from goldnn.vx.operation import Operation
from goldnn.vx.ops.windows import PerAxis, pool_window, spatial
from goldnn.vx.types import WCN, WHCN, WHDCN, DataLayout, PadType, PoolType, RoundType

_OPERATORS: dict[PoolType, tuple[str, dict[str, Any]]] = {
    PoolType.MAX: ("max_pool", {}),
    PoolType.AVG: ("average_pool", {"count_padding": True}),
    PoolType.AVG_ANDROID: ("average_pool", {}),
    PoolType.L2: ("l2_pool", {}),
}


class _Pool(Operation):
    """The defaults are what a constructor that lacks them leaves."""

    axes: ClassVar[str]
    type: PoolType
    round_type: RoundType
    layout: DataLayout
    padding: PadType = PadType.AUTO
    pad: Ints = ()
    ksize: PerAxis = ()
    stride: PerAxis = ()
    input_size: PerAxis = ()
    output_size: PerAxis = ()

    def _size_and_stride(self) -> tuple[Shape, Shape]:
        if self.input_size == ():
            return spatial(self.ksize), spatial(self.stride)
        # Global and adaptive pooling: one stride for all cells, and a window that takes up the rest.
        sizes = spatial(self.input_size)
        counts = spatial(self.output_size) or (1,) * len(sizes)
        axes = list(zip(sizes, counts, strict=True))
        require(all(1 <= m <= n for n, m in axes), f"{self.input_size} cannot be pooled to {self.output_size or 1}")
        return tuple(n - (m - 1) * (n // m) for n, m in axes), tuple(n // m for n, m in axes)

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        layout = WCN if self.axes == "W" else self.layout
        usual = f"{self.axes}CN"
        image = g.channels_last(x, layout, usual)
        window = pool_window(image, *self._size_and_stride(), self.padding, self.pad, self.round_type)
        operator, attributes = _OPERATORS[self.type]
        return g.restored(g.apply(operator, image, like=g.out, **window, **attributes), x, layout, usual)


class Pool1d(_Pool):
    """With `input_size` alone it is global, and with `output_size` adaptive."""

    axes = "W"

    @overload
    def __init__(
        self,
        type: PoolType,
        padding: PadType,
        ksize: int,
        stride: int,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WCN,
    ) -> None: ...
    @overload
    def __init__(
        self,
        type: PoolType,
        pad: Ints2,
        ksize: int,
        stride: int,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WCN,
    ) -> None: ...
    @overload
    def __init__(
        self, type: PoolType, input_size: int, round_type: RoundType = RoundType.FLOOR, layout: DataLayout = WCN
    ) -> None: ...
    @overload
    def __init__(
        self,
        type: PoolType,
        input_size: int,
        output_size: int,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WCN,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class Pool2d(_Pool):
    """With `input_size` alone it is global, and with `output_size` adaptive."""

    axes = "WH"

    @overload
    def __init__(
        self,
        type: PoolType,
        padding: PadType,
        ksize: Ints2,
        stride: Ints2,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WHCN,
    ) -> None: ...
    @overload
    def __init__(
        self,
        type: PoolType,
        pad: Ints4,
        ksize: Ints2,
        stride: Ints2,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WHCN,
    ) -> None: ...
    @overload
    def __init__(
        self, type: PoolType, input_size: Ints2, round_type: RoundType = RoundType.FLOOR, layout: DataLayout = WHCN
    ) -> None: ...
    @overload
    def __init__(
        self,
        type: PoolType,
        input_size: Ints2,
        output_size: Ints2,
        round_type: RoundType = RoundType.FLOOR,
        layout: DataLayout = WHCN,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class MaxPool3d(Operation):
    round_type: RoundType
    ksize: Ints3
    stride: Ints3
    pad: Ints6
    pad_type: PadType
    layout: DataLayout = WHDCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        volume = g.channels_last(x, WHDCN, "WHDCN")
        window = pool_window(
            volume, spatial(self.ksize), spatial(self.stride), self.pad_type, self.pad, self.round_type
        )
        return g.restored(g.apply("max_pool", volume, like=g.out, **window), x, WHDCN, "WHDCN")

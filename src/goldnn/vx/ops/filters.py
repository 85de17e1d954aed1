"""What convolutions and deconvolutions share: layouts and groups."""

from typing import ClassVar

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints
from goldnn.vx.lowering import Lowering
from goldnn.vx.operation import Operation
from goldnn.vx.ops.windows import PerAxis
from goldnn.vx.types import WCN, DataLayout, WIcOc


def swap_channels(g: Lowering, weights: Tensor) -> Tensor:
    return g.transpose(weights, [weights.rank - 1, *range(1, weights.rank - 1), 0])


class Filter(Operation):
    """The fields are what a constructor that lacks them leaves."""

    follows_policy = True
    axes: ClassVar[str]
    stride: PerAxis = 1
    pad: Ints = ()
    group: int = 1
    input_layout: DataLayout = DataLayout.ANY
    kernel_layout: DataLayout = DataLayout.ANY

    def lower(self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        # Layout inference knows no 1-D layouts but the usual ones.
        layout, kernel_layout = (WCN, WIcOc) if self.axes == "W" else (self.input_layout, self.kernel_layout)
        filters = g.arrange(weights, g.layout(kernel_layout, f"{self.axes}IcOc"), f"Ic{self.axes}Oc")
        result = self.filtered(g, g.channels_last(x, layout, f"{self.axes}CN"), filters, bias)
        return g.restored(result, x, layout, f"{self.axes}CN")

    def filtered(self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        """The result, for tensors whose channels are last."""
        raise NotImplementedError


def check_groups(x: Tensor, weights: Tensor, groups: int) -> None:
    require(
        x.shape[-1] == weights.shape[-1] * groups,
        f"the input has {x.shape[-1]} channels, but the weights read {weights.shape[-1]}"
        + (f" in each of {groups} groups" if groups != 1 else ""),
    )
